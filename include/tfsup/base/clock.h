/* Time, in milliseconds. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <time.h>

#include "tfsup/base/text.h"

#define CLOCK_NEVER INT64_MAX

int64_t clock_now_ms(void); /* monotonic */
int64_t clock_wall_ms(void);
void clock_sleep_ms(int64_t ms);

static inline int64_t clock_ms_of(struct timespec time)
{
    return (int64_t)time.tv_sec * 1000 + time.tv_nsec / 1000000;
}

/* A time after the year 2262 wraps round, and so still tells one version of a file from another. */
static inline int64_t clock_ns_of(struct timespec time)
{
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

/* The timeout to give poll() for a deadline on the monotonic clock. */
int clock_timeout(int64_t deadline_ms);

static inline int64_t clock_earlier(int64_t a, int64_t b)
{
    return a < b ? a : b;
}

/* For a pause that grows: `first_ms`, doubled so many times, and at most `most_ms`. */
static inline int64_t clock_doubled(int64_t first_ms, unsigned times, int64_t most_ms)
{
    return clock_earlier(first_ms << (times < 20 ? times : 20), most_ms);
}

/* "500ms", "30s", "1h30m", "1.5s" or bare seconds; at most ten years, so that sums cannot overflow. */
bool duration_parse(const char *text, int64_t *ms);
struct phrase duration_phrase(int64_t ms);
/* "2026-01-31T12:00:00.000Z" */
struct phrase clock_wall_phrase(int64_t wall_ms);
/* Reads "2026-01-31T12:00:00" as UTC, and returns what follows it, or NULL. Not for PID 1: it reads the zone's file. */
const char *clock_wall_parse(const char *text, int64_t *wall_ms);
