/*
 * The part of a snapshot for model files, which are written in place. One that overwrites a stored file must be whole
 * and quiet. A new one that is not is left out, along with the files that are of no use without it.
 */
#include <ctype.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

#include "../formats/formats.h"
#include "scan.h"

#define DIGITS "0123456789"
enum { SHORT_QUIET_MS = 20 };

static size_t folder_length(const char *path)
{
    return (size_t)(name_of(path) - path);
}

static bool is_beside(const char *a, const char *b)
{
    return folder_length(a) == folder_length(b) && strncmp(a, b, folder_length(a)) == 0;
}

static const char *extension_of(const char *path)
{
    const char *dot = strrchr(name_of(path), '.');
    return dot ? dot : path + strlen(path);
}

/* "4," for "epoch-4.h5", or "epoch-.h5" for its letters. */
static char *pick_from_name(const char *path, bool digits)
{
    struct buf picked = {0};
    const char *extension = extension_of(path);
    for (const char *at = name_of(path); at < extension; at++) {
        if (!isdigit((unsigned char)*at) != digits)
            buf_add_char(&picked, *at);
        if (digits && isdigit((unsigned char)*at) && !isdigit((unsigned char)at[1]))
            buf_add_char(&picked, ',');
    }
    buf_add_text(&picked, digits ? "" : extension);
    return buf_take(&picked);
}

static bool names_share(const char *a, const char *b, bool digits)
{
    auto_free char *x = pick_from_name(a, digits);
    auto_free char *y = pick_from_name(b, digits);
    return strcmp(x, y) == 0;
}

static bool is_shard(const char *path)
{
    return fnmatch("*[0-9]-of-[0-9]*", name_of(path), 0) == 0;
}

static bool is_backup(const char *path)
{
    return strcmp(name_of(path), "training_metadata.json") == 0 || strcmp(name_of(path), "latest.weights.h5") == 0;
}

static bool is_numbered(const char *path)
{
    return strcspn(name_of(path), DIGITS) < (size_t)(extension_of(path) - name_of(path));
}

/* The length of the path of the folder that is all one save with this file, or 0. */
static size_t whole_save_length(const struct snapshot_entry *torn)
{
    const char *path = torn->file.path;
    return !is_numbered(path) || is_shard(path) ? name_save_length(path, torn->file.size) : 0;
}

/* Whether a trainer would load both, as far as names tell. An empty file may be a stray, and needs a stronger sign. */
static bool is_of_set(const struct snapshot_entry *torn, const struct snapshot_entry *other, bool other_is_new)
{
    const char *path = torn->file.path, *theirs = other->file.path;
    size_t save = whole_save_length(torn);
    if (other->kind == FILE_LOG)
        return false;
    if (save)
        return other_is_new && strncmp(path, theirs, save) == 0;
    if (!is_beside(path, theirs))
        return false;
    if (is_backup(path) || is_shard(path))
        return is_backup(path) ? is_backup(theirs) : is_shard(theirs) && names_share(path, theirs, false);
    if (other->kind != FILE_MODEL || other->file.key || !names_share(path, theirs, true))
        return false;
    return is_numbered(path) ||
           (other_is_new && torn->file.size && strcmp(extension_of(path), extension_of(theirs)) == 0);
}

/*
 * Each file three times, sorted: under its path, and under its folder with the digits and with the letters of its name.
 * So an incomplete file finds those that may belong to it without a look at all the others.
 */
struct name_index {
    struct indexed_name {
        char *key;
        struct snapshot_entry *entry;
    } * all;
    size_t count;
};

static void name_index_done(struct name_index *index)
{
    for (size_t i = 0; i < index->count; i++)
        free(index->all[i].key);
    free(index->all);
}

/* No path holds a control character, so these keys meet no other kind. */
static char *key_in_folder(const char *path, bool digits)
{
    auto_free char *picked = pick_from_name(path, digits);
    return mem_format("%c%.*s%s\n", digits ? '\t' : '\r', (int)folder_length(path), path, picked);
}

static int by_key(const void *a, const void *b)
{
    return strcmp(((const struct indexed_name *)a)->key, ((const struct indexed_name *)b)->key);
}

static void name_index_init(struct name_index *index, const struct snapshot *snapshot)
{
    index->all = mem_alloc(3 * snapshot->count, sizeof *index->all);
    for (size_t n = 0; n < snapshot->count; n++) {
        struct snapshot_entry *entry = &snapshot->entries[n];
        index->all[index->count++] = (struct indexed_name){mem_strdup(entry->file.path), entry};
        index->all[index->count++] = (struct indexed_name){key_in_folder(entry->file.path, true), entry};
        index->all[index->count++] = (struct indexed_name){key_in_folder(entry->file.path, false), entry};
    }
    qsort(index->all, index->count, sizeof *index->all, by_key);
}

