/* Signs of life during long work: for the caller, and for tasks that wait for the directory's lock. */
#pragma once

#include <stdint.h>

struct progress_meter {
    void (*on_progress)(void *context, uint64_t done, uint64_t total);
    void *context;
    uint64_t done, total;
    int lock; /* touched now and then; -1 if none is held */
    int64_t reported_ms, touched_ms;
};

/* Cheap enough to call for every file. */
void meter_tick(struct progress_meter *progress);
/* Starts a transfer of this many bytes; 0 ends it. */
void meter_expect(struct progress_meter *progress, uint64_t total);
/* A store's on_activity, with the meter as its context. */
void meter_moved(void *context, uint64_t bytes);
