/* Google's application default credentials. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>

#include "oauth.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/digest.h"

#define FILE_VARIABLE "GOOGLE_APPLICATION_CREDENTIALS"
#define GCLOUD_FILE "application_default_credentials.json"
#define FILE_HINT "use the key file as Google made it: JSON, not P12, and not encoded in base64"
#define TOKEN_URL "https://oauth2.googleapis.com/token"
#define SCOPE "https://www.googleapis.com/auth/devstorage.read_write"
/* Not its name, which needs the machine's own DNS. */
#define METADATA_HOST "169.254.169.254"
#define METADATA_HEADER "Metadata-Flavor: Google"
#define ASSERTION_SECONDS 3600
/* Google refuses an assertion from the future. */
#define BACKDATED_SECONDS 10

static void add_json(struct buf *out, const cJSON *json)
{
    auto_free char *text = cJSON_PrintUnformatted(json);
    if (!text)
        abort();
    digest_add_base64url(out, text, strlen(text));
}

static EVP_PKEY *read_key(const char *pem)
{
    /* A key that went through a template or a variable often has its line breaks escaped twice. */
    auto_free char *text = mem_strdup(pem);
    for (char *at = text; (at = strstr(at, "\\n"));) {
        *at++ = ' ';
        *at++ = '\n';
    }
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    BIO *input = BIO_new_mem_buf(text, -1);
    /* With no passphrase at all, OpenSSL would ask the terminal for one. */
    EVP_PKEY *key = input ? PEM_read_bio_PrivateKey(input, NULL, NULL, (char[]){""}) : NULL;
    BIO_free(input);
    return key;
}

static bool add_signature(struct buf *jwt, EVP_PKEY *key)
{
    size_t length = (size_t)EVP_PKEY_get_size(key);
    auto_free unsigned char *signature = mem_alloc(length, 1);
    EVP_MD_CTX *signer = EVP_MD_CTX_new();
    bool made = signer && EVP_DigestSignInit(signer, NULL, EVP_sha256(), NULL, key) == 1 &&
                EVP_DigestSign(signer, signature, &length, (const unsigned char *)jwt->data, jwt->length) == 1;
    EVP_MD_CTX_free(signer);
    buf_add_char(jwt, '.');
    digest_add_base64url(jwt, signature, length);
    return made;
}

/* A JSON Web Token with these claims, signed with RS256. `key_id` may be NULL. The caller frees it. */
static char *sign_jwt(const cJSON *claims, const char *key_pem, const char *key_id, struct err *err)
{
    auto_buf struct buf jwt = {0};
    auto_json cJSON *header = cJSON_CreateObject();
    cJSON_AddStringToObject(header, "alg", "RS256");
    cJSON_AddStringToObject(header, "typ", "JWT");
    if (key_id)
        cJSON_AddStringToObject(header, "kid", key_id);
    add_json(&jwt, header);
    buf_add_char(&jwt, '.');
    add_json(&jwt, claims);

    EVP_PKEY *key = read_key(key_pem);
    bool made = key && EVP_PKEY_is_a(key, "RSA") && add_signature(&jwt, key);
    EVP_PKEY_free(key);
    /* What stays in the queue would be blamed on the next TLS connection. */
    ERR_clear_error();
    if (made)
        return buf_take(&jwt);
    err_set(err, "its private_key is not an RSA key in PEM form without a passphrase");
    return NULL;
}

static int require(const cJSON *file, const char *const *names, struct err *err)
{
    for (; *names; names++)
        if (!oauth_text(file, *names))
            return err_set(err, "it has no %s", *names);
    return 0;
}

static int exchange(struct fetch *fetch, const cJSON *file, const struct buf *form, const char *hint, struct err *err)
{
    const char *url = oauth_text(file, "token_uri");
    return oauth_ask(fetch, &(struct oauth_request){.url = url ? url : TOKEN_URL, .form = buf_text(form), .hint = hint},
                     err);
}

static int use_key(struct fetch *fetch, const cJSON *file, struct err *err)
{
    if (require(file, (const char *[]){"client_email", "private_key", NULL}, err) < 0)
        return -1;
    int64_t issued = clock_wall_ms() / 1000 - BACKDATED_SECONDS;
    auto_json cJSON *claims = cJSON_CreateObject();
    cJSON_AddStringToObject(claims, "iss", oauth_text(file, "client_email"));
    cJSON_AddStringToObject(claims, "scope", SCOPE);
    cJSON_AddStringToObject(claims, "aud", TOKEN_URL); /* also when token_uri is a private endpoint */
    cJSON_AddNumberToObject(claims, "iat", (double)issued);
    cJSON_AddNumberToObject(claims, "exp", (double)(issued + ASSERTION_SECONDS));
    auto_free char *assertion =
        sign_jwt(claims, oauth_text(file, "private_key"), oauth_text(file, "private_key_id"), err);
    if (!assertion)
        return -1;

    auto_buf struct buf form = {0};
    http_add_parameter(&form, "grant_type", "urn:ietf:params:oauth:grant-type:jwt-bearer");
    oauth_add_secret(fetch, &form, "assertion", assertion);
    return exchange(fetch, file, &form, "check that the key and its account still exist, and this machine's clock",
                    err);
}

