/* Arithmetic, casts, memory access and teams for generated CUDA kernels, with the meanings of ft_vector.h.
 *
 * An operation is named ft_<op>_<operand type> and is defined for every argument. NVRTC has no headers, so
 * none is needed. Build with --std=c++17 --fmad=false -ftz=true.
 */
#ifndef FT_CUDA_H
#define FT_CUDA_H

#ifdef __CUDACC_RTC__
typedef signed char int8_t;
typedef unsigned char uint8_t;
typedef short int16_t;
typedef unsigned short uint16_t;
typedef int int32_t;
typedef unsigned uint32_t;
typedef long long int64_t;
typedef unsigned long long uint64_t;
#define INT64_C(n) n##LL
#define INT32_MAX 2147483647
#define INT64_MAX 9223372036854775807LL
#define INT32_MIN (-INT32_MAX - 1)
#define INT64_MIN (-INT64_MAX - 1)
#else
#include <stdint.h>
#endif

#define FT_INLINE static __device__ __forceinline__
#define FT_INFINITY __uint_as_float(0x7f800000u)
#define FT_NAN __uint_as_float(0x7fc00000u)

typedef float f32;
typedef int32_t i32;
typedef int64_t i64;
typedef int32_t b32; /* 0 or -1; one byte in memory */
typedef float f16;   /* a value that the half type holds exactly; uint16_t in memory */
typedef float bf16;
typedef int32_t u8, i8, u16, i16; /* likewise, in the narrow type's range */
typedef double f64; /* these three are only moved and cast */
typedef uint32_t u32;
typedef uint64_t u64;

/* X(register type, memory type) */
#define FT_EACH_NARROW_INTEGER(X) X(u8, uint8_t) X(i8, int8_t) X(u16, uint16_t) X(i16, int16_t)
#define FT_EACH_CARRIED(X) X(f64, double) X(u32, uint32_t) X(u64, uint64_t)
#define FT_EACH_TYPE(X)                                                                              \
    X(f32, float) X(i32, int32_t) X(i64, int64_t) X(b32, uint8_t) X(f16, uint16_t) X(bf16, uint16_t) \
    FT_EACH_NARROW_INTEGER(X) FT_EACH_CARRIED(X)

/* Comparison and logic */

#define FT_COMPARISON(op, is)                                                        \
    FT_INLINE b32 ft_##op##_f32(f32 a, f32 b) { return -(a is b); }                  \
    FT_INLINE b32 ft_##op##_i32(i32 a, i32 b) { return -(a is b); }                  \
    FT_INLINE b32 ft_##op##_i64(i64 a, i64 b) { return -(a is b); }                  \
    FT_INLINE b32 ft_##op##_b32(b32 a, b32 b) { return -(b is a); /* true is -1 */ }

FT_COMPARISON(lt, <)
FT_COMPARISON(le, <=)
FT_COMPARISON(eq, ==)
FT_COMPARISON(ne, !=)

#define FT_SELECT(T, E) \
    FT_INLINE T ft_select_##T(b32 cond, T a, T b) { return cond ? a : b; }

FT_EACH_TYPE(FT_SELECT)

#define FT_BITWISE(T)                                  \
    FT_INLINE T ft_and_##T(T a, T b) { return a & b; } \
    FT_INLINE T ft_or_##T(T a, T b) { return a | b; }  \
    FT_INLINE T ft_xor_##T(T a, T b) { return a ^ b; } \
    FT_INLINE T ft_not_##T(T a) { return ~a; }

FT_BITWISE(b32)
FT_BITWISE(i32)
FT_BITWISE(i64)

#define ft_rarely(condition) (condition)

/* Integers. There is no -fwrapv, so they wrap by way of the unsigned type U. */

