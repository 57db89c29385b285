#include "ft_tables.h"
#include "model.h"

${masks}static const ft_constant constant_table[] = {
${constants}    {NULL, 0, 0, NULL},
};

static const ft_failure failures[] = {
${failures}    {0, ""},
};

static const ft_failure messages[] = {
${messages}    {0, NULL},
};
