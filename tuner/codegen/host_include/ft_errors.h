/* The functions of model.h that tell of errors, by the model's `failures` and `messages`. It is C and C++. */
#ifndef FT_ERRORS_H
#define FT_ERRORS_H

#include <stdio.h>

static __thread int ft_error_code;
static __thread char ft_error_text[1024];

/* Records the calling thread's last error, and returns its code. `subject` is what the cause is said of, or NULL. */
__attribute__((cold)) static int ft_fail(int code, const char *subject, const char *cause) {
    if (subject) snprintf(ft_error_text, sizeof ft_error_text, "'%.500s': %.500s", subject, cause);
    else snprintf(ft_error_text, sizeof ft_error_text, "%s", cause);
    return ft_error_code = code;
}

/* `check` counts from 1, and is 0 if none failed. */
static int ft_outcome(int check) {
    return check ? ft_fail(failures[check - 1].code, NULL, failures[check - 1].text) : MODEL_OK;
}

const char *model_error_message(int code) {
    for (const ft_failure *each = messages; each->text; each++)
        if (each->code == code) return each->text;
    return FT_OTHER_MESSAGE(code);
}

int model_last_error(void) { return ft_error_code; }
const char *model_error_detail(void) { return ft_error_text; }

#endif
