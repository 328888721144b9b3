#include "store_helper.h"

#include <string.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/progress.h"
#include "tfsup/checkpoint.h"
#include "tfsup/output.h"

enum {
    BUSY_EVERY_MS = 1000,
    /* Once --sync-interval has passed, the directory is looked at this often, unless looking takes long. */
    LOOK_EVERY_MS = 1000,
    LOOK_SHARE = 20,
    FOLLOW_AGAIN_MS = 10000,
    ALIVE_EVERY_MS = 30000,
};

struct store_helper {
    const struct options *options;
    struct channel *supervisor;
    struct checkpoint_config config;
    struct checkpoint *checkpoint; /* stays open, which tells tasks that share the directory that it is in use */

    enum store_duty duty;
    uint64_t epoch;
    bool trainer_died;

    struct progress progress;
    int64_t busy_at_ms, duty_at_ms, alive_at_ms;
    bool said_busy, duty_failed;
    char held[256]; /* as PID 1 last heard */
};

void store_order_send(struct channel *channel, const struct store_order *order)
{
    auto_buf struct buf body = {0};
    if (order->kind == STORE_ORDER_ASK) {
        const struct store_request *request = &order->ask.request;
        wire_put_u8(&body, order->ask.leader);
        wire_put_u8(&body, order->ask.trainer_died);
        wire_put_u64(&body, order->ask.epoch);
        wire_put_text(&body, order->ask.task.text);
        wire_put_u8(&body, (uint8_t)request->kind);
        if (request->kind == STORE_CHOOSE)
            wire_put_u64(&body, request->choose_below);
        if (request->kind == STORE_RESTORE)
            generation_encode(&request->restore, &body);
    } else {
        wire_put_u8(&body, (uint8_t)order->duty);
    }
    channel_send(channel, (uint8_t)order->kind, &body);
}

struct store_order store_order_decode(struct message *message)
{
    struct store_order order = {.kind = message->type};
    struct wire *in = &message->body;
    if (order.kind == STORE_ORDER_ASK) {
        struct store_request *request = &order.ask.request;
        order.ask.leader = wire_u8(in);
        order.ask.trainer_died = wire_u8(in);
        order.ask.epoch = wire_u64(in);
        text_copy(order.ask.task.text, sizeof order.ask.task.text, wire_text(in));
        request->kind = wire_u8(in);
        if (request->kind == STORE_CHOOSE)
            request->choose_below = wire_u64(in);
        if (request->kind == STORE_RESTORE)
            generation_decode(in, &request->restore);
    } else {
        order.duty = wire_u8(in);
    }
    return order;
}

void store_result_encode(const struct store_result *result, struct buf *out)
{
    wire_put_u8(out, (uint8_t)result->outcome);
    generation_encode(&result->generation, out);
    wire_put_text(out, result->fingerprint.text);
    wire_put_err(out, &result->err);
    wire_put_u64(out, result->epoch);
    wire_put_u8(out, result->commit_failed);
    wire_put_text(out, result->held);
}

bool store_result_decode(struct wire *in, struct store_result *result)
{
    result->outcome = (enum outcome)wire_enum(in, OUTCOME_CONFLICT);
    generation_decode(in, &result->generation);
    text_copy(result->fingerprint.text, sizeof result->fingerprint.text, wire_text(in));
    wire_err(in, &result->err);
    result->epoch = wire_u64(in);
    result->commit_failed = wire_u8(in);
    text_copy(result->held, sizeof result->held, wire_text(in));
    return wire_finished(in);
}

static void send_result(struct store_helper *helper, enum store_note note, const struct store_result *result)
{
    auto_buf struct buf body = {0};
    store_result_encode(result, &body);
    text_copy(helper->held, sizeof helper->held, result->held);
    log_flush(1000);
    channel_send_wait(helper->supervisor, (uint8_t)note, &body);
    helper->said_busy = false;
    helper->alive_at_ms = clock_now_ms() + ALIVE_EVERY_MS;
}

static void on_commit(void *context, const struct commit_report *report)
{
    struct store_helper *helper = context;
    auto_buf struct buf body = {0};
    generation_encode(&report->generation, &body);
    wire_put_u64(&body, report->sent_bytes);
    wire_put_u64(&body, (uint64_t)report->duration_ms);
    wire_put_u64(&body, (uint64_t)report->save_age_ms);
    channel_send(helper->supervisor, STORE_NOTE_COMMITTED, &body);
}

