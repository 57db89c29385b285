/* Runs a bundle once. Usage: THREADS CONSTANTS INPUTS BYTES..., with the size of each constant, input and output.
 * The first two kinds come from standard input, and the outputs go to standard output. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "model.h"

enum { PAGE = 65536 };

/* Full of NaNs, and ending where a page that may not be touched begins. */
static void *guarded(size_t bytes) {
    size_t room = (bytes + PAGE - 1) / PAGE * PAGE;
    char *start = mmap(NULL, room + PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start + room, PAGE, PROT_NONE)) abort();
    return memset(start + room - bytes, 0xFF, bytes);
}

int main(int argc, char **argv) {
    int threads = atoi(argv[1]), constants = atoi(argv[2]), given = constants + atoi(argv[3]), count = argc - 4;
    void *arrays[count];
    for (int n = 0; n < count; n++) {
        size_t bytes = atol(argv[4 + n]);
        arrays[n] = guarded(bytes);
        if (n < given && fread(arrays[n], 1, bytes, stdin) != bytes) abort();
    }
    model *m = model_create(threads, (const void **)arrays);
    if (!m || model_run(m, (const void **)arrays + constants, arrays + given)) return 1;
    for (int n = given; n < count; n++) fwrite(arrays[n], 1, atol(argv[4 + n]), stdout);
    model_destroy(m);
}