#define FT_INTEGER(T, U)                                                                      \
    FT_INLINE T ft_add_##T(T a, T b) { return (T)((U)a + (U)b); }                             \
    FT_INLINE T ft_sub_##T(T a, T b) { return (T)((U)a - (U)b); }                             \
    FT_INLINE T ft_mul_##T(T a, T b) { return (T)((U)a * (U)b); }                             \
    FT_INLINE T ft_neg_##T(T a) { return ft_sub_##T(0, a); }                                  \
    FT_INLINE T ft_abs_##T(T a) { return a < 0 ? ft_neg_##T(a) : a; }                         \
    FT_INLINE T ft_div_##T(T a, T b) { return b == 0 ? 0 : b == -1 ? ft_neg_##T(a) : a / b; } \
    FT_INLINE T ft_rem_##T(T a, T b) { return b == 0 || b == -1 ? 0 : a % b; }

FT_INTEGER(i32, uint32_t)
FT_INTEGER(i64, uint64_t)

/* From sm_90 on, ptxas 13.3 and older join a signed minimum to a maximum with 0. Compared with its limit, the result
 * then tests wrongly. So minima are unsigned there, and in assembly, which the compiler cannot make signed again. */
#if __CUDA_ARCH__ >= 900
#define FT_EXTREMUM_OF_WORDS(op, beats)                                                            \
    FT_INLINE i32 ft_##op##_i32(i32 a, i32 b) {                                                    \
        u32 best;                                                                                  \
        asm(#op ".u32 %0, %1, %2;" : "=r"(best) : "r"(a ^ INT32_MIN), "r"(b ^ INT32_MIN));         \
        return (i32)best ^ INT32_MIN;                                                              \
    }

FT_INLINE i32 ft_clamp_word(i32 x, i32 low, i32 high) {
    u32 above;
    asm("max.s32 %0, %1, %2;" : "=r"(x) : "r"(x), "r"(low));
    asm("min.u32 %0, %1, %2;" : "=r"(above) : "r"((u32)x - (u32)low), "r"((u32)high - (u32)low));
    __builtin_assume(above <= (u32)high - (u32)low);
    return (i32)(above + (u32)low);
}

/* So that what is done with it is not narrowed to 32 bits. */
FT_INLINE i64 ft_opaque(i64 x) {
    asm("" : "+l"(x));
    return x;
}
#else
#define FT_EXTREMUM_OF_WORDS(op, beats) \
    FT_INLINE i32 ft_##op##_i32(i32 a, i32 b) { return b beats a ? b : a; }

FT_INLINE i32 ft_clamp_word(i32 x, i32 low, i32 high) { return x < low ? low : x > high ? high : x; }
FT_INLINE i64 ft_opaque(i64 x) { return x; }
#endif

FT_EXTREMUM_OF_WORDS(max, >)
FT_EXTREMUM_OF_WORDS(min, <)
FT_INLINE i64 ft_max_i64(i64 a, i64 b) { return ft_opaque(b) > a ? b : a; }
FT_INLINE i64 ft_min_i64(i64 a, i64 b) { return ft_opaque(b) < a ? b : a; }

/* Compares before it narrows: x may be a looked-up value that the index type cannot hold. */
template <class Index, class Integer> FT_INLINE Index ft_clamp(Integer x, Index low, Index high) {
    const bool is_word = sizeof x < 4 || (sizeof x == 4 && (Integer)-1 < 1);
    if (is_word && (i32)low == low && (i32)high == high) return ft_clamp_word((i32)x, (i32)low, (i32)high);
    const i64 wide = ft_opaque(x);
    return wide < low ? low : wide > high ? high : (Index)wide;
}

/* Floats. C's operators serve for +, -, *, / and negation. */

/* X(primitive, CUDA's accurate function) */
#define FT_EACH_FLOAT_FUNCTION(X)                                                                          \
    X(abs, fabsf) X(floor, floorf) X(ceil, ceilf) X(round, rintf) X(sqrt, sqrtf) X(exp, expf) X(log, logf) \
    X(tanh, tanhf) X(erf, erff) X(expm1, expm1f) X(log1p, log1pf) X(sin, sinf) X(cos, cosf) X(tan, tanf)   \
    X(asin, asinf) X(acos, acosf) X(atan, atanf) X(sinh, sinhf) X(cosh, coshf) X(asinh, asinhf)            \
    X(acosh, acoshf) X(atanh, atanhf)

