#include "server.h"

#define CURL_DISABLE_TYPECHECK
#include <curl/curl.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/strlist.h"
#include "tfsup/base/text.h"

enum { TRANSFERS_MAX = 256, STEP_MS = 1000 };

typedef size_t callback(char *bytes, size_t size, size_t count, void *context);

struct transfer {
    void *context; /* the client gives all callbacks the same */
    callback *read, *header, *write;
    bool uploads, headers_only;
    long status;
    struct strlist headers;
    struct curl_header found; /* its value is freed at the next lookup, as libcurl's may be */
};

static struct input *replies;
static struct transfer *waiting[TRANSFERS_MAX];
static size_t waiting_count;
static int64_t now_ms;

void server_answer_from(struct input *in)
{
    replies = in;
    now_ms = STEP_MS;
}

static bool pass(callback *to, struct transfer *transfer, const char *bytes, size_t length)
{
    return !length || to((char *)bytes, 1, length, transfer->context) == length;
}

static CURLcode answer(struct transfer *transfer)
{
    if (!replies->left)
        return CURLE_URL_MALFORMAT;
    struct input reply = input_until(replies, NEXT_PART);
    for (int digit = 0; digit < 3; digit++)
        transfer->status = 10 * transfer->status + (input_byte(&reply) + 2) % 10; /* '0' gives 0 */
    bool breaks = input_byte(&reply) == '!';
    if (transfer->status < 200)
        return CURLE_RECV_ERROR;

    char sent[4096];
    for (size_t length = transfer->uploads; length;)
        if ((length = transfer->read(sent, 1, sizeof sent, transfer->context)) == CURL_READFUNC_ABORT)
            return CURLE_ABORTED_BY_CALLBACK;
    pass(transfer->header, transfer, "HTTP/1.1\r\n", 10);
    for (struct input line; (line = input_until(&reply, "\n")).left;)
        strlist_add_owned(&transfer->headers, mem_strndup(line.at, line.left));
    size_t half = reply.left / 2;
    if (!transfer->headers_only && (!pass(transfer->write, transfer, reply.at, half) ||
                                    !pass(transfer->write, transfer, reply.at + half, reply.left - half)))
        return CURLE_WRITE_ERROR;
    return breaks ? CURLE_PARTIAL_FILE : CURLE_OK;
}

/* NOLINTBEGIN(misc-unused-parameters) */
#pragma GCC diagnostic ignored "-Wunused-parameter"

int64_t STAND_IN(clock_now_ms)(void)
{
    return now_ms;
}

CURLM *STAND_IN(curl_multi_init)(void)
{
    return waiting;
}

CURLMcode STAND_IN(curl_multi_cleanup)(CURLM *multi)
{
    return CURLM_OK;
}

CURLMcode STAND_IN(curl_multi_setopt)(CURLM *multi, CURLMoption option, ...)
{
    return CURLM_OK;
}

CURLMcode STAND_IN(curl_multi_perform)(CURLM *multi, int *running)
{
    return CURLM_OK;
}

CURLMcode STAND_IN(curl_multi_poll)(CURLM *multi, struct curl_waitfd *fds, unsigned count, int wait_ms, int *ready)
{
    now_ms += waiting_count || !wait_ms ? 0 : STEP_MS;
    return CURLM_OK;
}

CURLMcode STAND_IN(curl_multi_add_handle)(CURLM *multi, CURL *easy)
{
    REQUIRE(waiting_count < TRANSFERS_MAX);
    waiting[waiting_count++] = easy;
    return CURLM_OK;
}

CURLMcode STAND_IN(curl_multi_remove_handle)(CURLM *multi, CURL *easy)
{
    size_t kept = 0;
    for (size_t i = 0; i < waiting_count; i++)
        if (waiting[i] != easy)
            waiting[kept++] = waiting[i];
    waiting_count = kept;
    return CURLM_OK;
}

CURLMsg *STAND_IN(curl_multi_info_read)(CURLM *multi, int *count)
{
    static CURLMsg message;
    if (!waiting_count)
        return NULL;
    message = (CURLMsg){.msg = CURLMSG_DONE, .easy_handle = waiting[0], .data.result = answer(waiting[0])};
    return &message;
}

CURL *STAND_IN(curl_easy_init)(void)
{
    return mem_alloc(1, sizeof(struct transfer));
}

void STAND_IN(curl_easy_cleanup)(CURL *easy)
{
    struct transfer *transfer = easy;
    if (!transfer)
        return;
    strlist_done(&transfer->headers);
    free(transfer->found.value);
    free(transfer);
}

CURLHcode STAND_IN(curl_easy_header)(CURL *easy, const char *name, size_t index, unsigned origin, int request,
                                     struct curl_header **header)
{
    struct transfer *transfer = easy;
    size_t length = strlen(name);
    free(take_pointer(&transfer->found.value));
    for (size_t i = 0; i < transfer->headers.count; i++) {
        const char *line = transfer->headers.items[i];
        if (strncasecmp(line, name, length) == 0 && line[length] == ':' && index-- == 0) {
            transfer->found.value = text_trimmed(line + length + 1, " \t\r");
            *header = &transfer->found;
            return CURLHE_OK;
        }
    }
    return CURLHE_MISSING;
}

CURLcode STAND_IN(curl_easy_setopt)(CURL *easy, CURLoption option, ...)
{
    struct transfer *transfer = easy;
    va_list args;
    va_start(args, option);
    if (option == CURLOPT_PRIVATE)
        transfer->context = va_arg(args, void *);
    if (option == CURLOPT_READFUNCTION)
        transfer->read = va_arg(args, callback *);
    if (option == CURLOPT_HEADERFUNCTION)
        transfer->header = va_arg(args, callback *);
    if (option == CURLOPT_WRITEFUNCTION)
        transfer->write = va_arg(args, callback *);
    transfer->uploads |= option == CURLOPT_UPLOAD;
    transfer->headers_only |= option == CURLOPT_NOBODY;
    va_end(args);
    return CURLE_OK;
}

CURLcode STAND_IN(curl_easy_getinfo)(CURL *easy, CURLINFO info, ...)
{
    const struct transfer *transfer = easy;
    va_list args;
    va_start(args, info);
    if (info == CURLINFO_PRIVATE)
        *va_arg(args, void **) = transfer->context;
    if (info == CURLINFO_RESPONSE_CODE)
        *va_arg(args, long *) = transfer->status;
    va_end(args);
    return CURLE_OK;
}
/* NOLINTEND(misc-unused-parameters) */
