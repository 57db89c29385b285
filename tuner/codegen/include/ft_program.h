/* What generated code and the runtime know of each other. It is parsed for every candidate, so it stays small. */
#ifndef FT_PROGRAM_H
#define FT_PROGRAM_H

#include <stddef.h>
#include <stdint.h>

/* Calls task(argument, n) once for each n below count, on any threads, and returns when all have. */
typedef void ft_parallel_for(void *context, void (*task)(void *, size_t), void *argument, size_t count);

/* How parallel regions run. Each of the `threads` shares has `stride` bytes of scratch for its tiles. */
typedef struct {
    char *scratch;
    size_t stride;
    int threads;
    ft_parallel_for *parallel_for;
    void *context;
    void (*release)(void *owner, size_t constant); /* may be NULL */
    void *owner;
} ft_team;

/* In set-up, once a constant has been read for the last time. */
static inline void ft_release(const ft_team *team, size_t constant) {
    if (team->release) team->release(team->owner, constant);
}

/* One thread's part in a parallel region. Shares never wait for each other, so one thread may run them all. */
typedef struct {
    char *scratch;
    int index, count;
} ft_share;

enum { FT_PARTS = 16 };

/* A dynamic loop's steps, in even parts. Each counts those taken from its front, and 2^32 for each from its back. */
typedef struct {
    struct {
        _Alignas(64) uint64_t taken;
    } parts[FT_PARTS];
} ft_queue;

/* A model's memory is `kept_bytes` that only set-up writes, then a workspace, then each share's scratch.
 * Both functions run to their end, and return the number of the first check that failed, from 1, or else 0. */
typedef struct {
    size_t kept_bytes, workspace_bytes, scratch_bytes;
    int (*set_up)(const void *const constants[], char *kept, char *workspace, const ft_team *team);
    int (*run)(const void *const constants[], char *kept, char *workspace, const ft_team *team,
               const void *const inputs[], void *const outputs[]);
} ft_program;

typedef struct {
    void (*body)(void *closure, ft_share share);
    void *closure;
    char *scratch;
    size_t stride;
    int count;
} ft_region;

static inline void ft_run_share(void *argument, size_t index) {
    const ft_region *const region = argument;
    region->body(region->closure, (ft_share){region->scratch + index * region->stride, (int)index, region->count});
}

static inline void ft_parallel(const ft_team *team, void (*body)(void *, ft_share), void *closure) {
    ft_region region = {body, closure, team->scratch, team->stride, team->threads};
    team->parallel_for(team->context, ft_run_share, &region, (size_t)team->threads);
}

/* Where part `index` begins, when a range is cut into `count` parts that differ by a step at most. */
static inline int64_t ft_cut(int64_t start, int64_t stop, int index, int count) {
    const int64_t steps = stop > start ? stop - start : 0, longer = steps % count;
    return start + index * (steps / count) + (index < longer ? index : longer);
}

/* The next step for a share that has seen `*emptied` parts run out, or else `stop`. There are under 2^31 steps.
 *
 * It works through its own part, whose data its core may still hold, and then helps with the others from their ends.
 */
static inline int64_t ft_take(ft_queue *queue, int64_t start, int64_t stop, ft_share share, int64_t *emptied) {
    const int parts = share.count < FT_PARTS ? share.count : FT_PARTS;
    for (; *emptied < parts; ++*emptied) {
        const int part = (share.index + (int)*emptied) % parts;
        const int64_t first = ft_cut(start, stop, part, parts), end = ft_cut(start, stop, part + 1, parts);
        const uint64_t one = *emptied ? UINT64_C(1) << 32 : 1;
        const uint64_t taken = __atomic_fetch_add(&queue->parts[part].taken, one, __ATOMIC_RELAXED);
        const int64_t front = first + (uint32_t)taken, back = end - (int64_t)(taken >> 32);
        if (front < back) return *emptied ? back - 1 : front;
    }
    return stop;
}

#endif