#define FT_FLOAT_FUNCTION(op, function) \
    FT_INLINE f32 ft_##op##_f32(f32 x) { return function(x); }

FT_EACH_FLOAT_FUNCTION(FT_FLOAT_FUNCTION)

/* A softmax's weight: exp(x) * scale for x <= 0. */
FT_INLINE f32 ft_decay_f32(f32 x, f32 scale) {
#ifdef __CUDA_ARCH__
    asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(x) : "f"(x * 0x1.715476p+0f));
    return x * scale;
#else
    return expf(x) * scale;
#endif
}

/* To 10 bits of fraction. cvt.rna.tf32 would take the largest floats to infinity. Adding 0 quiets a NaN. */
FT_INLINE f32 ft_tf32_f32(f32 x) {
    const uint32_t bits = fabsf(x) < 0x1.ffep127f ? __float_as_uint(x) + 0x1000 : __float_as_uint(x + 0.0f);
    return __uint_as_float(bits & 0xffffe000);
}
FT_INLINE f32 ft_pow_f32(f32 x, f32 y) { return powf(x, y); }
FT_INLINE f32 ft_rem_f32(f32 x, f32 y) { return fmodf(x, y); }
FT_INLINE f32 ft_fma_f32(f32 a, f32 b, f32 c) { return fmaf(a, b, c); }

FT_INLINE f32 ft_max_number_f32(f32 a, f32 b) { return a > b ? a : b; }
FT_INLINE i32 ft_truncate_f32(f32 x) { return (i32)x; }

/* Words of four bytes: those of `a` are unsigned, and those of `b` signed. */
FT_INLINE i32 ft_dot_bytes_i32(i32 a, i32 b, i32 c) {
#if __CUDA_ARCH__ >= 610 && defined(__CUDACC__)
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(c) : "r"(a), "r"(b));
#else
    for (int bits = 0; bits < 32; bits += 8) c = (i32)((uint32_t)c + (uint32_t)((uint8_t)(a >> bits) * (int8_t)(b >> bits)));
#endif
    return c;
}
FT_INLINE i32 ft_dot_nibbles_i32(i32 a, i32 b, i32 c) { return ft_dot_bytes_i32(a & 0x0f0f0f0f, b, c); }
FT_INLINE i32 ft_shift_right_i32(i32 x, i32 bits) { return (i32)((uint32_t)x >> (bits & 31)); }

/* NaN if either operand is, which fmaxf would drop. */
#if __CUDA_ARCH__ >= 800
#define FT_FLOAT_EXTREMUM(op, beats)                                       \
    FT_INLINE f32 ft_##op##_f32(f32 a, f32 b) {                            \
        f32 best;                                                          \
        asm(#op ".ftz.NaN.f32 %0, %1, %2;" : "=f"(best) : "f"(a), "f"(b)); \
        return best;                                                       \
    }
#else
#define FT_FLOAT_EXTREMUM(op, beats) \
    FT_INLINE f32 ft_##op##_f32(f32 a, f32 b) { return b beats a || b != b ? b : a; }
#endif

FT_FLOAT_EXTREMUM(max, >)
FT_FLOAT_EXTREMUM(min, <)

/* Between registers and memory. Packing a half rounds to nearest, ties to even. */

#define FT_STORED_AS_IS(T, E)                     \
    FT_INLINE E ft_pack_##T(T x) { return (E)x; } \
    FT_INLINE T ft_unpack_##T(E x) { return x; }

FT_STORED_AS_IS(f32, float)
FT_STORED_AS_IS(i32, int32_t)
FT_STORED_AS_IS(i64, int64_t)
FT_EACH_NARROW_INTEGER(FT_STORED_AS_IS)
FT_EACH_CARRIED(FT_STORED_AS_IS)

FT_INLINE uint8_t ft_pack_b32(b32 x) { return x & 1; }
FT_INLINE b32 ft_unpack_b32(uint8_t byte) { return -(byte != 0); }

FT_INLINE uint32_t ft_shift_to_nearest_even(uint32_t bits, int places) {
    return (bits + (1u << (places - 1)) - 1 + (bits >> places & 1)) >> places;
}

