/* Tells from a model file's own structure whether its writer got to the end. There is a file for each format. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "../directory/tree.h"

enum wholeness {
    WHOLE_UNKNOWN, /* its format does not say */
    WHOLE_YES,
    WHOLE_NO,
};

/* Picks one of the checks below, by the file's signature or else its name. */
enum wholeness format_check(int fd, const char *name, uint64_t size);

#define HDF5_SIGNATURE "\x89HDF\r\n\x1a\n"
#define JSON_BYTES_MAX ((uint64_t)16 << 20)

enum wholeness hdf5_check(int fd, uint64_t size);
enum wholeness json_check(int fd, uint64_t size);
enum wholeness numpy_check(int fd, uint64_t size);
enum wholeness pickle_check(int fd, uint64_t size);
/* For a file that ends in a pickle. */
enum wholeness pickle_check_end(int fd, uint64_t size);
/* `head` is the file's first nine bytes. */
enum wholeness safetensors_check(int fd, uint64_t size, const unsigned char *head);
enum wholeness zip_check(int fd, uint64_t size);
/* A checksum of the members' checksums, without Keras's notes of when and where it saved. */
bool zip_digest(int fd, uint64_t size, uint32_t *digest);

static inline uint64_t little_endian(const unsigned char *bytes, unsigned length)
{
    uint64_t value = 0;
    while (length--)
        value = value << 8 | bytes[length];
    return value;
}
