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
enum { FT_ALL_LANES = -1, FT_CURRENT_ROUNDING = 4, FT_NOT_LESS = 5, FT_ORDERED = 7 }; /* builtins' operands */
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
 * a time, so those go through its two pieces. */
typedef FT_VECTOR_OF(i64, FT_LANES / 2) ft_piece;
typedef union {
    vi64 whole;
    ft_piece piece[2];
} ft_pieces;

FT_INLINE ft_piece ft_low(vi64 v) { return (ft_pieces){v}.piece[0]; }
FT_INLINE ft_piece ft_high(vi64 v) { return (ft_pieces){v}.piece[1]; }
FT_INLINE vi64 ft_join(ft_piece low, ft_piece high) { return (ft_pieces){.piece = {low, high}}.whole; }

/* Lanes */

/* FT_EACH_LANE(x) is a list of FT_LANES copies of the expression x, in which `lane` counts from 0. */
#define FT_LANE(i, x) ({ enum { lane = i }; x; })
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

FT_INLINE vi32 ft_iota_vi32(void) { return (vi32){FT_EACH_LANE(lane)}; }
FT_INLINE vi64 ft_iota_vi64(void) { return (vi64){FT_EACH_LANE(lane)}; }

/* Lane i takes lane from[i] of a and b laid end to end. `from` must fold to a constant to be fast. */
FT_INLINE vi32 ft_shuffle(vi32 a, vi32 b, vi32 from) {
#if __clang__
    return (vi32){FT_EACH_LANE((from[lane] < FT_LANES ? a : b)[from[lane] % FT_LANES])};
#else
    return __builtin_shuffle(a, b, from);
#endif
}

FT_INLINE int ft_any(vb32 mask) {
#if FT_AVX512
    return __builtin_ia32_cvtd2mask512(mask);
#elif FT_AVX2
    return __builtin_ia32_movmskps256((vf32)mask);
#elif FT_NEON
    __asm__("umaxp %0.4s, %0.4s, %0.4s" : "+w"(mask));
    return ((ft_piece)mask)[0] != 0;
#else
    b32 any = 0;
    FT_EACH_LANE(any |= mask[lane]);
    return any;
#endif
}

/* Floating point */

#if FT_AVX512
#define FT_COMPARE(a, b, test) __builtin_ia32_cmpps512_mask(a, b, test, FT_ALL_LANES, FT_CURRENT_ROUNDING)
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
#elif FT_NEON && __clang__
    typedef FT_VECTOR_OF(int8_t, 16) bytes;
    enum { four_floats = 41 }; /* the builtin takes its operands' type as a number */
    return (vf32)__builtin_neon_vfmaq_v((bytes)c, (bytes)a, (bytes)b, four_floats);
#elif FT_NEON
    return __builtin_aarch64_fmav4sf(a, b, c);
#else
    return (vf32){FT_EACH_LANE(ft_fma_f32(a[lane], b[lane], c[lane]))};
#endif
}

#define FT_X86(name, x) ({ vf32 y; __asm__(name " %1, %0" : "=v"(y) : "v"(x)); y; })
#define FT_ARM(name, x) ({ vf32 y; __asm__(name " %0.4s, %1.4s" : "=w"(y) : "w"(x)); y; })

#if FT_AVX512
#define FT_UNARY_BODY(libm, avx512, avx2, neon) FT_X86(avx512, x)
#elif FT_AVX2
#define FT_UNARY_BODY(libm, avx512, avx2, neon) FT_X86(avx2, x)
#elif FT_NEON
#define FT_UNARY_BODY(libm, avx512, avx2, neon) FT_ARM(neon, x)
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
 * instruction, for a `b` that cannot be NaN.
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

#define FT_OR_NAN(bound) (vf32)((vi32)ft_##bound(a, b) | (b != b)) /* the test folds for a constant b */
#if FT_AVX512 && !__clang__
#define FT_KEEP_NAN(op, bound)                 \
    __builtin_constant_p(b) ? FT_OR_NAN(bound) \
    : __builtin_ia32_##op##ps512_mask(b, a, b, FT_COMPARE(b, b, FT_ORDERED), FT_CURRENT_ROUNDING)
#else
#define FT_KEEP_NAN(op, bound) FT_OR_NAN(bound)
#endif

#define FT_EXTREMUM(op, bound, beats)                                                    \
    FT_INLINE f32 ft_##op##_f32(f32 a, f32 b) { return b != b ? b : b beats a ? b : a; } \
    FT_INLINE vf32 ft_##bound(vf32 a, vf32 b) { return FT_BOUND(op, beats); }            \
    FT_INLINE vf32 ft_##op##_vf32(vf32 a, vf32 b) { return FT_KEEP_NAN(op, bound); }
