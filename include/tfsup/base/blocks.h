/*
 * The hashes that decide whether two files are equal: XXH3-128 of each block. CRC32C cannot, since all files that end
 * in their own have the same one. A file's hashes are an array with one for each block, so an empty file needs none.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "tfsup/base/buf.h"

#define BLOCK_BYTES (UINT64_C(16) << 20)

struct block_hash {
    unsigned char bytes[16]; /* in the order in which xxhsum prints them */
};

/* In these, `size` is the file's. The caller frees the arrays. */
size_t blocks_in(uint64_t size);
struct block_hash *blocks_new(uint64_t size);
/* NULL for NULL. */
struct block_hash *blocks_copy(const struct block_hash *hashes, uint64_t size);
/* NULL stands for unknown bytes, which equal nothing. */
bool blocks_equal(const struct block_hash *a, const struct block_hash *b, uint64_t size);

/* As one run of hexadecimal digits. Parsing gives NULL unless the text has just the hashes of that size. */
void blocks_print(const struct block_hash *hashes, uint64_t size, struct buf *out);
struct block_hash *blocks_parse(const char *text, uint64_t size);

/* Fills in the hash of each block that passes through it. It does nothing if `hashes` is NULL. */
struct block_hasher {
    struct block_hash *hashes;
    uint64_t size;
    struct XXH3_state_s *state; /* only within a block */
};

/* `offset` is in the file: either where the last call ended, or the start of any block. */
void block_hasher_add(struct block_hasher *hasher, uint64_t offset, const void *bytes, size_t length);
void block_hasher_done(struct block_hasher *hasher);
