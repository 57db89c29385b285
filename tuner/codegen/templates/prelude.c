#if __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("no-tree-pre") /* crashes GCC 12 on some kernels, whose values are hoisted already */
#pragma GCC optimize("no-predictive-commoning") /* would carry a window's operands on the stack */
#pragma GCC optimize("no-schedule-insns") /* on Arm, would load early and spill a register tile */
#endif

#define FT_LANES ${lanes}
#include "ft_math.h"
#include "ft_program.h"

