#include "ft_cuda_checks.h"

extern "C" __global__ void begin_checks(int *failed) { *failed = 0; }