#endif

FT_EXTREMUM(max, at_least, >)
FT_EXTREMUM(min, at_most, <)

/* Memory, for lanes of 32 and 8 bits. Only the first `n` lanes are moved; the others load as 0. */

#define FT_UNALIGNED __attribute__((may_alias, aligned(4)))
#define FT_FIRST_LANES(n) ((1 << (n)) - 1)

typedef i32 ft_word FT_UNALIGNED;
typedef vi32 ft_words FT_UNALIGNED;
typedef FT_VECTOR_OF(i32, 4) ft_quad;
typedef union {
    vi32 whole;
    ft_quad quad[FT_LANES / 4];
} ft_quads;

FT_INLINE vi32 ft_load_words(const void *p, int n) {
    if (n >= FT_LANES) return *(const ft_words *)p;
#if FT_AVX512
    return __builtin_ia32_loaddqusi512_mask(p, (vi32){0}, FT_FIRST_LANES(n));
#elif FT_AVX2
    return __builtin_ia32_maskloadd256(p, ft_iota_vi32() < n);
#else
    return (vi32){FT_EACH_LANE(lane < n ? ((const ft_word *)p)[lane] : 0)};
#endif
}

FT_INLINE void ft_store_words(void *p, vi32 v, int n) {
    if (n >= FT_LANES) {
        *(ft_words *)p = v;
        return;
    }
#if FT_AVX512
    __builtin_ia32_storedqusi512_mask(p, v, FT_FIRST_LANES(n));
#else
    /* In pieces of 4, 2 and 1 lanes. AVX2 has a masked store, but on AMD it is several times slower. */
    typedef ft_quad quad FT_UNALIGNED;
    typedef i64 pair FT_UNALIGNED;
    ft_word *words = p;
    for (int i = 0; i < n / 4; i++) ((quad *)p)[i] = (ft_quads){v}.quad[i];
    if (n & 2) *(pair *)(words + (n & ~3)) = ((ft_piece)v)[n / 4 * 2];
    if (n & 1) words[n - 1] = v[n - 1];
#endif
}

/* Lane i goes to p[2 * i]. The words between are not written, as they may be another thread's. */
FT_INLINE void ft_store_even_words(ft_word *p, vi32 v, int n) {
#if FT_AVX512
    uint32_t mask = 0x55555555u >> 2 * (FT_LANES - n);
    vi32 from = ft_iota_vi32() >> 1;
    __builtin_ia32_storedqusi512_mask(p, ft_shuffle(v, v, from), (uint16_t)mask);
    if (mask >> 16) __builtin_ia32_storedqusi512_mask(p + 16, ft_shuffle(v, v, from + 8), mask >> 16);
#else
    FT_EACH_LANE(if (lane < n) p[2 * lane] = v[lane]);
#endif
}

/* On Zen 4 the gather instruction beats inserting lanes one by one at 16 lanes, and ties at 8. */
#if FT_AVX512
FT_INLINE vi32 ft_gather_words_vi32(const void *p, vi32 offsets, int n) {
    return __builtin_ia32_gathersiv16si((vi32){0}, p, offsets, FT_FIRST_LANES(n), 4);
}

typedef FT_VECTOR_OF(i32, 8) ft_octet;

FT_INLINE ft_octet ft_gather_octet(const void *p, ft_piece offsets, uint8_t mask) {
    if (!mask) return (ft_octet){0};
    return __builtin_ia32_gatherdiv16si((ft_octet){0}, p, (FT_VECTOR_OF(long long, 8))offsets, mask, 4);
}

FT_INLINE vi32 ft_gather_words_vi64(const void *p, vi64 offsets, int n) {
    ft_octet low = ft_gather_octet(p, ft_low(offsets), (uint8_t)FT_FIRST_LANES(n));
    ft_octet high = ft_gather_octet(p, ft_high(offsets), FT_FIRST_LANES(n) >> 8);
    vi32 v;
    __asm__("vinserti32x8 $1, %2, %g1, %0" : "=v"(v) : "v"(low), "v"(high));
    return v;
}
#else
FT_INLINE vi32 ft_gather_words_vi32(const void *p, vi32 offsets, int n) {
    return (vi32){FT_EACH_LANE(lane < n ? ((const ft_word *)p)[offsets[lane]] : 0)};
}

