/*
 * The URL, and the names of blobs. The service turns a backslash into a slash, drops the dots that end a part of a
 * name, and refuses control characters and some others. So each byte of those is stored as ESCAPE and two hex digits.
 */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "azure.h"
#include "tfsup/base/text.h"

#define ESCAPE "\u201b" /* a reversed quotation mark, which hardly any name holds */

static uint32_t code_point(const char *text, size_t length)
{
    uint32_t point = (unsigned char)*text & (length == 1 ? 0x7fU : 0x7fU >> length);
    for (size_t i = 1; i < length; i++)
        point = point << 6 | ((unsigned char)text[i] & 0x3fU);
    return point;
}

/* The length of the first character if the service keeps it as it is, else 0. */
static size_t safe_length(const char *text)
{
    size_t length = text_printable_length(text);
    if (!length || *text == '\\' || text_after(text, ESCAPE) || (*text == '.' && (!text[1] || text[1] == '/')))
        return 0;
    uint32_t point = code_point(text, length);
    bool is_private = (point >= 0xe000 && point <= 0xf8ff) || point >= 0xe0000;
    bool is_no_character = (point >= 0xfdd0 && point <= 0xfdef) || (point & 0xfff0) == 0xfff0;
    return point < ' ' || is_private || is_no_character ? 0 : length;
}

char *azure_name_of(const struct bucket *bucket, const char *key)
{
    auto_buf struct buf name = {0};
    buf_add_text(&name, bucket->prefix);
    while (*key) {
        size_t length = safe_length(key);
        if (length)
            buf_add(&name, key, length);
        else
            buf_format(&name, ESCAPE "%02X", (unsigned char)*key);
        key += length ? length : 1;
    }
    return buf_take(&name);
}

char *azure_key_of(const struct bucket *bucket, const char *name)
{
    auto_buf struct buf key = {0};
    for (const char *at = text_after(name, bucket->prefix); at && *at;) {
        const char *hex = text_after(at, ESCAPE);
        if (hex && isxdigit((unsigned char)hex[0]) && isxdigit((unsigned char)hex[1])) {
            buf_add_char(&key, (char)strtol((char[]){hex[0], hex[1], '\0'}, NULL, 16));
            at = hex + 2;
        } else {
            buf_add_char(&key, *at++);
        }
    }
    auto_free char *again = azure_name_of(bucket, buf_text(&key));
    return strcmp(again, name) == 0 && store_key_is_valid(buf_text(&key)) ? buf_take(&key) : NULL;
}

int azure_check_key(const struct bucket *bucket, const char *key, struct err *err)
{
    auto_free char *name = azure_name_of(bucket, key);
    size_t units = 0; /* of UTF-16, in which the service counts */
    for (const unsigned char *at = (const unsigned char *)name; *at; at++)
        units += *at >= 0xf0 ? 2 : (*at & 0xc0) != 0x80;
    if (units <= AZURE_LONGEST_NAME)
        return 0;
    err_set(err, "with its prefix the name is longer than Azure's limit of %d characters", AZURE_LONGEST_NAME);
    return err_hint(err, "use a shorter prefix or name");
}

char *azure_normalize(const struct store_backend *backend, const char *rest, struct err *err)
{
    auto_free char *url = bucket_normalize(backend, rest, err);
    for (const char *at = url; at && *at; at += safe_length(at)) {
        if (!safe_length(at)) {
            err_set(err,
                    "an az:// URL must hold no backslash, no unprintable character and no part that ends in a dot");
            err_hint(err, "Azure would change or refuse such a name");
            return NULL;
        }
    }
    return take_pointer(&url);
}
