/* Transcendental functions for generated kernels. Define FT_LANES as 4, 8 or 16 first.
 *
 * exp, log, tanh, erf, atan, sin and cos are vector code. Their polynomials are minimax fits, with the coefficients rounded
 * to float one at a time and the rest fitted again. The other functions call libm for each lane.
 */
#ifndef FT_MATH_H
#define FT_MATH_H

#include "ft_carried.h"
#include "ft_narrow.h"
#include "ft_vector.h"
#include "ft_words.h"

#define FT_INFINITY __builtin_inff()
#define FT_LN2 0x1.62e43p-1f
#define FT_LOG2E 0x1.715476p+0f
#define FT_PI 0x1.921fb6p+1f

/* ln 2 in two parts, the first short enough that its product with an exponent is exact. */
#define FT_LN2_HIGH 0x1.62e4p-1f
#define FT_LN2_LOW 0x1.7f7d1cp-20f

/* Adding this rounds a small float to an integer, and leaves that integer in the low bits of the sum. */
#define FT_ROUNDER 0x1.8p23f
#define FT_EXPONENT_BIAS 127
#define FT_FRACTION_BITS 23

/* x * factor + term */
FT_INLINE vf32 ft_affine(vf32 x, f32 factor, vf32 term) {
    return ft_fma_vf32(x, ft_splat_vf32(factor), term);
}

/* One step of Horner's rule. */
FT_INLINE vf32 ft_horner(vf32 p, vf32 x, f32 term) { return ft_fma_vf32(p, x, ft_splat_vf32(term)); }

/* c + a2 b2 + (a0 + b1) (a1 + b0) */
FT_INLINE f32 ft_dot_paired_f32(f32 a0, f32 a1, f32 a2, f32 b0, f32 b1, f32 b2, f32 c) {
    return ft_fma_f32(a0 + b1, a1 + b0, ft_fma_f32(a2, b2, c));
}

FT_INLINE vf32 ft_dot_paired_vf32(vf32 a0, vf32 a1, vf32 a2, vf32 b0, vf32 b1, vf32 b2, vf32 c) {
#if FT_AVX512 /* with neither or both in assembly, GCC copies a tile's accumulators at each step */
    c = FT_X86_DOT("vfmadd231ps", a2, b2, c);
#else
    c = ft_fma_vf32(a2, b2, c);
#endif
    return ft_fma_vf32(a0 + b1, a1 + b0, c);
}

/* The float whose biased exponent is in the low bits of `bits`. */
FT_INLINE vf32 ft_power_of_two(vu32 bits) { return (vf32)(bits << FT_FRACTION_BITS); }

/* exp(x) = 2^n exp(r), where r = x - n ln 2 is at most ln(2) / 2 in size. A constant `scale` costs nothing. */
FT_INLINE vf32 ft_scaled_exp(vf32 x, f32 scale) {
    const f32 rounder = FT_ROUNDER + 2 * FT_EXPONENT_BIAS;
    x = ft_at_most(x, ft_splat_vf32(89));
#if !FT_AVX512
    x = ft_at_least(x, ft_splat_vf32(-176)); /* n = -254 scales by an exact 0, with no slow underflow */
#endif
    vf32 rounded = ft_affine(x, FT_LOG2E, ft_splat_vf32(rounder));
    vf32 n = rounded - rounder;
    vf32 r = ft_affine(n, -FT_LN2_LOW, ft_affine(n, -FT_LN2_HIGH, x));

    vf32 p = ft_splat_vf32(0.008262364f * scale);
    p = ft_horner(p, r, 0.041898504f * scale);
    p = ft_horner(p, r, 0.16668177f * scale);
    p = ft_horner(p, r, 0.49999145f * scale);
    p = ft_horner(p, r, 0.99999946f * scale);
    p = ft_horner(p, r, scale);

#if FT_AVX512
    /* Lanes that round to 0 are masked off, so they take no slow underflow. */
    uint16_t live = FT_COMPARE(x, ft_splat_vf32(-104), FT_NOT_LESS);
    return __builtin_ia32_scalefps512_mask(p, n, (vf32){0}, live, FT_CURRENT_ROUNDING);
#else
    /* 2^n may be no float, but both of its halves are. */
    vu32 half = (vu32)rounded >> 1;
    return p * ft_power_of_two(half) * ft_power_of_two((vu32)rounded - half);
#endif
}

