/* Numbers in the headers of model files. */
#pragma once

#include <stdint.h>

static inline uint64_t little_endian(const unsigned char *bytes, unsigned length)
{
    uint64_t value = 0;
    while (length--)
        value = value << 8 | bytes[length];
    return value;
}
