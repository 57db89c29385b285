/* Loads this bundle and runs it once, on zeros: `make example && ./example`. An argument names the bundle's folder. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void *zeros(size_t bytes) {
    void *const array = calloc(bytes + 1, 1);
    if (!array) perror("calloc"), exit(1);
    return array;
}

int main(int argc, char **argv) {
${arrays}
    model *m;
    int code = model_load(&m, argc > 1 ? argv[1] : ".", ${threads} /* threads */, given, ${given});
    if (code == MODEL_OK) code = model_run(m, inputs, outputs);
    if (code == MODEL_OK) puts("The model ran.");
    else fprintf(stderr, "Error %d: %s\n", code, model_error_detail());
    model_destroy(m);
    return code != MODEL_OK;
}