FT_INLINE vf32 ft_exp_vf32(vf32 x) { return ft_scaled_exp(x, 1); }

/* A softmax's weight: exp(x) * scale for x <= 0, where every lane of `scales` is one power of two, 2^-64 to 1. */
FT_INLINE vf32 ft_decay_vf32(vf32 x, vf32 scales) {
#if FT_AVX512
    return ft_scaled_exp(x, scales[0]); /* which takes no more instructions */
#else
    /* The power is 2^32 too large and the polynomial as much too small, so their product underflows gradually. */
    const f32 rounder = FT_ROUNDER + FT_EXPONENT_BIAS + 32, scale = scales[0] * 0x1p-32f;
    x = ft_at_least(x, ft_splat_vf32(-110)); /* n = -159 scales by an exact 0 */
    vf32 rounded = ft_affine(x, FT_LOG2E, ft_splat_vf32(rounder));
    vf32 r = ft_affine(x, FT_LOG2E, rounder - rounded);

    vf32 p = ft_splat_vf32(0.0013220005f * scale);
    p = ft_horner(p, r, 0.009671645f * scale);
    p = ft_horner(p, r, 0.05550914f * scale);
    p = ft_horner(p, r, 0.2402224f * scale);
    p = ft_horner(p, r, 0.6931468f * scale);
    return ft_horner(p, r, scale) * ft_power_of_two((vu32)rounded);
#endif
}

/* x = 2^exponent * mantissa, with the mantissa in [0.75, 1.5). For 0, infinity, NaN and a negative x,
 * exponent + log(mantissa) is already log(x). */
typedef struct {
    vf32 mantissa, exponent;
} ft_factors;

FT_INLINE ft_factors ft_factor(vf32 x) {
#if FT_AVX512
    vf32 mantissa = FT_X86("vgetmantps $15,", x);
    return (ft_factors){mantissa, FT_X86("vgetexpps", x) - FT_X86("vgetexpps", mantissa)};
#else
    /* The bits of a subnormal, read as an integer, are 2^149 times its value. */
    vb32 subnormal = x < 0x1p-126f;
    vu32 bits = (vu32)ft_select_vf32(subnormal, ft_cast_vi32_vf32((vi32)x), x);
    vi32 shift = (vi32)(bits - (vu32)ft_splat_vf32(0.75f)) >> FT_FRACTION_BITS;
    vf32 exponent = ft_cast_vi32_vf32(shift - (subnormal & 149));
    exponent = ft_select_vf32(x < FT_INFINITY, exponent, x);
    exponent = ft_select_vf32(x == 0, ft_splat_vf32(-FT_INFINITY), exponent);
    return (ft_factors){(vf32)(bits - ((vu32)shift << FT_FRACTION_BITS)), (vf32)((vi32)exponent | (x < 0))};
#endif
}

FT_INLINE vf32 ft_log_vf32(vf32 x) {
    ft_factors factors = ft_factor(x);
    vf32 f = factors.mantissa - 1;

    vf32 p = ft_splat_vf32(0.054149944f);
    p = ft_horner(p, f, -0.12067198f);
    p = ft_horner(p, f, 0.14982274f);
    p = ft_horner(p, f, -0.16822311f);
    p = ft_horner(p, f, 0.19977207f);
    p = ft_horner(p, f, -0.24993491f);
    p = ft_horner(p, f, 0.33333546f);
    p = ft_horner(p, f, -0.5000006f);
    p = ft_horner(p, f, 1);
    return ft_fma_vf32(p, f, factors.exponent * FT_LN2);
}

/* tanh(a + r) = (tanh a + tanh r) / (1 + tanh a tanh r). With a = n ln(2) / 2, tanh a is
 * (2^n - 1) / (2^n + 1), and r is so small that three terms give tanh r. */
