/* Keeps what a vendor's source gave, and has it renewed when the lease says so. */
#include "provider.h"

#include <stdlib.h>
#include <string.h>

#include "tfsup/base/clock.h"

#define SHORTEST_TELLING_PIECE 10

void credentials_done(struct credentials *credentials)
{
    free(credentials->access_key);
    free(credentials->secret_key);
    free(credentials->session_token);
    free(credentials->access_token);
    free(credentials->quota_project);
    *credentials = (struct credentials){0};
}

static int renew(void *context, bool early, int64_t *lifetime_ms, struct err *err)
{
    struct provider *provider = context;
    struct fetch fetch = {
        .http = provider->http, .early = early, .first = !provider->lease.serial, .lifetime_ms = CLOCK_NEVER};
    int result = provider->fetch(provider, &fetch, err);
    strlist_done(&fetch.secrets);
    if (result < 0) {
        credentials_done(&fetch.got);
        return -1;
    }
    /* Requests that were sent with it may still be refused, in words that quote it. */
    free(provider->previous_access_token);
    provider->previous_access_token = take_pointer(&provider->current.access_token);
    credentials_done(&provider->current);
    provider->current = fetch.got;
    *lifetime_ms = fetch.lifetime_ms;
    return 0;
}

void *provider_new(size_t size, const struct http_config *http)
{
    struct provider *provider = mem_alloc(1, size);
    *provider =
        (struct provider){.source = "no source yet", .http = *http, .lease = {.renew = renew, .context = provider}};
    return provider;
}

void provider_free(struct provider *provider)
{
    if (!provider)
        return;
    credentials_done(&provider->current);
    free(provider->previous_access_token);
    free(provider);
}

const struct credentials *provider_get(struct provider *provider, struct lease_use *use, struct err *err)
{
    return lease_take(&provider->lease, use, err) < 0 ? NULL : &provider->current;
}

bool provider_refused(struct provider *provider, struct lease_use *use)
{
    return lease_refused(&provider->lease, use);
}

bool provider_doubted(struct provider *provider, struct lease_use *use)
{
    return lease_doubted(&provider->lease, use);
}

bool provider_can_renew(const struct provider *provider)
{
    return !provider->fixed;
}

const char *provider_source(const struct provider *provider)
{
    return provider->source;
}

/* By pieces, since a server that quotes a secret may cut it short or escape parts of it. */
void blank_out_secrets(char *text, const struct strlist *secrets)
{
    auto_free char *original = mem_strdup(text);
    size_t length = strlen(text);
    for (size_t i = 0; i < secrets->count; i++) {
        size_t whole = strlen(secrets->items[i]);
        size_t piece = whole < SHORTEST_TELLING_PIECE ? whole : SHORTEST_TELLING_PIECE;
        for (size_t at = 0; at + piece <= length; at++)
            if (memmem(secrets->items[i], whole, original + at, piece))
                memset(text + at, '*', piece);
    }
    char *to = text;
    for (size_t at = 0, stars = 0; at <= length; at++) {
        stars = text[at] == '*' ? stars + 1 : 0;
        if (stars <= 3)
            *to++ = text[at];
    }
}

void provider_redact(const struct provider *provider, struct err *err)
{
    auto_strlist struct strlist secrets = {0};
    if (!provider || !provider->current.access_token)
        return;
    strlist_add(&secrets, provider->current.access_token);
    if (provider->previous_access_token)
        strlist_add(&secrets, provider->previous_access_token);
    blank_out_secrets(err->text, &secrets);
    blank_out_secrets(err->hint, &secrets);
}
