#include "progress_meter.h"

#include <sys/stat.h>

#include "tfsup/base/clock.h"

enum { REPORT_EVERY_MS = 50, TOUCH_EVERY_MS = 2000 };

static void report(const struct progress_meter *progress)
{
    if (progress->on_progress)
        progress->on_progress(progress->context, progress->done, progress->total);
}

void meter_tick(struct progress_meter *progress)
{
    int64_t now_ms = clock_now_ms();
    if (now_ms - progress->reported_ms >= REPORT_EVERY_MS) {
        progress->reported_ms = now_ms;
        report(progress);
    }
    if (progress->lock >= 0 && now_ms - progress->touched_ms >= TOUCH_EVERY_MS) {
        progress->touched_ms = now_ms;
        futimens(progress->lock, NULL);
    }
}

void meter_expect(struct progress_meter *progress, uint64_t total)
{
    if (progress->total)
        report(progress);
    progress->done = 0;
    progress->total = total;
    report(progress);
}

void meter_moved(void *context, uint64_t bytes)
{
    struct progress_meter *progress = context;
    /* Manifests and parts that are sent again count too, so the sum can pass the total. */
    progress->done = bytes < progress->total - progress->done ? progress->done + bytes : progress->total;
    meter_tick(progress);
}
