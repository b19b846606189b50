// Transcendental functions of vectors. Each polynomial was fitted by weighted least squares, to the error given.

#define POLYNOMIAL(x, ...) polynomial(x, (const float[]){__VA_ARGS__}, sizeof((float[]){__VA_ARGS__}) / sizeof(float))

// The coefficients are for falling powers.
INLINE Vector polynomial(Vector x, const float *coefficients, int count) {
    Vector total = splat(coefficients[0]);
    UNROLLED
    for (int i = 1; i < count; i++) total = fused(total, x, splat(coefficients[i]));
    return total;
}

// 2**n * exp(r), with exp(r) to 3e-9. Subnormal results are kept.
INLINE Vector exponential(Vector x) {
    const float rounder = 0x1.8p23f;
    // Reaching 0 by way of an underflow is a hundred times slower, and masks are full of such numbers.
    Integers vanishes = x < -103.98f;
    x = (Vector)(~vanishes & (Integers)-larger(splat(-89), -x));
    Vector shifted = fused(x, splat(1.44269504f), splat(rounder));
    Vector n = shifted - rounder;
    Vector r = fused(n, splat(2.12194440e-4f), fused(n, splat(-0.693359375f), x));
    Vector near = POLYNOMIAL(r, 0.00138145314f, 0.00836871307f, 0.0416683887f, 0.166665207f, 0.499999934f, 1, 1);
#if LANES == 16
    Vector scaled = _mm512_scalef_ps(near, n);
#else
    Integers power = (Integers)shifted - (Integers)splat(rounder);
    Integers half = power >> 1;
    Vector scaled = near * (Vector)((Words)(half + 127) << 23) * (Vector)((Words)(power - half + 127) << 23);
#endif
    return (Vector)(~vanishes & (Integers)scaled);
}

INLINE Vector logistic(Vector x) { return 1 / (1 + exponential(-x)); }

// The series is to 5e-9.
INLINE Vector hyperbolic_tangent(Vector x) {
    Vector size = magnitude(x), square = x * x;
    Vector series = POLYNOMIAL(square, -0.00571012309f, 0.0206440398f, -0.0537413691f, 0.133314642f, -0.333332829f);
    Vector far = 1 - 2 / (exponential(size + size) + 1);
    return with_sign_of(choose(size < 0.625f, fused(size * square, series, size), far), x);
}

INLINE Vector bell(Vector x) { return exponential(-0.5f * x * x); }

// 1 + erf(x / sqrt(2)), given `bell(x)`. The tail is to 1e-8, and is rounded to 0 where erf would be to -1.
INLINE Vector twice_normal_share(Vector x, Vector bell) {
    Vector t = 1 / fused(magnitude(x), splat(0.28f), splat(1));
    Vector tail =
        t * POLYNOMIAL(t, -0.106404723f, 0.392384892f, -0.24119758f, 0.272409013f, 0.0660498067f, 0.116758579f);
    return 1 + with_sign_of(magnitude(fused(-2 * bell, tail, splat(1))), x);
}
