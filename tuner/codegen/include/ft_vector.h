/* Arithmetic, casts and memory access for generated kernels. Define FT_LANES as 4, 8 or 16 first.
 *
 * An operation is named ft_<op>_<operand type>. Each is defined for every argument, given -fwrapv, and a
 * scalar form gives the same bits as one lane of its vector form (a NaN may be any NaN).
 */
#ifndef FT_VECTOR_H
#define FT_VECTOR_H

#include "ft_isa.h"

/* Lanes */

FT_INLINE vf32 ft_splat_vf32(f32 x) { return (vf32){FT_EACH_LANE(x)}; }
FT_INLINE vi32 ft_splat_vi32(i32 x) { return (vi32){0} + x; }
FT_INLINE vb32 ft_splat_vb32(b32 x) { return (vb32){0} + x; }
FT_INLINE vi64 ft_splat_vi64(i64 x) { return (vi64){FT_EACH_LANE(x)}; }

FT_INLINE f32 ft_first_vf32(vf32 v) { return v[0]; }
FT_INLINE i32 ft_first_vi32(vi32 v) { return v[0]; }
FT_INLINE i64 ft_first_vi64(vi64 v) { return v[0]; }
FT_INLINE b32 ft_first_vb32(vb32 v) { return v[0]; }

/* Lane i takes lane i ^ distance. */
FT_INLINE vi32 ft_swap_vi32(vi32 v, int distance) { return ft_shuffle(v, v, ft_iota_vi32() ^ distance); }
FT_INLINE vb32 ft_swap_vb32(vb32 v, int distance) { return ft_swap_vi32(v, distance); }
FT_INLINE vf32 ft_swap_vf32(vf32 v, int distance) { return (vf32)ft_swap_vi32((vi32)v, distance); }
FT_INLINE vi64 ft_swap_vi64(vi64 v, int distance) {
    if (distance == FT_LANES / 2) return ft_join(ft_high(v), ft_low(v));
    return ft_join((ft_piece)ft_swap_vi32((vi32)ft_low(v), 2 * distance),
                   (ft_piece)ft_swap_vi32((vi32)ft_high(v), 2 * distance));
}

/* Of two vectors in blocks of `size` lanes: the even-numbered blocks of each in turn, or the odd-numbered. */
#define FT_ZIP(V)                                                                                        \
    FT_INLINE V ft_zip_low_##V(V a, V b, int size) {                                                     \
        vi32 lanes = ft_iota_vi32();                                                                     \
        return (V)ft_shuffle((vi32)a, (vi32)b, (lanes & ~size) + (((lanes & size) != 0) & FT_LANES));    \
    }                                                                                                    \
    FT_INLINE V ft_zip_high_##V(V a, V b, int size) {                                                    \
        vi32 lanes = ft_iota_vi32();                                                                     \
        return (V)ft_shuffle((vi32)a, (vi32)b, (lanes | size) + (((lanes & size) != 0) & FT_LANES));     \
    }

FT_ZIP(vf32)
FT_ZIP(vi32)

/* Comparison and selection */

#define FT_COMPARISON(op, is)                                                               \
    FT_INLINE b32 ft_##op##_f32(f32 a, f32 b) { return -(a is b); }                         \
    FT_INLINE b32 ft_##op##_i32(i32 a, i32 b) { return -(a is b); }                         \
    FT_INLINE b32 ft_##op##_i64(i64 a, i64 b) { return -(a is b); }                         \
    FT_INLINE b32 ft_##op##_b32(b32 a, b32 b) { return -(b is a); /* true is -1 */ }        \
    FT_INLINE vb32 ft_##op##_vf32(vf32 a, vf32 b) { return a is b; }                        \
    FT_INLINE vb32 ft_##op##_vi32(vi32 a, vi32 b) { return a is b; }                        \
    FT_INLINE vb32 ft_##op##_vb32(vb32 a, vb32 b) { return b is a; }                        \
    FT_INLINE vb32 ft_##op##_vi64(vi64 a, vi64 b) {                                         \
        vi32 low = (vi32)(ft_low(a) is ft_low(b)), high = (vi32)(ft_high(a) is ft_high(b)); \
        return ft_shuffle(low, high, 2 * ft_iota_vi32());                                   \
    }

