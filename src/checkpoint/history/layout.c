#include "layout.h"

#include <stdlib.h>
#include <string.h>

#include "../directory/names.h"

/* XFS keeps no longer one. */
enum { TARGET_BYTES_MAX = 1023 };

char *layout_resolve(const struct manifest *manifest, const struct link *link)
{
    auto_buf struct buf at = {0}; /* a directory */
    auto_free char *way = NULL;
    const char *rest = "";
    buf_add_text(&at, link->path);
    for (size_t hops = 0, bytes = 0; link || *rest;) {
        if (link) {
            bytes += strlen(link->target);
            if (!*link->target || *link->target == '/' || ++hops > LINK_HOPS_MAX || bytes > TARGET_BYTES_MAX)
                return NULL;
            char *longer = mem_format("%s%s", link->target, rest);
            free(way);
            rest = way = longer;
            name_go_up(&at);
            link = NULL;
        }
        rest += strspn(rest, "/");
        auto_free char *step = mem_strndup(rest, strcspn(rest, "/"));
        rest += strlen(step);
        if (strcmp(step, "..") == 0) {
            if (!at.length)
                return NULL;
            name_go_up(&at);
        } else if (*step && strcmp(step, ".") != 0) {
            buf_add_text(&at, step);
            if (manifest_find(manifest, at.data))
                return *rest ? NULL : buf_take(&at);
            if ((link = links_find(&manifest->links, at.data)))
                continue;
            buf_add_char(&at, '/');
            if (!manifest_has_directory(manifest, at.data))
                return NULL;
        }
    }
    return buf_take(&at);
}

void layout_prune(struct manifest *manifest)
{
    struct strlist sound = {0};
    for (size_t i = 0; i < manifest->directories.count; i++)
        if (manifest_leaves_empty(manifest, manifest->directories.items[i]))
            strlist_add(&sound, manifest->directories.items[i]);
    strlist_done(&manifest->directories);
    manifest->directories = sound;

    /* A link may lead to a directory that only another link kept in being. */
    for (size_t before = 0; before != manifest->links.count;) {
        struct links kept = {0};
        before = manifest->links.count;
        for (size_t i = 0; i < before; i++) {
            auto_free char *end = layout_resolve(manifest, &manifest->links.items[i]);
            if (end)
                links_add(&kept, &manifest->links.items[i]);
        }
        links_done(&manifest->links);
        manifest->links = kept;
    }
}

/* The length of the path up to the end of the next directory with a digit in its name; 0 if there is none. */
static size_t next_numbered(const char *path, size_t from)
{
    const char *slash = strchr(path + from + strcspn(path + from, "0123456789"), '/');
    return slash ? (size_t)(slash + 1 - path) : 0;
}

void layout_add_series(const struct manifest *manifest, struct strlist *series)
{
    const char *last = "";
    for (size_t i = 0; i < manifest->count; i++) {
        const char *path = manifest->files[i].path;
        if (!next_numbered(path, 0) || name_kind(path) == FILE_LOG)
            continue;
        for (size_t length = 0; (length = next_numbered(path, length));) {
            auto_free char *folder = mem_strndup(path, length);
            if (!text_after(last, folder))
                strlist_add_owned(series, name_series(folder));
        }
        last = path;
    }
    strlist_sort(series);
}

bool layout_feigns_save(const struct manifest *manifest, const struct strlist *series, const char *path)
{
    for (size_t length = 0; (length = next_numbered(path, length));) {
        auto_free char *folder = mem_strndup(path, length);
        auto_free char *own = name_series(folder);
        if (!manifest_first_beneath(manifest, folder) &&
            (name_save_length(folder, true) == length || strlist_sorted_has(series, own)))
            return true;
    }
    return false;
}
