#include "tfsup/base/strlist.h"

#include <stdlib.h>
#include <string.h>

void strlist_done(struct strlist *list)
{
    for (size_t i = 0; i < list->count; i++)
        free(list->items[i]);
    free(list->items);
    *list = (struct strlist){0};
}

void strlist_add_owned(struct strlist *list, char *text)
{
    *ARRAY_ADD(list->items, list->count) = text;
    list->items = mem_grow(list->items, list->count, sizeof text); /* the NULL that ends it */
}

void strlist_add(struct strlist *list, const char *text)
{
    strlist_add_owned(list, mem_strdup(text));
}

void strlist_split(struct strlist *list, const char *text, const char *separators)
{
    while (*(text += strspn(text, separators))) {
        size_t length = strcspn(text, separators);
        strlist_add_owned(list, mem_strndup(text, length));
        text += length;
    }
}

bool strlist_has(const struct strlist *list, const char *text)
{
    for (size_t i = 0; i < list->count; i++)
        if (strcmp(list->items[i], text) == 0)
            return true;
    return false;
}

static int compare_items(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

void strlist_sort(struct strlist *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof *list->items, compare_items);
}

bool strlist_sorted_has(const struct strlist *sorted, const char *text)
{
    return sorted->count && bsearch(&text, sorted->items, sorted->count, sizeof *sorted->items, compare_items);
}

static bool has_name(const char *entry, const char *name, size_t length)
{
    return strncmp(entry, name, length) == 0 && entry[length] == '=';
}

const char *env_get(const struct strlist *env, const char *name)
{
    size_t length = strlen(name);
    for (size_t i = 0; i < env->count; i++)
        if (has_name(env->items[i], name, length))
            return env->items[i] + length + 1;
    return NULL;
}

/* An environment may hold a name twice, and programs differ on which one counts: so all go. */
static void remove_name(struct strlist *env, const char *name, size_t length)
{
    size_t kept = 0;
    for (size_t i = 0; i < env->count; i++) {
        if (has_name(env->items[i], name, length))
            free(env->items[i]);
        else
            env->items[kept++] = env->items[i];
    }
    if (kept < env->count)
        env->items[kept] = NULL;
    env->count = kept;
}

static void put_owned(struct strlist *env, char *entry)
{
    remove_name(env, entry, strcspn(entry, "="));
    strlist_add_owned(env, entry);
}

void env_unset(struct strlist *env, const char *name)
{
    remove_name(env, name, strlen(name));
}

void env_put(struct strlist *env, const char *entry)
{
    put_owned(env, mem_strdup(entry));
}

void env_set(struct strlist *env, const char *name, const char *value)
{
    put_owned(env, mem_format("%s=%s", name, value));
}

void env_set_number(struct strlist *env, const char *name, long long value)
{
    put_owned(env, mem_format("%s=%lld", name, value));
}

const char *env_own(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}
