#include "draft_links.h"

#include <string.h>

#include "../history/layout.h"

static bool lies_at(const char *path, const char *end)
{
    return text_ends_with(end, "/") ? text_after(path, end) != NULL : strcmp(path, end) == 0;
}

/* A file that stays open, or changes after the link was made, is not part of what the link announces. */
static bool comes_early(const struct snapshot *snapshot, const struct manifest *late, const struct link *link,
                        const char *end)
{
    for (size_t i = 0; i < late->count; i++)
        if (lies_at(late->files[i].path, end) && late->files[i].stamp.mtime_ns <= link->mtime_ns)
            return true;
    for (size_t i = 0; snapshot->cut && i < snapshot->left_out.count; i++)
        if (lies_at(snapshot->left_out.items[i], end))
            return true;
    return false;
}

void draft_add_links(const struct snapshot *snapshot, struct manifest *draft)
{
    const struct snapshot_rules *rules = snapshot->rules;
    auto_strlist struct strlist series = {0};
    if (!snapshot->links.count && !snapshot->empty.count)
        return;
    layout_add_series(rules->base, &series);
    layout_add_series(draft, &series);
    for (size_t i = 0; i < snapshot->empty.count; i++)
        if (!layout_feigns_save(draft, &series, snapshot->empty.items[i]))
            strlist_add(&draft->directories, snapshot->empty.items[i]);
    for (size_t i = 0; i < snapshot->links.count; i++) {
        const struct link *link = &snapshot->links.items[i];
        if (!rules->interrupted || links_have(&rules->base->links, link) ||
            !layout_feigns_save(draft, &series, link->path))
            links_add(&draft->links, link);
    }

    auto_manifest struct manifest late = {0};
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct snapshot_entry *entry = &snapshot->entries[i];
        if (entry->unsettled && entry->kind != FILE_LOG && !strlist_sorted_has(&snapshot->written, entry->file.path))
            manifest_add(&late, &entry->file);
    }
    struct links ready = {0};
    for (size_t i = 0; i < draft->links.count; i++) {
        const struct link *link = &draft->links.items[i];
        auto_free char *end = layout_resolve(draft, link);
        if (end && (links_have(&rules->base->links, link) || !comes_early(snapshot, &late, link, end)))
            links_add(&ready, link);
        else if (!rules->live)
            snapshot_warn(snapshot, link->path, "is a symbolic link whose target is missing or left out");
    }
    links_done(&draft->links);
    draft->links = ready;
    layout_prune(draft);
}

/* A link is moved by deleting it and making it anew, and a kill can fall between the two. */
static bool may_be_moving(const struct snapshot *snapshot, const struct manifest *draft, const char *path)
{
    auto_free char *parent = mem_strndup(path, (size_t)(name_of(path) - path));
    return snapshot->rules->interrupted && !snapshot->rules->live && manifest_has_directory(draft, parent);
}

static bool has_news(const struct manifest *draft, const struct manifest *base, const char *folder)
{
    const struct manifest_file *file = manifest_first_beneath(draft, folder);
    for (; file && file < draft->files + draft->count && text_after(file->path, folder); file++)
        if (manifest_file_is_news(file, base))
            return true;
    return false;
}

void draft_find_linked(const struct snapshot *snapshot, const struct manifest *draft, struct strlist *linked)
{
    const struct manifest *base = snapshot->rules->base;
    auto_strlist struct strlist folders = {0};
    for (size_t i = 0; i < base->links.count; i++) {
        const struct link *link = &base->links.items[i];
        auto_free char *end = layout_resolve(base, link);
        if (!end || strlist_sorted_has(&snapshot->led_away, link->path))
            continue;
        if (!links_find(&draft->links, link->path) &&
            (links_find(&snapshot->links, link->path) || may_be_moving(snapshot, draft, link->path))) {
            strlist_add(linked, link->path);
            strlist_add(linked, end);
        } else if (snapshot->rules->interrupted && text_ends_with(end, "/") && links_have(&draft->links, link)) {
            strlist_add(&folders, end);
        }
    }
    /* A directory that has only lost files may be on its way out, with the link about to move. */
    strlist_sort(&folders);
    for (size_t i = 0; i < folders.count; i++)
        if ((!i || strcmp(folders.items[i], folders.items[i - 1]) != 0) && !has_news(draft, base, folders.items[i]))
            strlist_add(linked, folders.items[i]);
    strlist_sort(linked);
}
