/* Finds Hadoop's delegation token: as text in a variable or a file, or in one of the two forms of its own file. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tfsup/base/digest.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/read_text.h"
#include "tfsup/base/text.h"
#include "tfsup/credentials.h"

#define LARGEST_FILE ((size_t)1 << 20)
#define TOKEN_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_="
#define SPACES " \t\r\n"

struct span {
    const unsigned char *at;
    size_t length;
};

enum { IDENTIFIER, PASSWORD, KIND, SERVICE, FIELD_COUNT };

struct choice {
    const struct strlist *namenodes;
    struct span fields[FIELD_COUNT];
    bool found, names_namenode, ambiguous;
};

static bool take(struct span *from, uint64_t length, struct span *taken)
{
    if (length > from->length)
        return false;
    *taken = (struct span){from->at, length};
    *from = (struct span){from->at + length, from->length - length};
    return true;
}

/* Hadoop's own form of a number: one below 128, or 0x90 less the count of the bytes that follow. */
static bool take_vint(struct span *from, uint64_t *number)
{
    struct span first, rest;
    if (!take(from, 1, &first))
        return false;
    *number = *first.at;
    if (*number < 0x80)
        return true;
    if (*number < 0x8c || *number > 0x8f || !take(from, 0x90 - *number, &rest))
        return false;
    *number = 0;
    for (size_t i = 0; i < rest.length; i++)
        *number = *number << 8 | rest.at[i];
    return true;
}

static void add_vint(struct buf *out, size_t number)
{
    int count = number < 0x80 ? 0 : number < 0x100 ? 1 : number < 0x10000 ? 2 : 3;
    buf_add_char(out, (char)(count ? 0x90 - (size_t)count : number));
    while (count--)
        buf_add_char(out, (char)(number >> 8 * count));
}

static bool take_writable(struct span *from, struct span *field)
{
    uint64_t length;
    return take_vint(from, &length) && take(from, length, field);
}

/* Protocol buffers' form of a length, and that many bytes. */
static bool take_delimited(struct span *from, struct span *field)
{
    struct span byte;
    uint64_t length = 0;
    for (unsigned shift = 0; shift < 32 && take(from, 1, &byte); shift += 7) {
        length |= (uint64_t)(*byte.at & 0x7f) << shift;
        if (*byte.at < 0x80)
            return take(from, length, field);
    }
    return false;
}

/* All fields of these messages are delimited, and numbered from 1. */
static bool take_field(struct span *from, unsigned *number, struct span *field)
{
    struct span tag;
    if (!take(from, 1, &tag) || (*tag.at & 0x87) != 2)
        return false;
    *number = *tag.at >> 3;
    return take_delimited(from, field);
}

static bool split_message(struct span message, struct span fields[FIELD_COUNT])
{
    for (size_t i = 0; i < FIELD_COUNT; i++)
        fields[i] = (struct span){message.at, 0};
    while (message.length) {
        struct span field;
        unsigned number;
        if (!take_field(&message, &number, &field))
            return false;
        if (number >= 1 && number <= FIELD_COUNT)
            fields[number - 1] = field;
    }
    return true;
}

static bool same(struct span span, const void *bytes, size_t length)
{
    return span.length == length && memcmp(span.at, bytes, length) == 0;
}

/* The ports differ, since a token for HDFS names the RPC port. */
static bool names_namenode(const struct strlist *namenodes, struct span service)
{
    for (size_t i = 0; i < namenodes->count; i++) {
        const char *namenode = namenodes->items[i];
        size_t length = (size_t)(strrchr(namenode, ':') + 1 - namenode);
        if (service.length > length && strncasecmp((const char *)service.at, namenode, length) == 0)
            return true;
    }
    return false;
}

static void consider(struct choice *choice, const struct span fields[FIELD_COUNT])
{
    static const char *const kinds[] = {"HDFS_DELEGATION_TOKEN", "WEBHDFS delegation", "SWEBHDFS delegation"};
    bool fits = false;
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        fits |= same(fields[KIND], kinds[i], strlen(kinds[i]));
    if (!fits || choice->names_namenode)
        return;

    choice->names_namenode = names_namenode(choice->namenodes, fields[SERVICE]);
    if (choice->found && !same(fields[SERVICE], choice->fields[SERVICE].at, choice->fields[SERVICE].length) &&
        !same(fields[IDENTIFIER], choice->fields[IDENTIFIER].at, choice->fields[IDENTIFIER].length))
        choice->ambiguous = true;
    choice->found = true;
    memcpy(choice->fields, fields, sizeof choice->fields);
}

