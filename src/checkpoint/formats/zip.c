/* Zip files, as Keras, PyTorch and NumPy write them. */
#include <string.h>

#include "formats.h"
#include "tfsup/base/crc32c.h"

/* The record that ends a zip file is written last. It says where the list of members starts. */
static bool zip_is_whole(int fd, uint64_t size, uint64_t *list)
{
    enum { END = 22, LOCATOR = 20, COMMENT_MAX = 65535 };
    unsigned char tail[LOCATOR + END + COMMENT_MAX];
    size_t length = size < sizeof tail ? (size_t)size : sizeof tail;
    if (length < END || tree_read(fd, size - length, tail, length) < 0)
        return false;

    for (size_t at = length - END + 1; at--;) {
        const unsigned char *end = tail + at;
        if (memcmp(end, "PK\5\6", 4) != 0 || at + END + little_endian(end + 20, 2) != length)
            continue;
        bool zip64 = at >= LOCATOR && memcmp(end - LOCATOR, "PK\6\7", 4) == 0;
        unsigned char start[8];
        *list = little_endian(end + 16, 4);
        if (zip64 && tree_read(fd, little_endian(end - LOCATOR + 8, 8) + 48, start, sizeof start) == 0)
            *list = little_endian(start, 8);
        return zip64 || little_endian(end + 12, 4) + little_endian(end + 16, 4) == size - length + at;
    }
    return false;
}

enum wholeness zip_check(int fd, uint64_t size)
{
    return zip_is_whole(fd, size, &(uint64_t){0}) ? WHOLE_YES : WHOLE_NO;
}

bool zip_digest(int fd, uint64_t size, uint32_t *digest)
{
    unsigned char entry[46];
    uint64_t at;
    bool any = false;
    if (!zip_is_whole(fd, size, &at))
        return false;
    for (*digest = 0; tree_read(fd, at, entry, sizeof entry) == 0 && memcmp(entry, "PK\1\2", 4) == 0;) {
        size_t length = (size_t)little_endian(entry + 28, 2);
        auto_free char *name = mem_alloc(length + 1, 1);
        if (tree_read(fd, at + sizeof entry, name, length) < 0)
            return false;
        /* The first holds a date, the second the addresses of Python objects. */
        if (strcmp(name, "metadata.json") != 0 && strcmp(name, "config.json") != 0) {
            *digest = crc32c_add(crc32c_add(*digest, name, length), entry + 16, 4);
            any = true;
        }
        at += sizeof entry + length + little_endian(entry + 30, 2) + little_endian(entry + 32, 2);
    }
    return any;
}
