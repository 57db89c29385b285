/* Scans of indices. `*failed` starts as 0, and takes the number of the first check that fails. */
#ifndef FT_CUDA_CHECKS_H
#define FT_CUDA_CHECKS_H

#include "ft_cuda.h"

/* Every value must be from `low` to `high`. An indptr must also go from the one to the other, and never fall. */
template <bool is_indptr, class T>
FT_INLINE void ft_scan(const T *values, int64_t count, T low, T high, int *failed, int number) {
    bool fails = is_indptr && (values[0] != low || values[count - 1] != high);
    for (int64_t n = int64_t(blockIdx.x) * blockDim.x + threadIdx.x; n < count; n += int64_t(gridDim.x) * blockDim.x)
        fails |= (values[n] < low) | (values[n] > high) | (is_indptr && n && values[n] < values[n - 1]);
    if (fails) atomicCAS(failed, 0, number);
}

#endif