FT_COMPARISON(lt, <)
FT_COMPARISON(le, <=)
FT_COMPARISON(eq, ==)
FT_COMPARISON(ne, !=)

#define ft_rarely(condition) __builtin_expect((condition) != 0, 0)
FT_INLINE b32 ft_any_vb32(vb32 v) { return -(ft_any(v) != 0); }

/* One blend, under a mask register where there is one. Without the comparisons, GCC emits two xors. */
#define FT_BLEND(mask, a, b) ((((mask) < 0) & (a)) | (~((mask) < 0) & (b)))

FT_INLINE f32 ft_select_f32(b32 cond, f32 a, f32 b) { return cond ? a : b; }
FT_INLINE i32 ft_select_i32(b32 cond, i32 a, i32 b) { return cond ? a : b; }
FT_INLINE i64 ft_select_i64(b32 cond, i64 a, i64 b) { return cond ? a : b; }
FT_INLINE b32 ft_select_b32(b32 cond, b32 a, b32 b) { return cond ? a : b; }
FT_INLINE vf32 ft_select_vf32(vb32 cond, vf32 a, vf32 b) { return (vf32)FT_BLEND(cond, (vi32)a, (vi32)b); }
FT_INLINE vi32 ft_select_vi32(vb32 cond, vi32 a, vi32 b) { return FT_BLEND(cond, a, b); }
FT_INLINE vb32 ft_select_vb32(vb32 cond, vb32 a, vb32 b) { return FT_BLEND(cond, a, b); }
FT_INLINE vi64 ft_select_vi64(vb32 cond, vi64 a, vi64 b) {
    vi64 wide = __builtin_convertvector(cond, vi64);
    return ft_join(FT_BLEND(ft_low(wide), ft_low(a), ft_low(b)),
                   FT_BLEND(ft_high(wide), ft_high(a), ft_high(b)));
}

/* Logic and arithmetic. C's operators serve for +, -, *, negation and float division. */

#define FT_BITWISE(T)                                  \
    FT_INLINE T ft_and_##T(T a, T b) { return a & b; } \
    FT_INLINE T ft_or_##T(T a, T b) { return a | b; }  \
    FT_INLINE T ft_xor_##T(T a, T b) { return a ^ b; } \
    FT_INLINE T ft_not_##T(T a) { return ~a; }

FT_BITWISE(b32)
FT_BITWISE(i32)
FT_BITWISE(i64)
FT_BITWISE(vb32)
FT_BITWISE(vi32)
FT_BITWISE(vi64)

/* For a `b` that is no NaN, which is also the result if `a` is. x86 keeps a NaN only in a bound's first operand. */
#if FT_AVX512 || FT_AVX2
#define FT_OF_NUMBERS(bound, beats) ft_##bound(b, a)
#else
#define FT_OF_NUMBERS(bound, beats) ft_select_vf32(a beats b, a, b)
#endif
#define FT_NUMBER_EXTREMUM(op, bound, beats)                                       \
    FT_INLINE f32 ft_##op##_number_f32(f32 a, f32 b) { return a beats b ? a : b; } \
    FT_INLINE vf32 ft_##op##_number_vf32(vf32 a, vf32 b) { return FT_OF_NUMBERS(bound, beats); }

FT_NUMBER_EXTREMUM(max, at_least, >)
FT_NUMBER_EXTREMUM(min, at_most, <)

#define FT_INTEGER_EXTREMUM(op, beats)                                                                  \
    FT_INLINE i32 ft_##op##_i32(i32 a, i32 b) { return b beats a ? b : a; }                             \
    FT_INLINE i64 ft_##op##_i64(i64 a, i64 b) { return b beats a ? b : a; }                             \
    FT_INLINE vi32 ft_##op##_vi32(vi32 a, vi32 b) { return FT_BLEND(b beats a, b, a); }                 \
    FT_INLINE ft_piece ft_##op##_piece(ft_piece a, ft_piece b) { return FT_BLEND(b beats a, b, a); }    \
    FT_INLINE vi64 ft_##op##_vi64(vi64 a, vi64 b) {                                                     \
        return ft_join(ft_##op##_piece(ft_low(a), ft_low(b)), ft_##op##_piece(ft_high(a), ft_high(b))); \
    }

