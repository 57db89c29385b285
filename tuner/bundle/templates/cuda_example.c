/* Loads this bundle and runs it once, on zeros: `make example && ./example`. An argument names the bundle's folder. */
#include <stdio.h>
#include <stdlib.h>

#include "model.h"

static void require(cudaError_t error) {
    if (error != cudaSuccess) fprintf(stderr, "%s\n", cudaGetErrorString(error)), exit(1);
}

static void *zeros(size_t bytes) {
    void *array;
    require(cudaMalloc(&array, bytes + 1));
    require(cudaMemset(array, 0, bytes));
    return array;
}

int main(int argc, char **argv) {
${arrays}
    model *m;
    const cudaStream_t stream = 0;
    int code = model_load(&m, argc > 1 ? argv[1] : ".", given, ${given}, stream);
    if (code == MODEL_OK) code = model_run(m, inputs, outputs, stream);
    if (code == MODEL_OK) require(cudaStreamSynchronize(stream)), puts("The model ran.");
    else fprintf(stderr, "Error %d: %s\n", code, model_error_detail());
    model_destroy(m);
    return code != MODEL_OK;
}
