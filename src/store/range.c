#include "range.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tfsup/base/crc32c.h"

#define SMALLEST_PART ((uint64_t)8 << 20)
#define MOST_PARTS 1024
/* TLS hands over 16 KiB at most. Larger writes cost the page cache far less, and a disk or a mount fewer trips. */
#define CACHED_WRITE_BYTES ((size_t)128 << 10)
#define DIRECT_WRITE_BYTES ((size_t)1 << 20)
#define HUGE_PAGE_BYTES ((size_t)2 << 20)

void range_done(struct range *range)
{
    if (range->mapping)
        munmap(take_pointer(&range->mapping), 2 * HUGE_PAGE_BYTES);
    else
        free(range->buffer);
    range->buffer = NULL;
}

/*
 * A disk's request holds only so many scattered pages, often just under 1 MiB of them, but a huge page counts as one.
 * It is not from the heap, where the advice would outlast the buffer. Without it, make_room finds another.
 */
static void map_huge_buffer(struct range *range)
{
    char *mapping = mmap(NULL, 2 * HUGE_PAGE_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return;
    range->mapping = mapping;
    range->buffer = mapping + -(uintptr_t)mapping % HUGE_PAGE_BYTES;
    madvise(range->buffer, HUGE_PAGE_BYTES, MADV_HUGEPAGE);
}

uint64_t range_part_size(uint64_t file_size)
{
    return (file_size / (SMALLEST_PART * MOST_PARTS) + 1) * SMALLEST_PART;
}

static struct parallel_part *part_of(const struct range *range)
{
    return &range->step->file->parts[range->step->part];
}

uint64_t range_resume(struct range *range)
{
    /* An empty range cannot be asked for. */
    if (range->done == range->step->length) {
        range->done = 0;
        part_of(range)->crc32c = 0;
    }
    return range->done;
}

/* How many more bytes the buffer takes, which are no more than the part lacks. */
static size_t make_room(struct range *range)
{
    const struct parallel_step *step = range->step;
    bool direct = step->file->target.direct;
    size_t size = direct ? DIRECT_WRITE_BYTES : step->length < CACHED_WRITE_BYTES ? step->length : CACHED_WRITE_BYTES;
    if (range->mapping)
        size = HUGE_PAGE_BYTES;
    if (!range->buffer && !(range->buffer = direct ? aligned_alloc(TARGET_ALIGNMENT, size) : malloc(size)))
        abort();
    uint64_t left = step->length - range->done;
    return left < size - range->filled ? left : size - range->filled;
}

/* For so many bytes that were put into that room. */
static int note_filled(struct range *range, size_t length, struct err *err)
{
    const struct parallel_step *step = range->step;
    struct parallel_part *part = part_of(range);
    const char *bytes = range->buffer + range->filled;
    part->crc32c = crc32c_add(part->crc32c, bytes, length);
    block_hasher_add(&part->hasher, step->offset + range->done, bytes, length);
    range->done += length;
    range->filled += length;
    if (make_room(range))
        return 0;
    size_t filled = range->filled;
    range->filled = 0;
    return target_write(&step->file->target, range->buffer, filled, step->offset + range->done - filled, err);
}

int range_take(struct range *range, const char *bytes, size_t length, enum err_kind if_too_many, struct err *err)
{
    if (length > range->step->length - range->done)
        return err_of_kind(err, if_too_many, "the server sent more bytes than expected");
    for (size_t taken; length; bytes += taken, length -= taken) {
        taken = make_room(range);
        taken = length < taken ? length : taken;
        memcpy(range->buffer + range->filled, bytes, taken);
        if (note_filled(range, taken, err) < 0)
            return -1;
    }
    /* The disk works while later ranges arrive, so the caller's fsync has little left. */
    const struct parallel_step *step = range->step;
    bool ended = range->done == step->length && step->file->part_count > 1;
    return ended ? target_write_back(&step->file->target, step->offset, step->length, false, err) : 0;
}

enum http_verdict range_end(const struct range *range, struct err *err)
{
    if (range->done == range->step->length)
        return HTTP_DONE;
    err_set(err, "the reply ended early");
    return HTTP_RETRY;
}

int range_pull(struct store *store, const struct parallel_step *step,
               int (*read)(void *context, void *bytes, size_t length, uint64_t offset, struct err *err), void *context,
               struct err *err)
{
    auto_done(range_done) struct range range = {.step = step};
    /* Here a thread has one part at a time. Over HTTP it has eight, which would take too much memory. */
    if (step->file->target.direct && step->length >= HUGE_PAGE_BYTES)
        map_huge_buffer(&range);
    while (range.done < step->length) {
        size_t length = make_room(&range);
        if (store->config.cancel && *store->config.cancel)
            return err_of_kind(err, ERR_CANCELLED, "it was called off");
        if (read(context, range.buffer, length, step->offset + range.done, err) < 0 ||
            note_filled(&range, length, err) < 0)
            return -1;
        store_note_activity(store, length);
    }
    /* An fsync must never have gigabytes to do, with no sign of life. */
    return target_write_back(&step->file->target, step->offset, step->length, step->file->part_count > 1, err);
}
