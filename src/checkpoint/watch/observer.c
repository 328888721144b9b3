#include "observer.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/inotify.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "../directory/names.h"
#include "tfsup/base/log.h"
#include "tfsup/base/text.h"

#define NAMES_CHANGE (IN_CREATE | IN_DELETE | IN_MOVED_FROM | IN_MOVED_TO)
#define FILES_CHANGE (NAMES_CHANGE | IN_MODIFY | IN_CLOSE_WRITE | IN_ATTRIB | IN_EXCL_UNLINK)
/* So that a storm of writes delays nothing else. */
enum { READS_MAX = 64 };

struct watched {
    char *key; /* its number */
    char *path;
    int number, bell_number;
};

static void free_watched(void *thing)
{
    struct watched *watched = thing;
    free(watched->key);
    free(watched->path);
    free(watched);
}

void changes_done(struct changes *changes)
{
    for (size_t i = 0; i < changes->count; i++)
        free(changes->items[i].path);
    free(changes->items);
    *changes = (struct changes){0};
}

static void go_blind(struct observer *observer)
{
    if (!observer->blind)
        log_warn("%s cannot be watched (inotify: %s), so it is searched every second, and steps go unseen; raise "
                 "fs.inotify.max_user_instances and max_user_watches",
                 observer->dir, strerror(errno));
    observer->blind = true;
}

/* Any other kind may have writers on other machines. */
static bool is_local(const char *dir)
{
    enum { ZFS_MAGIC = 0x2fc12fc1 };
    static const uint32_t kinds[] = {EXT4_SUPER_MAGIC, XFS_SUPER_MAGIC,       BTRFS_SUPER_MAGIC, TMPFS_MAGIC,
                                     RAMFS_MAGIC,      OVERLAYFS_SUPER_MAGIC, F2FS_SUPER_MAGIC,  ZFS_MAGIC};
    struct statfs info;
    if (statfs(dir, &info) < 0)
        return true;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if ((uint32_t)info.f_type == kinds[i])
            return true;
    return false;
}

void observer_init(struct observer *observer, const char *dir, const struct strlist *exclude, const char *step_folder,
                   bool steps_only)
{
    *observer = (struct observer){
        .dir = dir, .exclude = exclude, .bell = -1, .parent = -1, .steps = -1, .remote = !is_local(dir)};
    if ((observer->fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC)) < 0) {
        go_blind(observer);
        return;
    }
    /* Trainers delete the directory and make it anew. While we hold a file of it, only its parent hears of that. */
    auto_free char *parent = mem_format("%s/..", dir);
    if (!steps_only) {
        observer->parent = inotify_add_watch(observer->fd, parent, NAMES_CHANGE);
    }
    if (step_folder)
        observer->steps = inotify_add_watch(observer->fd, step_folder, IN_MODIFY | IN_CLOSE_WRITE | IN_MOVED_TO);
}

void observer_done(struct observer *observer)
{
    fd_close(&observer->bell);
    fd_close(&observer->fd);
    table_done(&observer->folders, free_watched);
}

static int ring_for(struct observer *observer, const char *path, uint32_t events)
{
    int number = inotify_add_watch(observer->bell, path, events);
    if (number < 0 && (errno == ENOSPC || errno == ENOMEM))
        fd_close(&observer->bell);
    return number;
}

/* Only a trainer that reports steps takes a second of the user's few inotify instances. */
static void add_bell(struct observer *observer)
{
    auto_free struct watched **all = (struct watched **)table_list(&observer->folders);
    auto_free char *parent = mem_format("%s/..", observer->dir);
    observer->has_steps = true;
    observer->bell = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (observer->parent >= 0)
        ring_for(observer, parent, NAMES_CHANGE);
    for (struct watched **at = all; *at; at++) {
        auto_free char *whole = mem_format("%s/%s.", observer->dir, (*at)->path);
        (*at)->bell_number = ring_for(observer, whole, FILES_CHANGE);
    }
}

static struct change *add_change(struct changes *changes, enum change_kind kind, const char *folder, const char *name)
{
    struct change *change = ARRAY_ADD(changes->items, changes->count);
    *change = (struct change){.kind = kind, .path = mem_format("%s%s", folder, name)};
    return change;
}

struct search {
    struct observer *observer;
    struct changes *changes;
    struct strlist *unreadable;
    bool moved, polled;
    int64_t folders_ns, files_ns; /* the last change among those that it has found */
};

