/* A list that owns its strings. All zeroes is an empty one. Once anything was added, `items` ends with NULL. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

#include "tfsup/base/mem.h"

struct strlist {
    char **items;
    size_t count;
};

#define auto_strlist auto_done(strlist_done)

void strlist_done(struct strlist *list);
void strlist_add(struct strlist *list, const char *text);
void strlist_add_owned(struct strlist *list, char *text);
/* Adds the non-empty pieces of `text` between any of the characters in `separators`. */
void strlist_split(struct strlist *list, const char *text, const char *separators);
bool strlist_has(const struct strlist *list, const char *text);
/* By bytes. */
void strlist_sort(struct strlist *list);
bool strlist_sorted_has(const struct strlist *sorted, const char *text);

/* A list of NAME=value, as exec takes it. */
const char *env_get(const struct strlist *env, const char *name);
void env_set(struct strlist *env, const char *name, const char *value);
void env_set_number(struct strlist *env, const char *name, long long value);
/* Sets one NAME=value. */
void env_put(struct strlist *env, const char *entry);
void env_unset(struct strlist *env, const char *name);
/* This process's variable; NULL when it is unset or empty. */
const char *env_own(const char *name);
