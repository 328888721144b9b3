/* The input's directory. Below it no link is followed, so no key leads out of it. For one thread at a time. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/stat.h>

#include "tfsup/base/err.h"

/* What stays there of ours are files: a loader that takes each folder for a class would stumble over one more. */
#define OWN_PREFIX ".tfsup-input"
#define LEDGER_NAME OWN_PREFIX
#define LOCK_NAME OWN_PREFIX ".lock"
#define PARTS_NAME OWN_PREFIX ".parts" /* a folder, until all has arrived */

struct folder {
    const char *path;
    int root; /* negative if it does not exist, which passes for empty */
    /* Neighbours in a listing mostly share their parent. */
    char *parent_key;
    int parent;
};

#define FOLDER_CLOSED ((struct folder){.root = -1, .parent = -1})

/* `path` must outlive it. */
int folder_open(struct folder *folder, const char *path, struct err *err);
void folder_done(struct folder *folder);

/* These return -1 with errno set; ENOTDIR where a file or a link has the place of a folder. */
int folder_look(struct folder *folder, const char *key, struct stat *info);
/* Makes the folders on the way. */
int folder_move_in(struct folder *folder, int from_dir, const char *from_name, const char *key);
/* Folders that become empty go too. */
int folder_remove(struct folder *folder, const char *key);

/* Makes errno an ERR_OTHER like "remove DIR/KEY", with a hint where there is one. */
int folder_fail(const struct folder *folder, const char *verb, const char *key, struct err *err);
int folder_refuse_to_replace(const struct folder *folder, const char *key, struct err *err);
