// Runs a grid on the host: blocks one after another, and a block's threads as fibres.
//
// A thread runs on until it must wait, so one that lacks a barrier reads what its neighbours have
// not yet written, or have overwritten. The order of threads alternates, to show both faults.

#include <dlfcn.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

struct Coordinate {
    unsigned x;
};

extern "C" {
Coordinate threadIdx, blockIdx, blockDim, gridDim;
void* dynamic_shared;
}

namespace {

constexpr unsigned MOST_THREADS = 1024, WARP = 32, STACK_BYTES = 64 * 1024;

struct Barrier {
    unsigned waiting, round;
};

ucontext_t scheduler, fibres[MOST_THREADS];
char stacks[MOST_THREADS][STACK_BYTES];
bool finished[MOST_THREADS], in_fibres, progressed, backwards;
Barrier block_barrier, warp_barriers[MOST_THREADS / WARP];
unsigned long long offered[MOST_THREADS];
void (*kernel)(void**);
void** arguments;

// ASan's wrapper clears a whole stack's shadow at each switch. Kernels have no poisoned stack.
const auto switch_fibre = (int (*)(ucontext_t*, const ucontext_t*))dlsym(
    dlopen("libc.so.6", RTLD_LAZY), "swapcontext");

void fail(const char* message) {
    fprintf(stderr, "block %u: %s\n", blockIdx.x, message);
    abort();
}

void wait_at(Barrier& barrier, unsigned threads) {
    if (!in_fibres) fail("a thread waits in a kernel that was run without fibres");
    progressed = true;
    unsigned round = barrier.round;
    if (++barrier.waiting == threads) barrier = {0, round + 1};
    while (barrier.round == round) switch_fibre(&fibres[threadIdx.x], &scheduler);
}

void run_fibre() {
    kernel(arguments);
    finished[threadIdx.x] = progressed = true;
}

void run_block() {
    for (unsigned t = 0; in_fibres && t < blockDim.x; ++t) {
        getcontext(&fibres[t]);
        fibres[t].uc_stack = {stacks[t], 0, STACK_BYTES};
        fibres[t].uc_link = &scheduler;
        makecontext(&fibres[t], run_fibre, 0);
    }
    memset(finished, 0, sizeof finished);
    for (unsigned left = blockDim.x; left;) {
        progressed = false;
        for (unsigned n = 0; n < blockDim.x; ++n) {
            threadIdx.x = backwards ? blockDim.x - 1 - n : n;
            if (finished[threadIdx.x]) continue;
            if (in_fibres) switch_fibre(&scheduler, &fibres[threadIdx.x]);
            else run_fibre();
            left -= finished[threadIdx.x];
        }
        if (!progressed) fail("threads wait at a barrier or shuffle that others never reach");
    }
}

// A warp's matrices. Two sets alternate, so that one wait an instruction is enough.
struct Matrices {
    float a[16][8], b[8][8];
} matrices[MOST_THREADS / WARP][2];

// Element i of a vector of .f16x2 registers.
float element(const unsigned* registers, unsigned i) {
    _Float16 value;
    memcpy(&value, (const char*)registers + 2 * i, 2);
    return value;
}

// Toward zero, to the 24 bits that a float of the size of `scale` has.
double truncated(double value, double scale) {
    if (scale == 0 || !isfinite(scale)) return value;
    double unit = ldexp(1, ilogb(scale) - 23);
    return trunc(value / unit) * unit;
}

// PTX leaves a tensor core's rounding open. This is the coarsest kind: exact products, four at a
// time, are cut to the precision of the largest addend, and so is their sum.
float tensor_sum(float sum, const Matrices& m, unsigned row, unsigned column) {
    for (unsigned first = 0; first < 8; first += 4) {
        double addends[5] = {sum}, largest = 0, total = 0;
        for (unsigned k = 0; k < 4; ++k)
            addends[k + 1] = (double)m.a[row][first + k] * m.b[first + k][column];
        for (double addend : addends) largest = fmax(largest, fabs(addend));
        for (double addend : addends) total += truncated(addend, largest);
        sum = truncated(total, total);
    }
    return sum;
}

}  // namespace

extern "C" void __syncthreads() { wait_at(block_barrier, blockDim.x); }

extern "C" unsigned long long shuffle_bits(unsigned long long bits, int distance) {
    Barrier& barrier = warp_barriers[threadIdx.x / WARP];
    offered[threadIdx.x] = bits;
    wait_at(barrier, WARP);
    bits = offered[threadIdx.x ^ distance];
    wait_at(barrier, WARP);
    return bits;
}

// mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32, with each element where the PTX manual's
// "Matrix Fragments for mma.m16n8k8" puts it.
extern "C" void mma_words(float* c, const unsigned* a, unsigned b) {
    const unsigned warp = threadIdx.x / WARP, lane = threadIdx.x % WARP;
    const unsigned group = lane >> 2, in_group = lane % 4;
    Matrices& m = matrices[warp][warp_barriers[warp].round % 2];
    for (unsigned i = 0; i < 4; ++i)
        m.a[i < 2 ? group : group + 8][in_group * 2 + (i & 1)] = element(a, i);
    for (unsigned i = 0; i < 2; ++i) m.b[in_group * 2 + i][group] = element(&b, i);
    wait_at(warp_barriers[warp], WARP);
    for (unsigned i = 0; i < 4; ++i)
        c[i] = tensor_sum(c[i], m, i < 2 ? group : group + 8, in_group * 2 + (i & 1));
}

extern "C" void run_grid(void (*thread)(void**), void** bytes, unsigned blocks, unsigned threads,
                         unsigned shared_bytes, bool cooperative) {
    kernel = thread, arguments = bytes, in_fibres = cooperative;
    gridDim.x = blocks, blockDim.x = threads;
    dynamic_shared = malloc(shared_bytes);  // exactly this many, so that ASan guards the end
    for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
        memset(dynamic_shared, 0xff, shared_bytes);
        backwards = !backwards;
        run_block();
    }
    free(dynamic_shared);
}
