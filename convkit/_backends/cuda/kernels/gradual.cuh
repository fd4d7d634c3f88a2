// A float whose arithmetic keeps subnormal numbers, which CuPy has the compiler flush to zero.
// Means and variances scale their cells down against overflow, and would lose small normal ones.

#ifdef __CUDACC__
#define GRADUAL(name, instruction)                                      \
    INLINE float name(float a, float b) {                               \
        asm(instruction ".rn.f32 %0, %0, %1;" : "+f"(a) : "f"(b));      \
        return a;                                                       \
    }
GRADUAL(gradual_sum, "add")
GRADUAL(gradual_product, "mul")
GRADUAL(gradual_quotient, "div")
#endif

struct Gradual {
    float value;

    Gradual() = default;
    INLINE Gradual(float value) : value(value) {}
    INLINE explicit operator float() const { return value; }
};

INLINE Gradual operator+(Gradual a, Gradual b) { return gradual_sum(a.value, b.value); }
INLINE Gradual operator*(Gradual a, Gradual b) { return gradual_product(a.value, b.value); }
INLINE Gradual operator/(Gradual a, Gradual b) { return gradual_quotient(a.value, b.value); }
INLINE Gradual operator-(Gradual a, Gradual b) {
    return a + reinterpret<float>(reinterpret<unsigned>(b.value) ^ 0x80000000u);
}
INLINE bool operator==(Gradual a, Gradual b) { return a.value == b.value; }
INLINE bool operator!=(Gradual a, Gradual b) { return a.value != b.value; }
INLINE bool operator<(Gradual a, Gradual b) { return a.value < b.value; }
INLINE bool operator<=(Gradual a, Gradual b) { return a.value <= b.value; }
