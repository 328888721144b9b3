#include "sampler.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "tfsup/base/clock.h"
#include "tfsup/init.h"

enum { SAMPLE_TAKEN, SAMPLE_FAILED };

static void take_sample(const struct sampler *sampler, const struct subject *subject, int fd)
{
    char name[16];
    snprintf(name, sizeof name, "tfsup-%s", sampler->name);
    prctl(PR_SET_NAME, name);
    signal(SIGCHLD, SIG_DFL);

    auto_free void *measure = mem_alloc(1, sampler->size);
    auto_buf struct buf body = {0};
    auto_done(channel_done) struct channel helper;
    struct err err;
    channel_init(&helper, fd);
    bool taken = sampler->measure(subject, measure, &err) == 0;
    if (taken)
        buf_add(&body, measure, sampler->size);
    else
        wire_put_err(&body, &err);
    channel_send_wait(&helper, taken ? SAMPLE_TAKEN : SAMPLE_FAILED, &body);

    /* A probe that is stuck in a driver must get no successor, and must not fall to PID 1 and pass for the trainer. */
    while (wait(NULL) > 0)
        continue;
}

static void conclude(struct sampler *sampler, const void *measure, const struct err *err)
{
    sampler->answered = true;
    sampler->since_ms = clock_now_ms();
    sampler->fresh_until_ms = sampler->since_ms + sampler->keep_ms;
    sampler->on_result(sampler->context, measure, err);
}

static void on_readable(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct sampler *sampler = context;
    struct message message;
    struct err err;

    channel_pump(&sampler->child);
    if (channel_take(&sampler->child, &message)) {
        bool taken = message.type == SAMPLE_TAKEN && message.body.left == sampler->size;
        if (!taken)
            wire_err(&message.body, &err);
        conclude(sampler, taken ? message.body.at : NULL, &err);
    }
    if (!sampler->child.closed)
        return;
    sampler_done(sampler);
    if (!sampler->answered) {
        err_set(&err, "its process ended without an answer");
        conclude(sampler, NULL, &err);
    }
}

static int start_child(struct sampler *sampler, struct event_base *base, const struct subject *subject, struct err *err)
{
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0)
        return err_sys(err, "make a channel");
    auto_close int theirs = ends[1];
    channel_init(&sampler->child, ends[0]);
    sampler->readable = event_new(base, ends[0], EV_READ | EV_PERSIST, on_readable, sampler);
    if (!sampler->readable) {
        channel_done(&sampler->child);
        return err_sys(err, "poll a channel");
    }

    setsid();                 /* without /proc, only our session tells PID 1 that the child is not the trainer's */
    signal(SIGCHLD, SIG_IGN); /* the kernel reaps, and the channel's end tells that the child is gone */
    pid_t pid = event_add(sampler->readable, NULL) < 0 ? -1 : init_fork_apart(theirs);
    if (pid == 0) {
        take_sample(sampler, subject, theirs);
        _exit(0);
    }
    return pid < 0 ? err_sys(err, "start its process") : 0;
}

void sampler_start(struct sampler *sampler, struct event_base *base, const struct subject *subject)
{
    struct err err;
    if (sampler->readable || clock_now_ms() < sampler->fresh_until_ms)
        return;
    sampler->since_ms = clock_now_ms();
    sampler->answered = false;
    if (start_child(sampler, base, subject, &err) < 0) {
        sampler_done(sampler);
        conclude(sampler, NULL, &err);
    }
}

int64_t sampler_wait_ms(const struct sampler *sampler)
{
    return sampler->readable && !sampler->answered ? sampler->since_ms + SAMPLE_WAIT_MS - clock_now_ms() : 0;
}

bool sampler_is_stuck(const struct sampler *sampler)
{
    return sampler->readable && clock_now_ms() >= sampler->since_ms + SAMPLE_LIMIT_MS;
}

void sampler_done(struct sampler *sampler)
{
    if (!sampler->readable)
        return;
    event_free(sampler->readable);
    sampler->readable = NULL;
    channel_done(&sampler->child);
}
