/* S3's errors: which pass, which we can correct, and what a user can do about the rest. */
#include <string.h>
#include <strings.h>

#include "s3.h"
#include "tfsup/base/log.h"
#include "tfsup/base/text.h"

#define FULL_HINT "the store is full: free some space there, or raise its quota"
#define SESSION_HINT "AWS_SESSION_TOKEN is wrong or has expired: start with fresh credentials"
#define VIRTUAL_HINT "this server wants the bucket in its host name: set AWS_S3_ADDRESSING_STYLE=virtual"
#define REGION_HINT "set AWS_REGION to the bucket's region"

/* Servers differ in how they refuse keys that have expired or were revoked, and AccessDenied is one of the ways. */
static const char *const key_codes[] = {
    "ExpiredToken",       "TokenRefreshRequired",  "InvalidToken", "InvalidTokenId",
    "InvalidAccessKeyId", "SignatureDoesNotMatch", "AccessDenied",
};

static const char *const passing_codes[] = {
    "KMS.ThrottlingException",
    "SlowDown",
    "RequestTimeout",
    "InternalError",
    "ServiceUnavailable",
    "IncompleteBody",
    /* Another write to the same key is under way. */
    "ConditionalRequestConflict",
    "OperationAborted",
    /* The body was damaged on the way. */
    "BadDigest",
    "XAmzContentChecksumMismatch",
    "XAmzContentSHA256Mismatch",
};

static const struct {
    const char *code, *hint;
} lasting_codes[] = {
    {"InvalidAccessKeyId", "check AWS_ACCESS_KEY_ID, and that AWS_ENDPOINT_URL names the server that issued it"},
    {"SignatureDoesNotMatch", "check AWS_SECRET_ACCESS_KEY"},
    {"ExpiredToken", SESSION_HINT},
    {"InvalidToken", SESSION_HINT},
    {"InvalidTokenId", SESSION_HINT},
    {"NoSuchBucket", "create the bucket, or check its name and AWS_ENDPOINT_URL"},
    {"AccessDenied",
     "the keys need s3:ListBucket (without it a missing object is denied too), s3:GetObject, s3:PutObject, "
     "s3:DeleteObject, s3:AbortMultipartUpload and s3:ListBucketMultipartUploads; with KMS also kms:GenerateDataKey "
     "and kms:Decrypt"},
    {"RequestTimeTooSkewed", "set this machine's clock"},
    {"AuthorizationHeaderMalformed", REGION_HINT},
    {"IllegalLocationConstraintException", REGION_HINT},
    {"SecondLevelDomainForbidden", VIRTUAL_HINT}, /* Alibaba */
    {"PathStyleDomainForbidden", VIRTUAL_HINT},   /* Tencent */
    {"VirtualHostDomainRequired", VIRTUAL_HINT},  /* Huawei */
    {"NoSuchUpload", "a lifecycle rule or another writer may have discarded the upload"},
    {"InvalidPart", ""},
    {"EntityTooSmall", ""},
    {"XMinioStorageFull", FULL_HINT},
    {"XMinioAdminBucketQuotaExceeded", FULL_HINT},
    {"QuotaExceeded", FULL_HINT},
};

bool s3_code_may_pass(const char *code)
{
    for (size_t i = 0; i < COUNT_OF(passing_codes); i++)
        if (strcmp(code, passing_codes[i]) == 0)
            return true;
    return false;
}

bool s3_region_is_valid(const char *region)
{
    return *region && strlen(region) < S3_REGION_SIZE && !region[strspn(region, S3_NAME_CHARACTERS)];
}

static bool concerns_encryption(const struct bucket_request *request)
{
    const struct s3 *s3 = request->store->state;
    const char *message = xml_text(request->reply, "Message");
    return strncasecmp(request->code, "kms", 3) == 0 || (s3->encryption && strcasestr(message, "encryption"));
}

static bool concerns_keys(const struct bucket_request *request)
{
    if (bucket_code_is_among(request, key_codes, COUNT_OF(key_codes)))
        return true;
    /* The reply to HEAD has no body to give a reason in. */
    return strcmp(request->call.method, "HEAD") == 0 && (request->call.status == 400 || request->call.status == 403);
}

bool s3_lacks_feature(const struct bucket_request *request, const char *word)
{
    const struct http_call *call = &request->call;
    if (concerns_encryption(request))
        return false;
    if (call->status == 501 || call->status == 405)
        return true;
    return call->status == 400 && !s3_code_may_pass(request->code) &&
           (strcasestr(xml_text(request->reply, "Message"), word) ||
            strcasestr(xml_text(request->reply, "ArgumentName"), word));
}

