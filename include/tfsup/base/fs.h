/* Whole-file reads and writes, and paths. */
#pragma once

#include <sys/types.h>

#include "tfsup/base/buf.h"
#include "tfsup/base/err.h"
#include "tfsup/base/strlist.h"

/* Where tfsup keeps its own files in a user's directory. */
#define OWN_DIR ".tfsup"
/* In that of a checkpoint directory, the copies of a job that has no store. */
#define COPIES_DIR "copies"
/* In a trainer's folder of steps, the file that TFSUP_STEP_FILE names. Further ranks add "-" and their index. */
#define STEP_FILE "step"
/* Begins the name of what `tfsup doctor` makes in a directory or a store. A job takes no notice of it. */
#define SCRATCH_PREFIX ".tfsup-doctor-"

/* Appends the file to `out`. A file of more than `max` bytes is an error. */
int fs_read(const char *path, size_t max, struct buf *out, struct err *err);
/* Returns -1 with errno set. */
int fs_write_all(int fd, const void *bytes, size_t length);
/* Readers see the old content or the new, also after a crash. */
int fs_replace(const char *path, const void *bytes, size_t length, mode_t mode, struct err *err);
/* Like mkdir -p. Directories that it makes go to this owner; -1 leaves an id as it is. */
int fs_make_dirs(const char *path, uid_t uid, gid_t gid, struct err *err);
/* `path` from the root, without looking at it. The caller frees it. NULL if the working directory is gone. */
char *fs_absolute(const char *path, struct err *err);
/*
 * Where `inner` lies in `outer` once links are followed, ending in a slash, or "" if they are one; else NULL, as when
 * either is NULL. They need not exist. The caller frees it.
 */
char *fs_place_in(const char *outer, const char *inner);
bool fs_lies_in(const char *outer, const char *inner);
/*
 * Adds the paths to try for a new temporary directory, and touches none. PID 1 names a directory that a child makes, so
 * that it can have it removed at whatever point the child was killed.
 */
void fs_name_temporary(const char *purpose, struct strlist *places);
/*
 * Opens one of those paths, made if `make` asks for it. -1 unless it is our own: others can read its name, and could
 * take it once a cleaner has removed it.
 */
int fs_open_temporary(const char *place, bool make);
/* The first of them that can be made, or is there; else NULL. */
const char *fs_make_temporary(const struct strlist *places);
/* Each of them, with the files in it. */
void fs_remove_temporary(const struct strlist *places);
