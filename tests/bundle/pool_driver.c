/* Uses a bundle as a host program would. The bundle has an input x, a constant w and an output, of N floats each.
 * Arguments: its folder, and the scenario to run. */
#define _GNU_SOURCE
#include <assert.h>
#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <fenv.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "model.h"

#define TEXT(name) #name
#define NAME(name) TEXT(name)
#define CALL(function, ...) ((__typeof__(function) *)dlsym(library, NAME(function)))(__VA_ARGS__)

enum { CALLERS = 3 };
static void *library;
static float x[CALLERS][N], expected[CALLERS][N];
static model *m;

/* The bundle's calls come here. A thread may be refused, or held back before it runs anything. */
static int threads_allowed = 1000, threads_started, holds_threads;
static void *(*held_start)(void *);

static void *hold(void *argument) {
    while (__atomic_load_n(&holds_threads, __ATOMIC_SEQ_CST)) usleep(1000);
    return held_start(argument);
}

int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*start)(void *), void *argument) {
    if (threads_started >= threads_allowed) return EAGAIN;
    __atomic_add_fetch(&threads_started, 1, __ATOMIC_SEQ_CST);
    if (holds_threads) held_start = start, start = hold;
    return ((__typeof__(pthread_create) *)dlsym(RTLD_NEXT, "pthread_create"))(thread, attributes, start, argument);
}

/* Of the threads other than the first: how many have a line of their status that starts with `line`. */
static int others_with(const char *line) {
    int count = 0;
    DIR *const tasks = opendir("/proc/self/task");
    for (const struct dirent *task; (task = readdir(tasks));) {
        char text[4096];
        snprintf(text, sizeof text, "/proc/self/task/%s/status", task->d_name);
        FILE *const status = atoi(task->d_name) && atoi(task->d_name) != getpid() ? fopen(text, "r") : NULL;
        while (status && fgets(text, sizeof text, status)) count += !strncmp(text, line, strlen(line));
        if (status) fclose(status);
    }
    return closedir(tasks), count;
}

/* The test's time limit ends a wait in vain. */
static void await_others(const char *line, int count) {
    while (others_with(line) != count) usleep(1000);
}

static void run_into(model *which, int caller, float *y) {
    assert(CALL(model_run, which, (const void *[]){x[caller]}, (void *[]){y}) == MODEL_OK);
}

static void check_run(int caller) {
    float *const y = calloc(N, sizeof *y);
    run_into(m, caller, y);
    assert(!memcmp(y, expected[caller], sizeof expected[0]));
    free(y);
}

static const char *folder;

static model *loaded(int threads) {
    model *made;
    assert(CALL(model_load, &made, folder, threads, NULL, 0) == MODEL_OK);
    return made;
}

static void expect(void) {
    model *const alone = loaded(1);
    for (int caller = 0; caller < CALLERS; caller++) run_into(alone, caller, expected[caller]);
    CALL(model_destroy, alone);
}

static void check_child(void) {
    const pid_t child = fork();
    if (!child) {
        check_run(0);
        assert(others_with("Pid") == 2);
        CALL(model_destroy, m);
        await_others("Pid", 0);
        exit(0);
    }
    int status;
    assert(waitpid(child, &status, 0) == child && status == 0);
}

static void *run_often(void *caller) {
    for (int n = 0; n < 40; n++) check_run((int)(size_t)caller);
    return NULL;
}

static void *run_for_ever(void *caller) {
    for (;;) run_often(caller);
}

static void backwards(void *calls, void (*task)(void *, size_t), void *argument, size_t count) {
    while (count) task(argument, --count), ++*(int *)calls;
}

/* Scenarios */

void any_threads(void) {
    assert(!threads_started);
    for (int threads = 2; threads < 40; threads = 2 * threads + 1) {
        m = loaded(threads);
        check_run(0);
        assert(others_with("Pid") == threads - 1);
        await_others("State:\tS", threads - 1);
        check_run(1);
        CALL(model_destroy, m);
        await_others("Pid", 0);
    }
}

