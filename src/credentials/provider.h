/* What the vendors' providers share. */
#pragma once

#include "lease.h"

/* One try at getting credentials: how to ask, and what came. */
struct fetch {
    struct http_config http;
    bool early;             /* see struct lease */
    bool first;             /* none has succeeded yet, so a metadata service may not exist */
    struct strlist secrets; /* what was sent, and must not come back in an error */

    struct credentials got;
    int64_t lifetime_ms;
};

/* A vendor's provider starts with this, and adds nothing that needs to be freed. */
struct provider {
    int (*fetch)(struct provider *provider, struct fetch *fetch, struct err *err);
    const char *source;
    bool fixed; /* see provider_can_renew() */

    struct http_config http;
    struct lease lease;
    struct credentials current;
    char *previous_access_token;
};

/* provider.c */
void *provider_new(size_t size, const struct http_config *http);
void credentials_done(struct credentials *credentials);
/* Replaces each of the secrets in `text`, and any telling piece of one, with stars. */
void blank_out_secrets(char *text, const struct strlist *secrets);

/* fetch.c */
/*
 * The text in a file, without the space around it. The caller frees it. NULL on failure, and for an empty one.
 * `binary_hint` says what to use in place of a file that is no text, and may be NULL.
 */
char *fetch_file(const char *path, const char *binary_hint, struct err *err);
/* Likewise for a variable. NULL if it is unset or blank. */
char *fetch_variable(const char *name);

struct fetch_request {
    const char *method, *url;
    const char *header, *form; /* each may be NULL */
    bool direct;               /* never through a proxy, as for every metadata service */
    int64_t brief_ms;          /* unless 0, the patience, and nothing is logged meanwhile */
};

/* Asks a metadata service or another issuer. The caller has set the call's `judge`, and finds the reply in it. */
int fetch_ask(const struct fetch *fetch, const struct fetch_request *request, struct http_call *call, struct err *err);
bool host_is_loopback(const char *host_and_port);
