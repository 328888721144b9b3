/* Placeholders in a command's words, and in text that a shell will read. */
#pragma once

#include "tfsup/base/buf.h"
#include "tfsup/base/strlist.h"

struct placeholder {
    const char *text, *variable, *option;
    bool number;
};

/* The one that `text` starts with, or NULL. */
const struct placeholder *placeholder_at(const char *text);
/* NULL if `added`, the trainer's variables, has none. */
const char *placeholder_value(const struct placeholder *placeholder, const struct strlist *added, struct err *err);

/* Puts the values in. */
int launch_expand_word(const char *word, const struct strlist *added, struct buf *out, struct err *err);
/* Whether a value that `text` uses holds anything that a shell would act on. */
bool launch_needs_quoting(const char *text, const struct strlist *added);
/* Puts in references to the variables that hold the values, so the shell must be started with `added`. */
int launch_expand_script(const char *text, const struct strlist *added, struct buf *out, struct err *err);
