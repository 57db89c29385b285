/* The threads that run parallel regions, unless the host gives its own. Candidates are timed on them too.
 *
 * A caller takes a group of workers for one region, posts a share to each, and runs the first itself. It then takes
 * back every share that no worker has started, so one that is asleep, descheduled or missing delays nobody.
 */
#ifndef FT_POOL_H
#define FT_POOL_H

#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    FT_GROUPS = 64,
    FT_YIELD_AFTER_NS = 30000,   /* from then on, a waiting thread gives way to any other that wants its core */
    FT_SLEEP_AFTER_NS = 1000000, /* waking a thread takes tens of microseconds, a few percent of this */
};

enum { FT_IDLE = 1, FT_POSTED = 2, FT_RUNNING = 4, FT_STOPPED = 8 };

typedef struct ft_worker {
    _Alignas(64) int state;
    int sleepers; /* the worker, or its caller */
    void (*task)(void *, size_t);
    void *argument;
    uint64_t float_mode;
    size_t index;
    struct ft_worker *next;
    _Alignas(64) pthread_mutex_t lock;
    pthread_cond_t changed;
    pthread_t thread;
} ft_worker;

/* The workers of one caller at a time. */
typedef struct {
    _Alignas(64) char is_taken;
    char was_refused; /* a thread, by the system */
    ft_worker *workers;
} ft_group;

static ft_group ft_groups[FT_GROUPS];
static size_t ft_cores;

/* The rounding and flushing that a thread has asked for must hold for all its shares, whoever runs them. */
#if defined(__x86_64__)
static inline void ft_pause(void) { __builtin_ia32_pause(); }
static inline uint64_t ft_float_mode(void) { return __builtin_ia32_stmxcsr() & ~0x3Fu; /* less the flags */ }
static inline void ft_set_float_mode(uint64_t mode) { __builtin_ia32_ldmxcsr((unsigned)mode); }
#elif defined(__aarch64__)
static inline void ft_pause(void) { __asm__ volatile("isb"); }
static inline uint64_t ft_float_mode(void) {
    uint64_t mode;
    __asm__ volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
}
static inline void ft_set_float_mode(uint64_t mode) { __asm__ volatile("msr fpcr, %0" : : "r"(mode)); }
#else
static inline void ft_pause(void) {}
static inline uint64_t ft_float_mode(void) { return 0; }
static inline void ft_set_float_mode(uint64_t mode) { (void)mode; }
#endif

static int64_t ft_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int ft_is_in(ft_worker *worker, int states) { return __atomic_load_n(&worker->state, __ATOMIC_SEQ_CST) & states; }

/* Spins, then sleeps, until the worker is in one of `states`. Returns that one. */
static int ft_await(ft_worker *worker, int states) {
    int state;
    for (int64_t start = 0, waited = 0; waited < FT_SLEEP_AFTER_NS;) {
        for (int spin = 0; spin < 128; spin++, ft_pause())
            if ((state = ft_is_in(worker, states))) return state;
        if (start) waited = ft_nanoseconds() - start;
        else start = ft_nanoseconds();
        if (waited > FT_YIELD_AFTER_NS) sched_yield();
    }
    pthread_mutex_lock(&worker->lock);
    __atomic_add_fetch(&worker->sleepers, 1, __ATOMIC_SEQ_CST);
    while (!(state = ft_is_in(worker, states))) pthread_cond_wait(&worker->changed, &worker->lock);
    __atomic_sub_fetch(&worker->sleepers, 1, __ATOMIC_SEQ_CST);
    pthread_mutex_unlock(&worker->lock);
    return state;
}

static void ft_announce(ft_worker *worker, int state) {
    __atomic_store_n(&worker->state, state, __ATOMIC_SEQ_CST);
    if (__atomic_load_n(&worker->sleepers, __ATOMIC_SEQ_CST)) {
        pthread_mutex_lock(&worker->lock); /* so that the sleeper is waiting by now */
        pthread_mutex_unlock(&worker->lock);
        pthread_cond_broadcast(&worker->changed);
    }
}

