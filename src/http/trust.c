#include "trust.h"

#include <stdio.h>
#include <unistd.h>

#include <openssl/err.h>
#include <openssl/x509_vfy.h>

#include "tfsup/base/strlist.h"
#include "tfsup/base/text.h"

static const char *const system_bundles[] = {
    "/etc/ssl/certs/ca-certificates.crt",                /* Debian, Ubuntu, Alpine, Arch */
    "/etc/pki/tls/certs/ca-bundle.crt",                  /* Red Hat, Amazon Linux */
    "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem", /* Fedora */
    "/etc/ssl/ca-bundle.pem",                            /* SUSE */
    "/etc/ssl/cert.pem",
};

static int add_file(struct trust *trust, const char *path, struct err *err)
{
    if (access(path, R_OK) < 0) {
        err_sys(err, "read %s", path);
        err->kind = ERR_OTHER;
        return -1;
    }
    if (X509_STORE_load_file(trust->store, path) != 1) {
        ERR_clear_error();
        return err_set(err, "%s is not a file of PEM certificates", path);
    }
    text_copy(trust->paths, sizeof trust->paths, path);
    return 0;
}

/* A file that the user names replaces the system's, and a fault in it is never passed over. */
static int add_bundle(struct trust *trust, const char *variable, const char *file, struct err *err)
{
    if (file && !(variable && env_own(variable)))
        return add_file(trust, file, err) < 0 ? err_wrap(err, "the CA bundle") : 0;

    const char *const variables[] = {variable, "SSL_CERT_FILE", "CURL_CA_BUNDLE"};
    for (size_t i = 0; i < COUNT_OF(variables); i++) {
        const char *path = variables[i] ? env_own(variables[i]) : NULL;
        if (!path)
            continue;
        if (add_file(trust, path, err) == 0)
            return 0;
        err_wrap(err, "%s", variables[i]);
        return err_hint(err, "point %s at a PEM file that user %u can read, or unset it", variables[i], geteuid());
    }
    for (size_t i = 0; i < COUNT_OF(system_bundles); i++)
        if (add_file(trust, system_bundles[i], err) == 0)
            break;
    return 0;
}

static int fill(struct trust *trust, const char *variable, const char *file, struct err *err)
{
    if (add_bundle(trust, variable, file, err) < 0)
        return -1;
    const char *directories = env_own("SSL_CERT_DIR");
    if (directories && X509_STORE_load_path(trust->store, directories) == 1) {
        auto_free char *bundle = mem_strdup(trust->paths);
        snprintf(trust->paths, sizeof trust->paths, "%s%s%s", bundle, *bundle ? " and " : "", directories);
    }
    if (!*trust->paths) {
        err_set(err, "found no CA certificates to check HTTPS servers against");
        return err_hint(err, "install ca-certificates in the image, or set SSL_CERT_FILE to a PEM bundle");
    }
    /* As in curl, a trusted intermediate ends a chain too. */
    X509_STORE_set_flags(trust->store, X509_V_FLAG_PARTIAL_CHAIN);
    return 0;
}

int trust_load(struct trust *trust, const char *variable, const char *file, struct err *err)
{
    if (trust->store)
        return 0;
    trust->store = X509_STORE_new();
    if (!trust->store)
        return err_set(err, "OpenSSL could not start");
    if (fill(trust, variable, file, err) == 0)
        return 0;
    trust_done(trust);
    return -1;
}

void trust_done(struct trust *trust)
{
    X509_STORE_free(trust->store);
    *trust = (struct trust){0};
}
