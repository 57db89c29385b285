/* CUDA's keywords and built-ins in plain C++, so that a kernel's source compiles for the CPU unchanged.
 * It includes next to nothing, because it is parsed for every module. */
#ifndef EXECUTOR_H
#define EXECUTOR_H

#include <stddef.h>
#include <stdint.h>

#define __global__
#define __device__
#define __forceinline__ inline
#define __launch_bounds__(...)
/* Blocks run one at a time, so one copy serves. The section lets the scheduler poison it. */
#define __shared__ static __attribute__((section("static_shared")))

struct dim3 {
    unsigned x;
};
extern dim3 threadIdx, blockIdx, blockDim, gridDim;

void __syncthreads();
void __syncwarp(unsigned mask = ~0u);
char *ft_shared_memory();

namespace executor {

uint64_t shuffle(unsigned mask, uint64_t bits, unsigned source_lane);
unsigned lane_in_segment(int lane, int width);
void start_copy(void *to, const void *from, int size, int source_size);
void finish_copies(int groups_left);

template <class T> T shuffle_value(unsigned mask, T value, unsigned source_lane) {
    uint64_t bits = 0;
    static_assert(sizeof value <= sizeof bits);
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = shuffle(mask, bits, source_lane);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

struct Kernel {
    const char *name;
    void (*call)(char *const *arguments);
    size_t parameters;
    unsigned launch_bound;
};

struct Memory {
    const char *name;
    char *bytes;
    size_t size;
};

/* What a module holds. Each list ends with an entry that has no name. */
extern const Kernel kernels[];
extern const Memory globals[];

template <class... Parameter> constexpr size_t count_parameters(void (*)(Parameter...)) {
    return sizeof...(Parameter);
}

template <size_t... position, class... Parameter>
void spread(void (*kernel)(Parameter...), char *const *arguments) {
    if constexpr (sizeof...(position) == sizeof...(Parameter)) kernel((Parameter)arguments[position]...);
    else spread<__integer_pack(sizeof...(Parameter))...>(kernel, arguments);
}

template <auto kernel> constexpr Kernel describe(const char *name, unsigned launch_bound) {
    const auto call = [](char *const *arguments) { spread(kernel, arguments); };
    return {name, call, count_parameters(kernel), launch_bound};
}

}  // namespace executor

template <class T> T __shfl_xor_sync(unsigned mask, T value, int distance) {
    return executor::shuffle_value(mask, value, threadIdx.x % 32 ^ distance);
}
template <class T> T __shfl_sync(unsigned mask, T value, int source_lane, int width = 32) {
    return executor::shuffle_value(mask, value, executor::lane_in_segment(source_lane, width));
}

/* What ft_cuda_ptx.h defines on a GPU. See ptx.cpp. */
void ft_ptx_mma_f16(float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);
void ft_ptx_mma_bf16(float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);
void ft_ptx_mma_tf32(float (&d)[4], const uint32_t (&a)[4], const uint32_t (&b)[2]);
void ft_ptx_ldmatrix(uint32_t (&r)[4], const void *row);
void ft_ptx_ldmatrix_trans(uint32_t (&r)[4], const void *row);
template <int bytes> void ft_ptx_cp_async(void *to, const void *from, int source_bytes) {
    static_assert(bytes == 4 || bytes == 8 || bytes == 16);
    executor::start_copy(to, from, bytes, source_bytes);
}
void ft_ptx_commit_group();
template <int pending> void ft_ptx_wait_group() {
    static_assert(pending >= 0);
    executor::finish_copies(pending);
}

/* A thread is never interrupted, so every access is atomic and every fence already holds. */
inline void __threadfence() {}

template <class T> T atomicExch(T *p, decltype(+*p) value) {
    const T old = *p;
    *p = value;
    return old;
}
template <class T> T atomicAdd(T *p, decltype(+*p) value) { return atomicExch(p, *p + value); }
template <class T> T atomicMax(T *p, decltype(+*p) value) { return atomicExch(p, value > *p ? value : *p); }
template <class T> T atomicMin(T *p, decltype(+*p) value) { return atomicExch(p, value < *p ? value : *p); }
template <class T> T atomicCAS(T *p, decltype(+*p) expected, decltype(+*p) value) {
    return atomicExch(p, *p == expected ? value : *p);
}

inline float __uint_as_float(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline unsigned __float_as_uint(float x) { return __builtin_bit_cast(unsigned, x); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }
inline long long __double_as_longlong(double x) { return __builtin_bit_cast(long long, x); }

extern "C" {
float fabsf(float) noexcept, floorf(float) noexcept, ceilf(float) noexcept, rintf(float) noexcept;
float sqrtf(float) noexcept, expf(float) noexcept, logf(float) noexcept, erff(float) noexcept;
float expm1f(float) noexcept, log1pf(float) noexcept;
float sinf(float) noexcept, cosf(float) noexcept, tanf(float) noexcept;
float asinf(float) noexcept, acosf(float) noexcept, atanf(float) noexcept;
float sinhf(float) noexcept, coshf(float) noexcept, tanhf(float) noexcept;
float asinhf(float) noexcept, acoshf(float) noexcept, atanhf(float) noexcept;
float fmaxf(float, float) noexcept;
float powf(float, float) noexcept, fmodf(float, float) noexcept, fmaf(float, float, float) noexcept;
}

#endif
