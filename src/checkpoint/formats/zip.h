/* The list of a zip file's members. */
#pragma once

#include "formats.h"

struct zip_member {
    char *name;
    uint64_t header_at, size; /* as it lies in the file */
    bool compressed;
};

struct zip {
    struct span *file;
    struct zip_member *members; /* sorted by name */
    size_t count;
};

/*
 * WHOLE_YES if the file has its end and a list that can be read. WHOLE_UNKNOWN, with no members, if that list is too
 * long to hold, or the file is more than one archive.
 */
enum wholeness zip_open(struct zip *zip, struct span *file);
void zip_done(struct zip *zip);
const struct zip_member *zip_find(const struct zip *zip, const char *name);
/* The member's bytes, compressed or not. False if they lie outside the file. */
bool zip_bytes(const struct zip *zip, const struct zip_member *member, struct span *bytes);
