/* The helpers that keep the lines of several trainers apart: one for standard output, and one for standard error. */
#include <sys/prctl.h>
#include <unistd.h>

#include "wiring.h"

enum { DRAIN_MS = 2000 };

static struct relay_end *end_of(struct helper *helper)
{
    struct supervisor *sup = helper->context;
    return &sup->relays[helper != &sup->relays[0].helper];
}

static int helper_main(struct helper *helper, struct channel *supervisor)
{
    prctl(PR_SET_PDEATHSIG, 0); /* a slow reader may need it for longer than we live */
    if (!outlet_serve(&end_of(helper)->outlet, supervisor->fd)) {
        log_flush(1000);
        channel_send_wait(supervisor, 0, NULL);
    }
    return 0;
}

/* Our own output takes no more, so the trainers get their SIGPIPE. */
static bool on_message(struct helper *helper, struct message *message)
{
    (void)message;
    helper_stop(helper);
    outlet_break(&end_of(helper)->outlet);
    return true;
}

static void on_lost(struct helper *helper, const char *how)
{
    log_warn("the relay of the trainers' output %s; starting another", how);
    helper->restarts = true;
}

static const struct helper_kind relay_helper = {
    .name = "relay", .main = helper_main, .on_message = on_message, .on_lost = on_lost};

void relays_init(struct supervisor *sup)
{
    for (int i = 0; i < OUTLET_COUNT; i++) {
        init_add_helper(&sup->init, &sup->relays[i].helper, &relay_helper, sup);
        sup->relays[i].outlet.fd = STDOUT_FILENO + i;
    }
}

int relays_open(struct supervisor *sup, struct ranks *ranks, struct err *err)
{
    /* Where both lead to one place, one relay keeps each trainer's lines in their order. */
    int count = outlets_are_one() ? 1 : OUTLET_COUNT;
    for (int i = 0; i < count; i++) {
        struct relay_end *relay = &sup->relays[i];
        if (relay->outlet.count >= ranks->count)
            continue;
        helper_stop(&relay->helper);
        int result = outlet_open(&relay->outlet, ranks->count, err);
        relay->helper.ends = relay->outlet.ends;
        relay->helper.end_count = 2 * (size_t)relay->outlet.count;
        helper_start(&sup->init, &relay->helper);
        if (result < 0)
            return -1;
    }
    for (int i = 0; i < OUTLET_COUNT; i++)
        ranks->outlets[i] = &sup->relays[i % count].outlet;
    return 0;
}

void relays_drain(struct supervisor *sup)
{
    int64_t deadline_ms = clock_now_ms() + DRAIN_MS;
    for (struct relay_end *relay = sup->relays; relay < sup->relays + OUTLET_COUNT; relay++) {
        struct helper *helper = &relay->helper;
        if (helper->ended)
            helper_stop(helper);
        if (relay->outlet.count && !relay->outlet.broken)
            helper_start(&sup->init, helper);
        channel_done(&helper->channel);
        if (helper->pid)
            child_await(helper->pid, deadline_ms);
        helper->pid = 0;
        helper->end_count = 0;
        outlet_done(&relay->outlet);
    }
}
