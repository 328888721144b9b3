/* What each change means for its path: the part of the watch that keeps the versions and writes the news. */
#pragma once

#include "watch.h"

struct entry {
    char *path;
    struct version *version; /* the newest; NULL if it has none */
    bool open, temporary, rewritten;
    bool hot, structured; /* as its last version was */
    uint64_t opened_step;
    struct stamp polled; /* as the last walk found it, while it is open or torn */
    int64_t polled_ms;
    bool torn, seen;
};

/* A change, with what was found when it was handled. */
struct sighting {
    const struct change *change;
    struct capture capture;
    bool is_open;  /* found, and some process writes to it */
    bool vanished; /* before it could be captured */
    bool stale;    /* a later change makes the capture worthless */
};

void entry_free(void *entry);
/* Whether the file must be captured for this change, if it is its path's last. */
bool entries_want_capture(const struct watch *watch, const struct change *change);
void entries_apply(struct watch *watch, struct sighting *sighting);
/* For a file that was there before the watch began. */
void entries_adopt(struct watch *watch, const struct change *found, int root);
void entries_tell(struct watch *watch, struct news news);
void entries_tell_step(struct watch *watch);
