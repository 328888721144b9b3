/* A signed request, and what counts as its success. */
#include <string.h>

#include "s3.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

#define ENCRYPTION_HEADER "x-amz-server-side-encryption"

/* The requests that say how an object is to be kept: a whole write, and the start of one in parts. */
static bool makes_an_object(const struct bucket_request *request)
{
    if (strcmp(request->call.method, "PUT") == 0)
        return !request->query.length;
    return strcmp(request->call.method, "POST") == 0 && strcmp(buf_text(&request->query), "uploads") == 0;
}

static void check_encryption(const struct bucket_request *request)
{
    struct s3 *s3 = request->store->state;
    if (!s3->encryption || s3->ignores_encryption || !makes_an_object(request) ||
        http_reply_header(&request->call, ENCRYPTION_HEADER))
        return;
    s3->ignores_encryption = true;
    log_warn("the S3 server does not confirm %s encryption, so objects in s3://%s/%s may be stored without it",
             s3->encryption, s3->bucket.name, s3->bucket.prefix);
}

/* Adds the host, and the encoded path of an object or, for NULL, of the bucket. */
static void locate(const struct s3 *s3, const char *key, struct buf *host, struct buf *path)
{
    if (!s3->path_style)
        buf_format(host, "%s.", s3->bucket.name);
    if (s3->endpoint.host) {
        buf_add_text(host, s3->endpoint.host);
        buf_add_text(path, s3->endpoint.path);
    } else {
        buf_format(host, "s3.%s.%s", s3->region, aws_domain(s3->region));
    }

    if (s3->path_style)
        buf_format(path, "/%s", s3->bucket.name);
    if (key || !s3->path_style)
        buf_add_char(path, '/');
    if (key) {
        http_encode(path, s3->bucket.prefix, "/");
        http_encode(path, key, "/");
    }
}

int s3_address(struct bucket_request *request, struct err *err)
{
    struct s3_request *own = (struct s3_request *)request;
    struct http_call *call = &request->call;
    const struct s3 *s3 = request->store->state;
    const struct credentials *keys = provider_get(request->store->provider, &request->lease_use, err);
    if (!keys)
        return -1;

    if (s3->encryption && makes_an_object(request)) {
        http_add_header(call, ENCRYPTION_HEADER, s3->encryption);
        if (s3->kms_key)
            http_add_header(call, ENCRYPTION_HEADER "-aws-kms-key-id", s3->kms_key);
    }
    if (!call->read)
        own->payload_hash = digest_of(DIGEST_SHA256, call->body, call->body_length);

    auto_buf struct buf host = {0}, path = {0};
    auto_free char *query = sigv4_query(buf_text(&request->query));
    locate(s3, request->key, &host, &path);
    buf_format(&call->url, "%s://%s%s%s%s", s3->endpoint.secure ? "https" : "http", host.data, path.data,
               *query ? "?" : "", query);

    const struct sigv4_request signed_part = {
        .method = call->method,
        .host = host.data,
        .path = path.data,
        .query = query,
        .payload_hash = own->payload_hash.text,
        .region = s3->region,
        .service = "s3",
        .wall_ms = clock_wall_ms() + s3->bucket.clock_offset_ms,
    };
    text_copy(own->signed_region, sizeof own->signed_region, s3->region);
    sigv4_sign(&signed_part, keys, &call->headers);
    return 0;
}

enum http_verdict s3_judge(struct bucket_request *request, struct err *err)
{
    if (bucket_is_refusal(request))
        return s3_judge_refusal(request, err);
    if (bucket_check_whole(request, err) == 0) {
        if (strcmp(request->call.method, "PUT") == 0)
            check_encryption(request);
        return HTTP_DONE;
    }

    const char *type = http_reply_header(&request->call, "content-type");
    if (!type || !text_after(type, "text/html"))
        return HTTP_RETRY;
    err_set(err, "the server answered with a web page");
    err_hint(err, "check that AWS_ENDPOINT_URL names the S3 port, and not a console or a login page");
    return HTTP_FAIL;
}
