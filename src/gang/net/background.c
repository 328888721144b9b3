#include "background.h"

#include <fcntl.h>
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/fs.h"

/* It lives as long as the process, since a thread may be stuck on a mount for ever. */
struct background {
    int finished[2]; /* a pipe that carries each finished call */
};

struct call {
    void (*work)(void *job), (*done)(void *job);
    void *job;
    int finished;
};

static void *run_call(void *context)
{
    auto_free struct call *call = context;
    call->work(call->job);
    if (fs_write_all(call->finished, call, sizeof *call) < 0)
        abort();
    return NULL;
}

static void on_finished(evutil_socket_t fd, short what, void *context)
{
    (void)what, (void)context;
    struct call call;
    if (read(fd, &call, sizeof call) == sizeof call)
        call.done(call.job);
}

struct background *background_new(struct event_base *base, struct err *err)
{
    auto_free struct background *background = mem_alloc(1, sizeof *background);
    if (pipe2(background->finished, O_CLOEXEC) < 0) {
        err_sys(err, "pipe");
        return NULL;
    }
    event_add(event_new(base, background->finished[0], EV_READ | EV_PERSIST, on_finished, NULL), NULL);
    return take_pointer(&background);
}

void background_run(struct background *background, void (*work)(void *job), void (*done)(void *job), void *job)
{
    struct call *call = mem_alloc(1, sizeof *call);
    *call = (struct call){.work = work, .done = done, .job = job, .finished = background->finished[1]};

    pthread_t thread;
    if (pthread_create(&thread, NULL, run_call, call) == 0)
        pthread_detach(thread);
    else
        run_call(call); /* at the limit of processes, late is better than never */
}

void timer_at(struct event *timer, int64_t deadline_ms)
{
    int ms = clock_timeout(deadline_ms);
    if (ms < 0)
        event_del(timer);
    else
        event_add(timer, &(struct timeval){.tv_sec = ms / 1000, .tv_usec = ms % 1000 * 1000L});
}
