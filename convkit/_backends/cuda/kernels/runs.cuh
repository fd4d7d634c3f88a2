// Windows of any shape on an array that extend.cu has padded. Their taps come in runs along one
// axis, and a thread takes adjacent windows on that axis.

struct Streak {
    Index offset, taps, weight;  // of the run's first tap: in the array, and in the weights
};

struct Digit {
    Divisor count;
    Index step, target_step, row_step;
};

struct Plan {
    Index threads, rank;
    Digit digits[10];  // of a thread's number, the lowest first
    Index runs, short_sum;
    Index rows, step, target_step, weight_step;  // of the runs' axis
};

// A thread's first window, and its number on the runs' axis.
struct Place {
    Index source = 0, target = 0, row = 0;

    INLINE Place(const Plan& p, Index thread) {
#pragma unroll 1
        for (int a = 0; a < p.rank; ++a) {
            const Digit& digit = p.digits[a];
            const Index n = digit.count.pop(thread);
            source += n * digit.step, target += n * digit.target_step, row += n * digit.row_step;
        }
    }
};
