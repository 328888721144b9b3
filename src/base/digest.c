#include "tfsup/base/digest.h"

#include <endian.h>
#include <limits.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>

/* With built-in algorithms and no configuration, OpenSSL fails only for lack of memory, which is a crash here. */
static void require(int succeeded)
{
    if (!succeeded)
        abort();
}

static EVP_MD *md5, *sha256;

static void fetch_algorithms(void)
{
    OPENSSL_init_crypto(OPENSSL_INIT_NO_LOAD_CONFIG, NULL);
    md5 = EVP_MD_fetch(NULL, "MD5", NULL);
    sha256 = EVP_MD_fetch(NULL, "SHA256", NULL);
}

/* Looked up once, since that costs more than hashing a request. A thread that relays a block may come first. */
static const EVP_MD *algorithm(enum digest_kind kind)
{
    static pthread_once_t fetched = PTHREAD_ONCE_INIT;
    pthread_once(&fetched, fetch_algorithms);
    return kind == DIGEST_MD5 ? md5 : sha256;
}

void digest_init(struct digest *digest, enum digest_kind kind)
{
    const EVP_MD *type = algorithm(kind);
    *digest = (struct digest){kind, EVP_MD_CTX_new()};
    require(digest->state && EVP_DigestInit_ex(digest->state, type, NULL));
}

void digest_add(struct digest *digest, const void *bytes, size_t length)
{
    if (digest->state)
        require(EVP_DigestUpdate(digest->state, bytes, length));
}

struct digest_text digest_base64(const void *bytes, unsigned length)
{
    struct digest_text result;
    require(length <= (sizeof result.text - 1) / 4 * 3);
    EVP_EncodeBlock((unsigned char *)result.text, bytes, (int)length);
    return result;
}

void digest_add_base64url(struct buf *out, const void *bytes, size_t length)
{
    auto_free char *text = mem_alloc(length / 3 + 2, 4);
    EVP_EncodeBlock((unsigned char *)text, bytes, (int)length);
    for (const char *at = text; *at && *at != '='; at++)
        buf_add_char(out, (char)(*at == '+' ? '-' : *at == '/' ? '_' : *at));
}

bool digest_from_base64(const char *text, struct buf *out)
{
    size_t digits = strspn(text, "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/");
    size_t padding = strspn(text + digits, "="), length = digits + padding;
    if (text[length] || length % 4 || padding > 2 || length > INT_MAX)
        return false;
    int decoded = EVP_DecodeBlock((unsigned char *)buf_reserve(out, length), (const unsigned char *)text, (int)length);
    if (decoded >= 0)
        buf_grew(out, (size_t)decoded - padding);
    return decoded >= 0;
}

struct digest_text digest_hex(const unsigned char hash[DIGEST_SHA256_BYTES])
{
    struct digest_text result = {0};
    for (size_t i = 0; i < DIGEST_SHA256_BYTES; i++) {
        result.text[2 * i] = "0123456789abcdef"[hash[i] >> 4];
        result.text[2 * i + 1] = "0123456789abcdef"[hash[i] & 15];
    }
    return result;
}

struct digest_text digest_finish(struct digest *digest)
{
    unsigned char hash[EVP_MAX_MD_SIZE];
    unsigned length;
    if (!digest->state)
        return (struct digest_text){0};
    require(EVP_DigestFinal_ex(digest->state, hash, &length));
    EVP_MD_CTX_free(digest->state);
    digest->state = NULL;
    return digest->kind == DIGEST_MD5 ? digest_base64(hash, length) : digest_hex(hash);
}

struct digest_text digest_of(enum digest_kind kind, const void *bytes, size_t length)
{
    struct digest digest;
    digest_init(&digest, kind);
    digest_add(&digest, bytes, length);
    return digest_finish(&digest);
}

struct digest_text digest_of_crc32c(uint32_t crc32c)
{
    return digest_base64(&(uint32_t){htobe32(crc32c)}, sizeof crc32c);
}

struct digest_text digest_of_crc64(uint64_t crc)
{
    return digest_base64(&(uint64_t){htole64(crc)}, sizeof crc);
}

void digest_hmac(const void *key, size_t key_length, const char *text, unsigned char mac[DIGEST_SHA256_BYTES])
{
    require(HMAC(algorithm(DIGEST_SHA256), key, (int)key_length, (const unsigned char *)text, strlen(text), mac,
                 NULL) != NULL);
}
