/* Microsoft Entra ID: an application's secret, workload identity and managed identity. */
#include <string.h>

#include "oauth.h"

#define RESOURCE "https://storage.azure.com"
#define AUTHORITY "login.microsoftonline.com"
#define IMDS "http://169.254.169.254"
#define MANAGED_HINT "assign a managed identity; if it is user-assigned, set AZURE_CLIENT_ID to its client id"
#define SET_UP_HINT                                                                                                    \
    "give the machine or the pod an identity (AZURE_CLIENT_ID picks a user-assigned one), or set a client secret, an " \
    "account key or a SAS token"

static char *joined_url(const char *base, const char *path)
{
    size_t length = strlen(base);
    while (length && base[length - 1] == '/')
        length--;
    return mem_format("%s%.*s%s", strstr(base, "://") ? "" : "https://", (int)length, base, path);
}

/* `form` holds the proof that we are the application. */
static int ask_entra(struct fetch *fetch, struct buf *form, const char *hint, struct err *err)
{
    auto_free char *tenant = fetch_variable("AZURE_TENANT_ID");
    auto_free char *client = fetch_variable("AZURE_CLIENT_ID");
    auto_free char *authority = fetch_variable("AZURE_AUTHORITY_HOST");
    if (!tenant || !client)
        return err_set(err, "%s must be set too", tenant ? "AZURE_CLIENT_ID" : "AZURE_TENANT_ID");
    if (tenant[strspn(tenant, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789-.")])
        return err_set(err, "AZURE_TENANT_ID may hold only letters, digits, hyphens and dots");

    auto_free char *path = mem_format("/%s/oauth2/v2.0/token", tenant);
    auto_free char *url = joined_url(authority ? authority : AUTHORITY, path);
    http_add_parameter(form, "grant_type", "client_credentials");
    http_add_parameter(form, "client_id", client);
    http_add_parameter(form, "scope", RESOURCE "/.default");
    return oauth_ask(fetch, &(struct oauth_request){.url = url, .form = buf_text(form), .hint = hint}, err);
}

static int fetch_by_secret(struct fetch *fetch, struct err *err)
{
    auto_free char *secret = fetch_variable("AZURE_CLIENT_SECRET");
    auto_buf struct buf form = {0};
    oauth_add_secret(fetch, &form, "client_secret", secret);
    return ask_entra(fetch, &form,
                     "check AZURE_TENANT_ID and AZURE_CLIENT_ID, and that the secret is its value, not its id, and has "
                     "not expired",
                     err);
}

static int fetch_by_workload(struct fetch *fetch, struct err *err)
{
    auto_free char *path = fetch_variable("AZURE_FEDERATED_TOKEN_FILE");
    auto_free char *assertion = fetch_file(path, NULL, err);
    auto_buf struct buf form = {0};
    if (!assertion)
        return -1;
    http_add_parameter(&form, "client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer");
    oauth_add_secret(fetch, &form, "client_assertion", assertion);
    return ask_entra(fetch, &form, "check that AZURE_CLIENT_ID has a federated credential for this service account",
                     err);
}

static char *managed_identity_url(const char *endpoint, const char *version)
{
    auto_free char *client = fetch_variable("AZURE_CLIENT_ID");
    auto_buf struct buf query = {0};
    http_add_parameter(&query, "api-version", version);
    http_add_parameter(&query, "resource", RESOURCE);
    if (client)
        http_add_parameter(&query, "client_id", client);
    return mem_format("%s%c%s", endpoint, strchr(endpoint, '?') ? '&' : '?', buf_text(&query));
}

static int fetch_from_endpoint(struct fetch *fetch, struct err *err)
{
    auto_free char *endpoint = fetch_variable("IDENTITY_ENDPOINT");
    auto_free char *secret = fetch_variable("IDENTITY_HEADER");
    if (!secret)
        return err_set(err, "IDENTITY_HEADER must be set too");
    auto_free char *url = managed_identity_url(endpoint, "2019-08-01");
    auto_free char *header = mem_format("X-IDENTITY-HEADER: %s", secret);
    oauth_note_secret(fetch, secret);
    return oauth_ask(fetch, &(struct oauth_request){.url = url, .header = header, .local = true, .hint = MANAGED_HINT},
                     err);
}

static char *imds_endpoint(void)
{
    auto_free char *host = fetch_variable("AZURE_POD_IDENTITY_AUTHORITY_HOST");
    return joined_url(host ? host : IMDS, "/metadata/identity/oauth2/token");
}

/* It answers 404 and 410 while it is being updated. */
static bool imds_may_pass(int status)
{
    return status == 404 || status == 410 || status >= 500 || http_status_may_pass(status);
}

/* An access token may take long. A request without the header gets a 400 at once, and something else on other clouds.
 */
static int probe_imds(struct fetch *fetch, struct err *err)
{
    auto_free char *url = imds_endpoint();
    auto_done(http_call_done) struct http_call answer = {0};
    if (oauth_probe(fetch, url, NULL, &answer, err) < 0)
        return -1;
    if (answer.status == 400 || (answer.status != 404 && imds_may_pass(answer.status)))
        return 0;
    return err_set(err, "what answers at its address (HTTP %d) is not Azure's", answer.status);
}

static int fetch_from_imds(struct fetch *fetch, struct err *err)
{
    auto_free char *endpoint = imds_endpoint();
    auto_free char *url = managed_identity_url(endpoint, "2018-02-01");
    return oauth_ask(
        fetch,
        &(struct oauth_request){
            .url = url, .header = "Metadata: true", .local = true, .may_pass = imds_may_pass, .hint = MANAGED_HINT},
        err);
}

#define ENVIRONMENT "EnvironmentCredential"
#define WORKLOAD "WorkloadIdentityCredential"
#define MANAGED "ManagedIdentityCredential"

/* In the order of Microsoft's SDK. A row without `fetch` is not supported. */
static const struct row {
    const char *sdk_name;
    const char *variables[2]; /* that select it, when all are set */
    struct oauth_source source;
} rows[] = {
    {ENVIRONMENT, {"AZURE_CLIENT_SECRET"}, {"AZURE_CLIENT_SECRET", NULL, fetch_by_secret}},
    {ENVIRONMENT, {"AZURE_CLIENT_CERTIFICATE_PATH"}, {.name = "a client certificate"}},
    {ENVIRONMENT, {"AZURE_USERNAME", "AZURE_PASSWORD"}, {.name = "a user's password"}},
    {WORKLOAD, {"AZURE_FEDERATED_TOKEN_FILE"}, {"AZURE_FEDERATED_TOKEN_FILE", NULL, fetch_by_workload}},
    {MANAGED, {"IDENTITY_SERVER_THUMBPRINT", "IDENTITY_ENDPOINT"}, {.name = "Service Fabric's identity"}},
    {MANAGED, {"IDENTITY_HEADER", "IDENTITY_ENDPOINT"}, {"IDENTITY_ENDPOINT", NULL, fetch_from_endpoint}},
    {MANAGED, {"IMDS_ENDPOINT", "IDENTITY_ENDPOINT"}, {.name = "Azure Arc's identity"}},
    {MANAGED, {"IDENTITY_ENDPOINT"}, {"IDENTITY_ENDPOINT", NULL, fetch_from_endpoint}},
    {MANAGED, {"MSI_ENDPOINT"}, {.name = "the identity of Azure Machine Learning or Cloud Shell"}},
    {MANAGED, {NULL}, {"the machine's managed identity", probe_imds, fetch_from_imds}},
};

static bool is_set_up(const struct row *row)
{
    for (size_t i = 0; i < COUNT_OF(row->variables) && row->variables[i]; i++) {
        auto_free char *value = fetch_variable(row->variables[i]);
        if (!value)
            return false;
    }
    return true;
}

static const struct oauth_source *choose(struct err *err)
{
    auto_free char *only = fetch_variable("AZURE_TOKEN_CREDENTIALS");
    bool any = !only || strcasecmp(only, "prod") == 0;

    for (const struct row *row = rows; row < rows + COUNT_OF(rows); row++) {
        if ((!any && strcasecmp(only, row->sdk_name) != 0) || !is_set_up(row))
            continue;
        if (row->source.fetch)
            return &row->source;
        err_set(err, "%s asks for %s, which is not supported", row->variables[0], row->source.name);
        err_hint(err, "unset it, and " SET_UP_HINT);
        return NULL;
    }
    err_set(err, "AZURE_TOKEN_CREDENTIALS allows only credentials that are not set up, or not supported");
    err_hint(err, "unset it, or set it to prod, " ENVIRONMENT ", " WORKLOAD " or " MANAGED);
    return NULL;
}

struct provider *provider_for_azure(const struct http_config *http)
{
    static const struct oauth_vendor azure = {
        .name = "Azure",
        .tried = "AZURE_STORAGE_CONNECTION_STRING, AZURE_STORAGE_KEY, AZURE_STORAGE_SAS_TOKEN, AZURE_CLIENT_SECRET, "
                 "AZURE_FEDERATED_TOKEN_FILE, IDENTITY_ENDPOINT",
        .hint = SET_UP_HINT,
        .choose = choose,
    };
    return oauth_provider_new(&azure, http);
}
