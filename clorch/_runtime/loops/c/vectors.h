// Vectors of floats, as wide as the instruction set for which this is compiled.
// Only `fused` joins a product to a sum: the compiler is told to contract nothing.

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#if defined(__AVX512F__)
#include <immintrin.h>
#define LANES 16
#define MANY_REGISTERS true
#define LOW_HALVES 0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23
#define HIGH_HALVES 8, 24, 9, 25, 10, 26, 11, 27, 12, 28, 13, 29, 14, 30, 15, 31
#elif defined(__AVX2__)
#include <immintrin.h>
#define LANES 8
#define MANY_REGISTERS false
#define LOW_HALVES 0, 8, 1, 9, 2, 10, 3, 11
#define HIGH_HALVES 4, 12, 5, 13, 6, 14, 7, 15
#else
#if defined(__aarch64__)
#include <arm_neon.h>
#endif
#define LANES 4
#define MANY_REGISTERS true
#define LOW_HALVES 0, 4, 1, 5
#define HIGH_HALVES 2, 6, 3, 7
#endif

#define INLINE static inline __attribute__((always_inline))
#define UNROLLED _Pragma("GCC unroll 16")

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
typedef uint32_t Words __attribute__((vector_size(4 * LANES)));
typedef uint16_t Halves __attribute__((vector_size(2 * LANES)));
typedef uint8_t Bytes __attribute__((vector_size(LANES)));

INLINE long lesser(long a, long b) { return a < b ? a : b; }
INLINE long greater(long a, long b) { return a > b ? a : b; }
INLINE long parts_of(long count, long size) { return (count + size - 1) / size; }

// Subtracting 0 keeps the sign of -0.
INLINE Vector splat(float x) { return x - (Vector){0}; }

INLINE Integers lane_numbers(void) {
    Integers numbers;
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) numbers[lane] = lane;
    return numbers;
}

INLINE Vector choose(Integers mask, Vector yes, Vector no) {
    return (Vector)((mask & (Integers)yes) | (~mask & (Integers)no));
}

INLINE Vector magnitude(Vector x) { return (Vector)((Integers)x & INT32_MAX); }
INLINE Vector with_sign_of(Vector positive, Vector x) {
    return (Vector)((Integers)positive | ((Integers)x & INT32_MIN));
}

// `next` is passed over if it is NaN.
INLINE Vector larger(Vector next, Vector so_far) {
#if LANES == 16
    return _mm512_max_ps(next, so_far);
#elif LANES == 8
    return _mm256_max_ps(next, so_far);
#else
    return choose(next > so_far, next, so_far);
#endif
}

INLINE Vector fused(Vector a, Vector b, Vector c) {
#if LANES == 16
    return _mm512_fmadd_ps(a, b, c);
#elif LANES == 8
    return _mm256_fmadd_ps(a, b, c);
#elif defined(__aarch64__)
    return (Vector)vfmaq_f32((float32x4_t)c, (float32x4_t)a, (float32x4_t)b);
#else
    return (Vector){fmaf(a[0], b[0], c[0]), fmaf(a[1], b[1], c[1]), fmaf(a[2], b[2], c[2]), fmaf(a[3], b[3], c[3])};
#endif
}

INLINE Vector root(Vector x) {
#if LANES == 16
    return _mm512_sqrt_ps(x);
#elif LANES == 8
    return _mm256_sqrt_ps(x);
#else
    UNROLLED
    for (int lane = 0; lane < LANES; lane++) x[lane] = sqrtf(x[lane]);
    return x;
#endif
}

INLINE float sum_of_lanes(Vector x) {
#if LANES == 16
    return _mm512_reduce_add_ps(x);
#elif LANES == 8
    return ((x[0] + x[4]) + (x[2] + x[6])) + ((x[1] + x[5]) + (x[3] + x[7]));
#else
    return (x[0] + x[2]) + (x[1] + x[3]);
#endif
}

