/* The hashes that services ask for, and their text forms. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <openssl/types.h>

#include "tfsup/base/buf.h"

#define DIGEST_SHA256_BYTES 32

/* Hex for SHA-256 and base64 for the others, as HTTP headers carry them. */
struct digest_text {
    char text[2 * DIGEST_SHA256_BYTES + 1];
};

enum digest_kind { DIGEST_SHA256, DIGEST_MD5 };

struct digest {
    enum digest_kind kind;
    EVP_MD_CTX *state;
};

void digest_init(struct digest *digest, enum digest_kind kind);
/* These two do nothing for a digest that is all zeroes. */
void digest_add(struct digest *digest, const void *bytes, size_t length);
struct digest_text digest_finish(struct digest *digest);

struct digest_text digest_of(enum digest_kind kind, const void *bytes, size_t length);
struct digest_text digest_of_crc32c(uint32_t crc32c);
struct digest_text digest_hex(const unsigned char hash[DIGEST_SHA256_BYTES]);
/* HMAC-SHA256. `mac` may be the key. */
void digest_hmac(const void *key, size_t key_length, const char *text, unsigned char mac[DIGEST_SHA256_BYTES]);

/* CRC-64/NVME. Start from 0, and pass each result to the next call. */
uint64_t digest_crc64_add(uint64_t crc, const void *bytes, size_t length);
/* Least significant byte first, as Azure wants it. */
struct digest_text digest_of_crc64(uint64_t crc);

/* Of at most 48 bytes. */
struct digest_text digest_base64(const void *bytes, unsigned length);
/* Adds the form that URLs and JSON Web Tokens use, which has no padding. */
void digest_add_base64url(struct buf *out, const void *bytes, size_t length);
/* Adds the bytes to `out`. False unless the text is padded base64 and nothing else. */
bool digest_from_base64(const char *text, struct buf *out);