FT_INLINE vf32 ft_tanh_vf32(vf32 x) {
    const f32 rounder = FT_ROUNDER + FT_EXPONENT_BIAS;
    x = ft_at_least(ft_at_most(x, ft_splat_vf32(10)), ft_splat_vf32(-10));
    vf32 rounded = ft_affine(x, 2 * FT_LOG2E, ft_splat_vf32(rounder));
    vf32 r = ft_affine(rounded - rounder, -FT_LN2 / 2, x);

    vf32 square = r * r;
    vf32 t = r * ft_horner(ft_horner(ft_splat_vf32(0.13110726f), square, -0.33331275f), square, 1);

    vf32 power = ft_power_of_two((vu32)rounded);
    vf32 sum = 1 + power, difference = 1 - power; /* negated below, as -0 keeps the sign of tanh(-0) */
    return ft_fma_vf32(sum, t, -difference) / ft_fma_vf32(difference, -t, sum);
}

#if FT_AVX512
/* erf(k * FT_ERF_STEP + t) is a polynomial in t, whose coefficient of t^j is lane k of row j. A register
 * holds a whole row, and a permute looks it up. */
#define FT_ERF_STEP (17.0f / 64)
static const vf32 ft_erf_table[6] = {
    {0, 0.29282323f, 0.54752845f, 0.740237f, 0.8670583f, 0.93965334f, 0.9757977f, 0.9914503f, 0.997346f,
     0.9992774f, 0.9998277f, 0.99996406f, 0.99999344f, 0.999999f, 0.9999999f, 1},
    {1.1283792f, 1.0515082f, 0.850914f, 0.5979623f, 0.36490288f, 0.1933731f, 0.08898772f, 0.03556145f,
     0.01234082f, 0.0037189808f, 0.0009732381f, 0.0002211717f, 4.3647087e-05f, 7.4799086e-06f, 1.113147e-06f,
     0},
    {-1.3917464e-05f, -0.2792947f, -0.4520418f, -0.47650367f, -0.38771427f, -0.2568201f, -0.14182352f,
     -0.06613251f, -0.026229994f, -0.00889987f, -0.0025784906f, -0.00064434705f, -0.00013619344f,
     -3.9004466e-05f, -1.5699363e-05f, 0},
    {-0.3756107f, -0.3010009f, -0.12355988f, 0.053814013f, 0.15299219f, 0.16294007f, 0.12102761f, 0.0701102f,
     0.0330377f, 0.012929801f, 0.0042533805f, 0.0011850176f, 0.0002810592f, 5.6955483e-05f, 9.888365e-06f, 0},
    {-0.0060786954f, 0.13166799f, 0.18232395f, 0.1371617f, 0.048425652f, -0.02239981f, -0.048927642f,
     -0.042466365f, -0.026067238f, -0.01202672f, -0.0052020433f, -0.0016400791f, -0.0005736524f,
     0.0006539374f, 0.00063661725f, 0},
    {0.13483317f, 0.073587626f, -0.00078970595f, -0.059184562f, -0.06597124f, -0.03697424f, -0.0051728683f,
     0.010946755f, 0.0124469455f, 0.008073577f, 0.0038282753f, 0.0014287368f, 0.000433372f, 0.00010882825f,
     2.285879e-05f, 0},
};

FT_INLINE vf32 ft_erf_coefficient(int j, vf32 k) {
    vf32 coefficient;
    __asm__("vpermps %1, %2, %0" : "=v"(coefficient) : "v"(ft_erf_table[j]), "v"(k));
    return coefficient;
}

FT_INLINE vf32 ft_positive_erf(vf32 a) {
    vf32 k = ft_affine(a, 1 / FT_ERF_STEP, ft_splat_vf32(FT_ROUNDER));
    vf32 t = ft_affine(k - FT_ROUNDER, -FT_ERF_STEP, a);

    vf32 p = ft_erf_coefficient(5, k);
    p = ft_fma_vf32(p, t, ft_erf_coefficient(4, k));
    p = ft_fma_vf32(p, t, ft_erf_coefficient(3, k));
    p = ft_fma_vf32(p, t, ft_erf_coefficient(2, k));
    p = ft_fma_vf32(p, t, ft_erf_coefficient(1, k));
    return ft_fma_vf32(p, t, ft_erf_coefficient(0, k));
}
#else
/* erf(a) = 1 - 2^(a q(a)) for a >= 0. With a q(a) = n + r, that is (1 - 2^n) - 2^n (2^r - 1), in which
 * nothing cancels near 0. */
