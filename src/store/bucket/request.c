/* A request's way through its attempts. The service addresses each one, and judges its reply. */
#include <stdlib.h>
#include <string.h>

#include "bucket.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

/* The credentials come last, since `build` may read a part for long. */
static int prepare(struct http_call *call, struct err *err)
{
    struct bucket_request *request = (struct bucket_request *)call;
    const struct bucket *bucket = request->store->state;

    *request->code = '\0';
    xml_free(take_pointer(&request->reply));
    if ((request->key && bucket->service->check_key(bucket, request->key, err) < 0) ||
        (request->build && request->build(request, err) < 0))
        return -1;
    for (size_t i = 0; i < request->headers.count; i++)
        strlist_add(&call->headers, request->headers.items[i]);
    if (!call->read) {
        call->body = buf_text(&request->body);
        call->body_length = request->body.length;
    }
    return bucket->service->address(request, err);
}

static enum http_verdict judge(struct http_call *call, struct err *err)
{
    struct bucket_request *request = (struct bucket_request *)call;
    bool holds_an_object = call->status / 100 == 2 && request->key && strcmp(call->method, "GET") == 0;

    if (!holds_an_object)
        request->reply = xml_parse(buf_text(&call->reply), call->reply.length);
    if (xml_is(request->reply, "Error"))
        text_copy(request->code, sizeof request->code, xml_text(request->reply, "Code"));
    enum http_verdict verdict = request->store->backend->service->judge(request, err);
    return request->review && verdict != HTTP_AGAIN ? request->review(request, verdict, err) : verdict;
}

struct bucket_request *bucket_request_new(struct store *store, const char *method, const char *key)
{
    const struct bucket_service *service = store->backend->service;
    struct bucket_request *request = mem_alloc(1, service->request_size);
    *request = (struct bucket_request){
        .call = {.prepare = prepare, .judge = judge, .method = method, .max_reply = service->longest_reply},
        .store = store,
        .key = key,
    };
    return request;
}

void bucket_request_free(struct http_call *call)
{
    struct bucket_request *request = (struct bucket_request *)call;
    http_call_done(call);
    buf_done(&request->query);
    buf_done(&request->body);
    strlist_done(&request->headers);
    xml_free(request->reply);
    range_done(&request->range);
    free(request);
}

void bucket_request_free_at(struct bucket_request **request)
{
    bucket_request_free(&(*request)->call);
}

int bucket_run(struct bucket_request *request, struct err *err)
{
    return http_run(request->store->client, &request->call, err);
}

bool bucket_code_is(const struct bucket_request *request, const char *code)
{
    return strcmp(request->code, code) == 0;
}

bool bucket_code_is_among(const struct bucket_request *request, const char *const *codes, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (bucket_code_is(request, codes[i]))
            return true;
    return false;
}

bool bucket_is_refusal(const struct bucket_request *request)
{
    return request->call.status / 100 != 2 || xml_is(request->reply, "Error");
}

int bucket_check_whole(const struct bucket_request *request, struct err *err)
{
    const struct http_call *call = &request->call;
    bool stores = strcmp(call->method, "PUT") == 0;
    if (request->result ? xml_is(request->reply, request->result) : !stores || http_reply_header(call, "etag"))
        return 0;
    return err_set(err, "the server's reply lacks %s", request->result ? request->result : "an ETag");
}

void bucket_describe(const struct bucket_request *request, const char *said, struct err *err)
{
    int status = request->call.status;
    if (*request->code)
        err_set(err, "the server answered %s (HTTP %d)%s%s", request->code, status, *said ? ": " : "", said);
    else
        err_set(err, "the server answered HTTP %d", status);
}

void bucket_correct_clock(struct bucket_request *request, int64_t server_ms, const char *server)
{
    struct bucket *bucket = request->store->state;
    int64_t offset_ms = server_ms - clock_wall_ms();
    if (!bucket->clock_offset_ms)
        log_warn("this machine's clock is %s %s %s's; signing with the server's time",
                 duration_phrase(llabs(offset_ms)).text, offset_ms > 0 ? "behind" : "ahead of", server);
    bucket->clock_offset_ms = offset_ms;
    request->clock_corrected = true;
}