static bool read_writables(struct span file, struct choice *choice)
{
    uint64_t count;
    if (!take_vint(&file, &count))
        return false;
    while (count--) {
        struct span alias, fields[FIELD_COUNT];
        if (!take_writable(&file, &alias))
            return false;
        for (size_t i = 0; i < FIELD_COUNT; i++)
            if (!take_writable(&file, &fields[i]))
                return false;
        consider(choice, fields);
    }
    return true;
}

/* Each field 1 is an alias and a token; the others are secret keys. */
static bool read_messages(struct span file, struct choice *choice)
{
    struct span all;
    if (!take_delimited(&file, &all))
        return false;
    while (all.length) {
        struct span entry, pair[FIELD_COUNT], fields[FIELD_COUNT];
        unsigned number;
        if (!take_field(&all, &number, &entry) || !split_message(entry, pair) || !split_message(pair[1], fields))
            return false;
        if (number == 1)
            consider(choice, fields);
    }
    return true;
}

static char *url_form(const struct span fields[FIELD_COUNT])
{
    auto_buf struct buf bytes = {0};
    for (size_t i = 0; i < FIELD_COUNT; i++) {
        add_vint(&bytes, fields[i].length);
        buf_add(&bytes, fields[i].at, fields[i].length);
    }
    struct buf text = {0};
    digest_add_base64url(&text, bytes.data, bytes.length);
    return buf_take(&text);
}

/* YARN gives every container such a file, with no token for HDFS where the cluster needs none. */
static int from_hadoop_file(const struct strlist *namenodes, const struct buf *content, char **delegation_token,
                            struct err *err)
{
    struct choice choice = {.namenodes = namenodes};
    struct span file = {(const unsigned char *)content->data, content->length}, header;
    if (!take(&file, 5, &header) || header.at[4] > 1 ||
        !(header.at[4] ? read_messages(file, &choice) : read_writables(file, &choice)))
        return err_set(err, "the file of tokens is cut short, or of an unknown version");
    /* Trying each would show one cluster the tokens of another. */
    if (choice.ambiguous && !choice.names_namenode) {
        err_set(err, "the file holds tokens for several clusters, and none names a namenode of the URL");
        return err_hint(
            err, "fetch this cluster's token into a file of its own, and name that in WEBHDFS_DELEGATION_TOKEN_FILE");
    }
    *delegation_token = choice.found ? url_form(choice.fields) : NULL;
    return 0;
}

static int from_text(const char *text, char **delegation_token, struct err *err)
{
    text += strspn(text, SPACES);
    size_t length = strspn(text, TOKEN_CHARACTERS);
    if (!length || text[length + strspn(text + length, SPACES)]) {
        err_set(err, "this is not a delegation token");
        return err_hint(err, "give only the urlString that op=GETDELEGATIONTOKEN returns, without quotes");
    }
    *delegation_token = mem_strndup(text, length);
    return 0;
}

static int from_file(const struct strlist *namenodes, const char *path, char **delegation_token, struct err *err)
{
    auto_buf struct buf content = {0};
    /* The path is not repeated, in case it is the token itself in the wrong variable. */
    if (fs_read(path, LARGEST_FILE, &content, err) < 0) {
        const char *colon = strrchr(err->text, ':');
        auto_free char *cause = mem_strdup(colon && !strstr(colon, path) ? colon : "");
        return err_set(err, "cannot read the file that it names%s", cause);
    }
    if (text_after(buf_text(&content), "HDTS"))
        return from_hadoop_file(namenodes, &content, delegation_token, err);
    return read_text_in_place(&content, err) < 0 ? -1 : from_text(buf_text(&content), delegation_token, err);
}

int hadoop_credentials_read(struct hadoop_credentials *credentials, const struct strlist *namenodes, struct err *err)
{
    enum { TEXT, OWN_FILE, HADOOP_FILE };
    static const char *const variables[] = {[TEXT] = "WEBHDFS_DELEGATION_TOKEN",
                                            [OWN_FILE] = "WEBHDFS_DELEGATION_TOKEN_FILE",
                                            [HADOOP_FILE] = "HADOOP_TOKEN_FILE_LOCATION"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *value = env_own(variables[i]);
        char *delegation_token = NULL;
        if (!value)
            continue;
        if ((i == TEXT ? from_text(value, &delegation_token, err)
                       : from_file(namenodes, value, &delegation_token, err)) < 0)
            return err_wrap(err, "%s", variables[i]);
        if (!delegation_token && i == OWN_FILE)
            return err_set(err, "%s: the file holds no token for HDFS", variables[i]);
        free(credentials->delegation_token);
        credentials->delegation_token = delegation_token;
        credentials->variable = variables[i];
        break;
    }
    return 0;
}
