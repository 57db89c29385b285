/* The vector types, and the few operations that GCC's vector extensions cannot spell.
 *
 * Each operation has a form for AVX-512, AVX2 and NEON where one helps, and a lane-by-lane form for any
 * other target. <immintrin.h> would add half a second to every compile, so instructions are named through
 * builtins, or in assembly where GCC and Clang do not share one.
 */
#ifndef FT_ISA_H
#define FT_ISA_H

#include <stdint.h>

#if defined(__FAST_MATH__) || __FINITE_MATH_ONLY__
#error "fusetune kernels rely on IEEE arithmetic: build them without -ffast-math"
#endif

#if FT_LANES == 16 && __AVX512F__ && __AVX512DQ__ && __AVX512BW__ && __AVX512VL__
#define FT_AVX512 1
#elif FT_LANES == 8 && __AVX2__ && __FMA__
#define FT_AVX2 1
#elif FT_LANES == 4 && __AARCH64EL__ && __ARM_NEON
#define FT_NEON 1
#endif

#define FT_INLINE static inline __attribute__((always_inline, unused))

/* Types */

#define FT_VECTOR_OF(E, lanes) E __attribute__((vector_size(sizeof(E) * (lanes))))

typedef float f32;
typedef int32_t i32;
typedef int64_t i64;
typedef int32_t b32; /* 0 or -1 */

typedef FT_VECTOR_OF(f32, FT_LANES) vf32;
typedef FT_VECTOR_OF(i32, FT_LANES) vi32;
typedef FT_VECTOR_OF(i64, FT_LANES) vi64;
typedef FT_VECTOR_OF(b32, FT_LANES) vb32;
typedef FT_VECTOR_OF(uint32_t, FT_LANES) vu32;

/* A vi64 fills two registers. GCC splits its arithmetic in two, but would compare and shuffle it one lane at
 * a time, so those go through the halves. */
typedef FT_VECTOR_OF(i64, FT_LANES / 2) ft_half;
typedef union {
    vi64 whole;
    ft_half half[2];
} ft_halves;

/* Lanes */

/* FT_EACH_LANE(x) is a list of FT_LANES copies of the expression x, in which `lane` counts from 0. */
#define FT_LANE(i, x) __extension__({ enum { lane = i }; x; })
#define FT_4_LANES(i, x) FT_LANE(i, x), FT_LANE(i + 1, x), FT_LANE(i + 2, x), FT_LANE(i + 3, x)
#if FT_LANES == 4
#define FT_EACH_LANE(x) FT_4_LANES(0, x)
#elif FT_LANES == 8
#define FT_EACH_LANE(x) FT_4_LANES(0, x), FT_4_LANES(4, x)
#elif FT_LANES == 16
#define FT_EACH_LANE(x) FT_4_LANES(0, x), FT_4_LANES(4, x), FT_4_LANES(8, x), FT_4_LANES(12, x)
#else
#error "define FT_LANES as 4, 8 or 16 before including this header"
#endif

/* Lane i takes lane from[i] of a and b laid end to end. `from` must fold to a constant to be fast. */
FT_INLINE vi32 ft_shuffle(vi32 a, vi32 b, vi32 from) {
#if __clang__
    return (vi32){FT_EACH_LANE((from[lane] < FT_LANES ? a : b)[from[lane] % FT_LANES])};
#else
    return __builtin_shuffle(a, b, from);
#endif
}

/* Floating point */

#if FT_AVX512
#define FT_ALL_LANES 0xFFFF
#define FT_CURRENT_ROUNDING 4
#endif

#if __FMA__ || __ARM_FEATURE_FMA || __FP_FAST_FMAF
FT_INLINE f32 ft_fma_f32(f32 a, f32 b, f32 c) { return __builtin_fmaf(a, b, c); }
#else
FT_INLINE f32 ft_fma_f32(f32 a, f32 b, f32 c) { return a * b + c; }
#define FT_UNFUSED 1
#endif

FT_INLINE vf32 ft_fma_vf32(vf32 a, vf32 b, vf32 c) {
#if FT_UNFUSED
    return a * b + c;
#elif __clang_major__ >= 17
    return __builtin_elementwise_fma(a, b, c);
#elif FT_AVX512
    return __builtin_ia32_vfmaddps512_mask(a, b, c, FT_ALL_LANES, FT_CURRENT_ROUNDING);
#elif FT_AVX2
    return __builtin_ia32_vfmaddps256(a, b, c);
#elif FT_NEON && !__clang__
    return __builtin_aarch64_fmav4sf(a, b, c);
#else
    return (vf32){FT_EACH_LANE(ft_fma_f32(a[lane], b[lane], c[lane]))};
#endif
}