static int use_login(struct fetch *fetch, const cJSON *file, struct err *err)
{
    if (require(file, (const char *[]){"client_id", "client_secret", "refresh_token", NULL}, err) < 0)
        return -1;
    auto_buf struct buf form = {0};
    http_add_parameter(&form, "grant_type", "refresh_token");
    http_add_parameter(&form, "client_id", oauth_text(file, "client_id"));
    oauth_add_secret(fetch, &form, "client_secret", oauth_text(file, "client_secret"));
    oauth_add_secret(fetch, &form, "refresh_token", oauth_text(file, "refresh_token"));
    return exchange(fetch, file, &form, "log in again with: gcloud auth application-default login", err);
}

static void note_quota_project(struct fetch *fetch, const char *from_file)
{
    fetch->got.quota_project = fetch_variable("GOOGLE_CLOUD_QUOTA_PROJECT");
    if (!fetch->got.quota_project && from_file)
        fetch->got.quota_project = mem_strdup(from_file);
}

static int use_content(struct fetch *fetch, const char *text, struct err *err)
{
    auto_json cJSON *file = cJSON_ParseWithOpts(text, NULL, true);
    const char *type = oauth_text(file, "type"), *universe = oauth_text(file, "universe_domain");

    if (!cJSON_IsObject(file)) {
        err_set(err, "it is not a JSON object");
        return err_hint(err, FILE_HINT);
    }
    if (universe && strcmp(universe, "googleapis.com") != 0)
        return err_set(err, "its universe_domain, %.80s, is not supported", universe);
    note_quota_project(fetch, oauth_text(file, "quota_project_id"));
    if (type && strcmp(type, "service_account") == 0)
        return use_key(fetch, file, err);
    if (type && strcmp(type, "authorized_user") == 0)
        return use_login(fetch, file, err);
    if (type)
        err_set(err, "credentials of the type %.80s are not supported", type);
    else
        err_set(err, "it has no type");
    return err_hint(err, "set " FILE_VARIABLE " to a file of the type service_account or authorized_user, "
                         "or use no file and the machine's own service account");
}

static int use_file(struct fetch *fetch, const char *path, struct err *err)
{
    auto_free char *text = fetch_file(path, FILE_HINT, err);
    if (!text)
        return -1;
    return use_content(fetch, text, err) < 0 ? err_wrap(err, "%s", path) : 0;
}

static int fetch_by_variable(struct fetch *fetch, struct err *err)
{
    auto_free char *path = fetch_variable(FILE_VARIABLE);
    return use_file(fetch, path, err);
}

static char *gcloud_path(void)
{
    const char *config = env_own("CLOUDSDK_CONFIG"), *home = env_own("HOME");
    return config ? mem_format("%s/" GCLOUD_FILE, config)
                  : mem_format("%s/.config/gcloud/" GCLOUD_FILE, home ? home : "");
}

/* A HOME that we may not enter is usual after dropping privileges. A directory that was named for gcloud is not. */
static bool has_gcloud_login(void)
{
    auto_free char *path = gcloud_path();
    return access(path, F_OK) == 0 || (errno == EACCES && env_own("CLOUDSDK_CONFIG"));
}

static int fetch_by_gcloud(struct fetch *fetch, struct err *err)
{
    auto_free char *path = gcloud_path();
    return use_file(fetch, path, err);
}

static char *metadata_url(const char *path)
{
    const char *host = env_own("GCE_METADATA_HOST");
    if (!host)
        host = env_own("GCE_METADATA_ROOT");
    return mem_format("%s%s%s", host && http_is_url(host) ? "" : "http://", host ? host : METADATA_HOST, path);
}

static int probe_metadata(struct fetch *fetch, struct err *err)
{
    const char *off = env_own("NO_GCE_CHECK");
    if (off && strcasecmp(off, "true") == 0)
        return err_set(err, "NO_GCE_CHECK turns it off");

    auto_free char *url = metadata_url("/");
    auto_done(http_call_done) struct http_call answer = {0};
    if (oauth_probe(fetch, url, METADATA_HEADER, &answer, err) < 0)
        return -1;
    /* Other clouds have a service at the same address. */
    const char *flavor = http_reply_header(&answer, "metadata-flavor");
    if (answer.status >= 500 || (flavor && strcmp(flavor, "Google") == 0))
        return 0;
    return err_set(err, "what answers at its address (HTTP %d) is not Google's", answer.status);
}

static int fetch_from_metadata(struct fetch *fetch, struct err *err)
{
    auto_free char *url = metadata_url("/computeMetadata/v1/instance/service-accounts/default/token");
    note_quota_project(fetch, NULL);
    return oauth_ask(fetch,
                     &(struct oauth_request){.url = url,
                                             .header = METADATA_HEADER,
                                             .local = true,
                                             .hint = "check the service account of the machine or the pod"},
                     err);
}

static const struct oauth_source *choose(struct err *err)
{
    static const struct oauth_source by_variable = {FILE_VARIABLE, NULL, fetch_by_variable},
                                     by_gcloud = {"gcloud's login", NULL, fetch_by_gcloud},
                                     metadata = {"the metadata server", probe_metadata, fetch_from_metadata};
    auto_free char *named = fetch_variable(FILE_VARIABLE);
    (void)err;
    return named ? &by_variable : has_gcloud_login() ? &by_gcloud : &metadata;
}

struct provider *provider_for_google(const struct http_config *http)
{
    static const struct oauth_vendor google = {
        .name = "Google",
        .tried = FILE_VARIABLE ", gcloud's " GCLOUD_FILE,
        .hint = "give the machine or the pod a service account, or set " FILE_VARIABLE " to a key file",
        .choose = choose,
    };
    return oauth_provider_new(&google, http);
}
