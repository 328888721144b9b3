/* NumPy arrays, alone or in a zip file. They can be shown to be cut short, but not to be finished. */
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/text.h"
#include "zip.h"

enum { NPY_HEADER_MAX = 65536 };

/* Of "2, 3)". */
static double product_of(const char *numbers)
{
    double product = 1;
    for (char *end; *numbers >= '0' && *numbers <= '9'; numbers = end + strspn(end, "L, "))
        product *= (double)strtoull(numbers, &end, 10);
    return product;
}

/* Of '<f4', with its quotes; 0 for anything else. */
static double element_bytes(const char *type)
{
    if (type[0] != '\'' || !type[1] || !strchr("<>|", type[1]) || !type[2])
        return 0;
    return (double)strtoull(type + 3, NULL, 10) * (type[2] == 'U' ? 4 : 1);
}

/* At least, for [('a', '<f4'), ('b', '<i8', (2, 3))]: a repeated record within it counts once. */
static double record_bytes(const char *fields)
{
    double bytes = 0;
    if (strstr(fields, "], (0"))
        return 0;
    for (const char *at = fields; (at = strstr(at + 1, "', '"));) {
        const char *end = strchr(at + 4, '\''), *shape = end ? text_after(end, "', (") : NULL;
        bytes += element_bytes(at + 3) * (shape ? product_of(shape) : 1);
    }
    return bytes;
}

/* The header is Python text, like {'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), } */
enum wholeness numpy_check(struct span *file)
{
    unsigned char head[12];
    if (!span_read(file, 0, head, sizeof head))
        return WHOLE_NO;
    uint64_t start = head[6] == 1 ? 10 : 12, length = little_endian(head + 8, (unsigned)start - 8);
    if (length > NPY_HEADER_MAX)
        return WHOLE_UNKNOWN;
    auto_free char *header = mem_alloc((size_t)length + 1, 1);
    struct span data;
    if (!span_read(file, start, header, (size_t)length) ||
        !span_part(file, start + length, file->size - start - length, &data))
        return WHOLE_NO;

    const char *type = text_after(header, "{'descr': ");
    char *shape = strstr(header, "'shape': (");
    if (!type || !shape)
        return WHOLE_UNKNOWN;
    if (strstr(header, "'|O'"))
        return data.size ? pickle_check(&data) : WHOLE_NO;
    double bytes = (*type == '[' ? record_bytes(type) : element_bytes(type)) * product_of(strchr(shape, '(') + 1);
    return bytes > (double)data.size ? WHOLE_NO : WHOLE_UNKNOWN;
}

/* numpy.savez leaves the array that it was writing as its last member. */
bool numpy_abandoned(struct zip *zip)
{
    const struct zip_member *last = NULL;
    struct span bytes;
    for (size_t i = 0; i < zip->count; i++) {
        if (!text_ends_with(zip->members[i].name, ".npy"))
            return false;
        if (!last || zip->members[i].header_at > last->header_at)
            last = &zip->members[i];
    }
    return last && !last->compressed && zip_bytes(zip, last, &bytes) &&
           (!bytes.size || (SPAN_HAS(&bytes, 0, NUMPY_SIGNATURE) && numpy_check(&bytes) == WHOLE_NO));
}
