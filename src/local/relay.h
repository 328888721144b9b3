/* Carries the tasks' output, and our own log, to our standard output and error. */
#pragma once

#include <poll.h>

#include "stream.h"

struct relay {
    struct sink sinks[2];
    struct stream *streams;
    size_t count, first; /* reading starts at `first`, which goes round so that every task gets its turn */
    struct pollfd *ready;
    bool json, warned;
    bool drops_unread; /* the owner sets it: output that nobody reads is no longer waited for */
    bool reader_gone;  /* one of our outputs is a pipe that was closed */
};

/* Until relay_done, descriptor 2 leads into the relay, so that a log line never lands inside a task's. */
int relay_init(struct relay *relay, size_t tasks, bool json, struct err *err);
void relay_done(struct relay *relay);
/* Returns the writing end of a new stream. `task` must outlive the relay. */
int relay_open(struct relay *relay, const char *task, bool is_error, struct err *err);
/* In a child: closes the relay's descriptors. */
void relay_forget(struct relay *relay);

/* Waits until output can move, `fd` is readable or the deadline has come, and moves what can. */
void relay_wait(struct relay *relay, int fd, int64_t deadline_ms);
/* For when the writers have ended: whether there is more to read, or to write to a reader worth waiting for. */
bool relay_has_more(struct relay *relay);