bool commit_report_decode(struct wire *in, struct commit_report *report)
{
    generation_decode(in, &report->generation);
    report->sent_bytes = wire_u64(in);
    report->duration_ms = (int64_t)wire_u64(in);
    report->save_age_ms = (int64_t)wire_u64(in);
    return wire_finished(in);
}

static void on_progress(void *context, uint64_t done, uint64_t total)
{
    struct store_helper *helper = context;
    progress_update(&helper->progress, done, total);
    if (clock_now_ms() < helper->busy_at_ms)
        return;
    helper->busy_at_ms = clock_now_ms() + BUSY_EVERY_MS;
    helper->said_busy = true;
    channel_send(helper->supervisor, STORE_NOTE_BUSY, NULL);
}

static void begin_work(struct store_helper *helper, const char *verb)
{
    helper->busy_at_ms = clock_now_ms() + BUSY_EVERY_MS;
    progress_init(&helper->progress, verb, false);
}

static void end_work(struct store_helper *helper, int status, const char *context, struct store_result *result)
{
    progress_done(&helper->progress);
    if (status == 0) {
        result->err = (struct err){0};
        return;
    }
    enum err_kind kind = result->err.kind;
    result->outcome = kind == ERR_DAMAGED ? OUTCOME_DAMAGED : kind == ERR_CONFLICT ? OUTCOME_CONFLICT : OUTCOME_FAILED;
    err_wrap(&result->err, "%s", context);
}

static int open_checkpoint(struct store_helper *helper, struct err *err)
{
    if (!helper->checkpoint)
        helper->checkpoint = checkpoint_open(&helper->config, err);
    if (!helper->checkpoint)
        return -1;
    checkpoint_set_epoch(helper->checkpoint, helper->epoch);
    checkpoint_set_trainer_died(helper->checkpoint, helper->trainer_died);
    return 0;
}

static int prepare(struct store_helper *helper, const struct store_request *request, bool leader,
                   struct store_result *result)
{
    struct generation *generation = &result->generation;
    struct err *err = &result->err;

    if (open_checkpoint(helper, err) < 0)
        return -1;
    if (request->kind == STORE_CHOOSE)
        return checkpoint_choose(helper->checkpoint, true, request->choose_below, generation, err);
    if (request->kind == STORE_RESUME)
        return checkpoint_resume(helper->checkpoint, leader, generation, err);

    if (checkpoint_restore(helper->checkpoint, &request->restore, err) < 0)
        return -1;
    *generation = request->restore;
    return generation->number ? 0 : checkpoint_fingerprint(&helper->config, &result->fingerprint, NULL, err);
}

/* The checkpoint first, since the grace period may end at any moment; the output whatever became of that. */
static void store_results(struct store_helper *helper, bool leader, const char *task, struct store_result *result)
{
    const struct options *options = helper->options;
    if (leader && options->checkpoint_url) {
        begin_work(helper, "uploading");
        bool failed = open_checkpoint(helper, &result->err) < 0 ||
                      checkpoint_commit(helper->checkpoint, &result->generation, &result->err) < 0;
        end_work(helper, -failed, "cannot commit the checkpoint", result);
        result->commit_failed = failed;
    }
    if (!options->lifecycle.has_output)
        return;

    /* What a replacement has copied must stay. */
    const char *leaders_folder = result->outcome == OUTCOME_CONFLICT ? "replaced" : NULL;
    const struct output_config output = {
        .dir = options->output_dir,
        .url = options->output_url,
        .task = leader ? leaders_folder : task,
        .on_progress = on_progress,
        .context = helper,
    };
    struct store_result copied = {.generation = result->generation};
    begin_work(helper, "uploading the output");
    end_work(helper, output_copy(&output, &copied.err), "cannot copy the output", &copied);
    if (result->outcome == OUTCOME_OK)
        *result = copied;
    else if (copied.outcome != OUTCOME_OK)
        log_err(LOG_LEVEL_ERROR, &copied.err);
}

static void take_duty(struct store_helper *helper, enum store_duty duty)
{
    int64_t pause_ms = duty == DUTY_COMMIT ? helper->options->commit_interval_ms : 0;
    helper->duty = duty;
    helper->duty_at_ms = duty == DUTY_NONE ? CLOCK_NEVER : clock_now_ms() + pause_ms;
}

