/* Reads constants.bin and checks weights, by the model's `constant_table`. It is C and C++, for both targets. */
#ifndef FT_CONSTANTS_H
#define FT_CONSTANTS_H

#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "ft_errors.h"

enum { FT_CONSTANTS = sizeof constant_table / sizeof *constant_table - 1 };

/* A weight must be zero wherever its sparse kernels skip it. */
static int ft_check_weight(const ft_constant *constant, const float *weight) {
    for (size_t n = 0; n != constant->bytes / sizeof *weight; n++)
        if (weight[n] != 0 && !(constant->nonzeros[n / 8] & (0x80 >> n % 8)))
            return ft_fail(MODEL_ERROR_STRUCTURE, constant->name, "it has non-zeros outside the bundle's sparse structure");
    return MODEL_OK;
}

static int ft_require_constants(const void *const constants[]) {
    for (int n = 0; n != FT_CONSTANTS; n++)
        if (constant_table[n].bytes && constant_table[n].offset != FT_EMBEDDED && !(constants && constants[n]))
            return ft_fail(MODEL_ERROR_ARGUMENT, constant_table[n].name, "this constant was given no values");
    return MODEL_OK;
}

/* Sets the address of each constant that is given. */
static int ft_place_given(const model_constant given[], size_t count, const void *constants[]) {
    for (const model_constant *each = given; count--; each++) {
        const ft_constant *constant = constant_table;
        while (constant->name && strcmp(constant->name, each->name)) constant++;
        const char *const fault = !constant->name                   ? "the model has no such constant"
                                  : constant->offset == FT_EMBEDDED ? "it is bound into the source, and cannot be replaced"
                                  : constant->bytes != each->bytes  ? "its size is not the one that model.h lists"
                                  : each->bytes && !each->values    ? "its values are NULL"
                                                                    : NULL;
        if (fault) return ft_fail(MODEL_ERROR_ARGUMENT, each->name, fault);
        constants[constant - constant_table] = each->values;
    }
    return MODEL_OK;
}

/* The size of constants.bin, or 0 if nothing in it is still wanted. */
static size_t ft_bytes_to_read(const void *const constants[]) {
    size_t bytes = 0;
    int is_wanted = 0;
    for (int n = 0; n != FT_CONSTANTS; n++)
        if (constant_table[n].offset >= 0) bytes = (size_t)constant_table[n].offset + constant_table[n].bytes, is_wanted |= !constants[n];
    return is_wanted ? bytes : 0;
}

/* Sets the address of each stored constant that has none. `content` holds the whole file. */
static void ft_place_stored(const char *content, const void *constants[]) {
    for (int n = 0; n != FT_CONSTANTS; n++)
        if (constant_table[n].offset >= 0 && !constants[n]) constants[n] = content + constant_table[n].offset;
}

static uint32_t ft_adler32(const unsigned char *bytes, size_t count) {
    uint64_t low = 1, high = 0;
    for (size_t n = 0; n != count; low %= 65521, high %= 65521)
        for (const size_t stop = count - n > 1 << 20 ? n + (1 << 20) : count; n != stop; n++) high += low += bytes[n];
    return (uint32_t)(high << 16 | low);
}

static int ft_read_constants(const char *folder, char *content, size_t bytes) {
    char path[4096];
    if (!folder) return ft_fail(MODEL_ERROR_ARGUMENT, NULL, "the bundle's folder is NULL");
    if (snprintf(path, sizeof path, "%s/constants.bin", *folder ? folder : ".") >= (int)sizeof path)
        return ft_fail(MODEL_ERROR_FILE, folder, strerror(ENAMETOOLONG));
    FILE *const file = fopen(path, "rb");
    if (!file) return ft_fail(MODEL_ERROR_FILE, path, strerror(errno));
    const int is_short = fread(content, 1, bytes, file) != bytes, is_long = fgetc(file) != EOF;
    const int error = ferror(file) ? errno : 0;
    fclose(file);
    if (error) return ft_fail(MODEL_ERROR_FILE, path, strerror(error));
    if (is_short) return ft_fail(MODEL_ERROR_MISMATCH, path, "it is cut short, or is another bundle's");
    if (is_long || ft_adler32((const unsigned char *)content, bytes) != MODEL_CHECKSUM)
        return ft_fail(MODEL_ERROR_MISMATCH, path, "it was changed, or is another bundle's");
    return MODEL_OK;
}

#endif