FT_INLINE uint16_t ft_pack_bf16(f32 x) {
#if __CUDA_ARCH__ >= 800
    uint16_t half;
    asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
#else
    return x != x ? 0x7fff : ft_shift_to_nearest_even(__float_as_uint(x), 16);
#endif
}

FT_INLINE bf16 ft_unpack_bf16(uint16_t half) { return __uint_as_float((uint32_t)half << 16); }

FT_INLINE uint16_t ft_pack_f16(f32 x) {
#ifdef __CUDA_ARCH__
    uint16_t half;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(half) : "f"(x));
    return half;
#else
    const uint32_t sign = __float_as_uint(x) >> 16 & 0x8000;
    const f32 size = fabsf(x);
    if (x != x) return 0x7fff;
    if (size >= 0x1p16f) return sign | 0x7c00;
    if (size < 0x1p-14f) return sign | (uint32_t)rintf(size * 0x1p24f);
    const f32 rebiased = size * 0x1p-112f;
    return sign | ft_shift_to_nearest_even(__float_as_uint(rebiased), 13);
#endif
}

FT_INLINE f16 ft_unpack_f16(uint16_t half) {
#ifdef __CUDA_ARCH__
    f32 x;
    asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(half));
    return x;
#else
    const uint32_t bits = half & 0x7fff;
    const f32 size = bits < 0x0400   ? bits * 0x1p-24f
                     : bits < 0x7c00 ? __uint_as_float(bits << 13) * 0x1p112f
                                     : __uint_as_float(bits << 13 | 0x7f800000);
    return half & 0x8000 ? -size : size;
#endif
}

/* The first is in the low bits. */
#if __CUDA_ARCH__ >= 800
#define FT_PACK_TWO(T)                                                                  \
    FT_INLINE u32 ft_pack_two_##T(f32 first, f32 second) {                              \
        u32 pair;                                                                       \
        asm("cvt.rn." #T "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first)); \
        return pair;                                                                    \
    }
#else
#define FT_PACK_TWO(T) \
    FT_INLINE u32 ft_pack_two_##T(f32 first, f32 second) { return ft_pack_##T(first) | (u32)ft_pack_##T(second) << 16; }
#endif

FT_PACK_TWO(f16)
FT_PACK_TWO(bf16)

#define FT_MEMORY(T, E)                                               \
    FT_INLINE T ft_load_##T(const E *p) { return ft_unpack_##T(*p); } \
    FT_INLINE void ft_store_##T(E *p, T x) { *p = ft_pack_##T(x); }

FT_EACH_TYPE(FT_MEMORY)

/* Elements that move in one instruction, or in several of the widest, which is 16 bytes. */
template <class Element, int count>
struct alignas(count * sizeof(Element) < 16 ? count * sizeof(Element) : 16) ft_packet {
    Element at[count];
};

/* Casts */

/* Rounds toward zero and saturates; NaN gives 0. C++ may convert only values in [-limit, limit). */
#define FT_SATURATED(To, limit, largest) \
    (x < limit ? (To)(x < -limit ? -limit : x) : x >= limit ? largest : 0)

/* The first 13 bits of x, of which the last is set if any later one is. They round to a half as x itself does. */
FT_INLINE f32 ft_sticky(f64 x) {
    const i64 rest = ((i64)1 << 40) - 1, bits = __double_as_longlong(x);
    return (f32)__longlong_as_double((bits | ((bits & rest) + rest)) & ~rest);
}