FT_INLINE vi32 ft_gather_words_vi64(const void *p, vi64 offsets, int n) {
    return (vi32){FT_EACH_LANE(lane < n ? ((const ft_word *)p)[offsets[lane]] : 0)};
}
#endif

/* Lane i is p[at[i]] if that is among the first `length` words, which fill at most two vectors. No other is read. */
FT_INLINE vi32 ft_gather_window_words(const ft_word *p, vi32 at, i64 length) {
#if FT_AVX512 && !__clang__
    const uint64_t mask = (UINT64_C(1) << length) - 1;
    return ft_shuffle(__builtin_ia32_loaddqusi512_mask(p, (vi32){0}, (uint16_t)mask),
                      __builtin_ia32_loaddqusi512_mask(p + FT_LANES, (vi32){0}, (uint16_t)(mask >> FT_LANES)), at);
#elif FT_AVX2 && !__clang__
    return ft_shuffle(__builtin_ia32_maskloadd256((const void *)p, ft_iota_vi32() < (i32)length),
                      __builtin_ia32_maskloadd256((const void *)(p + FT_LANES), ft_iota_vi32() + FT_LANES < (i32)length), at);
#else
    return ft_gather_words_vi32(p, at & ((vu32)at < (uint32_t)length), FT_LANES);
#endif
}

/* ft_load_bytes zero-extends. ft_store_bytes needs lanes from 0 to 255. */
#if FT_AVX512
typedef FT_VECTOR_OF(char, 16) ft_bytes;

FT_INLINE vi32 ft_load_bytes(const uint8_t *p, int n) {
    ft_bytes bytes;
    if (n == FT_LANES) __builtin_memcpy(&bytes, p, sizeof bytes);
    else bytes = __builtin_ia32_loaddquqi128_mask((const void *)p, (ft_bytes){0}, FT_FIRST_LANES(n));
    return (vi32)FT_X86("vpmovzxbd", bytes);
}

FT_INLINE void ft_store_narrowed(uint8_t *p, ft_bytes bytes, int n) {
    if (n == FT_LANES) __builtin_memcpy(p, &bytes, sizeof bytes);
    else __builtin_ia32_storedquqi128_mask((void *)p, bytes, FT_FIRST_LANES(n));
}

FT_INLINE void ft_store_bytes(uint8_t *p, vi32 v, int n) {
    ft_store_narrowed(p, __builtin_ia32_pmovdb512_mask(v, (ft_bytes){0}, FT_ALL_LANES), n);
}
#elif FT_AVX2 || FT_NEON
FT_INLINE vi32 ft_load_bytes(const uint8_t *p, int n) {
    if (n < FT_LANES) return (vi32){FT_EACH_LANE(lane < n ? p[lane] : 0)};
#if FT_AVX2
    double bytes;
    __builtin_memcpy(&bytes, p, sizeof bytes);
    return (vi32)FT_X86("vpmovzxbd", bytes);
#else
    float bytes;
    vi32 v;
    __builtin_memcpy(&bytes, p, sizeof bytes);
    __asm__("uxtl %0.8h, %1.8b\n\tuxtl %0.4s, %0.4h" : "=w"(v) : "w"(bytes));
    return v;
#endif
}

FT_INLINE void ft_store_bytes(uint8_t *p, vi32 v, int n) {
#if FT_AVX2
    ft_quads quads = {v};
    FT_VECTOR_OF(short, 8) shorts = __builtin_ia32_packusdw128(quads.quad[0], quads.quad[1]);
    i64 bytes = ((FT_VECTOR_OF(i64, 2))__builtin_ia32_packuswb128(shorts, shorts))[0];
#else
    __asm__("xtn %0.4h, %0.4s\n\txtn %0.8b, %0.8h" : "+w"(v));
    i32 bytes = v[0];
#endif
    __builtin_memcpy(p, &bytes, n);
}
#else
FT_INLINE vi32 ft_load_bytes(const uint8_t *p, int n) { return (vi32){FT_EACH_LANE(lane < n ? p[lane] : 0)}; }
FT_INLINE void ft_store_bytes(uint8_t *p, vi32 v, int n) { FT_EACH_LANE(if (lane < n) p[lane] = v[lane]); }
#endif

/* A store that bypasses the cache. Call ft_stream_fence before another thread may read it. */
FT_INLINE void ft_stream_vf32(f32 *p, vf32 v) {
#if FT_AVX512 || FT_AVX2
    if ((uintptr_t)p % sizeof v == 0) {
        __asm__("vmovntps %1, %0" : "=m"(*(ft_words *)p) : "v"(v));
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
