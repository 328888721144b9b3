/* The certificate authorities that servers are checked against. libcurl is built to find none by itself. */
#pragma once

#include <openssl/types.h>

#include "tfsup/base/err.h"

struct trust {
    X509_STORE *store; /* shared by all connections, since parsing a bundle costs more than a handshake */
    char paths[200];   /* of what was loaded, for messages */
};

/* Does nothing the second time. `variable` beats `file`, which beats SSL_CERT_FILE. Both may be NULL. */
int trust_load(struct trust *trust, const char *variable, const char *file, struct err *err);
void trust_done(struct trust *trust);