#if FT_AVX512 || FT_AVX2
#define FT_INSTRUCTION(name, x) __extension__({ vf32 y; __asm__(name " %1, %0" : "=v"(y) : "v"(x)); y; })
#elif FT_NEON
#define FT_INSTRUCTION(name, x) __extension__({ vf32 y; __asm__(name " %0.4s, %1.4s" : "=w"(y) : "w"(x)); y; })
#endif

#if FT_AVX512
#define FT_UNARY_BODY(libm, avx512, avx2, neon) FT_INSTRUCTION(avx512, x)
#elif FT_AVX2
#define FT_UNARY_BODY(libm, avx512, avx2, neon) FT_INSTRUCTION(avx2, x)
#elif FT_NEON
#define FT_UNARY_BODY(libm, avx512, avx2, neon) FT_INSTRUCTION(neon, x)
#else
#define FT_UNARY_BODY(libm, avx512, avx2, neon) (vf32){FT_EACH_LANE(__builtin_##libm(x[lane]))}
#endif

#define FT_UNARY(op, libm, avx512, avx2, neon)                         \
    FT_INLINE f32 ft_##op##_f32(f32 x) { return __builtin_##libm(x); } \
    FT_INLINE vf32 ft_##op##_vf32(vf32 x) { return FT_UNARY_BODY(libm, avx512, avx2, neon); }

FT_UNARY(sqrt, sqrtf, "vsqrtps", "vsqrtps", "fsqrt")
FT_UNARY(round, rintf, "vrndscaleps $8,", "vroundps $8,", "frintn")
FT_UNARY(floor, floorf, "vrndscaleps $9,", "vroundps $9,", "frintm")
FT_UNARY(ceil, ceilf, "vrndscaleps $10,", "vroundps $10,", "frintp")

/* ft_max and ft_min give NaN if either operand is NaN. ft_at_least and ft_at_most do the same in one
 * instruction, for a `b` that is known to be a number.
 *
 * x86 keeps a NaN in only one operand. That one is `a`, the accumulator of a reduction, so the test of `b`
 * stays off the critical path. */
#if FT_NEON
#define FT_EXTREMUM(op, bound, beats)                                       \
    FT_INLINE f32 ft_##op##_f32(f32 a, f32 b) {                             \
        __asm__("f" #op " %s0, %s1, %s2" : "=w"(a) : "w"(a), "w"(b));       \
        return a;                                                           \
    }                                                                       \
    FT_INLINE vf32 ft_##op##_vf32(vf32 a, vf32 b) {                         \
        __asm__("f" #op " %0.4s, %1.4s, %2.4s" : "=w"(a) : "w"(a), "w"(b)); \
        return a;                                                           \
    }                                                                       \
    FT_INLINE vf32 ft_##bound(vf32 a, vf32 b) { return ft_##op##_vf32(a, b); }
#else
#if FT_AVX512 && __clang__
#define FT_BOUND(op, beats) __builtin_ia32_##op##ps512(b, a, FT_CURRENT_ROUNDING)
#elif FT_AVX512
#define FT_BOUND(op, beats) __builtin_ia32_##op##ps512_mask(b, a, a, FT_ALL_LANES, FT_CURRENT_ROUNDING)
#elif FT_AVX2
#define FT_BOUND(op, beats) __builtin_ia32_##op##ps256(b, a)
#else
#define FT_BOUND(op, beats) (vf32){FT_EACH_LANE(b[lane] beats a[lane] ? b[lane] : a[lane])}
#endif

#if FT_AVX512 && !__clang__
#define FT_ORDERED(x) __builtin_ia32_cmpps512_mask(x, x, 7, FT_ALL_LANES, FT_CURRENT_ROUNDING)
#define FT_KEEP_NAN(op, bound) __builtin_ia32_##op##ps512_mask(b, a, b, FT_ORDERED(b), FT_CURRENT_ROUNDING)
#else
#define FT_KEEP_NAN(op, bound) (vf32)((vi32)ft_##bound(a, b) | (b != b))
#endif

#define FT_EXTREMUM(op, bound, beats)                                                      \
    FT_INLINE f32 ft_##op##_f32(f32 a, f32 b) { return b != b ? b : b beats a ? b : a; } \
    FT_INLINE vf32 ft_##bound(vf32 a, vf32 b) { return FT_BOUND(op, beats); }              \
    FT_INLINE vf32 ft_##op##_vf32(vf32 a, vf32 b) { return FT_KEEP_NAN(op, bound); }
#endif

FT_EXTREMUM(max, at_least, >)
FT_EXTREMUM(min, at_most, <)

/* Memory. `n` counts the leading lanes that are moved; the others load as 0 and touch nothing. */

