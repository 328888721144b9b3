/*
 * Who we are to a store: finds credentials where the vendors' SDKs do, and renews them. It knows no store. A source
 * that is set up but faulty or not supported is an error, never a reason to try the next. No error or log line shows a
 * secret. For helpers only.
 */
#pragma once

#include "tfsup/http.h"

struct credentials {
    char *access_key, *secret_key; /* AWS's */
    char *session_token;           /* AWS's; may be NULL */
    char *access_token;            /* Google's or Azure's: what follows "Authorization: Bearer " */
    char *quota_project;           /* the one that Google bills; may be NULL */
};

/* Chooses one source, keeps what it gave, and goes back to it for every renewal. */
struct provider;
struct aws_files;

/* These send nothing. `http` is that of the store's own client. What the arguments point to must outlive the result. */
struct provider *provider_for_aws(const struct aws_files *files, const char *region, const struct http_config *http,
                                  struct err *err);
struct provider *provider_for_google(const struct http_config *http);
/* For an account that has neither key nor signature. */
struct provider *provider_for_azure(const struct http_config *http);
/* Accepts NULL. */
void provider_free(struct provider *provider);

/* What one request has had from a provider, through all its attempts. It starts as zeroes. */
struct lease_use {
    uint64_t serial;
    unsigned refusals;
    bool forced_renewal;
};

/* Call before each attempt. The result holds until the next call; NULL on failure. */
const struct credentials *provider_get(struct provider *provider, struct lease_use *use, struct err *err);
/* The server refused what this request last got. Whether to try again at once; a few times at most. Sends nothing. */
bool provider_refused(struct provider *provider, struct lease_use *use);
/* The same, for a refusal that may only mean a missing permission. If the renewal fails, the old ones stay in use. */
bool provider_doubted(struct provider *provider, struct lease_use *use);
/* False for keys in the environment, which a renewal would only read again. */
bool provider_can_renew(const struct provider *provider);
/* Such as "the metadata server", for a hint. */
const char *provider_source(const struct provider *provider);
/* Blanks out recent access tokens in an error that quotes the store's reply. Accepts NULL. */
void provider_redact(const struct provider *provider, struct err *err);

/* Secrets travel only over TLS or to loopback. In the second case the client must be `direct`. */
bool credentials_may_go_to(const struct http_endpoint *endpoint);

/* AWS's shared files, ~/.aws/config and ~/.aws/credentials, and the settings that they or a variable give. */
struct aws_files {
    const char *profile; /* the chosen one */
    struct aws_entry *entries;
    size_t count;
    struct buf looked_at; /* the paths, for messages */
};

/* A file that is absent is empty. A profile that is named but absent is an error. No error repeats a line. */
int aws_files_read(struct aws_files *files, struct err *err);
void aws_files_done(struct aws_files *files);
/* NULL for a value that is absent or empty. The credentials file wins. */
const char *aws_profile_value(const struct aws_files *files, const char *profile, const char *key);

struct aws_setting {
    const char *value; /* NULL if it is not set */
    char source[160];  /* the variable or profile, for messages */
};

/* The variable, else the chosen profile's key. */
struct aws_setting aws_setting(const struct aws_files *files, const char *variable, const char *key);
/* Where a service ("s3", "sts") is, given its own variable. Leaves the host NULL for AWS's own. */
int aws_read_endpoint(const struct aws_files *files, const char *service, const char *variable,
                      struct http_endpoint *endpoint, struct err *err);
/* "amazonaws.com", or its like for the region. */
const char *aws_domain(const char *region);
bool aws_environment_has_keys(void);
/* A server's message may quote the request, and a secret with it. The secret may be NULL. */
bool aws_quotes(const char *message, const char *secret);

/* Signature Version 4, for S3 and STS. Paths and queries are encoded once, and those bytes are signed and sent. */
struct sigv4_request {
    const char *method, *host;
    const char *path;  /* encoded */
    const char *query; /* from sigv4_query() */
    const char *payload_hash;
    const char *region, *service;
    int64_t wall_ms;
};

/* An encoded query in the one form that can be signed: sorted, with "=" after every name. The caller frees it. */
char *sigv4_query(const char *query);
/* Signs all of `headers`, which are "lower-case-name: trimmed value", and adds those that a signed request needs. */
void sigv4_sign(const struct sigv4_request *request, const struct credentials *credentials, struct strlist *headers);

/* The Azure storage account that the variables name: its address, and the key or signature that opens it. */
struct azure_account {
    char *name; /* NULL if only the address is known */
    struct http_endpoint endpoint;
    /* At most one of these two is set. With neither, an access token is needed. */
    struct buf key;
    char *sas;                   /* a query, ready to be sent */
    const char *secret_variable; /* the one that held it */
};

/* An error names a variable and never repeats its value. The account needs azure_account_done() in any case. */
int azure_account_read(struct azure_account *account, struct err *err);
void azure_account_done(struct azure_account *account);

struct hadoop_credentials {
    char *delegation_token; /* as a URL carries it; may be NULL. The owner frees it. */
    const char *variable;   /* that led to it */
};

/* Reads the variables, and any file that they name, afresh. A failure changes nothing. `namenodes` are "host:port". */
int hadoop_credentials_read(struct hadoop_credentials *credentials, const struct strlist *namenodes, struct err *err);