static size_t name_index_first(const struct name_index *index, const char *key)
{
    size_t low = 0, high = index->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (strcmp(index->all[middle].key, key) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

/* NULL past the last whose key starts so. */
static struct snapshot_entry *name_index_at(const struct name_index *index, size_t at, const char *key)
{
    return at < index->count && text_after(index->all[at].key, key) ? index->all[at].entry : NULL;
}

/* What starts the key of every file that is_of_set() could accept; NULL if it accepts none. */
static char *key_of_set(const struct snapshot_entry *torn)
{
    const char *path = torn->file.path;
    if (whole_save_length(torn))
        return mem_strndup(path, whole_save_length(torn));
    bool alone = !torn->file.size && !is_numbered(path) && !is_backup(path) && !is_shard(path);
    return alone ? NULL : key_in_folder(path, !is_shard(path));
}

static int leave_out(struct snapshot *snapshot, struct name_index *index, struct snapshot_entry *torn, const char *why,
                     struct err *err)
{
    const char *path = torn->file.path;
    if (manifest_find(snapshot->rules->base, path))
        return snapshot_torn(err, path, why);
    if (!index->all)
        name_index_init(index, snapshot);
    torn->left_out = true;

    /* A kill leaves Keras's file empty, so one that has another of its series beside it is no stray. */
    auto_free char *series = key_in_folder(path, false);
    bool stray = !torn->file.size && !name_index_at(index, name_index_first(index, series) + 1, series);

    auto_free char *set = key_of_set(torn);
    struct snapshot_entry *other;
    for (size_t at = set ? name_index_first(index, set) : 0; set && (other = name_index_at(index, at, set)); at++) {
        bool is_new = !manifest_find(snapshot->rules->base, other->file.path);
        if (other == torn || !is_of_set(torn, other, is_new))
            continue;
        if (!is_new)
            return snapshot_torn(err, path, why);
        other->left_out = true;
        stray = false;
    }
    if (stray || snapshot->rules->live)
        snapshot_warn(snapshot, path, stray ? "is empty" : why);
    else if (!snapshot->cut)
        snapshot->cut = mem_strdup(path);
    return 0;
}

static enum wholeness wholeness_of(const struct snapshot *snapshot, const struct snapshot_entry *entry, int fd)
{
    const struct manifest_file *stored = manifest_find(snapshot->rules->base, entry->file.path);
    struct span bytes;
    span_init(&bytes, fd, entry->file.size, snapshot->rules->progress);
    return format_check(&bytes, entry->file.path, stored && stored->structure == STRUCTURE_KNOWN);
}

/* A save that is written in place is torn and, as it starts from nothing, shorter than the one before. */
static bool is_kept_up(const struct snapshot *snapshot, const struct snapshot_entry *entry, int fd)
{
    const struct manifest_file *stored = manifest_find(snapshot->rules->base, entry->file.path);
    return (stored && entry->file.size >= stored->size) || (fd >= 0 && wholeness_of(snapshot, entry, fd) != WHOLE_NO);
}

static int check_model(struct snapshot *snapshot, struct name_index *index, struct snapshot_entry *entry,
                       int64_t *quiet_ms, struct err *err)
{
    const struct snapshot_rules *rules = snapshot->rules;
    auto_close int fd = snapshot_open(snapshot, entry, err);
    if (fd < 0 && (err->kind != ERR_CHANGED || !rules->live))
        return -1;

    bool closed = fd >= 0 && !(rules->live && snapshot_is_open(snapshot, entry));
    if (!rules->live || (closed && snapshot_has_rested(snapshot, entry, rules->quiet_ms)))
        return wholeness_of(snapshot, entry, fd) == WHOLE_NO ? leave_out(snapshot, index, entry, "is incomplete", err)
                                                             : 0;
    if (rules->refused_often && closed && snapshot_has_rested(snapshot, entry, SHORT_QUIET_MS) &&
        wholeness_of(snapshot, entry, fd) == WHOLE_YES) {
        *quiet_ms = SHORT_QUIET_MS;
        return 0;
    }
    /* A save under way is worth a wait, since the other files that have changed may belong to it. */
    const char *why = "is still being written";
    auto_free char *series = name_series(entry->file.path);
    if (!rules->refused_long && !strlist_sorted_has(rules->restless, series))
        return snapshot_torn(err, entry->file.path, why);
    strlist_add(&snapshot->restless, series);
    /* Like a history of pickles, a mapped array or an HDF5 log: only its name could make it a save. */
    if (name_kind(entry->file.path) != FILE_MODEL && is_kept_up(snapshot, entry, fd)) {
        entry->kind = name_kind(entry->file.path);
        return 0;
    }
    return leave_out(snapshot, index, entry, why, err);
}

int scan_models(struct snapshot *snapshot, int64_t *quiet_ms, struct err *err)
{
    auto_done(name_index_done) struct name_index index = {0};
    for (size_t i = 0; i < snapshot->count; i++) {
        struct snapshot_entry *entry = &snapshot->entries[i];
        if (entry->kind == FILE_MODEL && !entry->file.key && !entry->left_out &&
            check_model(snapshot, &index, entry, quiet_ms, err) < 0)
            return -1;
    }
    strlist_sort(&snapshot->restless);
    return 0;
}
