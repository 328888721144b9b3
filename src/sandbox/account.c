#include "account.h"

#include <errno.h>
#include <grp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "caps.h"
#include "lists.h"
#include "tfsup/base/fs.h"

#define UID_MAP "/proc/self/uid_map"
#define GID_MAP "/proc/self/gid_map"

static struct gids own_groups(void)
{
    int count = getgroups(0, NULL);
    struct gids gids = {.items = mem_alloc(count > 0 ? (size_t)count : 1, sizeof(gid_t))};
    count = count > 0 ? getgroups(count, gids.items) : 0;
    gids.count = count > 0 ? (size_t)count : 0;
    return gids;
}

/* Whether the id exists in our user namespace. Without /proc, the kernel's own refusal has to do. */
static bool is_mapped(const char *map_path, id_t id)
{
    auto_buf struct buf map = {0};
    struct err ignored;

    if (fs_read(map_path, 64 << 10, &map, &ignored) < 0)
        return true;
    for (char *at = map.data; at;) {
        unsigned long long first = strtoull(at, &at, 10);
        (void)strtoull(at, &at, 10); /* what it is outside */
        unsigned long long count = strtoull(at, &at, 10);
        if (count == 0)
            break;
        if (id >= first && id - first < count)
            return true;
    }
    return false;
}

static int check_mapped(const char *map_path, const char *kind, id_t id, struct err *err)
{
    if (is_mapped(map_path, id))
        return 0;
    err_set(err, "%s %u is not mapped in this user namespace", kind, id);
    return err_hint(err, "choose an id that %s lists, or give the container more ids", map_path);
}

/* The primary group, those that list the user, and those that the runtime added (video, render), but not root's own. */
static void collect_groups(struct account *account, const struct userdb *userdb)
{
    auto_done(user_done) struct user root = userdb_user_of(userdb, 0);
    auto_done(gids_done) struct gids of_root = {0}, wanted = {0}, inherited = own_groups();

    gids_add(&of_root, 0);
    gids_add(&of_root, root.gid);
    userdb_add_groups_of(userdb, root.name ? root.name : "root", &of_root);
    if (account->user.name)
        userdb_add_groups_of(userdb, account->user.name, &wanted);
    for (size_t i = 0; i < inherited.count; i++)
        if (!gids_has(&of_root, inherited.items[i]))
            gids_add(&wanted, inherited.items[i]);

    gids_add(&account->groups, account->user.gid);
    for (size_t i = 0; i < wanted.count; i++)
        if (is_mapped(GID_MAP, wanted.items[i]))
            gids_add(&account->groups, wanted.items[i]);
}

static int check_can_become(const struct account *account, struct err *err)
{
    const struct user *user = &account->user;
    uint64_t needed = CAPS_BIT(CAP_SETGID) | (account->changes_uid ? CAPS_BIT(CAP_SETUID) : 0);

    if (check_mapped(UID_MAP, "uid", user->uid, err) < 0 || check_mapped(GID_MAP, "gid", user->gid, err) < 0)
        return -1;
    if (caps_check_held(needed, err) == 0)
        return 0;
    if (geteuid() != 0) {
        err_set(err, "tfsup is not root");
        err_hint(err, "start the container as root, or leave --user out to stay %u:%u", geteuid(), getegid());
    }
    return err_wrap(err, "cannot change from %u:%u to %u:%u", geteuid(), getegid(), user->uid, user->gid);
}

static int resolve_user(struct account *account, const struct userdb *userdb, const char *text, struct err *err)
{
    if (userdb_resolve_user(userdb, text, &account->user, err) < 0)
        return -1;
    account->changes_uid = account->user.uid != geteuid();
    account->changes_gid = account->user.gid != getegid();
    account->changes_groups = account->changes_uid || account->changes_gid;
    if (!account->changes_groups)
        return 0;
    collect_groups(account, userdb);
    return check_can_become(account, err);
}

static int add_groups(struct account *account, const struct userdb *userdb, const char *list, struct err *err)
{
    auto_strlist struct strlist items = {0};

    if (list_split(list, &items, err) < 0)
        return err_hint(err, "give names or numbers, such as video,109");
    if (!account->changes_groups)
        account->groups = own_groups();
    for (size_t i = 0; i < items.count; i++) {
        gid_t gid;
        if (userdb_resolve_group(userdb, items.items[i], &gid, err) < 0)
            return -1;
        if (gid == account->user.gid || gids_has(&account->groups, gid))
            continue;
        if (check_mapped(GID_MAP, "gid", gid, err) < 0)
            return -1;
        if (caps_check_held(CAPS_BIT(CAP_SETGID), err) < 0) {
            err_hint(err, "start the container as root, or with the group, as with docker run --group-add %u", gid);
            return err_wrap(err, "cannot join group %u", gid);
        }
        gids_add(&account->groups, gid);
        account->changes_groups = true;
    }
    return 0;
}

