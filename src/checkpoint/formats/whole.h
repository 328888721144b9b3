/* Tells from a model file's own headers whether its writer got to the end. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

enum wholeness {
    WHOLE_UNKNOWN, /* its format does not say */
    WHOLE_YES,
    WHOLE_NO,
};

enum wholeness whole_check(int fd, const char *name, uint64_t size);

/* For a zip file, a checksum of its members' checksums, without Keras's notes of when and where it saved. */
bool whole_zip_digest(int fd, uint64_t size, uint32_t *digest);

/* For files that start with these formats' signatures. */
enum wholeness whole_check_npy(int fd, uint64_t size);
enum wholeness whole_check_pickle(int fd, uint64_t size);
