/* Tells what happens in the checkpoint directory and in the folder of steps, in one order: by inotify, and by walks. */
#pragma once

#include "../directory/tree.h"
#include "tfsup/base/table.h"

struct change {
    enum change_kind {
        CHANGE_CREATED,
        CHANGE_WRITTEN,
        CHANGE_CLOSED,
        CHANGE_MOVED_IN,
        CHANGE_FOUND, /* by a walk, so nobody knows how it came about */
        CHANGE_TOUCHED,
        CHANGE_GONE,
        CHANGE_FOLDER_GONE,
        CHANGE_STEP,
        CHANGE_STEPS_END,
    } kind;
    char *path; /* a folder's ends in a slash; for steps, the name of their file */
    bool temporary, folder;
    bool moved;  /* it came or went by a rename, or its folder did */
    bool polled; /* found by a walk that no event has caused */
    uint32_t cookie;
    struct stamp
        stamp; /* found, or a folder that is moved in. For a new folder, only since when it has held what was found */
};

struct changes {
    struct change *items;
    size_t count;
    bool overflow; /* some were lost */
};

struct observer {
    const char *dir;
    const struct strlist *exclude;
    const char *marker; /* may be NULL */
    int fd;             /* -1 without inotify */
    int bell; /* or -1. It can be read after the same events but steps, which then cost the trainer no wake-up */
    int parent, steps;
    struct table folders; /* by their watch */
    uint64_t root_inode;  /* 0 while the directory is gone */
    bool blind;           /* somewhere in it, writes cause no events */
    bool remote, has_steps;
};

/* `step_folder` may be NULL. It finds nothing before the first walk. */
void observer_init(struct observer *observer, const char *dir, const struct strlist *exclude, const char *step_folder,
                   bool steps_only);
void observer_done(struct observer *observer);
/* These add to `changes`. A walk finds every file and link, oldest first; ERR_OTHER if they are too many. */
void observer_read(struct observer *observer, struct changes *changes);
int observer_walk(struct observer *observer, struct changes *changes, struct strlist *unreadable, struct err *err);
void changes_done(struct changes *changes);
