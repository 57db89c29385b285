/* Integers of 8 and 16 bits, which are stored, moved and selected but never computed in.
 *
 * In a register such an integer is the i32 of the same value, so widening is free. A cast from i32 wraps round.
 */
#ifndef FT_NARROW_H
#define FT_NARROW_H

#include "ft_half.h"

#define FT_SIGN_EXTEND(x, bits) ((vi32)((vu32)(x) << (32 - bits)) >> (32 - bits))

/* Bytes travel in lanes of 32 bits, as ft_load_bytes gives them. */
FT_INLINE vi32 ft_decode_vu8(vi32 bits) { return bits; }
FT_INLINE vi32 ft_decode_vi8(vi32 bits) { return FT_SIGN_EXTEND(bits, 8); }
FT_INLINE vi32 ft_decode_vu16(ft_shorts bits) { return (vi32)ft_extend_shorts(bits); }
FT_INLINE vi32 ft_decode_vi16(ft_shorts bits) { return FT_SIGN_EXTEND(ft_extend_shorts(bits), 16); }

FT_INLINE vi32 ft_encode_vu8(vi32 x) { return x; }
FT_INLINE vi32 ft_encode_vi8(vi32 x) { return x & 0xff; }
FT_INLINE ft_shorts ft_encode_vu16(vi32 x) { return ft_shorten_words((vu32)x); }
FT_INLINE ft_shorts ft_encode_vi16(vi32 x) { return ft_shorten_words((vu32)x & 0xffff); }

/* For an `x` in range. */
FT_INLINE i32 ft_truncate_f32(f32 x) { return (i32)x; }
FT_INLINE vi32 ft_truncate_vf32(vf32 x) { return __builtin_convertvector(x, vi32); }

/* Stores round(x) + zero_point, saturated to uint8. NaN gives 0. */
FT_INLINE void ft_store_rounded_vf32(uint8_t *p, vf32 x, int zero_point, int n) {
    x = ft_max_number_vf32(x, ft_splat_vf32(-zero_point));
#if FT_AVX512 /* what overflows is a large unsigned number too */
    enum { to_nearest = 8 };
    const vi32 levels = __builtin_ia32_cvtps2dq512_mask(x, (vi32){0}, FT_ALL_LANES, to_nearest) + zero_point;
    ft_store_narrowed(p, __builtin_ia32_pmovusdb512_mask(levels, (ft_bytes){0}, FT_ALL_LANES), n);
#else
    ft_store_bytes(p, ft_truncate_vf32(ft_round_vf32(ft_at_most(x, ft_splat_vf32(255 - zero_point)))) + zero_point, n);
#endif
}

#define FT_NARROW(T, E, Bits, unit, wrapped)                     \
    typedef i32 T;                                               \
    typedef vi32 v##T;                                           \
    FT_INLINE T ft_decode_##T(E bits) { return bits; }           \
    FT_INLINE E ft_encode_##T(T x) { return (E)x; }              \
    FT_INLINE T ft_cast_i32_##T(i32 x) { return (E)x; }          \
    FT_INLINE v##T ft_cast_vi32_v##T(vi32 x) { return wrapped; } \
    FT_STORAGE_TYPE(T, v##T, i32, E, Bits, unit)

FT_NARROW(u8, uint8_t, vi32, bytes, x & 0xff)
FT_NARROW(i8, int8_t, vi32, bytes, FT_SIGN_EXTEND(x, 8))
FT_NARROW(u16, uint16_t, ft_shorts, shorts, x & 0xffff)
FT_NARROW(i16, int16_t, ft_shorts, shorts, FT_SIGN_EXTEND(x, 16))

#endif
