/* Runs the functions in "cases.h" on request, with every buffer flush against an unmapped page.
 *
 * A request on stdin is a header and the bytes of each buffer. The reply is the first buffer after the call.
 */
#include "ft_math.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

enum { BUFFERS = 4, CAPACITY = 1 << 23 };

/* Buffers start this many bytes apart, so that a stride past 2^31 leads from one to the next. */
#define SPACING (1ll << 35)

typedef void Case(void *out, const void *first, const void *second, const void *third, int64_t count);

#include "cases.h"

typedef struct {
    int64_t index, count, flush_at_start, bytes[BUFFERS];
} Request;

static char *map_region(int number) {
    char *wanted = (char *)((number + 2) * SPACING);
    if (mmap(wanted, CAPACITY, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != wanted) abort();
    return wanted;
}

int main(void) {
    char *regions[BUFFERS], *buffers[BUFFERS];
    for (int i = 0; i < BUFFERS; i++) regions[i] = map_region(i);

    Request request;
    while (fread(&request, sizeof request, 1, stdin)) {
        for (int i = 0; i < BUFFERS; i++) {
            size_t bytes = request.bytes[i];
            if (bytes > CAPACITY) abort();
            buffers[i] = regions[i] + (request.flush_at_start ? 0 : CAPACITY - bytes);
            if (fread(buffers[i], 1, bytes, stdin) != bytes) abort();
        }
        cases[request.index](buffers[0], buffers[1], buffers[2], buffers[3], request.count);
        fwrite(buffers[0], 1, request.bytes[0], stdout);
        fflush(stdout);
    }
    return 0;
}
