/* Reads a connection string, or the variables that give its parts. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tfsup/base/digest.h"
#include "tfsup/base/read_text.h"
#include "tfsup/base/text.h"
#include "tfsup/credentials.h"

#define CONNECTION_STRING "AZURE_STORAGE_CONNECTION_STRING"
#define ENDPOINT "AZURE_STORAGE_SERVICE_ENDPOINT"

/* What UseDevelopmentStorage=true stands for. Microsoft publishes this key, which opens only its emulator. */
#define EMULATOR                                                                                                       \
    "BlobEndpoint=http://127.0.0.1:10000/devstoreaccount1;AccountName=devstoreaccount1;AccountKey="                    \
    "Eby8vdM02xNOcqFlqUwJPLlmEtlCDXJ1OUzFT50uSRZ6IFsuFq2UVErCz4I6tq/K1SZFPTOtr/KBHBeksoGMGw=="

struct setting {
    char *value; /* NULL if it is not set */
    const char *variable;
};

struct settings {
    struct setting name, endpoint, key, sas, protocol, suffix;
};

static void settings_done(struct settings *settings)
{
    struct setting *all[] = {&settings->name, &settings->endpoint, &settings->key,
                             &settings->sas,  &settings->protocol, &settings->suffix};
    for (size_t i = 0; i < COUNT_OF(all); i++)
        free(all[i]->value);
}

/* A value may be all that a file held, or have the quotes of the command that printed it. NULL if it is empty. */
static char *unwrap(const char *value, size_t length)
{
    auto_buf struct buf content = {0};
    struct err never; /* a variable holds no zero byte */
    buf_add(&content, value, length);
    read_text_in_place(&content, &never);

    auto_free char *text = text_trimmed(buf_text(&content), " \t\r\n\v\f");
    length = strlen(text);
    size_t quotes = length >= 2 && strchr("\"'", *text) && text[length - 1] == *text ? 2 : 0;
    return length > quotes ? mem_strndup(text + quotes / 2, length - quotes) : NULL;
}

static void offer(struct setting *setting, const char *text, const char *variable)
{
    if (!setting->value && text)
        *setting = (struct setting){unwrap(text, strlen(text)), variable};
}

/* The first name is that of Microsoft's command line, the second that of many libraries. */
static void offer_variables(struct setting *setting, const char *first, const char *second)
{
    offer(setting, env_own(first), first);
    offer(setting, env_own(second), second);
}

/* An empty key, as from a variable that is not set, would lead on to other credentials. */
static int set_field(struct setting *setting, const char *name, const char *text, struct err *err)
{
    if (setting->value)
        return err_set(err, "it gives %s twice", name);
    offer(setting, text, CONNECTION_STRING);
    return setting->value ? 0 : err_set(err, "its %s is empty", name);
}

static int read_connection_string(struct settings *settings, const char *text, struct err *err)
{
    const struct {
        const char *name;
        struct setting *setting;
    } fields[] = {
        {"AccountName", &settings->name},      {"AccountKey", &settings->key},
        {"BlobEndpoint", &settings->endpoint}, {"SharedAccessSignature", &settings->sas},
        {"EndpointSuffix", &settings->suffix}, {"DefaultEndpointsProtocol", &settings->protocol},
    };
    auto_strlist struct strlist pieces = {0};
    strlist_split(&pieces, strcasestr(text, "UseDevelopmentStorage=true") ? EMULATOR : text, ";\r\n");

    for (size_t i = 0; i < pieces.count; i++) {
        const char *piece = pieces.items[i], *equals = strchr(piece, '=');
        auto_free char *name = unwrap(piece, equals ? (size_t)(equals - piece) : strlen(piece));
        if (name && !equals)
            return err_set(err, "a part of it is not NAME=value");
        bool known = !name || strcasestr(name, "Endpoint"); /* of queues, tables and files */
        for (size_t f = 0; name && f < COUNT_OF(fields); f++) {
            if (strcasecmp(name, fields[f].name) == 0) {
                if (set_field(fields[f].setting, fields[f].name, equals + 1, err) < 0)
                    return -1;
                known = true;
            }
        }
        /* Skipping a mistyped AccountKey would go on with other credentials. */
        if (!known)
            return err_set(err, "its part number %zu has an unknown name", i + 1);
    }
    if (strcasestr(text, "DevelopmentStorageProxyUri"))
        return err_set(err, "DevelopmentStorageProxyUri is not supported");
    return settings->name.value || settings->endpoint.value ? 0 : err_set(err, "it has no AccountName or BlobEndpoint");
}

