/* An authorized request, and what counts as its success. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <time.h>

#include "azure.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/digest.h"

/* Has CRC-64, large blocks, and listings that mark directories and survive any name. */
#define VERSION "2021-08-06"
#define CRC_HEADER "x-ms-content-crc64"

static const char *const standard_headers[] = {
    "content-encoding",  "content-language", "content-length", "content-md5",         "content-type", "date",
    "if-modified-since", "if-match",         "if-none-match",  "if-unmodified-since", "range",
};

static void add_standard_header(struct buf *text, const struct http_call *call, const char *name)
{
    if (strcmp(name, "content-length") == 0 && call->body_length)
        buf_format(text, "%" PRIu64, call->body_length);
    for (size_t i = 0; i < call->headers.count; i++) {
        const char *rest = text_after(call->headers.items[i], name);
        if (rest && text_after(rest, ": "))
            buf_add_text(text, rest + 2);
    }
    buf_add_char(text, '\n');
}

static int compare_names(const void *a, const void *b)
{
    const char *first = *(char *const *)a, *second = *(char *const *)b;
    size_t first_length = strcspn(first, ":"), second_length = strcspn(second, ":");
    int order = strncmp(first, second, first_length < second_length ? first_length : second_length);
    return order ? order : (first_length > second_length) - (first_length < second_length);
}

/* The service sorts punctuation in its own way, which makes no difference among the names that we send. */
static void add_sorted(struct buf *text, const struct strlist *entries, const char *start, const char *separator)
{
    auto_strlist struct strlist lines = {0};
    for (size_t i = 0; i < entries->count; i++) {
        const char *entry = entries->items[i], *end = strstr(entry, separator);
        if (text_after(entry, start))
            strlist_add_owned(&lines, mem_format("%.*s:%s", (int)(end - entry), entry, end + strlen(separator)));
    }
    if (lines.count)
        qsort(lines.items, lines.count, sizeof *lines.items, compare_names);
    for (size_t i = 0; i < lines.count; i++)
        buf_format(text, "%s\n", lines.items[i]);
}

/*
 * The Shared Key signature of a request that is otherwise ready. `path` is encoded, as it is sent. Names of headers and
 * parameters are in lower case, and none comes twice.
 */
static void sign(struct bucket_request *request, const struct azure_account *account, const char *path)
{
    struct http_call *call = &request->call;
    auto_strlist struct strlist parameters = {0};
    strlist_split(&parameters, buf_text(&request->query), "&");
    for (size_t i = 0; i < parameters.count; i++)
        http_decode(parameters.items[i]);

    auto_buf struct buf text = {0};
    buf_format(&text, "%s\n", call->method);
    for (size_t i = 0; i < COUNT_OF(standard_headers); i++)
        add_standard_header(&text, call, standard_headers[i]);
    add_sorted(&text, &call->headers, "x-ms-", ": ");
    buf_format(&text, "/%s%s\n", account->name, path);
    add_sorted(&text, &parameters, "", "=");
    text.data[--text.length] = '\0';

    unsigned char mac[DIGEST_SHA256_BYTES];
    digest_hmac(account->key.data, account->key.length, text.data, mac);
    strlist_add_owned(&call->headers,
                      mem_format("authorization: SharedKey %s:%s", account->name, digest_base64(mac, sizeof mac).text));
}

int azure_address(struct bucket_request *request, struct err *err)
{
    struct azure_request *own = (struct azure_request *)request;
    struct http_call *call = &request->call;
    const struct azure *azure = request->store->state;
    const struct azure_account *account = &azure->account;

    http_add_header(call, "x-ms-version", VERSION);
    if (strcmp(call->method, "PUT") == 0) {
        if (!call->read)
            own->crc64 = digest_crc64_add(0, call->body, call->body_length);
        http_add_header(call, CRC_HEADER, digest_of_crc64(own->crc64).text);
    }

    auto_buf struct buf path = {0};
    auto_free char *name = request->key ? azure_name_of(&azure->bucket, request->key) : NULL;
    buf_format(&path, "%s/%s%s", account->endpoint.path, azure->bucket.name, name ? "/" : "");
    http_encode(&path, name ? name : "", "/");
    buf_format(&call->url, "%s://%s%s%s%s", account->endpoint.secure ? "https" : "http", account->endpoint.host,
               path.data, request->query.length ? "?" : "", buf_text(&request->query));
    if (account->sas) {
        buf_format(&call->url, "%c%s", request->query.length ? '&' : '?', account->sas);
        return 0;
    }

    if (request->store->provider) {
        const struct credentials *credentials = provider_get(request->store->provider, &request->lease_use, err);
        if (!credentials)
            return -1;
        strlist_add_owned(&call->headers, mem_format("authorization: Bearer %s", credentials->access_token));
    }
    char date[40];
    struct tm parts;
    own->dated_ms = clock_wall_ms() + azure->bucket.clock_offset_ms;
    strftime(date, sizeof date, "%a, %d %b %Y %H:%M:%S GMT", gmtime_r(&(time_t){own->dated_ms / 1000}, &parts));
    http_add_header(call, "x-ms-date", date);
    if (!request->store->provider)
        sign(request, account, path.data);
    return 0;
}

/* A login page must pass neither for a blob's bytes nor for a write that was done. */
int azure_check_sender(const struct http_call *call, struct err *err)
{
    if (http_reply_header(call, "x-ms-request-id"))
        return 0;
    err_set(err, "the reply does not come from Azure Blob Storage: it lacks x-ms-request-id");
    return err_hint(err, "check the account's address, and any proxy on the way to it");
}

enum http_verdict azure_judge(struct bucket_request *request, struct err *err)
{
    const struct http_call *call = &request->call;
    if (call->status / 100 != 2)
        return azure_judge_refusal(request, err);
    if (azure_check_sender(call, err) < 0)
        return HTTP_FAIL;

    /* A directory reads like an empty blob. */
    const char *folder = call->write ? http_reply_header(call, "x-ms-meta-hdi_isfolder") : NULL;
    if (folder && strcasecmp(folder, "true") == 0) {
        text_copy(request->code, sizeof request->code, "BlobNotFound");
        err_set(err, "it is a directory");
        return HTTP_FAIL;
    }
    if (strcmp(call->method, "PUT") != 0)
        return HTTP_DONE;

    const char *echo = http_reply_header(call, CRC_HEADER);
    if (call->status != 201)
        err_set(err, "the server answered a write with HTTP %d and not 201", call->status);
    else if (echo && strcmp(echo, digest_of_crc64(((struct azure_request *)request)->crc64).text) != 0)
        err_set(err, "the server stored other bytes than were sent");
    else
        return HTTP_DONE;
    return HTTP_RETRY;
}
