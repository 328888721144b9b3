/*
 * The part of a snapshot for directories that each hold one save, like checkpoint-500/. Every file in the newest can be
 * whole while the save is not, and a trainer would pick that directory and crash. The save before it tells which files
 * are due.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "scan.h"

struct saved {
    struct snapshot_entry *entry;
    size_t series_length; /* of "run/checkpoint-" */
    unsigned long long number;
    const char *name; /* within the save */
};

static int by_series(const struct saved *a, const struct saved *b)
{
    if (a->series_length != b->series_length)
        return a->series_length < b->series_length ? -1 : 1;
    return strncmp(a->entry->file.path, b->entry->file.path, a->series_length);
}

static int newest_first(const void *first, const void *second)
{
    const struct saved *a = first, *b = second;
    int order = by_series(a, b);
    return order ? order : a->number != b->number ? (a->number > b->number ? -1 : 1) : strcmp(a->name, b->name);
}

/* A new file that is still being written will not be in the generation, so its save does not have it yet. */
static size_t list_saved(struct snapshot *snapshot, int64_t quiet_ms, struct saved *list)
{
    size_t count = 0;
    for (size_t n = 0; n < snapshot->count; n++) {
        struct snapshot_entry *entry = &snapshot->entries[n];
        const char *path = entry->file.path;
        size_t length = name_save_length(path, false), series = length - 1;
        if (!length ||
            (snapshot_is_unsettled(snapshot, entry, quiet_ms) && !manifest_find(snapshot->rules->base, path)))
            continue;
        while (isdigit((unsigned char)path[series - 1]))
            series--;
        list[count++] = (struct saved){entry, series, strtoull(path + series, NULL, 10), path + length};
    }
    qsort(list, count, sizeof *list, newest_first);
    return count;
}

static struct saved *end_of_save(struct saved *first, const struct saved *end)
{
    struct saved *at = first;
    while (at < end && by_series(at, first) == 0 && at->number == first->number)
        at++;
    return at;
}

/* Whether the save [newest, before) has nothing stored yet, and has only some of the files of the save [before, end).
 */
static bool is_unfinished(const struct snapshot *snapshot, const struct saved *newest, const struct saved *before,
                          const struct saved *end)
{
    const struct saved *own = newest;
    bool lacks = false;
    for (const struct saved *due = before; due < end; due++) {
        if (own < before && strcmp(own->name, due->name) == 0)
            own++;
        else
            lacks |= due->entry->kind != FILE_LOG;
    }
    for (const struct saved *at = newest; at < before; at++)
        if (manifest_find(snapshot->rules->base, at->entry->file.path))
            return false;
    return lacks && own == before;
}

void scan_folders(struct snapshot *snapshot, int64_t quiet_ms)
{
    auto_free struct saved *list = mem_alloc(snapshot->count, sizeof *list);
    const struct saved *end = list + list_saved(snapshot, quiet_ms, list);

    for (struct saved *newest = list, *next; newest < end; newest = next) {
        struct saved *before = end_of_save(newest, end);
        for (next = before; next < end && by_series(next, newest) == 0;)
            next++;
        if (before == next || !is_unfinished(snapshot, newest, before, end_of_save(before, end)))
            continue;
        for (struct saved *at = newest; at < before; at++)
            at->entry->left_out = true;
        if (!snapshot->rules->live) /* while the trainer runs, it is just a save under way */
            snapshot_warn(snapshot, newest->entry->file.path,
                          "is part of a save that has fewer files than the one before");
    }
}
