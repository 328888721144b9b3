/*
 * The listener and its clients, on libevent's loop. Its own HTTP server is not used: in 2.1 that can neither cap the
 * connections nor limit a request's total time, so idle or dripping clients could lock out a liveness probe.
 */
#pragma once

#include <event2/event.h>
#include <sys/queue.h>

#include "tfsup/base/err.h"
#include "tfsup/base/status.h"

struct samples;

struct health_server {
    struct event_base *base;
    struct event *accepting, *resuming;
    TAILQ_HEAD(, client) clients; /* oldest first */
    size_t count, capacity;
    void (*need_status)(void *context); /* a request now waits for health_server_answer() */
    void *context;
    const struct samples *samples;
};

/* The caller has set `base`, `need_status`, `context` and `samples`, and keeps `listener`. */
int health_server_init(struct health_server *server, int listener, struct err *err);
void health_server_done(struct health_server *server);
/*
 * Answers the waiting requests. NULL means that the supervisor gave no status. True if some are scrapes, which go on
 * waiting until health_server_sampled().
 */
bool health_server_answer(struct health_server *server, const struct task_status *status);
void health_server_sampled(struct health_server *server);

static inline struct timeval health_timeval(int ms)
{
    return (struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000};
}