FT_INLINE vf32 ft_positive_erf(vf32 a) {
    const f32 rounder = FT_ROUNDER + FT_EXPONENT_BIAS;
    vf32 q = ft_splat_vf32(-5.9755264e-05f);
    q = ft_horner(q, a, 0.0005573468f);
    q = ft_horner(q, a, -0.0018281081f);
    q = ft_horner(q, a, -0.00026522105f);
    q = ft_horner(q, a, 0.027852282f);
    q = ft_horner(q, a, -0.14832158f);
    q = ft_horner(q, a, -0.9184447f);
    q = ft_horner(q, a, -1.627907f);
    vf32 rounded = ft_horner(q, a, rounder);
    vf32 r = ft_fma_vf32(q, a, rounder - rounded);

    vf32 p = ft_splat_vf32(0.00015382083f);
    p = ft_horner(p, r, 0.0013387384f);
    p = ft_horner(p, r, 0.009618311f);
    p = ft_horner(p, r, 0.055503674f);
    p = ft_horner(p, r, 0.24022649f);
    p = ft_horner(p, r, 0.6931472f);

    vf32 power = ft_power_of_two((vu32)rounded);
    return ft_fma_vf32(-(power * r), p, 1 - power);
}
#endif

/* erf is odd, and from 4 on it rounds to 1. */
FT_INLINE vf32 ft_erf_vf32(vf32 x) {
    vf32 size = ft_positive_erf(ft_at_most(ft_abs_vf32(x), ft_splat_vf32(4)));
    return (vf32)((vi32)size | ((vi32)x & INT32_MIN));
}

/* Beyond 1, atan(a) = pi / 2 - atan(1 / a). */
FT_INLINE vf32 ft_atan_vf32(vf32 x) {
    const vf32 a = ft_abs_vf32(x);
    const vb32 is_steep = a > 1;
    const vf32 r = ft_select_vf32(is_steep, 1 / a, a), square = r * r;

    vf32 p = ft_splat_vf32(0.0029203598f);
    p = ft_horner(p, square, -0.01636652f);
    p = ft_horner(p, square, 0.043209426f);
    p = ft_horner(p, square, -0.075519934f);
    p = ft_horner(p, square, 0.10665893f);
    p = ft_horner(p, square, -0.14211024f);
    p = ft_horner(p, square, 0.19993769f);
    p = ft_horner(p, square, -0.33333153f);
    const vf32 angle = ft_fma_vf32(p * square, r, r);
    return (vf32)((vi32)ft_select_vf32(is_steep, FT_PI / 2 - angle, angle) | ((vi32)x & INT32_MIN));
}

/* A scalar goes through the vector code, so a value that is computed both ways rounds alike. */
FT_INLINE f32 ft_exp_f32(f32 x) { return ft_exp_vf32(ft_splat_vf32(x))[0]; }
FT_INLINE f32 ft_decay_f32(f32 x, f32 scale) { return ft_decay_vf32(ft_splat_vf32(x), ft_splat_vf32(scale))[0]; }
FT_INLINE f32 ft_log_f32(f32 x) { return ft_log_vf32(ft_splat_vf32(x))[0]; }
FT_INLINE f32 ft_tanh_f32(f32 x) { return ft_tanh_vf32(ft_splat_vf32(x))[0]; }
FT_INLINE f32 ft_erf_f32(f32 x) { return ft_erf_vf32(ft_splat_vf32(x))[0]; }
FT_INLINE f32 ft_atan_f32(f32 x) { return ft_atan_vf32(ft_splat_vf32(x))[0]; }

/* Hides a constant from the compiler, which would otherwise evaluate or rewrite a call of libm by its own
 * means and round it differently from the same call elsewhere. */
FT_INLINE f32 ft_opaque(f32 x) {
    __asm__("" : "+r"(x));
    return x;
}

#define FT_OUT_OF_LINE static __attribute__((const, noinline, unused))

