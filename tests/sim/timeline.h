/* Tests that read as timelines. */
#pragma once

#include "plan.h"

struct timeline {
    const char *name;
    struct plan plan;
    /*
     * Lines that the trace must have, in this order: a time, which may be up to 250 ms early, and how the rest starts.
     * A line that starts with "never" must not be there at any time.
     */
    const char *lines;
    const char *codes; /* of the last task in each position; "-" for one that was killed */
};

/* Each ends with one that has no name. */
extern const struct timeline event_timelines[], rule_timelines[];

/* Prints why, if it fails. */
bool timeline_passes(const struct timeline *timeline);