INLINE float largest_lane(Vector x) {
#if LANES == 16
    return _mm512_reduce_max_ps(x);
#else
    float largest = x[0];
    UNROLLED
    for (int lane = 1; lane < LANES; lane++) largest = x[lane] > largest ? x[lane] : largest;
    return largest;
#endif
}

// Loads and stores take the number of elements that are left, and touch no more than those. Other lanes read as 0.

INLINE Integers lanes_within(long left) { return lane_numbers() < (int32_t)lesser(left, LANES); }

INLINE Vector load(const float *from, long left) {
    Vector x = {0};
    if (left >= LANES) {
        memcpy(&x, from, sizeof x);
        return x;
    }
#if LANES == 16
    return _mm512_maskz_loadu_ps((1u << left) - 1, from);
#elif LANES == 8
    return _mm256_maskload_ps(from, (__m256i)lanes_within(left));
#else
    memcpy(&x, from, left * sizeof(float));
    return x;
#endif
}

INLINE void store(float *to, Vector x, long left) {
    if (left >= LANES) return (void)memcpy(to, &x, sizeof x);
#if LANES == 16
    _mm512_mask_storeu_ps(to, (1u << left) - 1, x);
#elif LANES == 8
    _mm256_maskstore_ps(to, (__m256i)lanes_within(left), x);
#else
    memcpy(to, &x, left * sizeof(float));
#endif
}

INLINE Vector load_bfloat16(const uint16_t *from, long left) {
    Halves halves = {0};
    left >= LANES ? memcpy(&halves, from, sizeof halves) : memcpy(&halves, from, left * sizeof(uint16_t));
#if LANES == 16
    return (Vector)((Words)_mm512_cvtepu16_epi32((__m256i)halves) << 16);
#elif LANES == 8
    return (Vector)((Words)_mm256_cvtepu16_epi32((__m128i)halves) << 16);
#else
    return (Vector)(__builtin_convertvector(halves, Words) << 16);
#endif
}

// Ties go to the even neighbour.
INLINE void store_bfloat16(uint16_t *to, Vector x, long left) {
    Words bits = (Words)x;
    Words rounded = bits + 0x7fff + (bits >> 16 & 1);
    Words upper = (Words)choose(x != x, (Vector)(bits | 0x400000), (Vector)rounded) >> 16;
    Halves halves = __builtin_convertvector(upper, Halves);
    left >= LANES ? memcpy(to, &halves, sizeof halves) : memcpy(to, &halves, left * sizeof(uint16_t));
}

INLINE Integers load_bytes(const uint8_t *from, long left) {
    Bytes bytes = {0};
    left >= LANES ? memcpy(&bytes, from, sizeof bytes) : memcpy(&bytes, from, left);
#if LANES == 16
    return (Integers)_mm512_cvtepu8_epi32((__m128i)bytes);
#elif LANES == 8
    return (Integers)_mm256_cvtepu8_epi32(_mm_cvtsi64_si128((int64_t)bytes));
#else
    return __builtin_convertvector(bytes, Integers);
#endif
}

INLINE void store_bytes(uint8_t *to, Integers x, long left) {
    Bytes bytes = __builtin_convertvector(x, Bytes);
    left >= LANES ? memcpy(to, &bytes, sizeof bytes) : memcpy(to, &bytes, left);
}

#if defined(__clang__)
#define INTERLEAVED(a, b, lanes) __builtin_shufflevector(a, b, lanes)
#else
#define INTERLEAVED(a, b, lanes) __builtin_shuffle(a, b, (Integers){lanes})
#endif

INLINE void transpose(Vector rows[LANES]) {
    UNROLLED
    for (int round = 1; round < LANES; round *= 2) {
        Vector mixed[LANES];
        UNROLLED
        for (int i = 0; i < LANES / 2; i++) {
            mixed[2 * i] = INTERLEAVED(rows[i], rows[i + LANES / 2], LOW_HALVES);
            mixed[2 * i + 1] = INTERLEAVED(rows[i], rows[i + LANES / 2], HIGH_HALVES);
        }
        UNROLLED
        for (int i = 0; i < LANES; i++) rows[i] = mixed[i];
    }
}