/* X(from, to, the result for x) */
#define FT_EACH_CAST(X)                                                             \
    X(i32, f32, (f32)x) X(i32, i64, (i64)x) X(i64, f32, (f32)x) X(i64, i32, (i32)x) \
    X(f32, i32, FT_SATURATED(i32, 0x1p31f, INT32_MAX))                              \
    X(f32, i64, FT_SATURATED(i64, 0x1p63f, INT64_MAX))                              \
    X(f32, b32, -(x != 0)) X(i32, b32, -(x != 0)) X(i64, b32, -(x != 0))            \
    X(b32, f32, x ? 1.0f : 0.0f) X(b32, i32, x & 1) X(b32, i64, x & 1)              \
    X(f16, f32, x) X(bf16, f32, x)                                                  \
    X(i32, u8, (uint8_t)x) X(u8, i32, x) X(i32, u16, (uint16_t)x) X(u16, i32, x)    \
    X(i32, i8, (int8_t)x) X(i8, i32, x) X(i32, i16, (int16_t)x) X(i16, i32, x)      \
    X(i64, u32, (u32)x) X(u32, i64, x) X(i64, u64, (u64)x) X(u64, i64, (i64)x)      \
    X(f32, f64, x) X(i64, f64, (f64)x) X(u64, f64, (f64)x) X(u64, f32, (f32)x)      \
    X(f64, f32, (f32)x) X(f64, b32, -(x != 0))                                      \
    X(f64, f16, ft_cast_f32_f16(ft_sticky(x)))                                      \
    X(f64, bf16, ft_cast_f32_bf16(ft_sticky(x)))                                    \
    X(f64, i64, FT_SATURATED(i64, 0x1p63, INT64_MAX))                               \
    X(f64, u64, x >= 0x1p64 ? ~(u64)0 : x >= 0 ? (u64)x : (u64)ft_cast_f64_i64(x))

#define FT_CAST(From, To, result) \
    FT_INLINE To ft_cast_##From##_##To(From x) { return result; }

FT_CAST(f32, f16, ft_unpack_f16(ft_pack_f16(x)))
FT_CAST(f32, bf16, ft_unpack_bf16(ft_pack_bf16(x)))
FT_EACH_CAST(FT_CAST)

/* Teams: `team` consecutive threads, a constant power of two. One that is larger than a warp is the whole
 * block. Teams that share a warp go their own ways, so each waits only for its own members. */

#define FT_WARP 32

FT_INLINE uint32_t ft_team_mask(int team) {
    return team >= FT_WARP ? ~0u : ((1u << team) - 1) << (threadIdx.x % FT_WARP / team * team);
}

FT_INLINE void ft_barrier(int team) {
    if (team > FT_WARP) __syncthreads();
    else __syncwarp(ft_team_mask(team));
}

/* The value of warp threadIdx.x % (team / 32), given one that is equal within each warp. The first barrier
 * waits for the readers of the previous call. Each type in use takes 32 values of static shared memory. */
#define FT_ACROSS_WARPS(T)                                                  \
    FT_INLINE T ft_across_warps_##T(T v, int team) {                        \
        __shared__ T of_warp[FT_WARP];                                      \
        __syncthreads();                                                    \
        if (threadIdx.x % FT_WARP == 0) of_warp[threadIdx.x / FT_WARP] = v; \
        __syncthreads();                                                    \
        return of_warp[threadIdx.x % (team / FT_WARP)];                     \
    }

/* ft_shuffle gives the value of member ^ distance, which is in the same warp. */
#define FT_TEAM(T, E)                                            \
    FT_INLINE T ft_shuffle_##T(T v, int distance, int team) {    \
        return __shfl_xor_sync(ft_team_mask(team), v, distance); \
    }                                                            \
    FT_ACROSS_WARPS(T)

FT_EACH_TYPE(FT_TEAM)

/* The block's dynamic shared memory, aligned for swizzled tiles. Plain C++ cannot declare it, so whatever runs the kernel must. */
#ifdef __CUDACC__
FT_INLINE char *ft_shared_memory() {
    extern __shared__ __align__(1024) char ft_dynamic_shared[];
    return ft_dynamic_shared;
}
#endif

#include "ft_cuda_ptx.h"

/* Vectors. A kernel picks its width with `using namespace`. */

namespace ft_lanes4 {
#define FT_LANES 4
#include "ft_cuda_lanes.h"
#include "ft_cuda_fragments.h"
#include "ft_cuda_warpgroups.h"
#undef FT_LANES
}

namespace ft_lanes8 {
#define FT_LANES 8
#include "ft_cuda_lanes.h"
#undef FT_LANES
}

#endif
