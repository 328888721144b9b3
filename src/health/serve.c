/* The helper's loop, and its side of the channel to PID 1. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "samples.h"
#include "server.h"
#include "tfsup/base/log.h"
#include "tfsup/health.h"

enum { PATIENCE_MS = 2000 };

struct helper {
    struct health_server server;
    struct samples samples;
    struct channel *supervisor;
    struct event *readable, *writable, *patience;
    bool asked; /* one question at a time, so that no number of clients makes much work for PID 1 */
    uint64_t asked_ms;
};

static void follow_channel(struct helper *helper)
{
    if (helper->supervisor->closed)
        event_base_loopbreak(helper->server.base);
    else if (channel_events(helper->supervisor) & POLLOUT)
        event_add(helper->writable, NULL);
}

static void need_status(void *context)
{
    struct helper *helper = context;
    struct timeval patience = health_timeval(PATIENCE_MS);

    if (!evtimer_pending(helper->patience, NULL))
        evtimer_add(helper->patience, &patience);
    if (helper->asked)
        return;
    helper->asked = true;
    helper->asked_ms = usage_now_ms();
    channel_send(helper->supervisor, HEALTH_ASK, NULL);
    follow_channel(helper);
}

static void on_silence(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct helper *helper = context;
    health_server_answer(&helper->server, NULL);
}

static void on_channel(evutil_socket_t fd, short events, void *context)
{
    (void)fd, (void)events;
    struct helper *helper = context;
    struct message message;

    channel_pump(helper->supervisor);
    while (channel_take(helper->supervisor, &message)) {
        struct task_status status;
        bool valid = message.type == HEALTH_STATUS && task_status_decode(&message.body, &status);
        helper->asked = false;
        evtimer_del(helper->patience);
        if (health_server_answer(&helper->server, valid ? &status : NULL))
            samples_refresh(
                &helper->samples,
                &(struct subject){.status = &status, .supervisor = getppid(), .asked_ms = helper->asked_ms});
    }
    follow_channel(helper);
}

static void on_samples(void *context)
{
    struct helper *helper = context;
    health_server_sampled(&helper->server);
}

static void on_library_log(int severity, const char *text)
{
    log_write(severity >= EVENT_LOG_WARN ? LOG_LEVEL_WARN : LOG_LEVEL_DEBUG, "health: %s", text);
}

static struct event_base *loop_new(void)
{
    struct event_config *config = event_config_new();
    if (!config)
        return NULL;
    /* EVENT_* variables are meant for the trainer. */
    event_config_set_flag(config, EVENT_BASE_FLAG_NOLOCK | EVENT_BASE_FLAG_IGNORE_ENV);
    struct event_base *base = event_base_new_with_config(config);
    event_config_free(config);
    return base;
}

static int helper_init(struct helper *helper, int listener, struct err *err)
{
    struct event_base *base = loop_new();
    if (!base)
        return err_sys(err, "make an event loop");
    helper->server = (struct health_server){
        .base = base, .need_status = need_status, .context = helper, .samples = &helper->samples};
    helper->samples = (struct samples){.base = base, .on_ready = on_samples, .context = helper};
    helper->readable = event_new(base, helper->supervisor->fd, EV_READ | EV_PERSIST, on_channel, helper);
    helper->writable = event_new(base, helper->supervisor->fd, EV_WRITE, on_channel, helper);
    helper->patience = evtimer_new(base, on_silence, helper);
    if (!helper->readable || !helper->writable || !helper->patience || event_add(helper->readable, NULL) < 0)
        return err_sys(err, "poll the supervisor's channel");
    if (samples_init(&helper->samples, err) < 0)
        return -1;
    return health_server_init(&helper->server, listener, err);
}

static void helper_done(struct helper *helper)
{
    struct event *events[] = {helper->readable, helper->writable, helper->patience};

    health_server_done(&helper->server);
    samples_done(&helper->samples);
    for (size_t i = 0; i < COUNT_OF(events); i++)
        if (events[i])
            event_free(events[i]);
    if (helper->server.base)
        event_base_free(helper->server.base);
}

int health_serve(int listener, struct channel *supervisor)
{
    auto_done(helper_done) struct helper helper = {.supervisor = supervisor};
    struct err err;

    event_set_log_callback(on_library_log);
    int result = helper_init(&helper, listener, &err);
    if (result == 0 && event_base_dispatch(helper.server.base) < 0)
        result = err_sys(&err, "wait for requests");
    if (result == 0)
        return EXIT_SUCCESS;
    err_wrap(&err, "the health endpoints cannot be served");
    log_err(LOG_LEVEL_WARN, &err);
    return EXIT_FAILURE;
}
