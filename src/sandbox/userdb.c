#include "userdb.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/read_text.h"
#include "tfsup/base/strlist.h"
#include "tfsup/base/text.h"

#define MAX_FILE_BYTES ((size_t)64 << 20)

enum { FIELD_NAME = 0, FIELD_ID = 2, FIELD_GID = 3, FIELD_MEMBERS = 3, FIELD_HOME = 5, FIELD_COUNT = 7 };

/* Walks over a file. The fields point into `line`, and those that the line lacks are empty. */
struct reader {
    const char *rest, *line_end;
    size_t line_number;
    struct buf line;
    const char *fields[FIELD_COUNT];
};

/* A carriage return ends lines only in a file without line feeds: in any other it may be part of a user's full name. */
static struct reader reader_of(const struct buf *file)
{
    return (struct reader){.rest = buf_text(file), .line_end = strchr(buf_text(file), '\n') ? "\n" : "\r"};
}

static void reader_done(struct reader *reader)
{
    buf_done(&reader->line);
}

static char *trim(char *text)
{
    size_t length = strlen(text);
    while (length && isspace((unsigned char)text[length - 1]))
        text[--length] = '\0';
    return text + strspn(text, " \t");
}

static bool reader_next(struct reader *reader)
{
    while (*reader->rest) {
        size_t length = strcspn(reader->rest, reader->line_end);
        buf_clear(&reader->line);
        buf_add(&reader->line, reader->rest, length);
        reader->rest += length + (reader->rest[length] != '\0');
        reader->line_number++;

        char *rest = reader->line.data;
        for (size_t i = 0; i < FIELD_COUNT; i++)
            reader->fields[i] = rest ? trim(strsep(&rest, ":")) : "";
        /* Skips blank lines, comments, and NIS's + and - entries, whose empty ids must never be read as 0. */
        if (!strchr("#+-", reader->fields[FIELD_NAME][0]))
            return true;
    }
    return false;
}

static bool find_name(struct reader *reader, const char *name)
{
    while (reader_next(reader))
        if (strcmp(reader->fields[FIELD_NAME], name) == 0)
            return true;
    return false;
}

static bool parse_id(const char *text, id_t *id)
{
    uint64_t number = 0;
    bool valid = text_to_number(text, USERDB_MAX_ID, &number);
    *id = valid ? (id_t)number : (id_t)-1;
    return valid;
}

static bool parse_user(const struct reader *reader, struct user *user)
{
    if (!parse_id(reader->fields[FIELD_ID], &user->uid) || !parse_id(reader->fields[FIELD_GID], &user->gid))
        return false;
    user->name = mem_strdup(reader->fields[FIELD_NAME]);
    user->home = mem_strdup(reader->fields[FIELD_HOME]);
    return true;
}

static int refuse_entry(const struct reader *reader, const char *path, struct err *err)
{
    err_set(err, "the entry for %s in line %zu of %s has no valid id", reader->fields[FIELD_NAME], reader->line_number,
            path);
    return err_hint(err, "repair that line; ids run from 0 to %d", USERDB_MAX_ID);
}

static int refuse_unknown(const char *text, const char *kind, const char *path, struct err *err)
{
    const char *digits = text + strspn(text, "+-");
    if (!*text)
        err_set(err, "the %s is empty", kind);
    else if (*digits && !digits[strspn(digits, "0123456789")])
        err_set(err, "%s is not a valid %s id", text, kind);
    else
        err_set(err, "%s has no %s \"%s\"", path, kind, text);
    return err_hint(err, "give a name from %s, or a plain number from 0 to %d", path, USERDB_MAX_ID);
}

int userdb_read(const char *path, struct buf *text, struct err *err)
{
    if (read_text(path, MAX_FILE_BYTES, text, err) == 0)
        return 0;
    buf_clear(text);
    return err->kind == ERR_NOT_FOUND ? 0 : -1;
}

void userdb_done(struct userdb *userdb)
{
    buf_done(&userdb->passwd);
    buf_done(&userdb->group);
}

struct user userdb_user_of(const struct userdb *userdb, uid_t uid)
{
    auto_done(reader_done) struct reader reader = reader_of(&userdb->passwd);
    while (reader_next(&reader)) {
        struct user user;
        if (parse_id(reader.fields[FIELD_ID], &user.uid) && user.uid == uid && parse_user(&reader, &user))
            return user;
    }
    return (struct user){.uid = uid, .gid = uid};
}

int userdb_resolve_group(const struct userdb *userdb, const char *text, gid_t *gid, struct err *err)
{
    auto_done(reader_done) struct reader reader = reader_of(&userdb->group);
    if (parse_id(text, gid))
        return 0;
    if (!find_name(&reader, text))
        return refuse_unknown(text, "group", "/etc/group", err);
    return parse_id(reader.fields[FIELD_ID], gid) ? 0 : refuse_entry(&reader, "/etc/group", err);
}

int userdb_resolve_user(const struct userdb *userdb, const char *text, struct user *user, struct err *err)
{
    auto_done(reader_done) struct reader reader = reader_of(&userdb->passwd);
    const char *colon = strchrnul(text, ':');
    auto_free char *name = mem_strndup(text, (size_t)(colon - text));
    uid_t uid;

    if (parse_id(name, &uid))
        *user = userdb_user_of(userdb, uid);
    else if (!find_name(&reader, name))
        return refuse_unknown(name, "user", "/etc/passwd", err);
    else if (!parse_user(&reader, user))
        return refuse_entry(&reader, "/etc/passwd", err);
    return *colon ? userdb_resolve_group(userdb, colon + 1, &user->gid, err) : 0;
}

void userdb_add_groups_of(const struct userdb *userdb, const char *name, struct gids *gids)
{
    auto_done(reader_done) struct reader reader = reader_of(&userdb->group);
    while (reader_next(&reader)) {
        auto_strlist struct strlist members = {0};
        gid_t gid;
        strlist_split(&members, reader.fields[FIELD_MEMBERS], ", \t");
        if (strlist_has(&members, name) && parse_id(reader.fields[FIELD_ID], &gid))
            gids_add(gids, gid);
    }
}

void user_done(struct user *user)
{
    free(user->name);
    free(user->home);
    user->name = user->home = NULL;
}

bool gids_has(const struct gids *gids, gid_t gid)
{
    for (size_t i = 0; i < gids->count; i++)
        if (gids->items[i] == gid)
            return true;
    return false;
}

void gids_add(struct gids *gids, gid_t gid)
{
    if (!gids_has(gids, gid))
        *ARRAY_ADD(gids->items, gids->count) = gid;
}

void gids_done(struct gids *gids)
{
    free(gids->items);
    *gids = (struct gids){0};
}