/* Only the region is taken from a redirect. Its Location is never followed, so the keys stay with the chosen host. */
static bool correct_region(struct bucket_request *request)
{
    struct s3_request *own = (struct s3_request *)request;
    struct s3 *s3 = request->store->state;
    int status = request->call.status;
    const char *region = http_reply_header(&request->call, "x-amz-bucket-region");
    if (!region)
        region = xml_text(request->reply, "Region");
    /* R2 knows none of AWS's regions, one of which ECS and EKS put in every task's environment. */
    if (bucket_code_is(request, "InvalidRegionName"))
        region = "auto";
    if ((status != 301 && status != 307 && status != 400) || own->region_corrected || !s3_region_is_valid(region) ||
        strcmp(region, own->signed_region) == 0)
        return false;

    if (strcmp(region, s3->region) != 0)
        log_debug("bucket %s is in region %s", s3->bucket.name, region);
    text_copy(s3->region, sizeof s3->region, region);
    return own->region_corrected = true;
}

static bool correct_clock(struct bucket_request *request)
{
    int64_t server_ms;
    if (!bucket_code_is(request, "RequestTimeTooSkewed") || request->clock_corrected ||
        !http_reply_date(&request->call, &server_ms))
        return false;
    bucket_correct_clock(request, server_ms, "the S3 server");
    return true;
}

/* The one that was sent, which a renewal may have replaced since. */
static const char *session_token_of(const struct bucket_request *request)
{
    const char *value = NULL;
    for (size_t i = 0; !value && i < request->call.headers.count; i++)
        value = text_after(request->call.headers.items[i], "x-amz-security-token: ");
    return value;
}

/* Other elements than Code and Message may repeat the request, with its session token. */
static void describe(const struct bucket_request *request, struct err *err)
{
    int status = request->call.status;
    const char *message = xml_text(request->reply, "Message");
    auto_free char *said = mem_format("%.400s", aws_quotes(message, session_token_of(request)) ? "" : message);
    bucket_describe(request, said, err);

    /* Whatever stops MinIO from writing a body, it blames the sender, or itself. */
    if (bucket_code_is(request, "IncompleteBody"))
        err_set(err, "the server answered IncompleteBody (HTTP %d): its disk is full, or the body was cut on the way",
                status);
    else if (bucket_code_is(request, "InternalError") && strstr(err->text, "no space left on device"))
        err_set(err, "the server answered InternalError (HTTP %d): its disk is full", status);

    if (status == 507)
        err_hint(err, FULL_HINT);
    else if (concerns_encryption(request))
        err_hint(err, "check AWS_SERVER_SIDE_ENCRYPTION and AWS_SSE_KMS_KEY_ID, or the bucket's default key, and that "
                      "the server has a KMS");
    else if (status == 407)
        err_hint(err, "check http_proxy and its password, or add the host to no_proxy");
    else if (status / 100 == 3)
        err_hint(err, "redirects are not followed: set AWS_REGION or AWS_ENDPOINT_URL to where the bucket is");
    else if (!*request->code && status / 100 == 4)
        err_hint(err, "check that AWS_ENDPOINT_URL names an S3 server, with the right scheme and port");
}

enum http_verdict s3_judge_refusal(struct bucket_request *request, struct err *err)
{
    struct provider *provider = request->store->provider;
    if (correct_region(request) || correct_clock(request))
        return HTTP_AGAIN;
    bool renewable = concerns_keys(request) && provider_can_renew(provider);
    bool denied = bucket_code_is(request, "AccessDenied");
    describe(request, err);
    if (renewable && (denied ? provider_doubted : provider_refused)(provider, &request->lease_use))
        return HTTP_AGAIN;
    if (renewable && !denied) {
        err_hint(err, "the keys came from %s, and were refused again after a renewal", provider_source(provider));
        return HTTP_FAIL;
    }
    for (size_t i = 0; i < COUNT_OF(lasting_codes); i++) {
        if (bucket_code_is(request, lasting_codes[i].code)) {
            err_hint(err, "%s", lasting_codes[i].hint);
            return HTTP_FAIL;
        }
    }
    int status = request->call.status;
    return status / 100 == 2 || http_status_may_pass(status) || s3_code_may_pass(request->code) ? HTTP_RETRY
                                                                                                : HTTP_FAIL;
}
