/* The URL, and the names of objects below it. */
#include <stdlib.h>
#include <string.h>

#include "bucket.h"
#include "tfsup/base/text.h"

static bool is_utf8(const char *text)
{
    while (*text && text_utf8_length(text))
        text += text_utf8_length(text);
    return !*text;
}

static int check_url(const struct bucket_service *service, const char *rest, struct err *err)
{
    size_t bucket_length = strcspn(rest, "/");
    auto_free char *bucket = mem_strndup(rest, bucket_length);
    const char *prefix = rest + bucket_length + (rest[bucket_length] == '/');

    /* A secret key may hold a slash, which moves the "@" out of the first part. */
    if (strchr(rest, '?') || strchr(bucket, '@') || (strchr(bucket, ':') && strchr(rest, '@'))) {
        err_set(err, "%s must hold no keys and no query", service->a_url);
        return err_hint(err, "%s", service->secret_hint);
    }
    if (!service->is_bucket(bucket)) {
        err_set(err, "%s must start with %s", service->a_url, service->bucket_form);
        return err_hint(err, "%s", service->bucket_hint);
    }
    if (*prefix && (!store_key_is_valid(prefix) || !is_utf8(prefix))) {
        err_set(err, "the prefix of %s must be UTF-8, with no empty, \".\" or \"..\" part", service->a_url);
        return err_hint(err, "two slashes in a row often come from a variable that is not set");
    }
    if (strlen(prefix) >= service->longest_name) {
        err_set(err, "the prefix is longer than %s's limit of %zu bytes for a whole name", service->name,
                service->longest_name);
        return err_hint(err, "use a shorter prefix");
    }
    return 0;
}

char *bucket_normalize(const struct store_backend *backend, const char *rest, struct err *err)
{
    size_t length = strlen(rest);
    auto_free char *trimmed =
        mem_strndup(rest, length - (length > 1 && rest[length - 1] == '/' && rest[length - 2] != '/'));
    return check_url(backend->service, trimmed, err) < 0 ? NULL : mem_format("%s://%s", backend->scheme, trimmed);
}

void *bucket_open(struct store *store, size_t size)
{
    const char *rest = strstr(store->config.url, "://") + 3, *slash = strchr(rest, '/');
    struct bucket *bucket = store->state = mem_alloc(1, size);
    bucket->service = store->backend->service;
    bucket->name = mem_strndup(rest, strcspn(rest, "/"));
    bucket->prefix = slash ? mem_format("%s/", slash + 1) : mem_strdup("");
    return bucket;
}

void bucket_close(struct store *store)
{
    struct bucket *bucket = store->state;
    free(bucket->name);
    free(bucket->prefix);
    free(bucket);
}

int bucket_check_key(const struct bucket *bucket, const char *key, struct err *err)
{
    const struct bucket_service *service = bucket->service;
    if (!is_utf8(key))
        err_set(err, "%s takes only names in UTF-8", service->name);
    else if (strlen(bucket->prefix) + strlen(key) > service->longest_name)
        err_set(err, "with its prefix the name is longer than %s's limit of %zu bytes", service->name,
                service->longest_name);
    else
        return 0;
    return err_hint(err, "rename the file, or leave it out");
}
