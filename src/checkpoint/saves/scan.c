#include "scan.h"

#include <errno.h>

static void note_unfit(void *snapshot, const char *path, const char *why)
{
    snapshot_warn(snapshot, path, why);
}

static void note_unreadable(void *context, const char *path)
{
    struct snapshot *snapshot = context;
    strlist_add(&snapshot->unreadable, path);
    snapshot_warn(snapshot, path, "cannot be read by this user");
}

static int add_folder(void *context, const struct folder *folder, struct err *err)
{
    struct snapshot *snapshot = context;
    auto_strlist struct strlist taken = {0};
    if (scan_tensorflow(snapshot, folder, &taken, err) < 0 || scan_links(snapshot, folder, err) < 0)
        return -1;
    strlist_sort(&taken);

    for (size_t i = 0; i < folder->files.count; i++) {
        const char *name = folder->files.items[i];
        if (strlist_sorted_has(&taken, name))
            continue;
        errno = 0;
        if (snapshot_add(snapshot, folder, name, name_kind(name), err) || err->kind == ERR_NOT_FOUND)
            continue;
        if (errno != EACCES)
            return -1;
        auto_free char *path = mem_format("%s%s", folder->path, name);
        note_unreadable(snapshot, path);
    }
    return 0;
}

static void remove_left_out(struct snapshot *snapshot)
{
    size_t kept = 0;
    for (size_t i = 0; i < snapshot->count; i++) {
        struct snapshot_entry entry = snapshot->entries[i];
        if (entry.left_out) {
            strlist_add(&snapshot->left_out, entry.file.path);
            continue;
        }
        snapshot->entries[i] = snapshot->entries[kept];
        snapshot->entries[kept++] = entry;
    }
    snapshot_truncate(snapshot, kept);
}

static bool has_model(const struct snapshot *snapshot)
{
    for (size_t i = 0; i < snapshot->count; i++)
        if (kind_is_checkpoint(snapshot->entries[i].kind))
            return true;
    return false;
}

static int check_settled(struct snapshot *snapshot, int64_t quiet_ms, struct err *err)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        struct snapshot_entry *entry = &snapshot->entries[i];
        entry->unsettled = snapshot_is_unsettled(snapshot, entry, quiet_ms);
        if (entry->unsettled && snapshot->rules->can_wait && !snapshot_is_open(snapshot, entry))
            return snapshot_torn(err, entry->file.path, "is still being written");
    }
    return 0;
}

int scan_directory(struct snapshot *snapshot, int root, const struct snapshot_rules *rules, struct err *err)
{
    snapshot_init(snapshot, root, rules);
    struct walk walk = {.exclude = rules->exclude,
                        .progress = rules->progress,
                        .limited = true,
                        .takes_links = true,
                        .visit = add_folder,
                        .on_unfit = note_unfit,
                        .on_closed = note_unreadable,
                        .context = snapshot};
    int64_t quiet_ms = rules->quiet_ms;
    if (tree_walk(root, &walk, err) < 0 || scan_models(snapshot, &quiet_ms, err) < 0)
        return -1;
    scan_await_links(snapshot);
    if (rules->interrupted)
        scan_folders(snapshot, quiet_ms);
    if (scan_pointers(snapshot, err) < 0)
        return -1;
    remove_left_out(snapshot);
    if (snapshot->left_out.count && rules->needs_model && !has_model(snapshot))
        return snapshot_torn(err, snapshot->left_out.items[0], "is incomplete");
    strlist_sort(&snapshot->unreadable);
    return check_settled(snapshot, quiet_ms, err);
}
