/* Who the trainer runs as: the ids and groups that --user and --groups ask for, and the change to them. */
#pragma once

#include "tfsup/base/strlist.h"
#include "userdb.h"

/* All zeroes changes nothing. */
struct account {
    struct user user;
    struct gids groups;
    bool changes_uid, changes_gid, changes_groups;
};

/* Either text may be NULL. Also fails if this process could not make the change. An error names its option. */
int account_resolve(struct account *account, const char *user, const char *groups, struct err *err);
void account_done(struct account *account);
/* Changes groups, gid and uid for good, and reads them back. */
int account_assume(const struct account *account, struct err *err);
/*
 * Sets HOME, USER and LOGNAME: after a change of user the old values are wrong, and Python's user lookup fails without
 * them for a uid with no passwd entry. Runs as the trainer's user, to see what it can write.
 */
void account_environment(const struct account *account, struct strlist *env);
