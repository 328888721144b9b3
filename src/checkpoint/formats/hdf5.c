/* HDF5 files. The superblock learns the file's length when the file is flushed or closed. */
#include <string.h>

#include "formats.h"

static bool superblock_is_final(const unsigned char *block, uint64_t size)
{
    size_t version = block[8];
    size_t width = version < 2 ? block[13] : block[9];
    size_t addresses = version == 0 ? 24 : version == 1 ? 28 : 12;
    if (version > 3 || width > 8)
        return true; /* a layout that we cannot judge */
    if (version == 3 && (block[11] & 1))
        return false; /* still marked as open for writing */
    uint64_t end = little_endian(block + addresses + 2 * width, (unsigned)width);
    uint64_t root = little_endian(block + addresses + (version < 2 ? 5 : 3) * width, (unsigned)width);
    return end == size && root < size;
}

enum wholeness hdf5_check(struct span *file)
{
    unsigned char block[96];
    /* A block of the user's may come first. */
    for (uint64_t at = 0; span_read(file, at, block, sizeof block); at = at ? 2 * at : 512)
        if (memcmp(block, HDF5_SIGNATURE, 8) == 0)
            return superblock_is_final(block, file->size) ? WHOLE_YES : WHOLE_NO;
    return WHOLE_NO;
}
