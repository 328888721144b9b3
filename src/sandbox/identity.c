#include "identity.h"

#include <errno.h>
#include <grp.h>
#include <stdlib.h>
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
static void collect_groups(struct identity *identity, const struct accounts *accounts)
{
    auto_done(user_done) struct user root = accounts_user_of(accounts, 0);
    auto_done(gids_done) struct gids of_root = {0}, wanted = {0}, inherited = own_groups();

    gids_add(&of_root, 0);
    gids_add(&of_root, root.gid);
    accounts_add_groups_of(accounts, root.name ? root.name : "root", &of_root);
    if (identity->user.name)
        accounts_add_groups_of(accounts, identity->user.name, &wanted);
    for (size_t i = 0; i < inherited.count; i++)
        if (!gids_has(&of_root, inherited.items[i]))
            gids_add(&wanted, inherited.items[i]);

    gids_add(&identity->groups, identity->user.gid);
    for (size_t i = 0; i < wanted.count; i++)
        if (is_mapped(GID_MAP, wanted.items[i]))
            gids_add(&identity->groups, wanted.items[i]);
}

static int check_can_become(const struct identity *identity, struct err *err)
{
    const struct user *user = &identity->user;
    uint64_t needed = CAPS_BIT(CAP_SETGID) | (identity->changes_uid ? CAPS_BIT(CAP_SETUID) : 0);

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

static int resolve_user(struct identity *identity, const struct accounts *accounts, const char *text, struct err *err)
{
    if (accounts_resolve_user(accounts, text, &identity->user, err) < 0)
        return -1;
    identity->changes_uid = identity->user.uid != geteuid();
    identity->changes_gid = identity->user.gid != getegid();
    identity->changes_groups = identity->changes_uid || identity->changes_gid;
    if (!identity->changes_groups)
        return 0;
    collect_groups(identity, accounts);
    return check_can_become(identity, err);
}

static int add_groups(struct identity *identity, const struct accounts *accounts, const char *list, struct err *err)
{
    auto_strlist struct strlist items = {0};

    if (list_split(list, &items, err) < 0)
        return err_hint(err, "give names or numbers, such as video,109");
    if (!identity->changes_groups)
        identity->groups = own_groups();
    for (size_t i = 0; i < items.count; i++) {
        gid_t gid;
        if (accounts_resolve_group(accounts, items.items[i], &gid, err) < 0)
            return -1;
        if (gid == identity->user.gid || gids_has(&identity->groups, gid))
            continue;
        if (check_mapped(GID_MAP, "gid", gid, err) < 0)
            return -1;
        if (caps_check_held(CAPS_BIT(CAP_SETGID), err) < 0) {
            err_hint(err, "start the container as root, or with the group, as with docker run --group-add %u", gid);
            return err_wrap(err, "cannot join group %u", gid);
        }
        gids_add(&identity->groups, gid);
        identity->changes_groups = true;
    }
    return 0;
}

int identity_resolve(struct identity *identity, const char *user, const char *groups, struct err *err)
{
    auto_done(accounts_done) struct accounts accounts = {0};

    if (!user && !groups)
        return 0;
    if (accounts_read("/etc/passwd", &accounts.passwd, err) < 0 ||
        accounts_read("/etc/group", &accounts.group, err) < 0) {
        if (!*err->hint)
            err_hint(err, "make the file readable");
        return err_wrap(err, user ? "--user" : "--groups");
    }
    identity->user = (struct user){.uid = geteuid(), .gid = getegid()};
    if (user && resolve_user(identity, &accounts, user, err) < 0)
        return err_wrap(err, "--user");
    if (groups && add_groups(identity, &accounts, groups, err) < 0)
        return err_wrap(err, "--groups");
    return 0;
}

void identity_done(struct identity *identity)
{
    user_done(&identity->user);
    gids_done(&identity->groups);
}

static bool is_assumed(const struct identity *identity)
{
    auto_done(gids_done) struct gids groups = own_groups();
    uid_t uids[3];
    gid_t gids[3];

    if (getresuid(&uids[0], &uids[1], &uids[2]) < 0 || getresgid(&gids[0], &gids[1], &gids[2]) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(uids); i++)
        if (uids[i] != identity->user.uid || gids[i] != identity->user.gid)
            return false;
    for (size_t i = 0; i < groups.count; i++)
        if (!gids_has(&identity->groups, groups.items[i]))
            return false;
    return groups.count == identity->groups.count;
}

int identity_assume(const struct identity *identity, struct err *err)
{
    uid_t uid = identity->user.uid;
    gid_t gid = identity->user.gid;

    if (!identity->changes_groups)
        return 0;
    if (setgroups(identity->groups.count, identity->groups.items) < 0) {
        err_sys(err, "set the supplementary groups");
        return errno == EPERM ? err_hint(err, "a user namespace may forbid that: see /proc/self/setgroups") : -1;
    }
    if (identity->changes_gid && setresgid(gid, gid, gid) < 0)
        return err_sys(err, "change to gid %u", gid);
    if (identity->changes_uid && setresuid(uid, uid, uid) < 0)
        return err_sys(err, "change to uid %u", uid);
    if (!is_assumed(identity))
        return err_set(err, "the ids did not change to %u:%u, although the kernel reported success", uid, gid);
    return 0;
}
