/* The part of a snapshot for links and empty directories. It takes them as they are; the draft decides which to store.
 */
#include "../directory/links.h"
#include "scan.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/limits.h"

enum { LOOK_EVERY_MS = 5 };

/* False if there is no such link by now. */
static bool read_link(struct snapshot *snapshot, const char *path, struct links *links)
{
    auto_done(link_done) struct link link = {0};
    if (!link_read(snapshot->root, snapshot->rules->dir, path, &link))
        return false;
    const char *problem = link_problem(snapshot->root, snapshot->rules->dir, &link, snapshot->rules->exclude);
    if (problem)
        snapshot_warn(snapshot, path, problem);
    else
        links_add(links, &link);
    if (problem && links_find(&snapshot->rules->base->links, path))
        strlist_add(&snapshot->led_away, path);
    return true;
}

int scan_links(struct snapshot *snapshot, const struct folder *folder, struct err *err)
{
    if (folder->empty && *folder->path)
        strlist_add(&snapshot->empty, folder->path);
    for (size_t i = 0; i < folder->links.count; i++) {
        auto_free char *path = mem_format("%s%s", folder->path, folder->links.items[i]);
        read_link(snapshot, path, &snapshot->links);
        meter_tick(snapshot->rules->progress);
    }
    return snapshot->links.count + snapshot->empty.count > LIMIT_CHECKPOINT_FILES ? tree_too_many_links(err) : 0;
}

static bool has_just_changed(const struct snapshot *snapshot, const char *path)
{
    struct stat info;
    auto_close int parent = tree_open_parent(snapshot->root, path);
    return parent >= 0 && fstat(parent, &info) == 0 &&
           snapshot->rules->now_ns - stamp_of(&info).ctime_ns < snapshot->rules->quiet_ms * 1000000;
}

/* Each link is awaited only once, or a trainer that never rests would spoil every snapshot during the wait. */
void scan_await_links(struct snapshot *snapshot)
{
    const struct snapshot_rules *rules = snapshot->rules;
    auto_done(links_done) struct links late = {0};
    int64_t deadline_ms = clock_now_ms() + rules->quiet_ms;
    links_sort(&snapshot->links);
    for (size_t i = 0; rules->live && i < rules->base->links.count; i++) {
        struct link *stored = &rules->base->links.items[i];
        if (links_find(&snapshot->links, stored->path)) {
            stored->deleted = false;
            continue;
        }
        while (!read_link(snapshot, stored->path, &late) && !stored->deleted) {
            stored->deleted = clock_now_ms() >= deadline_ms || !has_just_changed(snapshot, stored->path);
            if (!stored->deleted)
                clock_sleep_ms(LOOK_EVERY_MS);
        }
    }
    for (size_t i = 0; i < late.count; i++)
        links_add(&snapshot->links, &late.items[i]);
    links_sort(&snapshot->links);
    strlist_sort(&snapshot->led_away);
    strlist_sort(&snapshot->empty);
}
