/* Runs calls that block, such as DNS, on threads of their own, so that heartbeats keep flowing. */
#pragma once

#include <event2/event.h>

#include "tfsup/base/err.h"

struct background;

struct background *background_new(struct event_base *base, struct err *err);
/* `work` runs on a new thread, and must not log. `done` then runs in the loop, and never inside this call. */
void background_run(struct background *background, void (*work)(void *job), void (*done)(void *job), void *job);

/* Sets a timer; CLOCK_NEVER clears it. */
void timer_at(struct event *timer, int64_t deadline_ms);
