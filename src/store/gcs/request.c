/* A request with its access token, and its errors: which pass, which a renewal cures, and what to do otherwise. */
#include <string.h>

#include "gcs.h"
#include "tfsup/base/text.h"

/* These come with status 400. The first three mean that the body was damaged on the way. */
static const char *const passing_codes[] = {"BadDigest", "CrcMismatch", "IncompleteBody", "RequestTimeout"};
static const char *const credential_codes[] = {"ExpiredToken", "InvalidToken", "TokenRefreshRequired"};

/* By the start of the code. */
static const struct {
    const char *code, *hint;
} hints[] = {
    {"NoSuchBucket", "create the bucket, or check its name"},
    {"NoSuchUpload", "a lifecycle rule or another writer may have discarded the upload"},
    {"UserProjectMissing", "this is a Requester Pays bucket: name the project that pays in GOOGLE_CLOUD_QUOTA_PROJECT"},
    {"UserProject", "check the quota project (GOOGLE_CLOUD_QUOTA_PROJECT, or quota_project_id in the credentials); the "
                    "account needs serviceusage.services.use on it"},
    {"RetentionPolicyNotMet", "the bucket's retention policy forbids deleting or replacing young objects: use a bucket "
                              "without one"},
    {"ObjectUnderActiveHold", "release the object's hold, or use a bucket that places none"},
    {"CloudKms", "check the bucket's default Cloud KMS key, and that Cloud Storage's service agent may use it"},
    {"AccountProblem", "check the billing account of the bucket's project"},
    {"QuotaExceeded", "the store is full: free some space there, or raise its quota"},
};

int gcs_address(struct bucket_request *request, struct err *err)
{
    const struct gcs *gcs = request->store->state;
    struct http_call *call = &request->call;

    buf_format(&call->url, "%s://%s%s/%s", gcs->endpoint.secure ? "https" : "http", gcs->endpoint.host,
               gcs->endpoint.path, gcs->bucket.name);
    if (request->key) {
        buf_add_char(&call->url, '/');
        http_encode(&call->url, gcs->bucket.prefix, "/");
        http_encode(&call->url, request->key, "/");
    }
    if (request->query.length)
        buf_format(&call->url, "?%s", request->query.data);
    if (!request->store->provider)
        return 0;

    if (!credentials_may_go_to(&gcs->endpoint)) {
        err_set(err, "%s asks for credentials, and a token is not sent over http://", gcs->endpoint.host);
        return err_hint(err, "give " GCS_EMULATOR_VARIABLE " an https:// address, or unset it");
    }
    const struct credentials *credentials = provider_get(request->store->provider, &request->lease_use, err);
    if (!credentials)
        return -1;
    strlist_add_owned(&call->headers, mem_format("authorization: Bearer %s", credentials->access_token));
    if (credentials->quota_project)
        http_add_header(call, "x-goog-user-project", credentials->quota_project);
    return 0;
}

static bool was_anonymous(const struct bucket_request *request)
{
    return !request->lease_use.serial;
}

/* The XML API answers a request without credentials with a 403, not a 401. */
static bool wants_other_credentials(const struct bucket_request *request)
{
    return (was_anonymous(request) && text_after(xml_text(request->reply, "Details"), "Anonymous caller")) ||
           request->call.status == 401 || bucket_code_is_among(request, credential_codes, COUNT_OF(credential_codes));
}

/* A request goes without credentials only until it is first refused; the provider bounds the rest. */
static bool try_other_credentials(struct bucket_request *request)
{
    struct store *store = request->store;
    struct http_config http = store_http_config(store);
    if (!store->provider)
        store->provider = provider_for_google(&http);
    return was_anonymous(request) || provider_refused(store->provider, &request->lease_use);
}

/* For a reply that no Cloud Storage would give. */
static void hint_at_endpoint(const struct gcs *gcs, struct err *err)
{
    if (gcs->emulated)
        err_hint(err,
                 "check that " GCS_EMULATOR_VARIABLE " names a server with Cloud Storage's XML API; many emulators "
                 "have only the JSON API");
    else
        err_hint(err, "a proxy or firewall may have answered in place of %s", gcs->endpoint.host);
}

static void hint_at_access(const struct bucket_request *request, struct err *err)
{
    if (was_anonymous(request))
        err_hint(err, "no credentials were sent, since " GCS_EMULATOR_VARIABLE " is set");
    else if (strcasestr(err->text, "scope(s)") || strcasestr(err->text, "authentication scopes"))
        err_hint(err, "the machine's access scopes forbid this, whatever the account's roles: give it the scope "
                      "cloud-platform or devstorage.read_write");
    else
        err_hint(err,
                 "the account needs roles/storage.objectUser on the bucket (roles/storage.objectViewer to read "
                 "only); its token came from %s",
                 provider_source(request->store->provider));
}

static void add_hint(const struct bucket_request *request, struct err *err)
{
    const struct gcs *gcs = request->store->state;
    int status = request->call.status;
    for (size_t i = 0; i < COUNT_OF(hints); i++) {
        if (text_after(request->code, hints[i].code)) {
            err_hint(err, "%s", hints[i].hint);
            return;
        }
    }
    if (wants_other_credentials(request))
        err_hint(err,
                 "the token from %s was refused: check that its account and key still exist, and this machine's "
                 "clock",
                 provider_source(request->store->provider));
    else if (status == 403 && *request->code)
        hint_at_access(request, err);
    else if (status == 429)
        err_hint(err, "Cloud Storage limits the rate of requests to a bucket, and takes one write a second to a name");
    else if (status / 100 == 3)
        err_hint(err, "redirects are not followed, so that the token stays with %s", gcs->endpoint.host);
    else if (!*request->code && !http_status_may_pass(status))
        hint_at_endpoint(gcs, err);
}

static enum http_verdict judge_refusal(struct bucket_request *request, struct err *err)
{
    int status = request->call.status;
    if (wants_other_credentials(request) && try_other_credentials(request))
        return HTTP_AGAIN;

    /* The message is mostly a stock phrase; the details name the account and the permission. */
    const char *message = xml_text(request->reply, "Message"), *details = xml_text(request->reply, "Details");
    auto_free char *said = mem_format("%.250s%s%.400s", message, *message && *details ? " " : "", details);
    bucket_describe(request, said, err);
    provider_redact(request->store->provider, err);
    add_hint(request, err);
    bool may_pass = status / 100 == 2 || http_status_may_pass(status) ||
                    bucket_code_is_among(request, passing_codes, COUNT_OF(passing_codes));
    return may_pass ? HTTP_RETRY : HTTP_FAIL;
}

enum http_verdict gcs_judge(struct bucket_request *request, struct err *err)
{
    if (bucket_is_refusal(request))
        return judge_refusal(request, err);
    if (bucket_check_whole(request, err) == 0)
        return HTTP_DONE;

    /* Cloud Storage itself labels its empty replies as HTML. */
    const char *type = http_reply_header(&request->call, "content-type");
    if (!type || !request->call.reply.length ||
        !(text_after(type, "text/html") || text_after(type, "application/json")))
        return HTTP_RETRY;
    err_set(err, "the server answered with %s", text_after(type, "text/") ? "a web page" : "JSON");
    hint_at_endpoint(request->store->state, err);
    return HTTP_FAIL;
}