#define FT_LIBM_UNARY(op)                                                             \
    FT_INLINE f32 ft_##op##_f32(f32 x) { return __builtin_##op##f(ft_opaque(x)); }    \
    FT_OUT_OF_LINE vf32 ft_##op##_vf32(vf32 x) {                                      \
        for (int lane = 0; lane < FT_LANES; lane++) x[lane] = ft_##op##_f32(x[lane]); \
        return x;                                                                     \
    }

#define FT_LIBM_BINARY(op, libm)                                                                       \
    FT_INLINE f32 ft_##op##_f32(f32 x, f32 y) { return __builtin_##libm(ft_opaque(x), ft_opaque(y)); } \
    FT_OUT_OF_LINE vf32 ft_##op##_vf32(vf32 x, vf32 y) {                                               \
        for (int lane = 0; lane < FT_LANES; lane++) x[lane] = ft_##op##_f32(x[lane], y[lane]);         \
        return x;                                                                                      \
    }

FT_LIBM_BINARY(pow, powf)
FT_LIBM_BINARY(rem, fmodf)
FT_LIBM_UNARY(expm1)
FT_LIBM_UNARY(log1p)
FT_LIBM_UNARY(tan)
FT_LIBM_UNARY(asin)
FT_LIBM_UNARY(acos)
FT_LIBM_UNARY(sinh)
FT_LIBM_UNARY(cosh)
FT_LIBM_UNARY(asinh)
FT_LIBM_UNARY(acosh)
FT_LIBM_UNARY(atanh)

#if __FMA__ || __ARM_FEATURE_FMA
/* sin(a + shift pi), from what is left of that angle after the nearest whole number of half turns. */
FT_INLINE vf32 ft_reduced_sine(vf32 a, f32 shift) {
    const vf32 rounded = ft_affine(a, 1 / FT_PI, ft_splat_vf32(shift)) + FT_ROUNDER, n = rounded - FT_ROUNDER - shift;
    const vf32 r = ft_affine(n, 0x1.ee59dap-49f, ft_affine(n, 0x1.777a5cp-24f, ft_affine(n, -FT_PI, a)));
    const vf32 square = r * r;

    vf32 p = ft_splat_vf32(2.5977383e-06f);
    p = ft_horner(p, square, -0.00019806203f);
    p = ft_horner(p, square, 0.008333025f);
    p = ft_horner(p, square, -0.16666658f);
    const vf32 sine = ft_at_least(ft_at_most(ft_fma_vf32(p * square, r, r), ft_splat_vf32(1)), ft_splat_vf32(-1));
    return (vf32)((vu32)sine ^ (vu32)rounded << 31);
}

/* Three parts of pi serve up to 2^17. Only the lanes beyond that go to libm, so that no lane's result hangs on another. */
#define FT_PERIODIC(op, value)                                                           \
    FT_OUT_OF_LINE vf32 ft_far_##op(vf32 x, vf32 near, vb32 is_far) {                    \
        for (int lane = 0; lane < FT_LANES; lane++)                                      \
            if (is_far[lane]) near[lane] = __builtin_##op##f(ft_opaque(x[lane]));        \
        return near;                                                                     \
    }                                                                                    \
    FT_INLINE vf32 ft_##op##_vf32(vf32 x) {                                              \
        const vf32 a = ft_abs_vf32(x), near = value;                                     \
        const vb32 is_far = a > 0x1p17f;                                                 \
        return ft_rarely(ft_any_vb32(is_far)) ? ft_far_##op(x, near, is_far) : near;     \
    }                                                                                    \
    FT_INLINE f32 ft_##op##_f32(f32 x) { return ft_##op##_vf32(ft_splat_vf32(x))[0]; }

FT_PERIODIC(sin, (vf32)((vi32)ft_reduced_sine(a, 0) ^ ((vi32)x & INT32_MIN)))
FT_PERIODIC(cos, ft_select_vf32(a < 0x1p-12f, ft_splat_vf32(1), ft_reduced_sine(a, 0.5f)))
#else
FT_LIBM_UNARY(sin)
FT_LIBM_UNARY(cos)
#endif

#endif
