/* Azure's errors: which pass, which we can correct, and what a user can do about the rest. */
#include <stdlib.h>
#include <string.h>

#include "azure.h"
#include "tfsup/base/text.h"

#define NOTABLE_SKEW_MS 300000 /* the service allows 15 minutes */
#define SAS_SCOPE_HINT "make a signature for the container, or an account's one for blobs with containers and objects"
#define LEFTOVER_HINT "unfinished uploads have left blocks under this name: delete the blob, or wait a week"
#define IMMUTABLE_HINT "use a container without an immutability policy or a legal hold"

static const struct {
    const char *code, *hint;
} hints[] = {
    {"ContainerNotFound",
     "create the container, or check its name and the account's; the URL is az://CONTAINER/PREFIX"},
    {"AuthorizationFailure", "the account's firewall may not admit this machine: check its network rules"},
    {"AuthorizationResourceTypeMismatch", SAS_SCOPE_HINT},
    {"AuthorizationServiceMismatch", SAS_SCOPE_HINT},
    {"AuthorizationSourceIPMismatch", "the signature is for other addresses (sip=) than this machine's"},
    {"AuthorizationProtocolMismatch", "the signature is for https:// only"},
    {"AccountRequiresHttps", "use the account's https:// address"},
    {"KeyBasedAuthenticationNotPermitted", "the account takes no keys: unset them, and use an identity"},
    {"AccountIsDisabled", "check the account and its subscription"},
    {"InvalidBlockList", "another writer has written or deleted this blob, which discards the blocks that were sent"},
    {"InvalidBlobOrBlock", LEFTOVER_HINT},
    {"BlockCountExceedsLimit", "the blob is full, since " LEFTOVER_HINT},
    {"InvalidBlobType", "an append or page blob has this name: delete it, or use another prefix"},
    {"BlobArchived", "move the blob out of the archive tier, and keep lifecycle rules away from this prefix"},
    {"BlobImmutableDueToPolicy", IMMUTABLE_HINT},
    {"BlobImmutableDueToLegalHold", IMMUTABLE_HINT},
    {"SnapshotsPresent", "delete the blob's snapshots; tfsup leaves them alone"},
    {"LeaseIdMissing", "another program holds a lease on the blob"},
};

/* The detail repeats the request and its signature, so it is only searched. */
static void hint_at_credentials(const struct store *store, const char *detail, struct err *err)
{
    const struct azure *azure = store->state;
    const char *variable = azure->account.secret_variable;
    if (strstr(detail, "date header"))
        err_hint(err, "set this machine's clock");
    else if (store->provider)
        err_hint(err, "check that the identity from %s belongs to the account's tenant",
                 provider_source(store->provider));
    else if (!azure->account.sas)
        err_hint(err, "check the key in %s, and that it is that of the account %s", variable, azure->account.name);
    else if (strstr(detail, "time frame") || strstr(detail, "expiry time"))
        err_hint(err, "the signature in %s has expired, or is not valid yet: it must outlive the job", variable);
    else
        err_hint(err, "check that the signature in %s is whole, and is for this account and container", variable);
}

static bool is_unauthenticated(const struct bucket_request *request)
{
    return request->call.status == 401 || bucket_code_is(request, "AuthenticationFailed");
}

static void add_hint(const struct bucket_request *request, struct err *err)
{
    const struct store *store = request->store;
    const struct azure *azure = store->state;
    int status = request->call.status;
    for (size_t i = 0; i < COUNT_OF(hints); i++) {
        if (bucket_code_is(request, hints[i].code)) {
            err_hint(err, "%s", hints[i].hint);
            return;
        }
    }
    if (status / 100 == 3)
        err_hint(err, "redirects are not followed: set AZURE_STORAGE_SERVICE_ENDPOINT to where the account is");
    else if (!*request->code && status / 100 == 4)
        err_hint(err, "check that the account's address names its Blob service, and any proxy on the way to it");
    else if (is_unauthenticated(request))
        hint_at_credentials(store, xml_text(request->reply, "AuthenticationErrorDetail"), err);
    else if (status == 403 && store->provider)
        err_hint(err, "the identity from %s needs the role Storage Blob Data Contributor; Owner is not enough",
                 provider_source(store->provider));
    else if (status == 403 && azure->account.sas)
        err_hint(err, "the signature in %s needs the permissions to read, write, delete and list (sp=rwdl)",
                 azure->account.secret_variable);
    else if (status == 403)
        err_hint(err, "check the account's network rules, and that it allows access by key");
}

/* A gateway may quote the URL, encoded in any way. A run of the signature's letters and digits survives that. */
static bool quotes_signature(const char *sas, const char *text)
{
    const size_t run = 8;
    const char *signature = text_after(sas, "sig=") ? sas : strstr(sas, "&sig=") + 1;
    for (size_t i = 0; i + run <= strcspn(signature, "&"); i++)
        if (memmem(text, strlen(text), signature + i, run))
            return true;
    return false;
}

/* A wrong clock has the same code as a wrong key, so the reply's date decides. */
static bool correct_clock(struct bucket_request *request)
{
    int64_t dated_ms = ((struct azure_request *)request)->dated_ms, server_ms;
    if (!dated_ms || request->clock_corrected || !http_reply_date(&request->call, &server_ms) ||
        llabs(server_ms - dated_ms) < NOTABLE_SKEW_MS)
        return false;
    bucket_correct_clock(request, server_ms, "Azure");
    return true;
}

/* As in Microsoft's SDK, every 5xx passes but these two. A wrong checksum means damage on the way. */
static bool may_pass(const struct bucket_request *request)
{
    int status = request->call.status;
    return http_status_may_pass(status) || (status >= 500 && status != 501 && status != 505) ||
           bucket_code_is(request, "Crc64Mismatch");
}

enum http_verdict azure_judge_refusal(struct bucket_request *request, struct err *err)
{
    const struct azure *azure = request->store->state;
    struct provider *provider = request->store->provider;
    const char *code = http_reply_header(&request->call, "x-ms-error-code");
    text_copy(request->code, sizeof request->code, code ? code : xml_text(request->reply, "Code"));

    const char *message = xml_text(request->reply, "Message");
    if (azure->account.sas && quotes_signature(azure->account.sas, message))
        message = "";
    auto_free char *said = mem_strndup(message, strcspn(message, "\r\n")); /* a request id and the time follow */
    bucket_describe(request, said, err);
    provider_redact(provider, err);
    add_hint(request, err);

    if (is_unauthenticated(request) &&
        (correct_clock(request) || (provider && provider_refused(provider, &request->lease_use))))
        return HTTP_AGAIN;
    return may_pass(request) ? HTTP_RETRY : HTTP_FAIL;
}
