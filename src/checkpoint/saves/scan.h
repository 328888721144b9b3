/* Walks a directory, and decides which of its files belong in a snapshot. */
#pragma once

#include "snapshot.h"

/* ERR_CHANGED if a checkpoint is torn or being written, unless it can be left out. */
int scan_directory(struct snapshot *snapshot, int root, const struct snapshot_rules *rules, struct err *err);

/* Its steps, in order. This adds a folder's TensorFlow checkpoints, and lists in `taken` each name that it decided on.
 */
int scan_tensorflow(struct snapshot *snapshot, const struct folder *folder, struct strlist *taken, struct err *err);
/* Adds a folder's links, or the folder itself if it is empty. */
int scan_links(struct snapshot *snapshot, const struct folder *folder, struct err *err);
/* After the walk. A running trainer may have deleted a stored link only to make it anew. */
void scan_await_links(struct snapshot *snapshot);
/* Sets `quiet_ms` to what the other files need: those saved along with a model must not be left behind by it. */
int scan_models(struct snapshot *snapshot, int64_t *quiet_ms, struct err *err);
/* Marks as left out each newest directory of one save that has only some of its predecessor's files. */
void scan_folders(struct snapshot *snapshot, int64_t quiet_ms);
/* A file that names a directory which is left out goes with it. ERR_CHANGED if that file is stored. */
int scan_pointers(struct snapshot *snapshot, struct err *err);