/* Before the folder is listed, so that what the listing misses causes an event. */
static void watch_folder(void *context, const char *path)
{
    struct observer *observer = ((struct search *)context)->observer;
    auto_free char *whole = mem_format("%s/%s.", observer->dir, path);
    int number = observer->fd < 0 ? -1 : inotify_add_watch(observer->fd, whole, FILES_CHANGE);
    if (number < 0) {
        if (errno == ENOSPC || errno == ENOMEM)
            go_blind(observer);
        return;
    }
    struct watched *watched = table_find(&observer->folders, text_of_number((uint64_t)number).text);
    if (!watched) {
        watched = mem_alloc(1, sizeof *watched);
        *watched = (struct watched){mem_strdup(text_of_number((uint64_t)number).text), NULL, number, -1};
        table_add(&observer->folders, watched);
    }
    watched->bell_number = ring_for(observer, whole, FILES_CHANGE);
    free(watched->path);
    watched->path = mem_strdup(path);
}

static int note_found(void *context, const struct folder *folder, struct err *err)
{
    struct search *search = context;
    struct stat info;
    (void)err;
    if (fstat(folder->fd, &info) == 0 && stamp_of(&info).mtime_ns > search->folders_ns)
        search->folders_ns = stamp_of(&info).mtime_ns;
    for (size_t i = 0; i < folder->files.count + folder->links.count; i++) {
        const char *name =
            i < folder->files.count ? folder->files.items[i] : folder->links.items[i - folder->files.count];
        if (fstatat(folder->fd, name, &info, AT_SYMLINK_NOFOLLOW) < 0)
            continue;
        struct change *change = add_change(search->changes, CHANGE_FOUND, folder->path, name);
        change->stamp = stamp_of(&info);
        change->moved = search->moved;
        change->polled = search->polled;
        if (change->stamp.ctime_ns > search->files_ns)
            search->files_ns = change->stamp.ctime_ns;
    }
    return 0;
}

static void note_unreadable(void *context, const char *path)
{
    const struct search *search = context;
    if (search->unreadable)
        strlist_add(search->unreadable, path);
}

/* Times are too coarse to show that a marker came last, and the files of a moved folder all arrive at once. */
static int oldest_first(const void *first, const void *second, void *context)
{
    const struct search *search = context;
    const struct change *a = first, *b = second;
    const char *marker = search->observer->marker;
    int by_time = (a->stamp.mtime_ns > b->stamp.mtime_ns) - (a->stamp.mtime_ns < b->stamp.mtime_ns);
    int by_marker = marker && (search->moved || !by_time)
                        ? name_matches(a->path, false, marker) - name_matches(b->path, false, marker)
                        : 0;
    return by_marker ? by_marker : by_time ? by_time : text_compare_natural(a->path, b->path);
}

