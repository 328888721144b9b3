/* Create-only writes, also on servers that ignore or refuse If-None-Match; and the checksums of uploads. */
#include <string.h>

#include "s3.h"
#include "tfsup/base/log.h"

#define PROBE_PATIENCE_MS 3000
#define CRC_HEADER "x-amz-checksum-crc32c"

/* MD5 and not CRC32C, so that a refused header can only be the condition. */
static int build_put(struct bucket_request *request, struct err *err)
{
    const struct s3 *s3 = request->store->state;
    (void)err;
    http_add_header(&request->call, "content-md5",
                    digest_of(DIGEST_MD5, request->body.data, request->body.length).text);
    if (s3->conditions != S3_CONDITIONS_REFUSED)
        http_add_header(&request->call, "if-none-match", "*");
    return 0;
}

static void note_no_conditions(struct store *store, enum s3_conditions conditions)
{
    struct s3 *s3 = store->state;
    store->emulates_create_only = true;
    s3->conditions = conditions;
    log_warn("the S3 server %s If-None-Match, so two jobs that write to s3://%s/%s at the same moment may go unnoticed",
             conditions == S3_CONDITIONS_IGNORED ? "ignores" : "refuses", s3->bucket.name, s3->bucket.prefix);
}

static enum http_verdict review_put(struct bucket_request *request, enum http_verdict verdict, struct err *err)
{
    struct s3 *s3 = request->store->state;
    if (request->call.status == 412) {
        request->store->emulates_create_only = false;
        s3->conditions = S3_CONDITIONS_OBEYED;
        err_of_kind(err, ERR_EXISTS, "the object exists");
    } else if (s3->conditions == S3_CONDITIONS_UNTRIED && s3_lacks_feature(request, "if-none-match")) {
        note_no_conditions(request->store, S3_CONDITIONS_REFUSED);
        return HTTP_AGAIN;
    }
    return verdict;
}

static int put(struct store *store, const char *key, const void *bytes, size_t length, int64_t patience_ms,
               struct err *err)
{
    auto_request struct bucket_request *request = bucket_request_new(store, "PUT", key);
    request->build = build_put;
    request->review = review_put;
    request->call.patience_ms = patience_ms;
    buf_add(&request->body, bytes, length);
    return bucket_run(request, err);
}

/* Not by HEAD, whose refusals give no reason. Keys that may only write are denied, and go on to write. */
static int check_absent(struct store *store, const char *key, struct err *err)
{
    auto_request struct bucket_request *request = bucket_request_new(store, "GET", key);
    strlist_add(&request->headers, "range: bytes=0-0");
    if (bucket_run(request, err) == 0 || request->call.status == 416)
        return err_of_kind(err, ERR_EXISTS, "the object exists");
    return bucket_code_is(request, "NoSuchKey") || bucket_code_is(request, "AccessDenied") ? 0 : -1;
}

int s3_create(struct store *store, const char *key, const void *bytes, size_t length, struct err *err)
{
    struct s3 *s3 = store->state;
    if (s3->conditions != S3_CONDITIONS_OBEYED && check_absent(store, key, err) < 0)
        return -1;
    if (put(store, key, bytes, length, 0, err) < 0)
        return -1;

    /* The same write again shows what the server does with the condition, and leaves no other object behind. */
    struct err refusal;
    if (s3->conditions == S3_CONDITIONS_UNTRIED && put(store, key, bytes, length, PROBE_PATIENCE_MS, &refusal) == 0)
        note_no_conditions(store, S3_CONDITIONS_IGNORED);
    return 0;
}

struct sums {
    struct digest md5, sha256;
};

static void add_to_sums(void *context, const void *bytes, size_t length)
{
    struct sums *sums = context;
    digest_add(&sums->md5, bytes, length);
    digest_add(&sums->sha256, bytes, length);
}

/* Without TLS nothing else ties the body to the signature, so there it is hashed too. */
static int sum_part(struct s3_request *own, bool with_md5, struct err *err)
{
    const struct s3 *s3 = own->request.store->state;
    struct sums sums = {0};
    if (with_md5)
        digest_init(&sums.md5, DIGEST_MD5);
    if (!s3->endpoint.secure)
        digest_init(&sums.sha256, DIGEST_SHA256);
    int result = bucket_sum_part(&own->request, add_to_sums, &sums, err);
    own->md5 = digest_finish(&sums.md5);
    own->payload_hash = sums.sha256.state ? digest_finish(&sums.sha256) : (struct digest_text){"UNSIGNED-PAYLOAD"};
    return result;
}

int s3_build_upload(struct bucket_request *request, struct err *err)
{
    struct s3_request *own = (struct s3_request *)request;
    const struct s3 *s3 = request->store->state;
    const struct parallel_step *step = request->step;

    own->sent_crc = s3->checksums != S3_MD5;
    if (step->kind == PARALLEL_BEGIN && own->sent_crc)
        http_add_header(&request->call, "x-amz-checksum-algorithm", "CRC32C");
    if (step->kind == PARALLEL_FINISH)
        bucket_list_parts(request, own->sent_crc);
    if (step->kind != PARALLEL_PART)
        return 0;

    bool with_md5 = s3->checksums != S3_CRC32C;
    if ((!request->summed || (with_md5 && !*own->md5.text)) && sum_part(own, with_md5, err) < 0)
        return -1;
    if (own->sent_crc)
        http_add_header(&request->call, CRC_HEADER, digest_of_crc32c(step->file->parts[step->part].crc32c).text);
    if (with_md5)
        http_add_header(&request->call, "content-md5", own->md5.text);
    return 0;
}

enum http_verdict s3_review_upload(struct bucket_request *request, enum http_verdict verdict, struct err *err)
{
    struct s3 *s3 = request->store->state;
    const struct parallel_step *step = request->step;

    if (((struct s3_request *)request)->sent_crc && s3_lacks_feature(request, "checksum")) {
        if (s3->checksums != S3_MD5)
            log_info("the S3 server refuses CRC32C checksums; using Content-MD5");
        s3->checksums = S3_MD5;
        return HTTP_AGAIN;
    }
    if (verdict != HTTP_DONE || step->kind != PARALLEL_PART)
        return verdict;

    const char *echo = http_reply_header(&request->call, CRC_HEADER);
    if (echo && strcmp(echo, digest_of_crc32c(step->file->parts[step->part].crc32c).text) != 0) {
        err_set(err, "the server stored other bytes than were sent");
        return HTTP_RETRY;
    }
    if (!echo && s3->checksums == S3_CRC32C)
        s3->checksums = S3_CRC32C_AND_MD5;
    return HTTP_DONE;
}