void forks(void) {
    m = loaded(3);
    check_child();
    check_run(0);
    check_child();
    pthread_t runner;
    pthread_create(&runner, NULL, run_for_ever, (void *)1); /* through exit too */
    for (int n = 0; n < 10; n++) check_child();
}

void callers(void) {
    const size_t bytes = CALL(model_bytes, 2);
    static float w[N];
    FILE *const file = fopen("constants.bin", "rb");
    assert(fread(w, sizeof w, 1, file));
    model *const models[] = {loaded(2), CALL(model_create_in, aligned_alloc(64, bytes), 2, (const void *[]){w})};
    for (int kind = 0; kind < 2; kind++) {
        m = models[kind];
        pthread_t threads[CALLERS];
        for (size_t n = 0; n < CALLERS; n++) pthread_create(&threads[n], NULL, run_often, (void *)n);
        for (size_t n = 0; n < CALLERS; n++) pthread_join(threads[n], NULL);
    }
}

void own_workspace(void) {
    m = loaded(2);
    const size_t bytes = CALL(model_workspace_bytes, m);
    assert(bytes >= sizeof x[0] && bytes + sizeof x[0] <= CALL(model_bytes, 2)); /* what set-up made is not in it */
    char *const workspace = memset(aligned_alloc(64, bytes), 0xFF, bytes);
    assert(CALL(model_run_in, m, workspace, (const void *[]){x[0]}, (void *[]){expected[1]}) == MODEL_OK);
    assert(!memcmp(expected[0], expected[1], sizeof x[0]) && *(int *)workspace != -1);

    char *const unusable[] = {NULL, workspace + 16};
    for (int n = 0; n < 2; n++) {
        assert(CALL(model_run_in, m, unusable[n], (const void *[]){x[0]}, (void *[]){x[1]}) == MODEL_ERROR_ARGUMENT);
        assert(!CALL(model_create_in, unusable[n], 2, (const void *[]){x[0]}));
        assert(strstr(CALL(model_error_detail), "'memory'"));
    }
}

void refused_threads(void) {
    for (threads_allowed = 0; threads_allowed < 2; threads_allowed++) {
        m = loaded(4);
        check_run(0);
        assert(others_with("Pid") == threads_allowed);
        CALL(model_destroy, m);
    }
}

void late_threads(void) {
    holds_threads = 1;
    m = loaded(3);
    check_run(0);
    assert(threads_started == 2);
    __atomic_store_n(&holds_threads, 0, __ATOMIC_SEQ_CST);
    run_often(0);
}

/* A worker that took it would end the process. */
void signals(void) {
    m = loaded(3);
    check_run(0);
    sigset_t set, before;
    sigemptyset(&set), sigaddset(&set, SIGTERM);
    pthread_sigmask(SIG_BLOCK, &set, &before);
    assert(!sigismember(&before, SIGTERM));
    kill(getpid(), SIGTERM);
    run_often(0);
    assert(sigwaitinfo(&set, NULL) == SIGTERM);
}

void rounding(void) {
    m = loaded(2);
    run_often(0);
    model *const alone = loaded(1);
    fesetround(FE_UPWARD);
    run_into(alone, 0, expected[0]);
    run_often(0);
}

void unloading(void) {
    m = loaded(3);
    check_run(0);
    dlclose(library);
    await_others("Pid", 0);
}

void host_threads(void) {
    int calls = 0;
    m = loaded(5);
    CALL(model_set_parallel_for, m, backwards, &calls);
    check_run(0);
    await_others("Pid", 0);
    assert(calls && calls % 5 == 0);
    CALL(model_set_parallel_for, m, NULL, NULL);
    check_run(0);
    assert(others_with("Pid") == 4);
    CALL(model_destroy, m);
    await_others("Pid", 0);
}

int main(int argc, char **argv) {
    folder = argv[1];
    assert(!chdir(folder) && (library = dlopen("./libmodel.so", RTLD_NOW)));
    for (int n = 0; n < CALLERS * N; n++) x[n / N][n % N] = (float)(n % 977) / 100;
    expect();
    ((void (*)(void))dlsym(RTLD_DEFAULT, argv[2]))();
}
