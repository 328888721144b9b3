#include "relay.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

enum { OUT, ERROR, OTHER, STREAMS };
enum { STALL_MS = 1000 };

static bool same_file(int a, int b)
{
    struct stat first, second;
    return fstat(a, &first) == 0 && fstat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

int relay_open(struct relay *relay, const char *task, bool is_error, struct err *err)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return err_sys(err, "make a pipe");
    fcntl(ends[0], F_SETFL, O_NONBLOCK);
    /* After 2>&1, two queues would mix their lines whenever a write is cut short. */
    bool apart = is_error && !same_file(relay->sinks[OUT].fd, relay->sinks[ERROR].fd);
    relay->streams[relay->count++] = (struct stream){.fd = ends[0],
                                                     .task = task,
                                                     .is_error = is_error,
                                                     .json = relay->json,
                                                     .sink = &relay->sinks[apart ? ERROR : OUT]};
    return ends[1];
}

int relay_init(struct relay *relay, size_t tasks, bool json, struct err *err)
{
    size_t streams = 1 + 2 * tasks;
    *relay = (struct relay){
        .sinks = {[OUT].fd = STDOUT_FILENO, [ERROR].fd = fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0)},
        .streams = mem_alloc(streams, sizeof *relay->streams),
        .ready = mem_alloc(STREAMS + streams, sizeof *relay->ready),
        .json = json,
    };
    if (relay->sinks[ERROR].fd < 0)
        return err_sys(err, "copy standard error");
    auto_close int log = relay_open(relay, NULL, true, err);
    if (log < 0)
        return -1;
    dup2(log, STDERR_FILENO);
    return 0;
}

void relay_forget(struct relay *relay)
{
    for (size_t i = 0; i < relay->count; i++)
        fd_close(&relay->streams[i].fd);
    fd_close(&relay->sinks[ERROR].fd);
}

void relay_done(struct relay *relay)
{
    if (!relay->streams)
        return;
    dup2(relay->sinks[ERROR].fd, STDERR_FILENO);
    relay_forget(relay);
    for (size_t i = 0; i < relay->count; i++)
        buf_done(&relay->streams[i].line);
    for (size_t i = 0; i < COUNT_OF(relay->sinks); i++)
        buf_done(&relay->sinks[i].queue);
    free(relay->streams);
    free(relay->ready);
}

static int64_t given_up_at(const struct relay *relay, const struct sink *sink)
{
    return relay->drops_unread && sink->queue.length ? sink->moved_ms + STALL_MS : CLOCK_NEVER;
}

static bool is_given_up(const struct relay *relay, const struct sink *sink)
{
    return clock_now_ms() >= given_up_at(relay, sink);
}

/* A full sink holds its tasks back, as a pipe of their own would. But a trainer that is stuck in print cannot save. */
static bool may_read(const struct relay *relay, const struct stream *stream)
{
    return !sink_is_full(stream->sink) || is_given_up(relay, stream->sink);
}

static void write_to(struct relay *relay, struct sink *sink)
{
    sink_write(sink);
    relay->reader_gone |= sink->error == EPIPE;
    if (sink->error && sink->error != EPIPE && !relay->warned) {
        relay->warned = true;
        log_warn("output is being lost: %s", strerror(sink->error));
    }
    sink->error = 0;
}

void relay_wait(struct relay *relay, int fd, int64_t deadline_ms)
{
    struct pollfd *ready = relay->ready;
    ready[OTHER] = (struct pollfd){.fd = fd, .events = POLLIN};
    for (size_t i = 0; i < COUNT_OF(relay->sinks); i++) {
        const struct sink *sink = &relay->sinks[i];
        ready[i] = (struct pollfd){.fd = sink->queue.length ? sink->fd : -1, .events = POLLOUT};
        if (!is_given_up(relay, sink))
            deadline_ms = clock_earlier(deadline_ms, given_up_at(relay, sink));
    }
    for (size_t i = 0; i < relay->count; i++) {
        const struct stream *stream = &relay->streams[i];
        ready[STREAMS + i] = (struct pollfd){.fd = may_read(relay, stream) ? stream->fd : -1, .events = POLLIN};
    }

    poll(ready, STREAMS + relay->count, clock_timeout(deadline_ms));

    for (size_t i = 0; i < COUNT_OF(relay->sinks); i++)
        if (ready[i].revents)
            write_to(relay, &relay->sinks[i]);
    for (size_t turn = 0, first = relay->first; turn < relay->count; turn++) {
        size_t i = (first + turn) % relay->count;
        struct stream *stream = &relay->streams[i];
        if (!ready[STREAMS + i].revents || !may_read(relay, stream))
            continue;
        stream_read(stream, sink_is_full(stream->sink));
        relay->first = i + 1;
    }
}

/* An empty pipe counts as ended, since a process that survived SIGKILL may hold it open. Our own log comes last. */
bool relay_has_more(struct relay *relay)
{
    bool more = false;
    for (size_t i = relay->count; i-- > 0;) {
        struct stream *stream = &relay->streams[i];
        if (stream->fd < 0 || is_given_up(relay, stream->sink))
            continue;
        while (!sink_is_full(stream->sink) && stream_read(stream, false))
            continue;
        if (stream->task && !sink_is_full(stream->sink))
            stream_end(stream);
    }
    for (size_t i = 0; i < COUNT_OF(relay->sinks); i++)
        more |= relay->sinks[i].queue.length && !is_given_up(relay, &relay->sinks[i]);
    return more;
}
