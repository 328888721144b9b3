#include "zip.h"

#include <stdlib.h>
#include <string.h>

enum { LIST_BYTES_MAX = 64 << 20 };
enum { END_BYTES = 22, LOCATOR_BYTES = 20, END64_BYTES = 56, HEADER_BYTES = 30 };

struct list {
    uint64_t start, bytes; /* as the archive has them */
    uint64_t base;         /* where in the file the archive begins */
};

/* False if the record at `at` ends no archive. */
static bool read_end(struct span *file, uint64_t at, const unsigned char *end, struct list *list)
{
    unsigned char locator[LOCATOR_BYTES], end64[END64_BYTES];
    *list = (struct list){.start = little_endian(end + 16, 4), .bytes = little_endian(end + 12, 4)};
    if (at >= sizeof locator + sizeof end64 && span_read(file, at - sizeof locator, locator, sizeof locator) &&
        memcmp(locator, "PK\6\7", 4) == 0) {
        at -= sizeof locator + sizeof end64;
        /* Only a record of unusual length needs the locator's offset, which counts from the archive's start. */
        if (!SPAN_HAS(file, at, "PK\6\6"))
            at = little_endian(locator + 8, 8);
        if (!span_read(file, at, end64, sizeof end64) || memcmp(end64, "PK\6\6", 4) != 0)
            return false;
        *list = (struct list){.start = little_endian(end64 + 48, 8), .bytes = little_endian(end64 + 40, 8)};
    }
    if (list->start > at || list->bytes > at - list->start)
        return false;
    list->base = at - list->start - list->bytes;
    return SPAN_HAS(file, list->base, ZIP_SIGNATURE);
}

/* Whether a member's header ends there. */
static bool begins_member(struct span *file, uint64_t at)
{
    unsigned char before[8192];
    size_t length = at < sizeof before ? (size_t)at : sizeof before;
    if (!span_read(file, at - length, before, length))
        return true;
    for (size_t i = 0; i + HEADER_BYTES <= length; i++)
        if (memcmp(before + i, ZIP_SIGNATURE, 4) == 0 &&
            i + HEADER_BYTES + little_endian(before + i + 26, 2) + little_endian(before + i + 28, 2) == length)
            return true;
    return false;
}

/*
 * The record that ends a zip file is written last, and says where the list of members lies. WHOLE_UNKNOWN if the file
 * is more than one archive: PyTorch's distributed checkpoints are many in a row, and tools add padding or a digest.
 */
static enum wholeness find_list(struct span *file, struct list *list)
{
    unsigned char tail[END_BYTES + UINT16_MAX];
    size_t length = file->size < sizeof tail ? (size_t)file->size : sizeof tail;
    if (length < END_BYTES || !span_read(file, file->size - length, tail, length))
        return WHOLE_NO;

    for (size_t at = length - END_BYTES + 1; at--;) {
        const unsigned char *end = tail + at;
        if (end[0] != 'P' || memcmp(end, "PK\5\6", 4) != 0)
            continue;
        size_t after = at + END_BYTES + (size_t)little_endian(end + 20, 2);
        if (after > length || !read_end(file, file->size - length + at, end, list))
            continue;
        /* A file can be cut just where a member ends that is a zip file itself. */
        if (after == length)
            return !list->base ? WHOLE_YES : begins_member(file, list->base) ? WHOLE_NO : WHOLE_UNKNOWN;
        if (!list->base)
            return memcmp(tail + after, ZIP_SIGNATURE, length - after < 4 ? length - after : 4) == 0 ? WHOLE_NO
                                                                                                     : WHOLE_UNKNOWN;
    }
    return WHOLE_NO;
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
    struct list found;
    struct span list, extra;
    *zip = (struct zip){.file = file};
    enum wholeness whole = find_list(file, &found);
    if (whole != WHOLE_YES)
        return whole;
    if (!span_part(file, found.start, found.bytes, &list))
        return WHOLE_NO;
    if (found.bytes > LIST_BYTES_MAX)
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
    unsigned char header[HEADER_BYTES];
    if (!span_read(zip->file, member->header_at, header, sizeof header))
        return false;
    uint64_t start = member->header_at + sizeof header + little_endian(header + 26, 2) + little_endian(header + 28, 2);
    return span_part(zip->file, start, member->size, bytes);
}
