// What CUDA gives a kernel, for g++. It comes before a kernel's unchanged source, and includes
// nothing, so that each of many small compiles is quick. host_threads.cpp runs the threads.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __shared__ static  // blocks run one after another

struct Coordinate {
    unsigned x;
};

extern "C" {
extern Coordinate threadIdx, blockIdx, blockDim, gridDim;
extern void* dynamic_shared;
void __syncthreads();
unsigned long long shuffle_bits(unsigned long long bits, int distance);
void mma_words(float* c, const unsigned* a, unsigned b);
}

// It orders nothing here, so a kernel that relies on it for its results fails.
inline void __syncwarp() {}

inline void mma_m16n8k8(float& c0, float& c1, float& c2, float& c3, unsigned a0, unsigned a1,
                        unsigned b) {
    float c[] = {c0, c1, c2, c3};
    const unsigned a[] = {a0, a1};
    mma_words(c, a, b);
    c0 = c[0], c1 = c[1], c2 = c[2], c3 = c[3];
}

template <class To, class From> To bits_as(From from) {
    To to = {};
    __builtin_memcpy(&to, &from, sizeof to < sizeof from ? sizeof to : sizeof from);
    return to;
}

template <class T> T __shfl_xor_sync(unsigned, T value, int distance) {
    return bits_as<T>(shuffle_bits(bits_as<unsigned long long>(value), distance));
}

// Threads change places only at barriers and shuffles, so these need no lock.
template <class T> void atomicAdd(T* cell, T value) { *cell += value; }
template <class T> void atomicMax(T* cell, T value) { *cell = *cell < value ? value : *cell; }

inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
    return (unsigned __int128)a * b >> 64;
}
inline int __float_as_int(float v) { return bits_as<int>(v); }
inline long long __double_as_longlong(double v) { return bits_as<long long>(v); }
inline float half_to_float(unsigned short bits) { return bits_as<_Float16>(bits); }
inline unsigned short float_to_half(float v) { return bits_as<unsigned short>((_Float16)v); }

// As PTX's instructions without .ftz, these keep subnormal numbers while the host flushes them.
template <class Operation> float unflushed(float a, float b, Operation operation) {
    const unsigned control = __builtin_ia32_stmxcsr();
    __builtin_ia32_ldmxcsr(control & ~0x8040u);
    volatile float first = a, result = operation(first, b);
    __builtin_ia32_ldmxcsr(control);
    return result;
}
inline float gradual_sum(float a, float b) { return unflushed(a, b, [](float u, float v) { return u + v; }); }
inline float gradual_product(float a, float b) { return unflushed(a, b, [](float u, float v) { return u * v; }); }
inline float gradual_quotient(float a, float b) { return unflushed(a, b, [](float u, float v) { return u / v; }); }

template <class T> T fabs(T v) { return __builtin_fabs(v); }
template <class T> T sqrt(T v) { return __builtin_sqrt(v); }
template <class T> T exp(T v) { return __builtin_exp(v); }
template <class T> T erfc(T v) { return __builtin_erfc(v); }
template <class T> T pow(T a, T b) { return __builtin_pow(a, b); }
template <class T> T hypot(T a, T b) { return __builtin_hypot(a, b); }

// Arguments arrive as the driver takes them: an array of pointers to their bytes.
template <int... I> struct Numbers {};

template <class T> T argument(const void* bytes) {
    T value;
    __builtin_memcpy(&value, bytes, sizeof value);
    return value;
}
template <class... A, int... I> void unpack(void (*kernel)(A...), void** bytes, Numbers<I...>) {
    kernel(argument<A>(bytes[I])...);
}
template <class... A> void invoke(void (*kernel)(A...), void** bytes) {
    unpack(kernel, bytes, Numbers<__integer_pack(sizeof...(A))...>());
}
template <class... A> int measure(void (*)(A...), int* sizes) {
    int count = 0;
    ((sizes[count++] = sizeof(A)), ...);
    return count;
}

#define EXPORT_KERNEL(name)                                                 \
    extern "C" __attribute__((visibility("default"))) void run_thread(void** bytes) { \
        invoke(name, bytes);                                                \
    }                                                                       \
    extern "C" __attribute__((visibility("default"))) int parameter_sizes(int* sizes) { \
        return measure(name, sizes);                                        \
    }
