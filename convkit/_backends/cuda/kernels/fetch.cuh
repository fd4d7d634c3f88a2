// From x and w to a slab. Indices are decoded into shared tables, so a fetch only adds and tests.
//
// Defined by the launcher: BORDER, and ALONG_TERMS, which says that adjacent terms, not adjacent
// pixels, are adjacent in x.

// How a fetch finds the padding: there is none, by `Margins`, or by folding each axis's position.
enum : int { UNPADDED, MARGINS, FOLDED };

// Tests every axis at once. A cell clears a margin of padding if its window's and its tap's
// distances from that end add up to the margin's depth. Each distance is capped at the depth, and
// gets a field of a word. With `start` added, a field's top bit is set if the margin is cleared.
struct Margins {
    struct End {
        Index depth, unit;
    } low[RANK], high[RANK];
    Index start, top_bits;

    INLINE unsigned fields(int a, Index number, Index count, Index step) const {
        return least(number * step, low[a].depth) * low[a].unit +
               least((count - 1 - number) * step, high[a].depth) * high[a].unit;
    }
    INLINE bool cleared(unsigned fields) const { return (~fields & (unsigned)top_bits) == 0; }
};

// What each of N pixels, or terms, adds to the address of a cell of x, and to the test of it.
// Offsets wrap while in the padding. `other` is a pixel's offset in y, or a term's in w.
template <int N> struct Parts {
    alignas(16) Unsigned offset[N];
    alignas(16) Index other[N];
    alignas(16) unsigned fields[BORDER == MARGINS ? N : 1];
    alignas(16) Index position[RANK][BORDER == FOLDED ? N : 1];

    // With `of_pixel`, `at` counts windows, and otherwise taps.
    INLINE void enter(int i, const Product& p, const Margins& margins, Unsigned plane,
                      const Index (&at)[RANK], bool of_pixel) {
        unsigned word = of_pixel ? margins.start : 0;
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            const WindowAxis& axis = p.axes[a];
            Index step = of_pixel ? axis.stride.value : axis.dilation.value;
            Index distance = at[a] * step - (of_pixel ? axis.extent.lead : 0);
            if constexpr (BORDER == FOLDED) position[a][i] = distance;
            else plane += (Unsigned)(distance + (of_pixel ? axis.extent.first : 0)) * p.x.at[a];
            word += margins.fields(a, at[a], of_pixel ? axis.windows : axis.kernel, step);
        }
        offset[i] = plane;
        if constexpr (BORDER == MARGINS) fields[i] = word;
    }
};

// One cell of the column matrix.
template <int P, int T>
INLINE Weight column_cell(const Product& p, const Margins& margins, const In* x, Weight fill,
                          const Parts<P>& pixels, unsigned pixel, const Parts<T>& terms,
                          unsigned term) {
    auto offset = pixels.offset[pixel] + terms.offset[term];
    bool inside = true;
    if constexpr (BORDER == MARGINS) {
        // Keeps the offsets' loads out of the branch, so that they merge into vectors.
        if constexpr (sizeof offset == 4) asm volatile("" : "+r"(offset));
        inside = margins.cleared(pixels.fields[pixel] + terms.fields[term]);
    }
    if constexpr (BORDER == FOLDED) {
#pragma unroll
        for (int a = 0; a < RANK; ++a) {
            Index position = pixels.position[a][pixel] + terms.position[a][term];
            Index cell = p.axes[a].extent.fold(position, MODE);
            inside &= cell >= 0;
            offset += (Unsigned)cell * p.x.at[a];
        }
    }
    return inside ? convert<Weight>(x[(Index)offset]) : fill;
}

// A thread's share of a slab's x or w, on its way to shared memory. Adjacent threads take
// adjacent rows if ALONG, and else adjacent columns. A thread's own words run the other way.
template <int COLUMNS, bool ALONG> struct Share {
    static constexpr int WORDS = ROWS * COLUMNS, COUNT = (WORDS + THREADS - 1) / THREADS;
    static constexpr int RUN = COUNT < VECTOR ? COUNT : VECTOR;
    Word* target;  // of the first word
    Cells cells[COUNT];

    INLINE explicit Share(Word* words) : target(words + place(0)) {}

    static INLINE unsigned row(int n) {
        if (ALONG) return threadIdx.x % ROWS;
        unsigned first = THREADS > COLUMNS ? threadIdx.x / COLUMNS : 0;
        return (first + n / RUN * THREADS / COLUMNS) * RUN + n % RUN;
    }
    static INLINE unsigned column(int n) {
        if (ALONG) return (threadIdx.x % WORDS / ROWS + n / RUN * THREADS / ROWS) * RUN + n % RUN;
        return threadIdx.x % (THREADS > COLUMNS ? COLUMNS : THREADS) + n / RUN * THREADS % COLUMNS;
    }
    static INLINE int place(int n) { return row(n) * (COLUMNS + VECTOR) + column(n); }

    // cell(column, term) gives the values.
    template <class Source> INLINE void fetch(Source cell) {
#pragma unroll
        for (int n = 0; n < COUNT; ++n)
#pragma unroll
            for (int t = 0; t < WORD_TERMS; ++t)
                cells[n][t] = cell(column(n), row(n) * WORD_TERMS + t);
    }
    INLINE void clear_before(unsigned term) {
#pragma unroll
        for (int n = 0; n < COUNT; ++n)
#pragma unroll
            for (int t = 0; t < WORD_TERMS; ++t)
                if (row(n) * WORD_TERMS + t < term) cells[n][t] = {};
    }
    INLINE void store() const {
        if (WORDS < THREADS && threadIdx.x >= WORDS) return;
        constexpr int WIDTH = ALONG ? RUN : 1;
#pragma unroll
        for (int n = 0; n < COUNT; n += WIDTH) {
            Vector<Word, WIDTH> words;
#pragma unroll
            for (int i = 0; i < WIDTH; ++i) words.at[i] = word_of(cells[n + i]);
            reinterpret_cast<Vector<Word, WIDTH>&>(target[place(n) - place(0)]) = words;
        }
    }
};
