#include "tfsup/base/blocks.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

#include "tfsup/base/mem.h"

static const char digits[] = "0123456789abcdef";

size_t blocks_in(uint64_t size)
{
    return size / BLOCK_BYTES + (size % BLOCK_BYTES != 0);
}

static size_t bytes_of_hashes(uint64_t size)
{
    return blocks_in(size) * sizeof(struct block_hash);
}

struct block_hash *blocks_new(uint64_t size)
{
    return mem_alloc(blocks_in(size), sizeof(struct block_hash));
}

struct block_hash *blocks_copy(const struct block_hash *hashes, uint64_t size)
{
    return hashes ? memcpy(blocks_new(size), hashes, bytes_of_hashes(size)) : NULL;
}

bool blocks_equal(const struct block_hash *a, const struct block_hash *b, uint64_t size)
{
    return a && b && memcmp(a, b, bytes_of_hashes(size)) == 0;
}

void blocks_print(const struct block_hash *hashes, uint64_t size, struct buf *out)
{
    const unsigned char *bytes = (const unsigned char *)hashes;
    for (size_t i = 0; i < bytes_of_hashes(size); i++)
        buf_add(out, (char[]){digits[bytes[i] >> 4], digits[bytes[i] & 15]}, 2);
}

struct block_hash *blocks_parse(const char *text, uint64_t size)
{
    size_t length = strspn(text, digits);
    if (text[length] || length != 2 * bytes_of_hashes(size))
        return NULL;
    struct block_hash *hashes = blocks_new(size);
    unsigned char *bytes = (unsigned char *)hashes;
    for (size_t i = 0; i < length; i++)
        bytes[i / 2] = (unsigned char)(bytes[i / 2] << 4 | (strchr(digits, text[i]) - digits));
    return hashes;
}

void block_hasher_add(struct block_hasher *hasher, uint64_t offset, const void *bytes, size_t length)
{
    assert(!hasher->hashes || offset + length <= hasher->size);
    for (const char *at = bytes; hasher->hashes && length;) {
        uint64_t into = offset % BLOCK_BYTES;
        size_t taken = length < BLOCK_BYTES - into ? length : BLOCK_BYTES - into;
        assert(hasher->state || !into);
        if (!hasher->state && !(hasher->state = XXH3_createState()))
            abort();
        if (!into)
            XXH3_128bits_reset(hasher->state);
        XXH3_128bits_update(hasher->state, at, taken);
        if (into + taken == BLOCK_BYTES || offset + taken == hasher->size) {
            XXH128_canonical_t hash;
            XXH128_canonicalFromHash(&hash, XXH3_128bits_digest(hasher->state));
            memcpy(hasher->hashes[offset / BLOCK_BYTES].bytes, hash.digest, sizeof hash.digest);
            block_hasher_done(hasher);
        }
        at += taken;
        offset += taken;
        length -= taken;
    }
}

void block_hasher_done(struct block_hasher *hasher)
{
    XXH3_freeState(take_pointer(&hasher->state));
}
