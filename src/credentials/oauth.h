/* Access tokens from OAuth 2.0 issuers and metadata services, as far as Google and Azure agree on them. */
#pragma once

#include "provider.h"
#include "tfsup/base/json.h"

struct oauth_source {
    const char *name;
    /* For the last resort, which no variable selects: fails within seconds if it is not there. Else NULL. */
    int (*probe)(struct fetch *fetch, struct err *err);
    int (*fetch)(struct fetch *fetch, struct err *err);
};

struct oauth_vendor {
    const char *name;
    const char *tried; /* before the last resort */
    const char *hint;
    /* The first source that is set up. */
    const struct oauth_source *(*choose)(struct err *err);
};

struct provider *oauth_provider_new(const struct oauth_vendor *vendor, const struct http_config *http);

struct oauth_request {
    const char *url;
    const char *header;           /* may be NULL */
    const char *form;             /* makes it a POST; may be NULL */
    bool local;                   /* a service of this machine, never reached through a proxy */
    bool (*may_pass)(int status); /* in place of http_status_may_pass; may be NULL */
    const char *hint;             /* for a refusal */
};

/* Asks an issuer, and fills in the access token and its lifetime. */
int oauth_ask(struct fetch *fetch, const struct oauth_request *request, struct err *err);
/* Waits a few seconds for any reply from a service of this machine. `answer` needs http_call_done(). */
int oauth_probe(const struct fetch *fetch, const char *url, const char *header, struct http_call *answer,
                struct err *err);

void oauth_note_secret(struct fetch *fetch, const char *value);
void oauth_add_secret(struct fetch *fetch, struct buf *form, const char *name, const char *value);
/* NULL unless the member is a text that is not empty. */
const char *oauth_text(const cJSON *object, const char *name);
