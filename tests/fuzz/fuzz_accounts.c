/* The value of --user, a NUL, /etc/passwd, a line of two dashes, and /etc/group. */
#include <string.h>

#include "../../src/sandbox/userdb.h"
#include "rig.h"

/* Nobody becomes root unless the option or a file spells out a zero. */
static void check_id(id_t id, const char *text, const struct buf *file)
{
    REQUIRE(id <= USERDB_MAX_ID);
    REQUIRE(id || strchr(text, '0') || memchr(buf_text(file), '0', file->length));
}

/* Only a zero byte can keep a file from being read. */
static void check_read(const char *path, struct input bytes, struct buf *text)
{
    struct err err = {0};
    rig_file(path, bytes);
    REQUIRE(accepted(userdb_read(path, text, &err) == 0, &err) || memchr(bytes.at, 0, bytes.left));
}

void fuzz(struct input *in)
{
    auto_done(userdb_done) struct userdb userdb = {0};
    auto_done(user_done) struct user user = {0};
    auto_done(gids_done) struct gids gids = {0};
    struct err err = {0};
    const char *text = input_text(in);
    gid_t gid;

    struct input passwd = input_until(in, "--\n");
    check_read("/etc/passwd", passwd, &userdb.passwd);
    check_read("/etc/group", *in, &userdb.group);
    if (accepted(userdb_resolve_group(&userdb, text, &gid, &err) == 0, &err))
        check_id(gid, text, &userdb.group);
    if (!accepted(userdb_resolve_user(&userdb, text, &user, &err) == 0, &err))
        return;
    check_id(user.uid, text, &userdb.passwd);
    check_id(user.gid, text, strchr(text, ':') ? &userdb.group : &userdb.passwd);
    if (!user.name)
        return;
    REQUIRE(*user.name && !strpbrk(user.name, ":\n") && !strpbrk(user.home, ":\n"));
    userdb_add_groups_of(&userdb, user.name, &gids);
    for (size_t i = 0; i < gids.count; i++)
        check_id(gids.items[i], "", &userdb.group);

    auto_done(user_done) struct user by_id = userdb_user_of(&userdb, user.uid);
    REQUIRE(by_id.name && by_id.uid == user.uid);
}