typedef i32 ft_word __attribute__((may_alias));
typedef vi32 ft_unaligned __attribute__((may_alias, aligned(4)));

/* 32-bit lanes of any type. n may be anything: it is taken as clamped to 0..FT_LANES. */
FT_INLINE vi32 ft_load_words(const void *p, int n) {
    if (n >= FT_LANES) return *(const ft_unaligned *)p;
    if (n <= 0) return (vi32){0};
#if FT_AVX512
    return __builtin_ia32_loaddqusi512_mask(p, (vi32){0}, (1 << n) - 1);
#elif FT_AVX2
    return __builtin_ia32_maskloadd256(p, (vi32){0, 1, 2, 3, 4, 5, 6, 7} < n);
#else
    return (vi32){FT_EACH_LANE(lane < n ? ((const ft_word *)p)[lane] : 0)};
#endif
}

FT_INLINE void ft_store_words(void *p, vi32 v, int n) {
    if (n >= FT_LANES) {
        *(ft_unaligned *)p = v;
    } else if (n > 0) {
#if FT_AVX512
        __builtin_ia32_storedqusi512_mask(p, v, (1 << n) - 1);
#elif FT_AVX2
        __builtin_ia32_maskstored256(p, (vi32){0, 1, 2, 3, 4, 5, 6, 7} < n, v);
#else
        FT_EACH_LANE(if (lane < n) ((ft_word *)p)[lane] = v[lane]);
#endif
    }
}

typedef FT_VECTOR_OF(char, 16) ft_bytes;

/* One byte to a lane, zero-extended. */
FT_INLINE vi32 ft_load_bytes(const uint8_t *p, int n) {
#if FT_AVX512
    ft_bytes bytes;
    vi32 v;
    if (n == FT_LANES) __builtin_memcpy(&bytes, p, sizeof bytes);
    else bytes = __builtin_ia32_loaddquqi128_mask((const void *)p, (ft_bytes){0}, (1 << n) - 1);
    __asm__("vpmovzxbd %1, %0" : "=v"(v) : "v"(bytes));
    return v;
#else
#if FT_AVX2 || FT_NEON
    if (n == FT_LANES) {
        vi32 v;
#if FT_AVX2
        double bytes;
        __builtin_memcpy(&bytes, p, sizeof bytes);
        __asm__("vpmovzxbd %1, %0" : "=x"(v) : "x"(bytes));
#else
        float bytes;
        __builtin_memcpy(&bytes, p, sizeof bytes);
        __asm__("uxtl %0.8h, %1.8b\n\tuxtl %0.4s, %0.4h" : "=w"(v) : "w"(bytes));
#endif
        return v;
    }
#endif
    return (vi32){FT_EACH_LANE(lane < n ? p[lane] : 0)};
#endif
}

/* One byte from a lane, each of which holds 0 or 1. */
FT_INLINE void ft_store_bytes(uint8_t *p, vi32 v, int n) {
#if FT_AVX512
    ft_bytes bytes = __builtin_ia32_pmovdb512_mask(v, (ft_bytes){0}, FT_ALL_LANES);
    if (n == FT_LANES) __builtin_memcpy(p, &bytes, sizeof bytes);
    else __builtin_ia32_storedquqi128_mask((void *)p, bytes, (1 << n) - 1);
#elif FT_AVX2
    FT_VECTOR_OF(i32, 4) low = {v[0], v[1], v[2], v[3]}, high = {v[4], v[5], v[6], v[7]};
    FT_VECTOR_OF(short, 8) shorts = __builtin_ia32_packssdw128(low, high);
    i64 bytes = ((FT_VECTOR_OF(i64, 2))__builtin_ia32_packsswb128(shorts, shorts))[0];
    __builtin_memcpy(p, &bytes, n);
#elif FT_NEON
    __asm__("xtn %0.4h, %0.4s\n\txtn %0.8b, %0.8h" : "+w"(v));
    i32 bytes = v[0];
    __builtin_memcpy(p, &bytes, n);
#else
    FT_EACH_LANE(if (lane < n) p[lane] = (uint8_t)v[lane]);
#endif
}

/* A store that bypasses the cache. Call ft_stream_fence before another thread may read it. */
FT_INLINE void ft_stream_vf32(f32 *p, vf32 v) {
#if FT_AVX512 || FT_AVX2
    if ((uintptr_t)p % sizeof v == 0) {
        __asm__("vmovntps %1, %0" : "=m"(*(ft_unaligned *)p) : "v"(v));
        return;
    }
#endif
    ft_store_words(p, (vi32)v, FT_LANES);
}

FT_INLINE void ft_stream_fence(void) {
#if FT_AVX512 || FT_AVX2
    __asm__ volatile("sfence" ::: "memory");
#endif
}

#endif
