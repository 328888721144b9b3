/* A run of a file's bytes: all of it, or one member of an archive. The checks read through it, and never past it. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../directory/tree.h"

struct span {
    int fd;
    uint64_t start, size;
    struct progress_meter *progress;
    /* Opcodes and headers are read a few bytes at a time. */
    uint64_t held_at;
    size_t held;
    unsigned char window[4096];
};

void span_init(struct span *span, int fd, uint64_t size, struct progress_meter *progress);
/* False unless `whole` holds all of it. */
bool span_part(const struct span *whole, uint64_t offset, uint64_t size, struct span *part);
/* False if the bytes lie past its end, or cannot be read. */
bool span_read(struct span *span, uint64_t offset, void *bytes, size_t length);
/* Of at most 32 bytes. */
bool span_has(struct span *span, uint64_t offset, const char *bytes, size_t length);
#define SPAN_HAS(span, offset, literal) span_has(span, offset, literal, sizeof(literal) - 1)

static inline uint64_t little_endian(const unsigned char *bytes, unsigned length)
{
    uint64_t value = 0;
    while (length--)
        value = value << 8 | bytes[length];
    return value;
}
