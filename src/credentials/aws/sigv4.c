/* AWS Signature Version 4. */
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/digest.h"
#include "tfsup/credentials.h"

/* By name first: "a=" comes before "a-b=", though '-' is below '='. */
static int compare_named(const char *a, const char *b, char separator)
{
    while (*a && *a == *b && *a != separator)
        a++, b++;
    if (*a == *b)
        return strcmp(a, b);
    return (*a == separator ? 0 : *a) - (*b == separator ? 0 : *b);
}

static int compare_parameters(const void *a, const void *b)
{
    return compare_named(*(char *const *)a, *(char *const *)b, '=');
}

static int compare_headers(const void *a, const void *b)
{
    return compare_named(*(char *const *)a, *(char *const *)b, ':');
}

char *sigv4_query(const char *query)
{
    auto_strlist struct strlist parameters = {0};
    struct buf sorted = {0};
    strlist_split(&parameters, query, "&");
    if (parameters.count)
        qsort(parameters.items, parameters.count, sizeof *parameters.items, compare_parameters);
    for (size_t i = 0; i < parameters.count; i++)
        buf_format(&sorted, "%s%s%s", i ? "&" : "", parameters.items[i], strchr(parameters.items[i], '=') ? "" : "=");
    return buf_take(&sorted);
}

/* "20260131T120000Z" */
static struct phrase compact_time(int64_t wall_ms)
{
    struct phrase full = clock_wall_phrase(wall_ms), compact = {0};
    char *to = compact.text;
    for (const char *at = full.text; *at != '.'; at++)
        if (*at != '-' && *at != ':')
            *to++ = *at;
    *to = 'Z';
    return compact;
}

static struct digest_text hash_request(const struct sigv4_request *request, const struct strlist *headers,
                                       struct buf *names)
{
    auto_buf struct buf text = {0};
    buf_format(&text, "%s\n%s\n%s\n", request->method, request->path, request->query);
    for (size_t i = 0; i < headers->count; i++) {
        const char *header = headers->items[i];
        int name_length = (int)strcspn(header, ":");
        buf_format(&text, "%.*s:%s\n", name_length, header, header + name_length + 2);
        buf_format(names, "%s%.*s", i ? ";" : "", name_length, header);
    }
    buf_format(&text, "\n%s\n%s", buf_text(names), request->payload_hash);
    return digest_of(DIGEST_SHA256, text.data, text.length);
}

void sigv4_sign(const struct sigv4_request *request, const struct credentials *credentials, struct strlist *headers)
{
    const struct phrase time = compact_time(request->wall_ms);
    strlist_add_owned(headers, mem_format("host: %s", request->host));
    strlist_add_owned(headers, mem_format("x-amz-date: %s", time.text));
    strlist_add_owned(headers, mem_format("x-amz-content-sha256: %s", request->payload_hash));
    if (credentials->session_token)
        strlist_add_owned(headers, mem_format("x-amz-security-token: %s", credentials->session_token));
    qsort(headers->items, headers->count, sizeof *headers->items, compare_headers);

    auto_buf struct buf names = {0};
    auto_free char *day = mem_strndup(time.text, 8);
    auto_free char *scope = mem_format("%s/%s/%s/aws4_request", day, request->region, request->service);
    auto_free char *claim =
        mem_format("AWS4-HMAC-SHA256\n%s\n%s\n%s", time.text, scope, hash_request(request, headers, &names).text);
    auto_free char *secret = mem_format("AWS4%s", credentials->secret_key);

    unsigned char mac[DIGEST_SHA256_BYTES];
    const char *const chain[] = {request->region, request->service, "aws4_request", claim};
    digest_hmac(secret, strlen(secret), day, mac);
    for (size_t i = 0; i < COUNT_OF(chain); i++)
        digest_hmac(mac, sizeof mac, chain[i], mac);
    strlist_add_owned(headers,
                      mem_format("authorization: AWS4-HMAC-SHA256 Credential=%s/%s, SignedHeaders=%s, Signature=%s",
                                 credentials->access_key, scope, buf_text(&names), digest_hex(mac).text));
}
