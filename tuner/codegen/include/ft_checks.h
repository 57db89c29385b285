/* Scans of indices. Each is the body of a parallel region, and FT_SCANS defines them for one type of element. */
#ifndef FT_CHECKS_H
#define FT_CHECKS_H

#include "ft_isa.h"
#include "ft_program.h"

typedef struct {
    const void *values;
    int64_t count, low, high;
    int has_fault;
} ft_scan;

#define FT_SCANS(T)                                                                         \
    static inline void ft_outside_##T(void *closure, ft_share share) {                      \
        typedef T vector __attribute__((vector_size(4 * FT_LANES), aligned(1)));            \
        enum { LANES = sizeof(vector) / sizeof(T) };                                        \
        ft_scan *const scan = closure;                                                      \
        const T *const values = scan->values, low = (T)scan->low, high = (T)scan->high;     \
        const int64_t start = ft_cut(0, scan->count, share.index, share.count);             \
        const int64_t stop = ft_cut(0, scan->count, share.index + 1, share.count);          \
        const int64_t tail = stop - (stop - start) % LANES;                                 \
        vector faults = {0};                                                                \
        for (int64_t n = start; n < tail; n += LANES) {                                     \
            const vector some = *(const vector *)(values + n);                              \
            faults |= (vector)(some < low) | (vector)(some > high);                         \
        }                                                                                   \
        int fault = 0;                                                                      \
        for (int lane = 0; lane < LANES; lane++) fault |= faults[lane] != 0;                \
        for (int64_t n = tail; n < stop; n++)                                               \
            fault |= (values[n] < low) | (values[n] > high);                                \
        if (fault) __atomic_store_n(&scan->has_fault, 1, __ATOMIC_RELAXED);                 \
    }                                                                                       \
    static inline void ft_bad_indptr_##T(void *closure, ft_share share) {                   \
        ft_scan *const scan = closure;                                                      \
        const T *const values = scan->values;                                               \
        const int64_t stop = ft_cut(1, scan->count, share.index + 1, share.count);          \
        int fault = values[0] != scan->low || values[scan->count - 1] != scan->high;        \
        for (int64_t n = ft_cut(1, scan->count, share.index, share.count); n < stop; n++)   \
            fault |= values[n] < values[n - 1];                                             \
        if (fault) __atomic_store_n(&scan->has_fault, 1, __ATOMIC_RELAXED);                 \
    }

/* Whether `body` finds a fault. With no `team`, the calling thread looks alone. */
static inline int ft_finds(const ft_team *team, void (*body)(void *, ft_share), ft_scan scan) {
    if (team) ft_parallel(team, body, &scan);
    else body(&scan, (ft_share){NULL, 0, 1});
    return scan.has_fault;
}

#endif
