/* Scans of indices. Each returns whether it finds a fault. */
#ifndef FT_CHECKS_H
#define FT_CHECKS_H

#include "ft_isa.h"

#define FT_SCANS(T)                                                                        \
    static inline int ft_outside_##T(const T *values, int64_t count, T low, T high) {      \
        typedef T vector __attribute__((vector_size(4 * FT_LANES), aligned(1)));           \
        enum { LANES = sizeof(vector) / sizeof(T) };                                       \
        vector faults = {0};                                                               \
        int64_t n = 0;                                                                     \
        for (; n + LANES <= count; n += LANES) {                                           \
            const vector some = *(const vector *)(values + n);                             \
            faults |= (vector)((some < low) | (some > high));                              \
        }                                                                                  \
        int fault = 0;                                                                     \
        for (int lane = 0; lane < LANES; lane++) fault |= faults[lane] != 0;               \
        for (; n < count; n++) fault |= (values[n] < low) | (values[n] > high);            \
        return fault;                                                                      \
    }                                                                                      \
    static inline int ft_bad_indptr_##T(const T *values, int64_t count, T low, T high) {   \
        int fault = values[0] != low || values[count - 1] != high;                         \
        for (int64_t n = 1; n < count; n++) fault |= values[n] < values[n - 1];            \
        return fault;                                                                      \
    }

#endif
