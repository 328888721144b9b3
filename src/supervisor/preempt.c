/* --watch-preemption: the helper that waits for the cloud's notice. Nothing waits for it, so it has no deadline. */
#include "tfsup/preempt.h"
#include "wiring.h"

enum { RESTART_PAUSE_MS = 1000 };

static int helper_main(struct helper *helper, struct channel *supervisor)
{
    const struct options *options = ((const struct supervisor *)helper->context)->options;
    struct notice notice = preempt_await((enum preempt_cloud)options->preempt_cloud, options->lifecycle.grace_ms);
    auto_buf struct buf body = {0};
    wire_put_u32(&body, (uint32_t)clock_earlier(notice.left_ms, LONGEST_NOTICE_MS));
    wire_put_text(&body, notice.name.text);
    channel_send_wait(supervisor, PREEMPT_NOTE_NOTICE, &body);
    return 0;
}

static bool on_message(struct helper *helper, struct message *message)
{
    struct event event = {.kind = EVENT_NOTICE, .notice.left_ms = wire_u32(&message->body)};
    text_copy(event.notice.name.text, sizeof event.notice.name.text, wire_text(&message->body));
    if (message->type != PREEMPT_NOTE_NOTICE || !wire_finished(&message->body) ||
        event.notice.left_ms > LONGEST_NOTICE_MS)
        return false;
    helper_stop(helper);
    supervisor_post(helper->context, event);
    return true;
}

static void on_lost(struct helper *helper, const char *how)
{
    struct supervisor *sup = helper->context;
    log_write(sup->preempt_was_lost ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
              "the helper for --watch-preemption %s; it is started again, and the job goes on", how);
    sup->preempt_was_lost = true;
    helper->restarts = true;
    helper->not_before_ms = clock_now_ms() + RESTART_PAUSE_MS;
}

const struct helper_kind preempt_helper = {
    .name = "preempt", .main = helper_main, .on_message = on_message, .on_lost = on_lost};
