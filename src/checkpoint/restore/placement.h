/* Moves files into the checkpoint directory, and out of their way whatever was there. Destroys nothing. */
#pragma once

#include "../directory/workspace.h"

struct placement {
    const struct workspace *workspace;
    bool sync_each;      /* else the caller syncs the whole file system */
    int aside;           /* -1 until something is moved there */
    char aside_path[64]; /* from the checkpoint directory */
    size_t moved;
};

void placement_done(struct placement *placement);
/* Also removes the directories that this leaves empty. */
int placement_move_aside(struct placement *placement, const char *path, struct err *err);
void placement_remove_empty_parents(const struct placement *placement, const char *path);
/* Warns of what was moved, if anything, and of how much lies aside by now. `what` follows the word "files". */
void placement_report(const struct placement *placement, const char *what);
int placement_move_in(struct placement *placement, int from_dir, const char *from_name, const char *path,
                      struct err *err);

/* Makes the directory if need be. Follows no link; -1 with errno set. */
int placement_enter(int parent, const char *name);
