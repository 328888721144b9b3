/* Sends a snapshot's new files, and notices those that change under it. */
#pragma once

#include "snapshot.h"
#include "tfsup/store.h"

/*
 * Gives each entry its key. A file that changes meanwhile becomes unsettled, and `*swept` false, since its object may
 * be left behind; ERR_CHANGED if it is a checkpoint.
 */
int upload_snapshot(struct store *store, struct snapshot *snapshot, const struct generation *generation, bool *swept,
                    struct err *err);