/* Other variables may be those of another account, so they only give a connection string the secret that it lacks. */
static int gather(struct settings *settings, struct err *err)
{
    const char *given = env_own(CONNECTION_STRING);
    auto_free char *text = given ? unwrap(given, strlen(given)) : NULL;
    if (text && read_connection_string(settings, text, err) < 0) {
        err_wrap(err, CONNECTION_STRING " is not valid");
        return err_hint(err, "write it like 'AccountName=NAME;AccountKey=KEY', in quotes: a shell cuts it at \";\"");
    }
    if (!text) {
        offer_variables(&settings->name, "AZURE_STORAGE_ACCOUNT", "AZURE_STORAGE_ACCOUNT_NAME");
        offer_variables(&settings->endpoint, ENDPOINT, "AZURE_STORAGE_ENDPOINT");
    }
    if (!settings->key.value && !settings->sas.value) {
        offer_variables(&settings->key, "AZURE_STORAGE_KEY", "AZURE_STORAGE_ACCOUNT_KEY");
        offer_variables(&settings->sas, "AZURE_STORAGE_SAS_TOKEN", "AZURE_STORAGE_SAS_KEY");
    }
    return 0;
}

/* The portal offers a signature also as a URL, whose host then names the account. */
static void take_address_from_sas(struct settings *settings)
{
    const char *url = settings->sas.value;
    if (!url || !http_is_url(url) || settings->name.value || settings->endpoint.value)
        return;
    const char *host = strstr(url, "://") + 3;
    auto_free char *address = mem_strndup(url, (size_t)(host - url) + strcspn(host, "/?"));
    offer(&settings->endpoint, address, settings->sas.variable);
}

static int set_address(struct azure_account *account, const struct settings *settings, struct err *err)
{
    const char *name = settings->name.value;
    if (name && (strlen(name) < 3 || strlen(name) > 24 || name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789")])) {
        err_set(err, "the account's name in %s is not 3 to 24 lower-case letters and digits", settings->name.variable);
        return err_hint(err, "give the name alone; an address belongs in " ENDPOINT);
    }
    if (!name && !settings->endpoint.value) {
        err_set(err, "no storage account is named");
        return err_hint(err, "set AZURE_STORAGE_ACCOUNT or " CONNECTION_STRING);
    }

    auto_free char *address =
        settings->endpoint.value
            ? mem_strdup(settings->endpoint.value)
            : mem_format("%s://%s.blob.%s", settings->protocol.value ? settings->protocol.value : "https", name,
                         settings->suffix.value ? settings->suffix.value : "core.windows.net");
    const char *variable = settings->endpoint.value ? settings->endpoint.variable : settings->name.variable;
    if (http_endpoint_parse(address, &account->endpoint, err) < 0)
        return err_wrap(err, "%s", variable);

    const char *host = account->endpoint.host, *dot = strchr(host, '.');
    if (dot && text_after(dot, ".dfs.core.")) {
        err_set(err, "%s names the account's Data Lake service", variable);
        return err_hint(err, "write .blob. for .dfs., which reaches the same files");
    }
    if (name)
        account->name = mem_strdup(name);
    else if (dot && text_after(dot, ".blob."))
        account->name = mem_strndup(host, (size_t)(dot - host));
    return 0;
}

static int set_key(struct azure_account *account, const struct setting *key, struct err *err)
{
    account->secret_variable = key->variable;
    if (!digest_from_base64(key->value, &account->key)) {
        err_set(err, "the account key in %s is not base64", key->variable);
        return err_hint(err, "copy all 88 characters; a signature belongs in AZURE_STORAGE_SAS_TOKEN, and a connection "
                             "string in " CONNECTION_STRING);
    }
    if (!account->name) {
        err_set(err, "the account key in %s needs the account's name", key->variable);
        return err_hint(err, "set AZURE_STORAGE_ACCOUNT, or AccountName in a connection string");
    }
    return 0;
}

/* Sent as it is, but for what no valid one holds: a web page's "&amp;", and a "+", which would be read as a space. */
static int set_sas(struct azure_account *account, const struct setting *sas, struct err *err)
{
    const char *question_mark = strchr(sas->value, '?');
    auto_buf struct buf query = {0};
    bool printable = true;
    for (const char *at = question_mark ? question_mark + 1 : sas->value; *at; at++) {
        printable = printable && isgraph((unsigned char)*at) && !strchr("#;", *at);
        if (*at == '+')
            buf_add_text(&query, "%2B");
        else
            buf_add_char(&query, *at);
        if (text_after(at, "&amp;"))
            at += strlen("amp;");
    }
    account->secret_variable = sas->variable;
    account->sas = buf_take(&query);
    if (printable && (text_after(account->sas, "sig=") || strstr(account->sas, "&sig=")))
        return 0;
    err_set(err, "the shared access signature in %s %s", sas->variable,
            printable ? "has no sig=" : "holds a space or another character that does not belong in it");
    return err_hint(err, "write it like 'sv=...&sig=...', in quotes: a shell cuts it at \"&\"");
}

int azure_account_read(struct azure_account *account, struct err *err)
{
    auto_done(settings_done) struct settings settings = {0};
    *account = (struct azure_account){0};
    if (gather(&settings, err) < 0)
        return -1;
    take_address_from_sas(&settings);
    if (set_address(account, &settings, err) < 0)
        return -1;
    if (settings.key.value)
        return set_key(account, &settings.key, err);
    return settings.sas.value ? set_sas(account, &settings.sas, err) : 0;
}

void azure_account_done(struct azure_account *account)
{
    free(account->name);
    http_endpoint_done(&account->endpoint);
    buf_done(&account->key);
    free(account->sas);
}
