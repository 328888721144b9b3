/* NumPy arrays. They can be shown to be cut short, but not to be finished. */
#include <stdlib.h>
#include <string.h>

#include "formats.h"
#include "tfsup/base/text.h"

enum { NPY_HEADER_MAX = 65536 };

/* The header is Python text, like {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
enum wholeness numpy_check(int fd, uint64_t size)
{
    unsigned char head[12];
    if (tree_read(fd, 0, head, sizeof head) < 0)
        return WHOLE_NO;
    uint64_t start = head[6] == 1 ? 10 : 12, length = little_endian(head + 8, (unsigned)start - 8);
    if (length > NPY_HEADER_MAX)
        return WHOLE_UNKNOWN;
    auto_free char *header = mem_alloc((size_t)length + 1, 1);
    if (tree_read(fd, start, header, (size_t)length) < 0)
        return WHOLE_NO;

    const char *type = text_after(header, "{'descr': '");
    char *at = strstr(header, "'shape': (");
    if (!type || !at || !type[0] || !type[1])
        return WHOLE_UNKNOWN;
    if (type[1] == 'O')
        return pickle_check_end(fd, size);
    double bytes = (double)strtoull(type + 2, NULL, 10) * (type[1] == 'U' ? 4 : 1);
    for (at = strchr(at, '(') + 1; *at >= '0' && *at <= '9'; at += strspn(at, "L, "))
        bytes *= (double)strtoull(at, &at, 10);
    return bytes > (double)(size - start - length) ? WHOLE_NO : WHOLE_UNKNOWN;
}