static void do_duty(struct store_helper *helper)
{
    struct store_result result = {0};
    bool commits = helper->duty == DUTY_COMMIT;
    int64_t began_ms = clock_now_ms(), pause_ms = commits ? helper->options->commit_interval_ms : LOOK_EVERY_MS;

    begin_work(helper, commits ? "uploading" : "fetching");
    bool failed =
        open_checkpoint(helper, &result.err) < 0 ||
        (commits ? checkpoint_commit_live : checkpoint_follow)(helper->checkpoint, &result.generation, &result.err) < 0;
    end_work(helper, -failed, commits ? "cannot commit the checkpoint" : "cannot follow the commits", &result);
    result.commit_failed = failed && commits;
    text_copy(result.held, sizeof result.held, failed ? "" : checkpoint_held(helper->checkpoint));

    /* With nothing to tell, PID 1 is left asleep, but not for so long that it takes us for hung. */
    if (failed || result.generation.number || helper->duty_failed || helper->said_busy ||
        strcmp(result.held, helper->held) != 0 || clock_now_ms() >= helper->alive_at_ms)
        send_result(helper, STORE_NOTE_LIVE, &result);
    if (!failed && !result.generation.number)
        pause_ms = clock_earlier(pause_ms, LOOK_EVERY_MS + LOOK_SHARE * (clock_now_ms() - began_ms));
    if (failed && !commits)
        pause_ms = FOLLOW_AGAIN_MS;
    helper->duty_failed = failed;
    helper->duty_at_ms = result.outcome == OUTCOME_CONFLICT ? CLOCK_NEVER : clock_now_ms() + pause_ms;
}

static void obey(struct store_helper *helper, const struct store_order *order)
{
    struct store_result result = {0};
    switch (order->kind) {
    case STORE_ORDER_DUTY:
        take_duty(helper, order->duty);
        break;
    case STORE_ORDER_ASK:
        helper->epoch = order->ask.epoch;
        helper->trainer_died = order->ask.trainer_died;
        if (order->ask.request.kind == STORE_RESULTS) {
            store_results(helper, order->ask.leader, order->ask.task.text, &result);
        } else {
            begin_work(helper, "restoring");
            end_work(helper, prepare(helper, &order->ask.request, order->ask.leader, &result),
                     "cannot restore the checkpoint", &result);
        }
        take_duty(helper, DUTY_NONE);
        result.epoch = helper->epoch = helper->checkpoint ? checkpoint_epoch(helper->checkpoint) : helper->epoch;
        send_result(helper, STORE_NOTE_ANSWER, &result);
        break;
    }
}

int store_helper_serve(const struct options *options, const struct generation *last, uint64_t epoch,
                       enum store_duty duty, struct channel *supervisor)
{
    struct store_helper helper = {
        .options = options,
        .supervisor = supervisor,
        .epoch = epoch,
        .config = {.dir = options->checkpoint_dir,
                   .url = options->checkpoint_url,
                   .on_progress = on_progress,
                   .on_commit = on_commit,
                   .context = &helper,
                   .keep = (unsigned)options->checkpoint_keep,
                   .exclude = &options->checkpoint_exclude,
                   .restore_from = options->restore_from,
                   .grace_ms = options->lifecycle.grace_ms,
                   .last = *last},
        .duty_failed = duty != DUTY_NONE,
    };
    take_duty(&helper, duty);

    while (!supervisor->closed) {
        struct message message;
        if (channel_take_wait(supervisor, &message, helper.duty_at_ms)) {
            struct store_order order = store_order_decode(&message);
            obey(&helper, &order);
        } else if (!supervisor->closed) {
            do_duty(&helper);
        }
    }
    checkpoint_close(helper.checkpoint);
    return 0;
}

int store_helper_warn_unstored(const void *context)
{
    const struct options *options = context;
    enum { PATIENCE_MS = 2000 };
    const struct checkpoint_config config = {
        .dir = options->checkpoint_dir,
        .url = options->checkpoint_url,
        .exclude = &options->checkpoint_exclude,
        .patience_ms = PATIENCE_MS,
    };
    struct err err;
    struct checkpoint *checkpoint = checkpoint_open(&config, &err);
    if (!checkpoint || checkpoint_warn_unstored(checkpoint, &err) < 0)
        log_err(LOG_LEVEL_DEBUG, &err);
    checkpoint_close(checkpoint);
    return 0;
}
