#include "range.h"

#include <fcntl.h>

#include "tfsup/base/crc32c.h"

#define SMALLEST_PART ((uint64_t)8 << 20)
#define MOST_PARTS 1024
#define WRITE_BYTES ((size_t)64 << 10)

void range_done(struct range *range)
{
    buf_done(&range->unwritten);
}

uint64_t range_part_size(uint64_t file_size)
{
    return (file_size / (SMALLEST_PART * MOST_PARTS) + 1) * SMALLEST_PART;
}

static uint32_t *crc_of(const struct range *range)
{
    return &range->step->file->parts[range->step->part].crc32c;
}

uint64_t range_resume(struct range *range)
{
    /* An empty range cannot be asked for. */
    if (range->done == range->step->length) {
        range->done = 0;
        *crc_of(range) = 0;
    }
    return range->done;
}

/* TLS hands over 16 KiB at most. Large aligned writes cost the page cache far less, and network mounts fewer trips. */
int range_take(struct range *range, const char *bytes, size_t length, enum err_kind if_too_many, struct err *err)
{
    const struct parallel_step *step = range->step;
    struct buf *unwritten = &range->unwritten;

    if (length > step->length - range->done)
        return err_of_kind(err, if_too_many, "the server sent more bytes than expected");
    *crc_of(range) = crc32c_add(*crc_of(range), bytes, length);
    block_hasher_add(&step->file->parts[step->part].hasher, step->offset + range->done, bytes, length);
    for (size_t taken; length; bytes += taken, length -= taken) {
        taken = length < WRITE_BYTES - unwritten->length ? length : WRITE_BYTES - unwritten->length;
        if (!unwritten->data)
            buf_reserve(unwritten, step->length < WRITE_BYTES ? step->length : WRITE_BYTES);
        buf_add(unwritten, bytes, taken);
        range->done += taken;
        if (unwritten->length < WRITE_BYTES && range->done < step->length)
            continue;
        uint64_t offset = step->offset + range->done - unwritten->length;
        if (local_write(step->file->fd, unwritten->data, unwritten->length, offset, err) < 0)
            return -1;
        buf_clear(unwritten);
    }
    return 0;
}

enum http_verdict range_end(const struct range *range, struct err *err)
{
    const struct parallel_step *step = range->step;
    if (range->done < step->length) {
        err_set(err, "the reply ended early");
        return HTTP_RETRY;
    }
    /* The disk works while later ranges arrive, so the caller's fsync has little left. It also reports any error. */
    if (step->file->part_count > 1 && step->file->fd != STORE_DISCARD)
        sync_file_range(step->file->fd, (off_t)step->offset, (off_t)step->length, SYNC_FILE_RANGE_WRITE);
    return HTTP_DONE;
}
