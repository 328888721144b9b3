#include "zip.h"

#include <stdlib.h>
#include <string.h>

enum { LIST_BYTES_MAX = 64 << 20 };

/* The record that ends a zip file is written last. It says where the list of members lies. */
static bool find_list(struct span *file, uint64_t *start, uint64_t *bytes)
{
    enum { END = 22, LOCATOR = 20, COMMENT_MAX = 65535 };
    unsigned char tail[LOCATOR + END + COMMENT_MAX];
    size_t length = file->size < sizeof tail ? (size_t)file->size : sizeof tail;
    if (length < END || !span_read(file, file->size - length, tail, length))
        return false;

    for (size_t at = length - END + 1; at--;) {
        const unsigned char *end = tail + at;
        if (end[0] != 'P' || memcmp(end, "PK\5\6", 4) != 0 || at + END + little_endian(end + 20, 2) != length)
            continue;
        /* A file that is cut where a member ends, which is a zip file itself, has an end whose offsets do not fit. */
        uint64_t list_end = file->size - length + at;
        *bytes = little_endian(end + 12, 4);
        *start = little_endian(end + 16, 4);
        if (at >= LOCATOR && memcmp(end - LOCATOR, "PK\6\7", 4) == 0) {
            unsigned char end64[56];
            list_end = little_endian(end - LOCATOR + 8, 8);
            if (!span_read(file, list_end, end64, sizeof end64) || memcmp(end64, "PK\6\6", 4) != 0)
                return false;
            *bytes = little_endian(end64 + 40, 8);
            *start = little_endian(end64 + 48, 8);
        }
        return *start <= list_end && *bytes == list_end - *start;
    }
    return false;
}

/* Past 4 GiB a number is all ones, and an extra field has it. */
static void widen(struct span *extra, uint64_t *const numbers[3])
{
    unsigned char bytes[8];
    for (uint64_t at = 0; span_read(extra, at, bytes, 4); at += 4 + little_endian(bytes + 2, 2)) {
        if (little_endian(bytes, 2) != 1)
            continue;
        for (size_t i = 0, used = 0; i < 3; i++)
            if (*numbers[i] == UINT32_MAX && span_read(extra, at + 4 + 8 * used++, bytes, 8))
                *numbers[i] = little_endian(bytes, 8);
        return;
    }
}

static int by_name(const void *a, const void *b)
{
    return strcmp(((const struct zip_member *)a)->name, ((const struct zip_member *)b)->name);
}

enum wholeness zip_open(struct zip *zip, struct span *file)
{
    uint64_t start, bytes;
    struct span list, extra;
    *zip = (struct zip){.file = file};
    if (!find_list(file, &start, &bytes) || !span_part(file, start, bytes, &list))
        return WHOLE_NO;
    if (bytes > LIST_BYTES_MAX)
        return WHOLE_UNKNOWN;

    for (uint64_t at = 0; at < list.size;) {
        unsigned char entry[46];
        if (!span_read(&list, at, entry, sizeof entry) || memcmp(entry, "PK\1\2", 4) != 0)
            return WHOLE_NO;
        size_t name_length = (size_t)little_endian(entry + 28, 2);
        uint64_t extra_length = little_endian(entry + 30, 2), unpacked = little_endian(entry + 24, 4);
        struct zip_member *member = ARRAY_ADD(zip->members, zip->count);
        *member = (struct zip_member){.name = mem_alloc(name_length + 1, 1),
                                      .header_at = little_endian(entry + 42, 4),
                                      .size = little_endian(entry + 20, 4),
                                      .compressed = little_endian(entry + 10, 2) || (entry[8] & 1)};
        at += sizeof entry;
        if (!span_read(&list, at, member->name, name_length) ||
            !span_part(&list, at + name_length, extra_length, &extra))
            return WHOLE_NO;
        if (unpacked == UINT32_MAX || member->size == UINT32_MAX || member->header_at == UINT32_MAX)
            widen(&extra, (uint64_t *const[]){&unpacked, &member->size, &member->header_at});
        at += name_length + extra_length + little_endian(entry + 32, 2);
    }
    if (zip->count)
        qsort(zip->members, zip->count, sizeof *zip->members, by_name);
    return WHOLE_YES;
}

void zip_done(struct zip *zip)
{
    for (size_t i = 0; i < zip->count; i++)
        free(zip->members[i].name);
    free(zip->members);
}

static int name_against_member(const void *name, const void *member)
{
    return strcmp(name, ((const struct zip_member *)member)->name);
}

const struct zip_member *zip_find(const struct zip *zip, const char *name)
{
    return zip->count ? bsearch(name, zip->members, zip->count, sizeof *zip->members, name_against_member) : NULL;
}

bool zip_bytes(const struct zip *zip, const struct zip_member *member, struct span *bytes)
{
    unsigned char header[30];
    if (!span_read(zip->file, member->header_at, header, sizeof header))
        return false;
    uint64_t start = member->header_at + sizeof header + little_endian(header + 26, 2) + little_endian(header + 28, 2);
    return span_part(zip->file, start, member->size, bytes);
}
