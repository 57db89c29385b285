/* What launcher.cpp, which owns memory and orders, asks of scheduler.cpp, which owns threads. */
#ifndef SCHEDULER_H
#define SCHEDULER_H

#include "executor.h"

namespace executor {

constexpr unsigned MAX_THREADS = 1024;

/* Runs block blockIdx.x to its end. Of the threads that can run, the one earliest in `order` always does. */
void run_block(const Kernel &kernel, char *const *arguments, const unsigned *order);

[[noreturn]] __attribute__((format(printf, 1, 2))) void fail(const char *format, ...);

}  // namespace executor

#endif
