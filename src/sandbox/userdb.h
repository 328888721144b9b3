/* The passwd and group files, read directly: a static glibc's lookups load the image's libraries and can crash. */
#pragma once

#include <stdbool.h>
#include <sys/types.h>

#include "tfsup/base/buf.h"

#define USERDB_MAX_ID 2147483647

/* The text of both files. All zeroes knows nobody. */
struct userdb {
    struct buf passwd, group;
};

struct user {
    uid_t uid;
    gid_t gid;
    char *name, *home; /* NULL without an entry */
};

/* A set of groups. All zeroes is an empty one. */
struct gids {
    gid_t *items;
    size_t count;
};

/* A missing file counts as empty. After an error `text` is empty too. */
int userdb_read(const char *path, struct buf *text, struct err *err);
void userdb_done(struct userdb *userdb);

/* Resolves USER[:GROUP]. */
int userdb_resolve_user(const struct userdb *userdb, const char *text, struct user *user, struct err *err);
/* Resolves a name or a number. */
int userdb_resolve_group(const struct userdb *userdb, const char *text, gid_t *gid, struct err *err);
/* Without an entry, the gid is the uid. */
struct user userdb_user_of(const struct userdb *userdb, uid_t uid);
/* Adds the groups that list `name` as a member. */
void userdb_add_groups_of(const struct userdb *userdb, const char *name, struct gids *gids);

void user_done(struct user *user);

bool gids_has(const struct gids *gids, gid_t gid);
void gids_add(struct gids *gids, gid_t gid);
void gids_done(struct gids *gids);
