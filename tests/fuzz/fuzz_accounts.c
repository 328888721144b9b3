/* The value of --user, a NUL, /etc/passwd, a line of two dashes, and /etc/group. */
#include <string.h>

#include "../../src/sandbox/accounts.h"
#include "rig.h"

/* Nobody becomes root unless the option or a file spells out a zero. */
static void check_id(id_t id, const char *text, const struct buf *file)
{
    REQUIRE(id <= ACCOUNTS_MAX_ID);
    REQUIRE(id || strchr(text, '0') || memchr(buf_text(file), '0', file->length));
}

/* Only a zero byte can keep a file from being read. */
static void check_read(const char *path, struct input bytes, struct buf *text)
{
    struct err err = {0};
    rig_file(path, bytes);
    REQUIRE(accepted(accounts_read(path, text, &err) == 0, &err) || memchr(bytes.at, 0, bytes.left));
}

void fuzz(struct input *in)
{
    auto_done(accounts_done) struct accounts accounts = {0};
    auto_done(user_done) struct user user = {0};
    auto_done(gids_done) struct gids gids = {0};
    struct err err = {0};
    const char *text = input_text(in);
    gid_t gid;

    struct input passwd = input_until(in, "--\n");
    check_read("/etc/passwd", passwd, &accounts.passwd);
    check_read("/etc/group", *in, &accounts.group);
    if (accepted(accounts_resolve_group(&accounts, text, &gid, &err) == 0, &err))
        check_id(gid, text, &accounts.group);
    if (!accepted(accounts_resolve_user(&accounts, text, &user, &err) == 0, &err))
        return;
    check_id(user.uid, text, &accounts.passwd);
    check_id(user.gid, text, strchr(text, ':') ? &accounts.group : &accounts.passwd);
    if (!user.name)
        return;
    REQUIRE(*user.name && !strpbrk(user.name, ":\n") && !strpbrk(user.home, ":\n"));
    accounts_add_groups_of(&accounts, user.name, &gids);
    for (size_t i = 0; i < gids.count; i++)
        check_id(gids.items[i], "", &accounts.group);

    auto_done(user_done) struct user by_id = accounts_user_of(&accounts, user.uid);
    REQUIRE(by_id.name && by_id.uid == user.uid);
}
