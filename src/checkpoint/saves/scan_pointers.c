/* The part of a snapshot for small files like `latest`, which end in the number of the save to resume from. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "scan.h"

enum { POINTER_MAX = 1024 };

/* Alike for the directory "run/step-0200/", and for a file in "run/" that holds "200\n". NULL without a number. */
static char *key_of(const char *path, const char *text)
{
    size_t end = strlen(text);
    while (end && (isspace((unsigned char)text[end - 1]) || text[end - 1] == '/'))
        end--;
    size_t start = end;
    while (start && isdigit((unsigned char)text[start - 1]))
        start--;
    return start == end ? NULL
                        : mem_format("%.*s\n%llu", (int)(name_of(path) - path), path, strtoull(text + start, NULL, 10));
}

static void list_saves(const struct snapshot *snapshot, bool left_out, struct strlist *keys)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct snapshot_entry *entry = &snapshot->entries[i];
        size_t length = entry->left_out == left_out ? name_save_length(entry->file.path, true) : 0;
        auto_free char *save = length ? mem_strndup(entry->file.path, length - 1) : NULL;
        char *key = save ? key_of(save, save) : NULL;
        if (key)
            strlist_add_owned(keys, key);
    }
    strlist_sort(keys);
}

static char *key_of_pointer(const struct snapshot *snapshot, const struct snapshot_entry *entry)
{
    char text[POINTER_MAX + 1] = "";
    struct err changed; /* the upload will find that too */
    if (entry->kind != FILE_PLAIN || entry->file.key || entry->left_out || entry->file.size > POINTER_MAX)
        return NULL;
    auto_close int fd = snapshot_open(snapshot, entry, &changed);
    return fd >= 0 && pread(fd, text, POINTER_MAX, 0) > 0 ? key_of(entry->file.path, text) : NULL;
}

int scan_pointers(struct snapshot *snapshot, struct err *err)
{
    auto_strlist struct strlist missing = {0}, present = {0};
    list_saves(snapshot, true, &missing);
    if (!missing.count)
        return 0;
    list_saves(snapshot, false, &present);
    for (size_t i = 0; i < snapshot->count; i++) {
        struct snapshot_entry *entry = &snapshot->entries[i];
        auto_free char *key = key_of_pointer(snapshot, entry);
        if (!key || !strlist_sorted_has(&missing, key) || strlist_sorted_has(&present, key))
            continue;
        if (manifest_find(snapshot->rules->base, entry->file.path))
            return snapshot_torn(err, entry->file.path, "names a save that is incomplete");
        entry->left_out = true;
    }
    return 0;
}
