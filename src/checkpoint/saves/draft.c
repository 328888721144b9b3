#include "draft.h"

#include <string.h>

#include "../history/layout.h"
#include "draft_links.h"

struct contents {
    bool named; /* a checkpoint by its name */
    bool model; /* that, or one by its content, which may also be a mere cache or tokenizer */
    bool state; /* anything but logs */
    bool news;  /* state that the last generation lacks */
};

static struct contents contents_of(const struct manifest *manifest, const struct manifest *base)
{
    struct contents contents = {0};
    for (size_t i = 0; i < manifest->count; i++) {
        const struct manifest_file *file = &manifest->files[i];
        enum file_kind kind = name_kind(file->path);
        contents.named |= kind_is_checkpoint(kind);
        contents.model |= kind_is_checkpoint(kind) || file->structure == STRUCTURE_KNOWN;
        contents.state |= kind != FILE_LOG;
        contents.news |= manifest_file_is_news(file, base);
    }
    return contents;
}

/*
 * Trainers delete their backup when they finish, and some delete a checkpoint before they write the next. A generation
 * that followed them would restart the job from zero.
 */
static bool follows_deletions(const struct snapshot *snapshot, struct contents now)
{
    const struct manifest *base = snapshot->rules->base;
    struct contents before = contents_of(base, base);
    bool keeps_model = (now.named || !before.named) && (now.model || !before.model);
    return !snapshot->cut && now.state && keeps_model && (now.news || !snapshot->rules->live);
}

/* Whether the sorted list has the path, or a directory that it lies in. */
static bool is_covered(const struct strlist *list, const char *path)
{
    if (!list->count)
        return false;
    auto_free char *part = mem_strdup(path);
    for (size_t length = strlen(part); length; length--) {
        if (part[length] && part[length - 1] != '/')
            continue;
        part[length] = '\0';
        if (strlist_sorted_has(list, part))
            return true;
    }
    return false;
}

/* The series of which the running trainer has only files that it is still writing. */
static void find_pending(const struct snapshot *snapshot, const struct manifest *draft, struct strlist *pending)
{
    auto_strlist struct strlist begun = {0}, settled = {0};
    for (size_t i = 0; i < snapshot->count; i++)
        if (snapshot->entries[i].unsettled)
            strlist_add_owned(&begun, name_series(snapshot->entries[i].file.path));
    for (size_t i = 0; i < snapshot->left_out.count; i++)
        strlist_add_owned(&begun, name_series(snapshot->left_out.items[i]));
    for (size_t i = 0; begun.count && i < draft->count; i++)
        strlist_add_owned(&settled, name_series(draft->files[i].path));
    strlist_sort(&settled);
    for (size_t i = 0; i < begun.count; i++)
        if (!strlist_sorted_has(&settled, begun.items[i]))
            strlist_add(pending, begun.items[i]);
    strlist_sort(pending);
}

/* A deleted file is the earlier version of the next in its series, and stands in until that can be stored. */
static bool awaits_successor(const struct strlist *pending, const char *path)
{
    auto_free char *series = pending->count ? name_series(path) : NULL;
    return series && strlist_sorted_has(pending, series);
}

/* What stays of the base, though the snapshot lacks it. */
struct staying {
    bool all;
    const struct strlist *unreadable;
    struct strlist pending, linked;
};

static bool stays(const struct staying *staying, const char *path)
{
    return staying->all || is_covered(staying->unreadable, path) || is_covered(&staying->linked, path) ||
           awaits_successor(&staying->pending, path);
}

static bool has_room(const struct manifest *draft, const char *path)
{
    return !manifest_find(draft, path) && !links_find(&draft->links, path) && !manifest_clashes(draft, path);
}

static void carry_over(const struct snapshot *snapshot, const struct staying *staying, struct manifest *draft)
{
    const struct manifest *base = snapshot->rules->base;
    auto_manifest struct manifest carried = {0};
    for (size_t i = 0; i < base->count; i++)
        if (*base->files[i].key && stays(staying, base->files[i].path) && has_room(draft, base->files[i].path))
            manifest_add(&carried, &base->files[i]);
    for (size_t i = 0; i < base->links.count; i++) {
        const struct link *link = &base->links.items[i];
        if (stays(staying, link->path) && has_room(draft, link->path) &&
            !strlist_sorted_has(&snapshot->led_away, link->path))
            links_add(&carried.links, link);
    }
    for (size_t i = 0; i < base->directories.count; i++)
        if (stays(staying, base->directories.items[i]) && !manifest_has_directory(draft, base->directories.items[i]))
            strlist_add(&carried.directories, base->directories.items[i]);

    for (size_t i = 0; i < carried.count; i++)
        manifest_add(draft, &carried.files[i]);
    for (size_t i = 0; i < carried.links.count; i++)
        links_add(&draft->links, &carried.links.items[i]);
    for (size_t i = 0; i < carried.directories.count; i++)
        strlist_add(&draft->directories, carried.directories.items[i]);
    manifest_sort(draft);
    layout_prune(draft);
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

    /* Links and empty directories are no state, and come only with some. */
    struct contents now = contents_of(draft, base);
    if (now.state)
        draft_add_links(snapshot, draft);
    struct staying staying = {.all = !follows_deletions(snapshot, now), .unreadable = &snapshot->unreadable};
    if (!staying.all && snapshot->rules->live)
        find_pending(snapshot, draft, &staying.pending);
    draft_find_linked(snapshot, draft, &staying.linked);
    carry_over(snapshot, &staying, draft);
    strlist_done(&staying.pending);
    strlist_done(&staying.linked);
}
