/* The sources of AWS's keys. chain.c chooses among them. */
#pragma once

#include "../provider.h"

/* profile.c */
enum aws_file { AWS_FILE_CREDENTIALS, AWS_FILE_CONFIG };

/* NULL for a value that is absent or empty. */
const char *aws_file_value(const struct aws_files *files, enum aws_file file, const char *profile, const char *key);

/* keys.c */
/* Copies, without white space at the end. Any may be NULL, and an empty one becomes that. */
struct credentials aws_keys_of(const char *access_key, const char *secret_key, const char *session_token);
int aws_keys_of_environment(struct credentials *keys, struct err *err);
/* Replaces the fetch's keys with those in an issuer's reply, unless one of the four texts is missing or bad. */
int aws_take_keys(struct fetch *fetch, const struct http_call *answer, const char *access_key, const char *secret_key,
                  const char *session_token, const char *expiration, struct err *err);
/* How far the clock of the server that answered is ahead of ours; 0 unless that is more than a minute either way. */
int64_t aws_clock_offset(const struct http_call *answer);

/* metadata.c */
/* Whether the host is this machine, or a container agent's address on its link. */
bool aws_host_is_local(const char *host_and_port);
bool aws_container_is_set_up(void);
int aws_ask_container(struct fetch *fetch, struct err *err);
bool aws_instance_is_disabled(void);
int aws_ask_instance(struct fetch *fetch, const struct aws_files *files, struct err *err);

/* sts.c */
struct aws_role {
    const char *arn;
    const char *web_identity_file;                             /* NULL to ask with the keys that the fetch holds */
    const char *session_name, *external_id, *duration_seconds; /* each may be NULL */
};

int aws_assume_role(struct fetch *fetch, const struct aws_files *files, const char *region, const struct aws_role *role,
                    struct err *err);
