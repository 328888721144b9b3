#include "span.h"

#include <assert.h>
#include <string.h>

void span_init(struct span *span, int fd, uint64_t size, struct progress_meter *progress)
{
    span->fd = fd;
    span->size = size;
    span->progress = progress;
    span->start = span->held_at = span->held = 0;
}

bool span_part(const struct span *whole, uint64_t offset, uint64_t size, struct span *part)
{
    if (offset > whole->size || size > whole->size - offset)
        return false;
    span_init(part, whole->fd, size, whole->progress);
    part->start = whole->start + offset;
    return true;
}

bool span_read(struct span *span, uint64_t offset, void *bytes, size_t length)
{
    if (offset > span->size || length > span->size - offset)
        return false;
    if (offset < span->held_at || offset + length > span->held_at + span->held) {
        meter_tick(span->progress);
        if (length > sizeof span->window)
            return tree_read(span->fd, span->start + offset, bytes, length) == 0;
        size_t step = span->size - offset < sizeof span->window ? (size_t)(span->size - offset) : sizeof span->window;
        span->held = 0;
        if (tree_read(span->fd, span->start + offset, span->window, step) < 0)
            return false;
        span->held_at = offset;
        span->held = step;
    }
    memcpy(bytes, span->window + (offset - span->held_at), length);
    return true;
}

bool span_has(struct span *span, uint64_t offset, const char *bytes, size_t length)
{
    char found[32];
    assert(length <= sizeof found);
    return span_read(span, offset, found, length) && memcmp(found, bytes, length) == 0;
}
