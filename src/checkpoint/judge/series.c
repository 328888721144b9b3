#include "series.h"

#include <stdlib.h>
#include <string.h>

#include "../directory/names.h"
#include "numbers.h"
#include "tfsup/base/limits.h"

enum { VALUES_MAX = 3 * LIMIT_CHECKPOINT_FILES };

/* The paths of one task that differ only in their numbers. */
struct series {
    char *key;
    uint32_t kept;       /* a bit for each number that has come back */
    struct strlist last; /* the numbers of its last path */
    struct seen {
        char *path;
        uint64_t burst;
    } * seen; /* each of its paths */
    size_t seen_count;
};

/* A number that a series has had in one place, with a count; or one of its paths, with its place in `seen` from 1. */
struct value {
    char *key;
    size_t index;
};

static void free_name(void *thing)
{
    struct name *name = thing;
    free(name->key);
    free(name->path);
    free(name);
}

static void free_series(void *thing)
{
    struct series *series = thing;
    for (size_t i = 0; i < series->seen_count; i++)
        free(series->seen[i].path);
    free(series->seen);
    strlist_done(&series->last);
    free(series->key);
    free(series);
}

static void free_value(void *thing)
{
    free(((struct value *)thing)->key);
    free(thing);
}

void series_done(struct shape *shape)
{
    table_done(&shape->by_key, free_name);
    table_done(&shape->series, free_series);
    table_done(&shape->values, free_value);
    free((void *)shape->names);
}

static char *key_of(uint32_t rank, const char *path, uint32_t kept)
{
    auto_free char *pattern = numbers_pattern(path, kept);
    return mem_format("%u %s", rank, pattern);
}

static struct series *series_of(struct shape *shape, uint32_t rank, const char *path)
{
    auto_free char *key = key_of(rank, path, 0);
    struct series *series = table_find(&shape->series, key);
    if (!series) {
        series = mem_alloc(1, sizeof *series);
        series->key = take_pointer(&key);
        table_add(&shape->series, series);
    }
    return series;
}

struct name *shape_find(const struct shape *shape, uint32_t rank, const char *path)
{
    auto_free char *bare = key_of(rank, path, 0);
    const struct series *series = table_find(&shape->series, bare);
    auto_free char *key = key_of(rank, path, series ? series->kept : 0);
    return table_find(&shape->by_key, key);
}

struct name *series_name(struct shape *shape, uint32_t rank, const char *path)
{
    struct name *name = shape_find(shape, rank, path);
    if (name)
        return name;
    name = mem_alloc(1, sizeof *name);
    name->key = key_of(rank, path, series_of(shape, rank, path)->kept);
    name->pattern = strchr(name->key, ' ') + 1;
    name->rank = rank;
    /* In a folder of its own, a save's settings are as much a part of it as its weights. */
    name->describes = name_only_describes(path) && !name_save_length(path, true);
    table_add(&shape->by_key, name);
    *ARRAY_ADD(shape->names, shape->count) = name;
    return name;
}

/* Each path that the series has had becomes a name of its own, in the place of the one that stood for them all. */
static void keep_numbers(struct shape *shape, struct series *series, uint32_t kept, const struct shape_write *write)
{
    auto_free struct name **before = (struct name **)mem_alloc(series->seen_count, sizeof(struct name *));
    for (size_t i = 0; i < series->seen_count; i++)
        before[i] = shape_find(shape, write->rank, series->seen[i].path);
    series->kept |= kept;

    for (size_t i = 0; i < series->seen_count; i++) {
        const struct name *old = before[i];
        if (!old)
            continue;
        struct name *name = series_name(shape, write->rank, series->seen[i].path);
        bool under_way = is_in_set(old) && !old->inherited && old->burst == write->burst;
        bool written = series->seen[i].burst == write->burst;
        name->set = old->set;
        name->turn = old->turn - (under_way && !written);
        name->turns = 1;
        name->repeats = old->rewrites;
        if (name_save_length(series->seen[i].path, true)) {
            free(name->path);
            name->path = mem_strdup(series->seen[i].path);
        }
        name->burst = series->seen[i].burst;
        name->inherited = old->inherited;
        name->settled = old->settled;
        name->saved = old->saved;
        name->background = old->background;
        name->news = old->news;
    }
    for (size_t i = 0; i < series->seen_count; i++)
        if (before[i])
            before[i]->set = SET_LOOSE;
}

/* Returns the thing that the table has for this key. A new one has index 0, and past the limit there is none. */
static struct value *value_of(struct shape *shape, char *key)
{
    struct value *value = table_find(&shape->values, key);
    if (value || shape->values.count >= VALUES_MAX) {
        free(key);
        return value;
    }
    value = mem_alloc(1, sizeof *value);
    value->key = key;
    table_add(&shape->values, value);
    return value;
}

void series_note(struct shape *shape, const struct shape_write *write)
{
    struct series *series = series_of(shape, write->rank, write->path);
    struct strlist numbers = {0};
    uint32_t came_back = 0;
    numbers_list(write->path, &numbers);
    for (size_t i = 0; i < numbers.count; i++) {
        struct value *value = value_of(shape, mem_format("%s\n%zu %s", series->key, i, numbers.items[i]));
        if (value && value->index++ && i < series->last.count && strcmp(series->last.items[i], numbers.items[i]) != 0)
            came_back |= UINT32_C(1) << i;
    }
    strlist_done(&series->last);
    series->last = numbers;
    if (!write->unordered && (came_back & ~series->kept))
        keep_numbers(shape, series, came_back, write);

    struct value *path = numbers.count ? value_of(shape, mem_format("%u\t%s", write->rank, write->path)) : NULL;
    if (path && !path->index) {
        *ARRAY_ADD(series->seen, series->seen_count) = (struct seen){.path = mem_strdup(write->path)};
        path->index = series->seen_count;
    }
    if (path)
        series->seen[path->index - 1].burst = write->burst;
}

void series_keep(struct shape *shape, uint32_t rank, const char *pattern)
{
    auto_strlist struct strlist numbers = {0};
    struct series *series = series_of(shape, rank, pattern);
    numbers_list(pattern, &numbers);
    for (size_t n = 0; n < numbers.count; n++)
        series->kept |= (uint32_t)(*numbers.items[n] != '*') << n;
}
