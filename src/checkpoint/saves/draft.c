#include "draft.h"

#include <ctype.h>
#include <string.h>

struct contents {
    bool model; /* a known kind of checkpoint */
    bool state; /* anything but logs */
    bool news;  /* state that the last generation lacks */
};

static struct contents contents_of(const struct manifest *manifest, const struct manifest *base)
{
    struct contents contents = {0};
    for (size_t i = 0; i < manifest->count; i++) {
        const struct manifest_file *file = &manifest->files[i], *stored = manifest_find(base, file->path);
        enum file_kind kind = name_kind(file->path);
        contents.model |= kind_is_checkpoint(kind);
        contents.state |= kind != FILE_LOG;
        contents.news |= kind != FILE_LOG && (!stored || !*file->key || strcmp(stored->key, file->key) != 0);
    }
    return contents;
}

/*
 * Trainers delete their backup when they finish, and some delete a checkpoint before they write the next. A generation
 * that followed them would restart the job from zero.
 */
static bool follows_deletions(const struct snapshot *snapshot, const struct manifest *draft)
{
    const struct manifest *base = snapshot->rules->base;
    struct contents before = contents_of(base, base), now = contents_of(draft, base);
    return !snapshot->cut && now.state && (now.model || !before.model) && (now.news || !snapshot->rules->live);
}

static bool is_unreadable(const struct snapshot *snapshot, const char *path)
{
    if (!snapshot->unreadable.count)
        return false;
    auto_free char *part = mem_strdup(path);
    for (size_t length = strlen(part); length; length--) {
        if (part[length] && part[length - 1] != '/')
            continue;
        part[length] = '\0';
        if (strlist_sorted_has(&snapshot->unreadable, part))
            return true;
    }
    return false;
}

/* "step-/w-.bin" for "step-5/w-12.bin". */
static char *series_of(const char *path)
{
    char *series = mem_strdup(path), *end = series;
    for (; *path; path++)
        if (!isdigit((unsigned char)*path))
            *end++ = *path;
    *end = '\0';
    return series;
}

/* The series of which the running trainer has only files that it is still writing. */
static void find_pending(const struct snapshot *snapshot, const struct manifest *draft, struct strlist *pending)
{
    auto_strlist struct strlist begun = {0}, settled = {0};
    for (size_t i = 0; i < snapshot->count; i++)
        if (snapshot->entries[i].unsettled)
            strlist_add_owned(&begun, series_of(snapshot->entries[i].file.path));
    for (size_t i = 0; i < snapshot->left_out.count; i++)
        strlist_add_owned(&begun, series_of(snapshot->left_out.items[i]));
    for (size_t i = 0; begun.count && i < draft->count; i++)
        strlist_add_owned(&settled, series_of(draft->files[i].path));
    strlist_sort(&settled);
    for (size_t i = 0; i < begun.count; i++)
        if (!strlist_sorted_has(&settled, begun.items[i]))
            strlist_add(pending, begun.items[i]);
    strlist_sort(pending);
}

/* A deleted file is the earlier version of the next in its series, and stands in until that can be stored. */
static bool awaits_successor(const struct strlist *pending, const char *path)
{
    auto_free char *series = pending->count ? series_of(path) : NULL;
    return series && strlist_sorted_has(pending, series);
}

void draft_manifest(const struct snapshot *snapshot, struct manifest *draft)
{
    const struct manifest *base = snapshot->rules->base;
    manifest_done(draft);
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct snapshot_entry *entry = &snapshot->entries[i];
        struct manifest_file file = entry->file;
        file.stamp = stamp_to_remember(&file.stamp, snapshot->rules->now_ns);
        const struct manifest_file *chosen = entry->unsettled ? manifest_find(base, file.path) : &file;
        if (!entry->unsettled || (chosen && *chosen->key))
            manifest_add(draft, chosen);
    }
    manifest_sort(draft);
    if (!draft->count)
        return;

    bool follow = follows_deletions(snapshot, draft);
    auto_strlist struct strlist pending = {0};
    if (follow && snapshot->rules->live)
        find_pending(snapshot, draft, &pending);
    auto_manifest struct manifest carried = {0};
    for (size_t i = 0; i < base->count; i++) {
        const struct manifest_file *file = &base->files[i];
        bool stays = !follow || is_unreadable(snapshot, file->path) || awaits_successor(&pending, file->path);
        if (*file->key && stays && !manifest_find(draft, file->path) && !manifest_clashes(draft, file->path))
            manifest_add(&carried, file);
    }
    for (size_t i = 0; i < carried.count; i++)
        manifest_add(draft, &carried.files[i]);
    manifest_sort(draft);
}