FT_INTEGER_EXTREMUM(max, >)
FT_INTEGER_EXTREMUM(min, <)

FT_INLINE i64 ft_clamp(i64 x, i64 low, i64 high) { return ft_min_i64(ft_max_i64(x, low), high); }

/* Division rounds toward zero. The two divisors that can trap, 0 and -1, are replaced by 1, which leaves the
 * remainder right and the quotient short of a factor of that divisor. All of this folds for a constant. */
#define FT_DIVISION(T, traps)                                                       \
    FT_INLINE T ft_divisor_##T(T b) { return ft_select_##T(traps, (T){0} + 1, b); } \
    FT_INLINE T ft_rem_##T(T a, T b) { return a % ft_divisor_##T(b); }              \
    FT_INLINE T ft_div_##T(T a, T b) { return ft_select_##T(traps, a * b, a / ft_divisor_##T(b)); }

FT_DIVISION(i32, -(b == 0 || b == -1))
FT_DIVISION(i64, -(b == 0 || b == -1))
FT_DIVISION(vi32, (b == 0) | (b == -1))

/* No vector instruction gives the high half of a 64-bit product. */
FT_INLINE vi64 ft_rem_vi64(vi64 a, vi64 b) { return (vi64){FT_EACH_LANE(ft_rem_i64(a[lane], b[lane]))}; }
FT_INLINE vi64 ft_div_vi64(vi64 a, vi64 b) { return (vi64){FT_EACH_LANE(ft_div_i64(a[lane], b[lane]))}; }

FT_INLINE i32 ft_abs_i32(i32 x) { return ft_max_i32(x, -x); }
FT_INLINE i64 ft_abs_i64(i64 x) { return ft_max_i64(x, -x); }
FT_INLINE vi32 ft_abs_vi32(vi32 x) { return ft_max_vi32(x, -x); }
FT_INLINE vi64 ft_abs_vi64(vi64 x) { return ft_max_vi64(x, -x); }
FT_INLINE f32 ft_abs_f32(f32 x) { return __builtin_fabsf(x); }
FT_INLINE vf32 ft_abs_vf32(vf32 x) { return (vf32)((vi32)x & INT32_MAX); }

/* Casts */

#define FT_CAST(From, To)                                        \
    FT_INLINE To ft_cast_##From##_##To(From x) { return (To)x; } \
    FT_INLINE v##To ft_cast_v##From##_v##To(v##From x) { return __builtin_convertvector(x, v##To); }

FT_CAST(i32, f32)
FT_CAST(i32, i64)
FT_CAST(i64, i32)

#if __aarch64__ && __clang__
/* Clang's vector conversion, which its vectoriser would also pick, rounds twice by way of double. */
FT_INLINE f32 ft_cast_i64_f32(i64 x) {
    f32 y;
    __asm__("scvtf %s0, %1" : "=w"(y) : "r"(x));
    return y;
}
FT_INLINE vf32 ft_cast_vi64_vf32(vi64 x) { return (vf32){FT_EACH_LANE(ft_cast_i64_f32(x[lane]))}; }
#else
FT_CAST(i64, f32)
#endif

/* Rounds toward zero and saturates; NaN gives 0. C may convert only values in [-limit, limit). */
#define FT_SATURATED(To, limit, largest) (x < limit ? (To)(x < -limit ? -limit : x) : x >= limit ? largest : 0)
#define FT_SATURATING_CAST(To, limit, largest)                                                       \
    FT_INLINE To ft_cast_f32_##To(f32 x) { return FT_SATURATED(To, limit, largest); }                \
    FT_INLINE v##To ft_cast_vf32_v##To(vf32 x) {                                                     \
        vf32 in_range = ft_select_vf32(x < limit, ft_at_least(x, ft_splat_vf32(-limit)), (vf32){0}); \
        v##To truncated = __builtin_convertvector(in_range, v##To);                                  \
        return ft_select_v##To(x >= limit, ft_splat_v##To(largest), truncated);                      \
    }

