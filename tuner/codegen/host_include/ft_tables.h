/* The rows of the tables that describe a model to its runtime. C has no empty array, so each has a last row that
 * stands for nothing. */
#ifndef FT_TABLES_H
#define FT_TABLES_H

#include <stddef.h>
#include <stdint.h>

enum { FT_EMBEDDED = -2, FT_NOT_STORED = -1 };

typedef struct {
    const char *name;
    size_t bytes;
    int64_t offset;       /* in constants.bin, or one of the above */
    const char *nonzeros; /* for a weight that sparse kernels read in part, a bit for each element, highest first */
} ft_constant;

typedef struct {
    int code;
    const char *text;
} ft_failure;

#endif
