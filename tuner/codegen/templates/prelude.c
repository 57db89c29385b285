#if __GNUC__ >= 12 && !defined(__clang__)
#pragma GCC optimize("no-tree-pre") /* crashes GCC 12 on some kernels, whose values are hoisted already */
#pragma GCC optimize("no-tree-loop-if-convert") /* GCC 12 then vectorises some unrolled scalar selects wrongly */
#pragma GCC optimize("no-predictive-commoning") /* would carry a window's operands on the stack */
#pragma GCC optimize("no-schedule-insns") /* on Arm, would load early and spill a register tile */
#pragma GCC optimize("no-code-hoisting") /* would keep a register tile twice over, across the branch of a guard */
#pragma GCC optimize("ira-region=all") /* or an epilogue's operands keep their registers, and the inner loop spills */
#endif

#define FT_LANES ${lanes}
#include "ft_math.h"
#include "ft_program.h"