FT_SATURATING_CAST(i32, 0x1p31f, INT32_MAX)
FT_SATURATING_CAST(i64, 0x1p63f, INT64_MAX)

#define FT_BOOL_CASTS(T, B, one)                                        \
    FT_INLINE B ft_cast_##T##_##B(T x) { return ft_ne_##T(x, (T){0}); } \
    FT_INLINE T ft_cast_##B##_##T(B x) { return ft_select_##T(x, one, (T){0}); }

FT_BOOL_CASTS(f32, b32, 1)
FT_BOOL_CASTS(i32, b32, 1)
FT_BOOL_CASTS(i64, b32, 1)
FT_BOOL_CASTS(vf32, vb32, ft_splat_vf32(1))
FT_BOOL_CASTS(vi32, vb32, ft_splat_vi32(1))
FT_BOOL_CASTS(vi64, vb32, ft_splat_vi64(1))

/* Memory. `n`, a constant from 1 to FT_LANES, counts the active leading lanes. The others load as 0, and
 * their memory is never touched. A pointer needs only its element's alignment. */

#define ft_prefetch(p, beyond, level) __builtin_prefetch((const void *)((uintptr_t)(p) + (beyond)), 0, 4 - (level))

FT_INLINE b32 ft_load_b32(const uint8_t *p) { return -(*p != 0); }
FT_INLINE void ft_store_b32(uint8_t *p, b32 v) { *p = v & 1; }

FT_INLINE vf32 ft_load_vf32(const f32 *p, int n) { return (vf32)ft_load_words(p, n); }
FT_INLINE vi32 ft_load_vi32(const i32 *p, int n) { return ft_load_words(p, n); }
FT_INLINE vb32 ft_load_vb32(const uint8_t *p, int n) { return ft_load_bytes(p, n) > 0; }
FT_INLINE vi64 ft_load_vi64(const i64 *p, int n) {
    ft_piece low = (ft_piece)ft_load_words(p, 2 * n);
    if (2 * n <= FT_LANES) return ft_join(low, (ft_piece){0});
    return ft_join(low, (ft_piece)ft_load_words(p + FT_LANES / 2, 2 * n - FT_LANES));
}

FT_INLINE void ft_store_vf32(f32 *p, vf32 v, int n) { ft_store_words(p, (vi32)v, n); }
FT_INLINE void ft_store_vi32(i32 *p, vi32 v, int n) { ft_store_words(p, v, n); }
FT_INLINE void ft_store_vb32(uint8_t *p, vb32 v, int n) { ft_store_bytes(p, v & 1, n); }
FT_INLINE void ft_store_vi64(i64 *p, vi64 v, int n) {
    ft_store_words(p, (vi32)ft_low(v), 2 * n);
    if (2 * n > FT_LANES) ft_store_words(p + FT_LANES / 2, (vi32)ft_high(v), 2 * n - FT_LANES);
}

/* Element `at` of p for each active lane, one lane at a time. */
#define FT_READ(V, at) (V){FT_EACH_LANE(lane < n ? p[at] : 0)}
#define FT_WRITE(at, value) FT_EACH_LANE(if (lane < n) p[at] = value)

/* The first n lanes in reverse order; the rest stay. */
FT_INLINE vi32 ft_reverse(vi32 v, int n) {
    vi32 lanes = ft_iota_vi32();
    return ft_shuffle(v, v, ft_select_vi32(lanes < n, n - 1 - lanes, lanes));
}

