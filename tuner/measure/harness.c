/* The native timing loop, and the probes that measure a device's roofline. Times are in seconds. */
#include "ft_math.h"

#include <stddef.h>
#include <time.h>

typedef struct {
    void (*run)(void *model, const void *const *inputs, void *const *outputs);
    void *model;
    const void *const *inputs;
    void *const *outputs;
} step;

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

double time_steps(const step *steps, int count, long repeats) {
    const double start = now();
    for (long repeat = 0; repeat < repeats; repeat++)
        for (const step *s = steps; s < steps + count; s++) s->run(s->model, s->inputs, s->outputs);
    return (now() - start) / (double)repeats;
}

static volatile float sink;

/* For one vector multiply-add, while every thread runs them. */
double time_issue(int threads, long repeats) {
    enum { CHAINS = 12 };
    const double start = now();
#pragma omp parallel num_threads(threads)
    {
        const vf32 factor = ft_splat_vf32(sink);
        vf32 chains[CHAINS];
        for (int n = 0; n < CHAINS; n++) chains[n] = ft_splat_vf32((float)n);
        for (long repeat = 0; repeat < repeats; repeat++)
#pragma GCC unroll 12
            for (int n = 0; n < CHAINS; n++) chains[n] = ft_fma_vf32(chains[n], factor, factor);
        for (int n = 0; n < CHAINS; n++) sink = 0 * ft_first_vf32(chains[n]);
    }
    return (now() - start) / (double)(repeats * CHAINS);
}

/* For one byte, while every thread reads its own `bytes` of `memory` over and over. */
double time_read(int threads, const float *memory, size_t bytes, long repeats) {
    const double start = now();
#pragma omp parallel for num_threads(threads) schedule(static)
    for (int thread = 0; thread < threads; thread++) {
        const float *const own = memory + thread * (bytes / 4);
        vf32 sums[4] = {{0}};
        for (long repeat = 0; repeat < repeats; repeat++)
            for (size_t at = 0; at + 4 * FT_LANES <= bytes / 4; at += 4 * FT_LANES)
#pragma GCC unroll 4
                for (int n = 0; n < 4; n++) sums[n] += ft_load_vf32(own + at + n * FT_LANES, FT_LANES);
        sink = ft_first_vf32(sums[0] + sums[1] + sums[2] + sums[3]);
    }
    return (now() - start) / (double)(repeats * bytes);
}

double time_fork(int threads, long repeats) {
    const double start = now();
    for (long repeat = 0; repeat < repeats; repeat++) {
#pragma omp parallel num_threads(threads)
        (void)sink;
    }
    return (now() - start) / (double)repeats;
}