/* Of the worker and its caller, just one gets a posted share. */
static int ft_claim(ft_worker *worker, int state) {
    int posted = FT_POSTED;
    return __atomic_compare_exchange_n(&worker->state, &posted, state, 0, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

static void *ft_work(void *self) {
    ft_worker *const worker = self;
    while (ft_await(worker, FT_POSTED | FT_STOPPED) == FT_POSTED)
        if (ft_claim(worker, FT_RUNNING)) {
            if (worker->float_mode != ft_float_mode()) ft_set_float_mode(worker->float_mode);
            worker->task(worker->argument, worker->index);
            ft_announce(worker, FT_IDLE);
        }
    return NULL;
}

/* NULL if the system refuses. The thread gets none of the host's signals, other than for a fault of its own. */
static ft_worker *ft_start_worker(size_t index) {
    ft_worker *const worker = aligned_alloc(_Alignof(ft_worker), sizeof *worker);
    if (!worker) return NULL;
    *worker = (ft_worker){
        .state = FT_IDLE, .index = index, .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER};
    sigset_t blocked, before;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV), sigdelset(&blocked, SIGBUS), sigdelset(&blocked, SIGILL), sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    const int error = pthread_create(&worker->thread, NULL, ft_work, worker);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return error ? free(worker), NULL : worker;
}

static int ft_try_to_take(char *is_taken) { return !__atomic_test_and_set(is_taken, __ATOMIC_ACQUIRE); }
static void ft_give_back(char *is_taken) { __atomic_clear(is_taken, __ATOMIC_RELEASE); }

/* NULL if other callers' groups fill the cores already. */
static ft_group *ft_take_group(size_t threads) {
    for (size_t n = 0; n < FT_GROUPS && (n == 0 || (n + 1) * threads <= ft_cores); n++)
        if (ft_try_to_take(&ft_groups[n].is_taken)) return &ft_groups[n];
    return NULL;
}

/* An ft_parallel_for. Workers start when they are first needed. */
static void ft_pool_for(void *context, void (*task)(void *, size_t), void *argument, size_t count) {
    (void)context;
    ft_group *const group = count > 1 ? ft_take_group(count) : NULL;
    if (!group) {
        for (size_t index = 0; index < count; index++) task(argument, index);
        return;
    }
    size_t shared = 1;
    for (ft_worker **link = &group->workers; shared < count; link = &(*link)->next, shared++) {
        if (!*link && !group->was_refused) group->was_refused = !(*link = ft_start_worker(shared));
        if (!*link) break;
        (*link)->task = task, (*link)->argument = argument, (*link)->float_mode = ft_float_mode();
        ft_announce(*link, FT_POSTED);
    }
    task(argument, 0);
    for (size_t index = shared; index < count; index++) task(argument, index);
    for (ft_worker *worker = group->workers; worker && worker->index < shared; worker = worker->next)
        if (ft_is_in(worker, FT_POSTED) && ft_claim(worker, FT_IDLE)) task(argument, worker->index);
    for (ft_worker *worker = group->workers; worker && worker->index < shared; worker = worker->next)
        ft_await(worker, FT_IDLE);
    ft_give_back(&group->is_taken);
}

/* Ends the workers, before their code is unloaded at the latest. A group at work, as one may be at exit, is left. */
__attribute__((destructor)) static void ft_stop_workers(void) {
    for (ft_group *group = ft_groups; group < ft_groups + FT_GROUPS; group++) {
        if (!ft_try_to_take(&group->is_taken)) continue;
        for (ft_worker *worker; (worker = group->workers); free(worker)) {
            group->workers = worker->next;
            ft_announce(worker, FT_STOPPED);
            pthread_join(worker->thread, NULL);
        }
        group->was_refused = 0;
        ft_give_back(&group->is_taken);
    }
}

/* A child of fork has neither the workers nor the other callers. */
static void ft_forget_workers(void) {
    for (int n = 0; n < FT_GROUPS; n++) ft_groups[n] = (ft_group){0};
}

__attribute__((constructor)) static void ft_open_pool(void) {
    ft_cores = (size_t)sysconf(_SC_NPROCESSORS_ONLN);
    pthread_atfork(NULL, NULL, ft_forget_workers);
}

#endif
