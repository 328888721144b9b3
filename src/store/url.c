/* Which kind of store a URL names. A URL may hold a password or a signature, so errors show its scheme at most. */
#include <ctype.h>
#include <string.h>
#include <strings.h>

#include "backend.h"
#include "directory/directory.h"
#include "tfsup/base/text.h"

static const struct store_backend *const backends[] = {&store_directory_backend, &store_s3_backend,
                                                       &store_gcs_backend,       &store_azure_backend,
                                                       &store_webhdfs_backend,   &store_swebhdfs_backend};

/* The length of the "scheme" before a colon, or 0. */
static size_t scheme_length(const char *url)
{
    size_t length = 0;
    while (isalpha((unsigned char)url[length]) ||
           (length && (isdigit((unsigned char)url[length]) || url[length] == '+')))
        length++;
    return url[length] == ':' ? length : 0;
}

static const struct store_backend *find_backend(const char *url)
{
    size_t length = scheme_length(url);
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        if (strlen(backends[i]->scheme) == length && strncasecmp(url, backends[i]->scheme, length) == 0)
            return backends[i];
    return NULL;
}

static void hint_at_forms(struct err *err)
{
    auto_buf struct buf forms = {0};
    for (size_t i = 0; i < COUNT_OF(backends); i++)
        buf_format(&forms, "%s%s", i + 1 < COUNT_OF(backends) ? ", " : " or ", backends[i]->example);
    err_hint(err, "give a directory's path%s", forms.data);
}

static void refuse_scheme(const char *url, struct err *err)
{
    err_set(err, "%.*s:// is not a supported kind of store", (int)scheme_length(url), url);
    if (text_after(url, "http:") || text_after(url, "https:"))
        err_hint(err, "for an S3-compatible server, give s3://BUCKET/PREFIX and put its address in AWS_ENDPOINT_URL");
    else if (strncasecmp(url, "hdfs:", 5) == 0 || strncasecmp(url, "viewfs:", 7) == 0)
        err_hint(err,
                 "tfsup reaches HDFS over HTTP: give webhdfs://NAMENODE:9870/PATH, or swebhdfs://NAMENODE:9871/PATH "
                 "with TLS; for a nameservice, list its namenodes with commas between them");
    else
        hint_at_forms(err);
}

static bool has_control_character(const char *text)
{
    while (*text && !iscntrl((unsigned char)*text))
        text++;
    return *text;
}

char *store_url_normalize(const char *url, struct err *err)
{
    const struct store_backend *backend = find_backend(url);
    const char *after_scheme = url + scheme_length(url);

    if (!*url) {
        err_set(err, "the store's URL is empty");
        hint_at_forms(err);
    } else if (has_control_character(url) || *url == ' ') {
        err_set(err, "the store's URL starts with a space, or holds a line break or another control character");
        err_hint(err, "check the quoting of the value");
    } else if (backend && text_after(after_scheme, "://")) {
        return backend->normalize(backend, after_scheme + 3, err);
    } else if (backend) {
        err_set(err, "\"%s:\" must be followed by two slashes", backend->scheme);
        err_hint(err, "write it like %s", backend->example);
    } else if (after_scheme != url && text_after(after_scheme, ":/")) {
        refuse_scheme(url, err);
    } else if (*url != '/' && strstr(url, "://")) {
        /* As a relative path, a mistyped bucket would keep checkpoints on a disk that is about to vanish. */
        err_set(err, "the store's URL has no valid scheme before \"://\"");
        hint_at_forms(err);
    } else {
        return directory_normalize_path(url, err);
    }
    return NULL;
}

const char *store_url_directory(const char *url)
{
    return *url == '/' ? url : NULL;
}

const char *store_url_name(const char *url)
{
    const char *slash = strrchr(store_url_directory(url) ? url : strstr(url, "://") + 3, '/');
    return slash ? slash + 1 : NULL;
}

const struct store_backend *store_backend_of(const char *normalized_url)
{
    return store_url_directory(normalized_url) ? &store_directory_backend : find_backend(normalized_url);
}
