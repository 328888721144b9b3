#include "formats.h"

#include <string.h>

#include "tfsup/base/text.h"

enum wholeness format_check(int fd, const char *name, uint64_t size)
{
    unsigned char head[9] = {0};
    if (!size || tree_read(fd, 0, head, size < sizeof head ? (size_t)size : sizeof head) < 0)
        return WHOLE_NO;
    if (memcmp(head, "PK\3\4", 4) == 0)
        return zip_check(fd, size);
    /* Before Keras 3, a .keras file could be HDF5. */
    if (memcmp(head, HDF5_SIGNATURE, 8) == 0 || text_ends_with(name, ".keras") || text_ends_with(name, ".h5") ||
        text_ends_with(name, ".h5.bkp") || text_ends_with(name, ".hdf5"))
        return hdf5_check(fd, size);
    if (text_ends_with(name, ".json") && size <= JSON_BYTES_MAX)
        return json_check(fd, size);
    if (text_ends_with(name, ".safetensors"))
        return safetensors_check(fd, size, head);
    if (memcmp(head, "\x93NUMPY", 6) == 0)
        return numpy_check(fd, size);
    return head[0] == 0x80 && head[1] >= 2 && head[1] <= 5 ? pickle_check(fd, size) : WHOLE_UNKNOWN;
}
