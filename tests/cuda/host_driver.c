/* Calls two CUDA bundles' host code with no GPU: the linker puts host memory behind CUDA's calls, and no kernel runs. */
#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "affine/model.h"
#include "lookups/model.h"

static int allocations;
static void *latest;

cudaError_t __wrap_cudaMalloc(void **array, size_t bytes) { return allocations++, *array = latest = calloc(bytes, 1), cudaSuccess; }
cudaError_t __wrap_cudaFree(void *array) { return allocations -= !!array, free(array), cudaSuccess; }
cudaError_t __wrap_cudaMemcpyAsync(void *to, const void *from, size_t bytes) { return memcpy(to, from, bytes), cudaSuccess; }
cudaError_t __wrap_cudaStreamSynchronize(void) { return cudaSuccess; }
cudaError_t __wrap_cudaGetLastError(void) { return cudaSuccess; }
cudaError_t __wrap_cudaStreamIsCapturing(cudaStream_t stream, enum cudaStreamCaptureStatus *status) {
    return *status = cudaStreamCaptureStatusNone, cudaSuccess;
}

int main(void) {
    model *m, *other;
    void *arrays[4] = {NULL};
    const void *const *const inputs = (const void *const *)arrays;
    assert(affine_load(&other, "lookups", NULL, 0, 0) == MODEL_ERROR_MISMATCH && !other && !allocations);
    assert(affine_load(&other, "affine", NULL, 0, 0) == MODEL_OK && ((float *)latest)[2] == 3);
    assert(model_load(&m, "nowhere", NULL, 0, 0) == MODEL_ERROR_FILE);
    assert(model_load(&m, "lookups", NULL, 0, 0) == MODEL_OK && model_run(m, inputs, arrays, 0) == MODEL_OK);
    assert(model_run(other, inputs, arrays, 0) == MODEL_ERROR_ARGUMENT);

    int *const workspace = malloc(model_workspace_bytes(m)); /* as the first check would leave it */
    for (size_t n = 0; n < model_workspace_bytes(m) / sizeof(int); n++) workspace[n] = 1;
    assert(model_run_in(m, workspace, inputs, arrays, 0) == MODEL_ERROR_INDEX && strstr(model_error_detail(), "'input.1'"));
    assert(!strcmp(model_error_message(cudaErrorNoDevice), cudaGetErrorString(cudaErrorNoDevice)));
    model_destroy(m), affine_destroy(other);
    return allocations;
}
