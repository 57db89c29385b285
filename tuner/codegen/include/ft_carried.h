/* double, uint32 and uint64, which are stored, moved, selected and cast, but never computed in.
 *
 * Only the casts that cannot be composed exactly of others are here.
 */
#ifndef FT_CARRIED_H
#define FT_CARRIED_H

#include "ft_half.h"

typedef double f64;
typedef uint32_t u32;
typedef uint64_t u64;
typedef FT_VECTOR_OF(f64, FT_LANES) vf64;
typedef FT_VECTOR_OF(u64, FT_LANES) vu64;

#define FT_CARRIED_INDEXED(T, I)                                                                       \
    FT_INLINE v##T ft_gather_v##T##_##I(const T *p, I at, int n) { return FT_READ(v##T, at[lane]); }   \
    FT_INLINE void ft_scatter_v##T##_##I(T *p, I at, v##T v, int n) { FT_WRITE(at[lane], v[lane]); }

/* Whole vectors move as those of W, an integer of the same size, whose accesses may alias any type. */
#define FT_CARRIED(T, V, W)                                                                                \
    FT_INLINE V ft_splat_##V(T x) { return (V){FT_EACH_LANE(x)}; }                                         \
    FT_INLINE T ft_select_##T(b32 cond, T a, T b) { return cond ? a : b; }                                 \
    FT_INLINE V ft_select_##V(vb32 cond, V a, V b) { return (V)ft_select_v##W(cond, (v##W)a, (v##W)b); }   \
    FT_INLINE V ft_load_##V(const T *p, int n) { return (V)ft_load_v##W((const W *)p, n); }                \
    FT_INLINE void ft_store_##V(T *p, V v, int n) { ft_store_v##W((W *)p, (v##W)v, n); }                   \
    FT_INLINE V ft_load_strided_##V(const T *p, i64 stride, int n) { return FT_READ(V, lane * stride); }   \
    FT_INLINE void ft_store_strided_##V(T *p, i64 stride, V v, int n) { FT_WRITE(lane * stride, v[lane]); } \
    FT_CARRIED_INDEXED(T, vi32)                                                                            \
    FT_CARRIED_INDEXED(T, vi64)

FT_CARRIED(f64, vf64, i64)
FT_CARRIED(u32, vu32, i32)
FT_CARRIED(u64, vu64, i64)
FT_ZIP(vu32)

/* Casts */

FT_CAST(f32, f64)
FT_CAST(f64, f32)
FT_CAST(i64, f64)
FT_CAST(u64, f64)
FT_CAST(i64, u32)
FT_CAST(u32, i64)
FT_CAST(i64, u64)
FT_CAST(u64, i64)

/* The first 13 bits of x, of which the last is set if any later one is. They round to a half as x itself does. */
FT_INLINE f32 ft_sticky(f64 x) {
    const u64 rest = ((u64)1 << 40) - 1;
    union { f64 value; u64 bits; } cut = {x};
    cut.bits = (cut.bits | ((cut.bits & rest) + rest)) & ~rest;
    return (f32)cut.value;
}

#define FT_LANEWISE_CAST(From, To, result)                           \
    FT_INLINE To ft_cast_##From##_##To(From x) { return result; }    \
    FT_INLINE v##To ft_cast_v##From##_v##To(v##From x) {             \
        return (v##To){FT_EACH_LANE(ft_cast_##From##_##To(x[lane]))}; \
    }

FT_LANEWISE_CAST(f64, b32, -(x != 0))
FT_LANEWISE_CAST(f64, f16, ft_cast_f32_f16(ft_sticky(x)))
FT_LANEWISE_CAST(f64, bf16, ft_cast_f32_bf16(ft_sticky(x)))
FT_LANEWISE_CAST(f64, i64, FT_SATURATED(i64, 0x1p63, INT64_MAX))
FT_LANEWISE_CAST(f64, u64, x >= 0x1p64 ? UINT64_MAX : x >= 0 ? (u64)x : (u64)ft_cast_f64_i64(x))
/* By way of i64, whose cast rounds once under every compiler. Halving keeps a trace of the bit that it drops. */
FT_LANEWISE_CAST(u64, f32, x >> 63 ? 2 * ft_cast_i64_f32(x >> 1 | (x & 1)) : ft_cast_i64_f32(x))

#endif
