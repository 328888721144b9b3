#include "tls.h"

#include <event2/bufferevent_ssl.h>
#include <openssl/err.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/mem.h"

/* Sent in the clear, as the key's name. It also keeps the key apart from any other use of the same token. */
static const unsigned char key_name[] = "tfsup gang";
#define KEY_NAME_BYTES (sizeof key_name - 1)

struct psk {
    SSL_CTX *context;
    unsigned char key[SHA256_DIGEST_LENGTH];
};

/* OpenSSL takes an external key in the form of a session to resume. */
static SSL_SESSION *session_of(SSL *ssl)
{
    static const unsigned char aes_128_gcm_sha256[] = {0x13, 0x01};
    const struct psk *psk = SSL_CTX_get_app_data(SSL_get_SSL_CTX(ssl));
    const SSL_CIPHER *cipher = SSL_CIPHER_find(ssl, aes_128_gcm_sha256);
    SSL_SESSION *session = SSL_SESSION_new();
    if (session && cipher && SSL_SESSION_set1_master_key(session, psk->key, sizeof psk->key) &&
        SSL_SESSION_set_cipher(session, cipher) && SSL_SESSION_set_protocol_version(session, TLS1_3_VERSION))
        return session;
    SSL_SESSION_free(session);
    return NULL;
}

static int offer_key(SSL *ssl, const EVP_MD *digest, const unsigned char **name, size_t *length, SSL_SESSION **session)
{
    (void)digest;
    *name = key_name;
    *length = KEY_NAME_BYTES;
    *session = session_of(ssl);
    return *session != NULL;
}

static int find_key(SSL *ssl, const unsigned char *name, size_t length, SSL_SESSION **session)
{
    *session = length == KEY_NAME_BYTES && memcmp(name, key_name, length) == 0 ? session_of(ssl) : NULL;
    return *session != NULL;
}

/* OpenSSL's defaults do the rest: no early data, and no use of the key without a fresh key exchange. */
static bool configure(struct psk *psk)
{
    SSL_CTX *context = psk->context;
    SSL_CTX_set_psk_use_session_callback(context, offer_key);
    SSL_CTX_set_psk_find_session_callback(context, find_key);
    SSL_CTX_set_options(context, SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_mode(context, SSL_MODE_RELEASE_BUFFERS);
    return SSL_CTX_set_app_data(context, psk) && SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION) &&
           SSL_CTX_set_ciphersuites(context, "TLS_AES_128_GCM_SHA256") && SSL_CTX_set1_groups_list(context, "X25519") &&
           SSL_CTX_set_num_tickets(context, 0);
}

struct psk *psk_new(const char *token, struct err *err)
{
    struct psk *psk = mem_alloc(1, sizeof *psk);
    /* An image's openssl.cnf may ask for modules that a static program cannot load. */
    if (OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL) &&
        HMAC(EVP_sha256(), key_name, KEY_NAME_BYTES, (const unsigned char *)token, strlen(token), psk->key, NULL) &&
        (psk->context = SSL_CTX_new(TLS_method())) && configure(psk))
        return psk;

    const char *reason = ERR_reason_error_string(ERR_get_error());
    err_set(err, "set up TLS for the token: %s", reason ? reason : "OpenSSL gives no reason");
    tls_context_free(psk);
    return NULL;
}

void tls_context_free(struct psk *psk)
{
    if (!psk)
        return;
    SSL_CTX_free(psk->context);
    OPENSSL_cleanse(psk->key, sizeof psk->key);
    free(psk);
}

bool psk_is_short_hello(const unsigned char start[static TLS_HELLO_START_BYTES])
{
    enum { LONGEST_HELLO = 4096 };
    int record_length = start[3] << 8 | start[4], hello_length = start[6] << 16 | start[7] << 8 | start[8];
    return start[0] == TLS_HANDSHAKE_RECORD && record_length >= SSL3_HM_HEADER_LENGTH &&
           record_length <= LONGEST_HELLO && hello_length <= LONGEST_HELLO;
}

struct bufferevent *psk_wrap(struct psk *psk, struct bufferevent *socket, bool dialling)
{
    ERR_clear_error();
    SSL *ssl = SSL_new(psk->context);
    if (!ssl)
        return NULL;
    if (dialling)
        SSL_set_verify(ssl, SSL_VERIFY_PEER, NULL); /* with no authority loaded, every certificate fails */
    return bufferevent_openssl_filter_new(bufferevent_get_base(socket), socket, ssl,
                                          dialling ? BUFFEREVENT_SSL_CONNECTING : BUFFEREVENT_SSL_ACCEPTING,
                                          BEV_OPT_CLOSE_ON_FREE | BEV_OPT_DEFER_CALLBACKS);
}

bool psk_used_key(struct bufferevent *secure)
{
    return SSL_session_reused(bufferevent_openssl_get_ssl(secure));
}

bool psk_saw_wrong_key(struct bufferevent *secure)
{
    for (unsigned long error; (error = bufferevent_get_openssl_error(secure));)
        if (ERR_GET_LIB(error) == ERR_LIB_SSL && ERR_GET_REASON(error) == SSL_R_BINDER_DOES_NOT_VERIFY)
            return true;
    return false;
}

/* Which of the two alerts it is depends on OpenSSL's version. */
bool psk_is_key_alert(const unsigned char record[static 7])
{
    return record[0] == SSL3_RT_ALERT && (record[6] == SSL_AD_DECRYPT_ERROR || record[6] == SSL_AD_ILLEGAL_PARAMETER);
}