/* Lane i is p[2 * i]. Nothing past the last of those is read. */
FT_INLINE vi32 ft_load_even_words(const ft_word *p, int n) {
    vi32 from = 2 * ft_iota_vi32(), low = ft_load_words(p, 2 * n - 1);
    if (2 * n <= FT_LANES) return ft_shuffle(low, (vi32){0}, from);
    if (n < FT_LANES) return ft_shuffle(low, ft_load_words(p + FT_LANES, 2 * n - 1 - FT_LANES), from);
    /* Two whole vectors that overlap by a word need no mask. */
    vi32 high = ft_load_words(p + FT_LANES - 1, FT_LANES);
    return ft_shuffle(low, high, ft_select_vi32(from < FT_LANES, from, from + 1));
}

#define FT_STRIDED_WORDS(V, E)                                                    \
    FT_INLINE V ft_load_strided_##V(const E *p, i64 stride, int n) {              \
        if (stride == -1) return (V)ft_reverse(ft_load_words(p - (n - 1), n), n); \
        if (stride == 2) return (V)ft_load_even_words((const ft_word *)p, n);     \
        return FT_READ(V, lane * stride);                                         \
    }                                                                             \
    FT_INLINE void ft_store_strided_##V(E *p, i64 stride, V v, int n) {           \
        if (stride == -1) ft_store_words(p - (n - 1), ft_reverse((vi32)v, n), n); \
        else if (stride == 2) ft_store_even_words((ft_word *)p, (vi32)v, n);      \
        else FT_WRITE(lane * stride, v[lane]);                                    \
    }

FT_STRIDED_WORDS(vf32, f32)
FT_STRIDED_WORDS(vi32, i32)

FT_INLINE vi64 ft_load_strided_vi64(const i64 *p, i64 stride, int n) { return FT_READ(vi64, lane * stride); }
FT_INLINE void ft_store_strided_vi64(i64 *p, i64 stride, vi64 v, int n) { FT_WRITE(lane * stride, v[lane]); }

FT_INLINE vb32 ft_load_strided_vb32(const uint8_t *p, i64 stride, int n) {
    if (stride == -1) return ft_reverse(ft_load_vb32(p - (n - 1), n), n);
    return FT_READ(vi32, lane * stride) > 0;
}

FT_INLINE void ft_store_strided_vb32(uint8_t *p, i64 stride, vb32 v, int n) {
    if (stride == -1) ft_store_vb32(p - (n - 1), ft_reverse(v, n), n);
    else FT_WRITE(lane * stride, v[lane] & 1);
}

FT_INLINE vi32 ft_gather_window_vi32(const i32 *p, vi32 at, i64 length) { return ft_gather_window_words(p, at, length); }
FT_INLINE vf32 ft_gather_window_vf32(const f32 *p, vi32 at, i64 length) {
    return (vf32)ft_gather_window_words((const ft_word *)p, at, length);
}

/* A scatter writes lanes in order, so the last of several with one offset wins. */
#define FT_INDEXED(I)                                                                                        \
    FT_INLINE vf32 ft_gather_vf32_##I(const f32 *p, I at, int n) {                                           \
        return (vf32)ft_gather_words_##I(p, at, n);                                                          \
    }                                                                                                        \
    FT_INLINE vi32 ft_gather_vi32_##I(const i32 *p, I at, int n) { return ft_gather_words_##I(p, at, n); }   \
    FT_INLINE vi64 ft_gather_vi64_##I(const i64 *p, I at, int n) { return FT_READ(vi64, at[lane]); }         \
    FT_INLINE vb32 ft_gather_vb32_##I(const uint8_t *p, I at, int n) { return FT_READ(vi32, at[lane]) > 0; } \
    FT_INLINE void ft_scatter_vf32_##I(f32 *p, I at, vf32 v, int n) { FT_WRITE(at[lane], v[lane]); }         \
    FT_INLINE void ft_scatter_vi32_##I(i32 *p, I at, vi32 v, int n) { FT_WRITE(at[lane], v[lane]); }         \
    FT_INLINE void ft_scatter_vi64_##I(i64 *p, I at, vi64 v, int n) { FT_WRITE(at[lane], v[lane]); }         \
    FT_INLINE void ft_scatter_vb32_##I(uint8_t *p, I at, vb32 v, int n) { FT_WRITE(at[lane], v[lane] & 1); }

FT_INDEXED(vi32)
FT_INDEXED(vi64)

#endif
