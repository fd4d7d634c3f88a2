// What NVRTC gives the kernels that CuPy generates, beyond host_shim.h. Then CuPy's own headers.

#include <math.h>
#include <stddef.h>
#include <string.h>

#include <type_traits>

#define __host__
#define __noinline__ noinline
#define assert(condition) ((condition) ? void() : __builtin_trap())

template <class A, class B> using Common =
    std::enable_if_t<std::is_arithmetic_v<A> && std::is_arithmetic_v<B>, std::common_type_t<A, B>>;

// Of a NaN and a number, CUDA's give the number.
template <class A, class B> Common<A, B> min(A a, B b) { return a != a || b < a ? b : a; }
template <class A, class B> Common<A, B> max(A a, B b) { return a != a || b > a ? b : a; }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __ffsll(long long bits) { return __builtin_ffsll(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline float __int_as_float(int bits) { return bits_as<float>(bits); }
inline double __longlong_as_double(long long bits) { return bits_as<double>(bits); }

// float16.cuh has a `half` of its own for compilers that lack cuda_fp16.h.
inline unsigned short __float2half_rn(float v) { return bits_as<unsigned short>((_Float16)v); }
inline float __half2float(unsigned short bits) { return bits_as<_Float16>(bits); }
#define __half_as_ushort(v) __half_raw(v).x
#define __ushort_as_half(bits) half(__half_raw{bits})

#include <cupy/carray.cuh>
#include <cupy/complex.cuh>
#include <cupy/float16.cuh>
#include <cupy/math_constants.h>