int account_resolve(struct account *account, const char *user, const char *groups, struct err *err)
{
    auto_done(userdb_done) struct userdb userdb = {0};

    if (!user && !groups)
        return 0;
    if (userdb_read("/etc/passwd", &userdb.passwd, err) < 0 || userdb_read("/etc/group", &userdb.group, err) < 0) {
        if (!*err->hint)
            err_hint(err, "make the file readable");
        return err_wrap(err, user ? "--user" : "--groups");
    }
    account->user = (struct user){.uid = geteuid(), .gid = getegid()};
    if (user && resolve_user(account, &userdb, user, err) < 0)
        return err_wrap(err, "--user");
    if (groups && add_groups(account, &userdb, groups, err) < 0)
        return err_wrap(err, "--groups");
    return 0;
}

void account_done(struct account *account)
{
    user_done(&account->user);
    gids_done(&account->groups);
}

static bool is_assumed(const struct account *account)
{
    auto_done(gids_done) struct gids groups = own_groups();
    uid_t uids[3];
    gid_t gids[3];

    if (getresuid(&uids[0], &uids[1], &uids[2]) < 0 || getresgid(&gids[0], &gids[1], &gids[2]) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(uids); i++)
        if (uids[i] != account->user.uid || gids[i] != account->user.gid)
            return false;
    for (size_t i = 0; i < groups.count; i++)
        if (!gids_has(&account->groups, groups.items[i]))
            return false;
    return groups.count == account->groups.count;
}

int account_assume(const struct account *account, struct err *err)
{
    uid_t uid = account->user.uid;
    gid_t gid = account->user.gid;

    if (!account->changes_groups)
        return 0;
    if (setgroups(account->groups.count, account->groups.items) < 0) {
        err_sys(err, "set the supplementary groups");
        return errno == EPERM ? err_hint(err, "a user namespace may forbid that: see /proc/self/setgroups") : -1;
    }
    if (account->changes_gid && setresgid(gid, gid, gid) < 0)
        return err_sys(err, "change to gid %u", gid);
    if (account->changes_uid && setresuid(uid, uid, uid) < 0)
        return err_sys(err, "change to uid %u", uid);
    if (!is_assumed(account))
        return err_set(err, "the ids did not change to %u:%u, although the kernel reported success", uid, gid);
    return 0;
}

static bool is_set(const struct strlist *env, const char *name)
{
    const char *value = env_get(env, name);
    return value && *value;
}

static bool is_writable_dir(const char *path)
{
    struct stat info;
    return path && path[0] == '/' && stat(path, &info) == 0 && S_ISDIR(info.st_mode) && access(path, W_OK | X_OK) == 0;
}

static void set_writable_home(struct strlist *env, const char *preferred)
{
    const char *candidates[] = {preferred, env_get(env, "TMPDIR"), "/tmp", "/var/tmp", "/dev/shm"};
    size_t i = 0;

    while (i < COUNT_OF(candidates) && !is_writable_dir(candidates[i]))
        i++;
    auto_free char *home = mem_strdup(i < COUNT_OF(candidates) ? candidates[i] : "/"); /* it may point into env */
    env_set(env, "HOME", home);
}

static void set_name(struct strlist *env, const char *variable, const struct user *user)
{
    if (user->name)
        env_set(env, variable, user->name);
    else
        env_set_number(env, variable, user->uid);
}

static void replace_variables(struct strlist *env, const struct user *user)
{
    /* /nonexistent is how Debian and Ubuntu write "none". */
    if (user->home && user->home[0] == '/' && strcmp(user->home, "/nonexistent") != 0)
        env_set(env, "HOME", user->home);
    else
        set_writable_home(env, env_get(env, "HOME"));
    set_name(env, "USER", user);
    set_name(env, "LOGNAME", user);
}

static void complete_variables(struct strlist *env)
{
    auto_done(userdb_done) struct userdb userdb = {0};
    struct err ignored; /* the uid then stands in for the name */

    if (is_set(env, "HOME") && is_set(env, "USER") && is_set(env, "LOGNAME"))
        return;
    userdb_read("/etc/passwd", &userdb.passwd, &ignored);
    auto_done(user_done) struct user user = userdb_user_of(&userdb, geteuid());
    if (!is_set(env, "HOME"))
        set_writable_home(env, user.home);
    if (!is_set(env, "USER"))
        set_name(env, "USER", &user);
    if (!is_set(env, "LOGNAME"))
        set_name(env, "LOGNAME", &user);
}

void account_environment(const struct account *account, struct strlist *env)
{
    if (account->changes_uid)
        replace_variables(env, &account->user);
    else
        complete_variables(env);
}