static int search_from(struct search *search, const char *folder, struct err *err)
{
    struct progress_meter unreported = {.lock = -1};
    struct changes *changes = search->changes;
    size_t first = changes->count;
    auto_close int root = open(search->observer->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    const struct walk walk = {.exclude = search->observer->exclude,
                              .progress = &unreported,
                              .limited = true,
                              .takes_links = true,
                              .from = folder,
                              .before = watch_folder,
                              .visit = note_found,
                              .on_closed = note_unreadable,
                              .context = search};
    int result = root < 0 ? 0 : tree_walk(root, &walk, err);
    if (changes->count > first)
        qsort_r(changes->items + first, changes->count - first, sizeof *changes->items, oldest_first, search);
    return result;
}

static void forget_folder(struct observer *observer, const char *path, struct changes *changes, bool moved)
{
    auto_free struct watched **all = (struct watched **)table_list(&observer->folders);
    for (struct watched **at = all; *at; at++) {
        if (!text_after((*at)->path, path))
            continue;
        inotify_rm_watch(observer->fd, (*at)->number);
        inotify_rm_watch(observer->bell, (*at)->bell_number);
        table_remove(&observer->folders, *at);
        free_watched(*at);
    }
    add_change(changes, CHANGE_FOLDER_GONE, path, "")->moved = moved;
}

/* Returns whether the directory is another than it was. */
static bool check_root(struct observer *observer, struct changes *changes)
{
    struct stat info;
    uint64_t inode = stat(observer->dir, &info) == 0 ? info.st_ino : 0;
    if (inode == observer->root_inode)
        return false;
    if (observer->root_inode)
        forget_folder(observer, "", changes, false);
    observer->root_inode = inode;
    return true;
}

int observer_walk(struct observer *observer, struct changes *changes, struct strlist *unreadable, struct err *err)
{
    bool replaced = check_root(observer, changes);
    return search_from(&(struct search){observer, changes, unreadable, .polled = !replaced}, "", err);
}

static void on_folder_event(struct observer *observer, const struct inotify_event *event, const char *path,
                            struct changes *changes)
{
    auto_free char *folder = mem_format("%s/", path);
    struct err left_to_the_next_walk;
    if (event->mask & (IN_DELETE | IN_MOVED_FROM))
        forget_folder(observer, folder, changes, event->mask & IN_MOVED_FROM);
    struct search search = {observer, changes, .moved = event->mask & IN_MOVED_TO};
    if (event->mask & (IN_CREATE | IN_MOVED_TO))
        search_from(&search, folder, &left_to_the_next_walk);
    if (!(event->mask & IN_CREATE))
        return;
    /* Until it was watched, files may have come and gone in it. Only its own time tells of those. */
    struct change *arrival = add_change(changes, CHANGE_FOUND, folder, "");
    arrival->folder = true;
    arrival->stamp.mtime_ns = !search.folders_ns                    ? INT64_MAX
                              : search.folders_ns > search.files_ns ? search.folders_ns + 1
                                                                    : 0;
}

static void on_event(struct observer *observer, const struct inotify_event *event, struct changes *changes)
{
    const struct watched *watched = table_find(&observer->folders, text_of_number((uint64_t)event->wd).text);
    changes->overflow |= (event->mask & IN_Q_OVERFLOW) != 0;
    if (event->wd == observer->steps && !observer->has_steps)
        add_bell(observer);
    if (event->wd == observer->steps && event->len)
        add_change(changes, event->mask & IN_CLOSE_WRITE ? CHANGE_STEPS_END : CHANGE_STEP, "", event->name);
    if (!watched || !event->len)
        return;

    auto_free char *path = mem_format("%s%s", watched->path, event->name);
    bool folder = event->mask & IN_ISDIR, temporary = name_is_temporary(path, folder);
    if ((name_is_skipped(path, folder, observer->exclude) && !temporary) || name_problem(path))
        return;
    if (folder && !temporary && (event->mask & IN_MOVED_TO)) {
        /* It says whether the folder was filled across a step. */
        struct change *arrival = add_change(changes, CHANGE_MOVED_IN, path, "/");
        arrival->folder = true;
        arrival->cookie = event->cookie;
        struct stat info;
        auto_free char *whole = mem_format("%s/%s", observer->dir, path);
        if (lstat(whole, &info) == 0)
            arrival->stamp = stamp_of(&info);
    }
    if (folder && !temporary) {
        on_folder_event(observer, event, path, changes);
        return;
    }
    struct change *change = add_change(changes,
                                       event->mask & IN_CREATE        ? CHANGE_CREATED
                                       : event->mask & IN_MODIFY      ? CHANGE_WRITTEN
                                       : event->mask & IN_CLOSE_WRITE ? CHANGE_CLOSED
                                       : event->mask & IN_MOVED_TO    ? CHANGE_MOVED_IN
                                       : event->mask & IN_ATTRIB      ? CHANGE_TOUCHED
                                                                      : CHANGE_GONE,
                                       path, "");
    change->temporary = temporary;
    change->folder = folder;
    change->moved = event->mask & (IN_MOVED_FROM | IN_MOVED_TO);
    change->cookie = event->cookie;
}

void observer_read(struct observer *observer, struct changes *changes)
{
    _Alignas(struct inotify_event) char events[16 << 10];
    bool parent_changed = false;
    ssize_t length;
    for (int reads = 0; observer->bell >= 0 && reads < READS_MAX && read(observer->bell, events, sizeof events) > 0;
         reads++)
        continue;
    for (int reads = 0; reads < READS_MAX && (length = read(observer->fd, events, sizeof events)) > 0; reads++) {
        for (const char *at = events; at < events + length;) {
            const struct inotify_event *event = (const struct inotify_event *)(const void *)at;
            parent_changed |= event->wd == observer->parent;
            /* A new directory may get the old one's inode number, but never its watch. */
            const struct watched *gone = event->mask & IN_IGNORED
                                             ? table_find(&observer->folders, text_of_number((uint64_t)event->wd).text)
                                             : NULL;
            if (gone && !*gone->path) {
                forget_folder(observer, "", changes, false);
                observer->root_inode = 0;
                parent_changed = true;
            }
            on_event(observer, event, changes);
            at += sizeof *event + event->len;
        }
    }
    struct err left_to_the_next_walk;
    if (parent_changed && check_root(observer, changes))
        search_from(&(struct search){.observer = observer, .changes = changes}, "", &left_to_the_next_walk);
}
