#include "store_worker.h"

#include <string.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/progress.h"
#include "tfsup/output.h"

enum {
    BUSY_EVERY_MS = 1000,
    /* Once --sync-interval has passed, the directory is looked at this often, unless looking takes long. */
    LOOK_EVERY_MS = 1000,
    LOOK_SHARE = 20,
    ALIVE_EVERY_MS = 30000,
};

struct worker {
    const struct options *options;
    struct channel *supervisor;
    struct checkpoint_config config;
    struct checkpoint *checkpoint; /* stays open, which tells tasks that share the directory that it is in use */

    struct progress progress;
    int64_t busy_at_ms, sync_at_ms, alive_at_ms;
    bool said_busy, sync_failed;
    char held[256]; /* as PID 1 last heard */
};

void store_request_send(struct channel *channel, const struct store_request *request)
{
    auto_buf struct buf body = {0};
    wire_put_u8(&body, request->leader);
    wire_put_text(&body, request->task.text);
    generation_encode(&request->generation, &body);
    wire_put_u64(&body, (uint64_t)request->stopping_ms);
    wire_put_u8(&body, request->trainer_killed);
    channel_send(channel, (uint8_t)request->kind, &body);
}

static struct store_request decode_request(struct message *message)
{
    struct store_request request = {.kind = message->type, .leader = wire_u8(&message->body)};
    text_copy(request.task.text, sizeof request.task.text, wire_text(&message->body));
    generation_decode(&message->body, &request.generation);
    request.stopping_ms = (int64_t)wire_u64(&message->body);
    request.trainer_killed = wire_u8(&message->body);
    return request;
}

static void send_result(struct worker *worker, enum store_note note, const struct store_result *result)
{
    auto_buf struct buf body = {0};
    wire_put_u8(&body, (uint8_t)result->outcome);
    generation_encode(&result->generation, &body);
    wire_put_text(&body, result->fingerprint.text);
    wire_put_err(&body, &result->err);
    wire_put_u8(&body, result->commit_failed);
    wire_put_text(&body, result->held);
    text_copy(worker->held, sizeof worker->held, result->held);
    log_flush(1000);
    channel_send_wait(worker->supervisor, (uint8_t)note, &body);
    worker->said_busy = false;
    worker->alive_at_ms = clock_now_ms() + ALIVE_EVERY_MS;
}

bool store_result_decode(struct wire *in, struct store_result *result)
{
    result->outcome = (enum outcome)wire_enum(in, OUTCOME_CONFLICT);
    generation_decode(in, &result->generation);
    text_copy(result->fingerprint.text, sizeof result->fingerprint.text, wire_text(in));
    wire_err(in, &result->err);
    result->commit_failed = wire_u8(in);
    text_copy(result->held, sizeof result->held, wire_text(in));
    return wire_finished(in);
}

static void on_commit(void *context, const struct commit_report *report)
{
    struct worker *worker = context;
    auto_buf struct buf body = {0};
    generation_encode(&report->generation, &body);
    wire_put_u64(&body, report->sent_bytes);
    wire_put_u64(&body, (uint64_t)report->duration_ms);
    wire_put_u64(&body, (uint64_t)report->save_age_ms);
    channel_send(worker->supervisor, NOTE_COMMITTED, &body);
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
    struct worker *worker = context;
    progress_update(&worker->progress, done, total);
    if (clock_now_ms() < worker->busy_at_ms)
        return;
    worker->busy_at_ms = clock_now_ms() + BUSY_EVERY_MS;
    worker->said_busy = true;
    channel_send(worker->supervisor, NOTE_BUSY, NULL);
}

static void begin_work(struct worker *worker, const char *verb)
{
    worker->busy_at_ms = clock_now_ms() + BUSY_EVERY_MS;
    progress_init(&worker->progress, verb, false);
}

static void end_work(struct worker *worker, int status, const char *context, struct store_result *result)
{
    progress_done(&worker->progress);
    if (status == 0) {
        result->err = (struct err){0};
        return;
    }
    enum err_kind kind = result->err.kind;
    result->outcome = kind == ERR_DAMAGED ? OUTCOME_DAMAGED : kind == ERR_CONFLICT ? OUTCOME_CONFLICT : OUTCOME_FAILED;
    err_wrap(&result->err, "%s", context);
}

static int open_checkpoint(struct worker *worker, struct err *err)
{
    if (!worker->checkpoint)
        worker->checkpoint = checkpoint_open(&worker->config, err);
    return worker->checkpoint ? 0 : -1;
}

static int prepare(struct worker *worker, const struct store_request *request, struct store_result *result)
{
    const struct generation *given = &request->generation;
    struct generation *generation = &result->generation;
    struct err *err = &result->err;

    if (open_checkpoint(worker, err) < 0)
        return -1;
    if (request->kind == REQUEST_CHOOSE)
        return checkpoint_choose(worker->checkpoint, true, given->number, generation, err);
    if (request->kind == REQUEST_RESUME)
        return checkpoint_resume(worker->checkpoint, request->leader, generation, err);

    if (checkpoint_restore(worker->checkpoint, given, err) < 0)
        return -1;
    *generation = *given;
    return given->number ? 0 : checkpoint_fingerprint(&worker->config, &result->fingerprint, NULL, err);
}

/* The checkpoint first, since the grace period may end at any moment; the output whatever became of that. */
static void upload(struct worker *worker, const struct store_request *request, struct store_result *result)
{
    const struct options *options = worker->options;
    if (request->leader && options->checkpoint_url) {
        begin_work(worker, "uploading");
        bool failed = open_checkpoint(worker, &result->err) < 0 ||
                      checkpoint_commit(worker->checkpoint, &result->generation, &result->err) < 0;
        end_work(worker, -failed, "cannot commit the checkpoint", result);
        result->commit_failed = failed;
    }
    if (!options->lifecycle.has_output)
        return;

    const struct output_config output = {
        .dir = options->output_dir,
        .url = options->output_url,
        .task = request->leader ? NULL : request->task.text,
        .on_progress = on_progress,
        .context = worker,
    };
    struct store_result copied = {.generation = result->generation};
    begin_work(worker, "uploading the output");
    end_work(worker, output_copy(&output, &copied.err), "cannot copy the output", &copied);
    if (result->outcome == OUTCOME_OK)
        *result = copied;
    else if (copied.outcome != OUTCOME_OK)
        log_err(LOG_LEVEL_ERROR, &copied.err);
}

static void sync_now(struct worker *worker)
{
    struct store_result result = {0};
    int64_t began_ms = clock_now_ms(), pause_ms = worker->options->sync_interval_ms;

    begin_work(worker, "uploading");
    bool failed = open_checkpoint(worker, &result.err) < 0 ||
                  checkpoint_commit_live(worker->checkpoint, &result.generation, &result.err) < 0;
    end_work(worker, -failed, "cannot commit the checkpoint", &result);
    result.commit_failed = failed;
    text_copy(result.held, sizeof result.held, failed ? "" : checkpoint_held(worker->checkpoint));

    /* With nothing to tell, PID 1 is left asleep, but not for so long that it takes us for hung. */
    if (failed || result.generation.number || worker->sync_failed || worker->said_busy ||
        strcmp(result.held, worker->held) != 0 || clock_now_ms() >= worker->alive_at_ms)
        send_result(worker, NOTE_SYNCED, &result);
    if (!failed && !result.generation.number)
        pause_ms = clock_earlier(pause_ms, LOOK_EVERY_MS + LOOK_SHARE * (clock_now_ms() - began_ms));
    worker->sync_failed = failed;
    worker->sync_at_ms = result.outcome == OUTCOME_CONFLICT ? CLOCK_NEVER : clock_now_ms() + pause_ms;
}

static void serve(struct worker *worker, const struct store_request *request)
{
    struct store_result result = {0};
    bool stopping = request->kind == REQUEST_STOPPING || (request->kind == REQUEST_UPLOAD && request->leader);
    if (stopping && open_checkpoint(worker, &result.err) == 0) {
        checkpoint_set_stopping_since(worker->checkpoint, request->stopping_ms);
        checkpoint_set_trainer_killed(worker->checkpoint, request->trainer_killed);
    }

    switch (request->kind) {
    case REQUEST_STOPPING:
        return;
    case REQUEST_SYNC:
        worker->sync_at_ms = clock_now_ms() + worker->options->sync_interval_ms;
        return;
    case REQUEST_UPLOAD:
        upload(worker, request, &result);
        break;
    case REQUEST_CHOOSE:
    case REQUEST_RESTORE:
    case REQUEST_RESUME:
        begin_work(worker, "restoring");
        end_work(worker, prepare(worker, request, &result), "cannot restore the checkpoint", &result);
        break;
    }
    worker->sync_at_ms = CLOCK_NEVER;
    send_result(worker, NOTE_ANSWER, &result);
}

int store_worker_serve(const struct options *options, const struct generation *last, bool syncing,
                       struct channel *supervisor)
{
    struct worker worker = {
        .options = options,
        .supervisor = supervisor,
        .config = {.dir = options->checkpoint_dir,
                   .url = options->checkpoint_url,
                   .on_progress = on_progress,
                   .on_commit = on_commit,
                   .context = &worker,
                   .keep = (unsigned)options->checkpoint_keep,
                   .exclude = &options->checkpoint_exclude,
                   .restore_from = options->restore_from,
                   .last = *last},
        .sync_at_ms = syncing ? clock_now_ms() + options->sync_interval_ms : CLOCK_NEVER,
        .sync_failed = syncing,
    };

    while (!supervisor->closed) {
        struct message message;
        if (channel_take_wait(supervisor, &message, worker.sync_at_ms)) {
            struct store_request request = decode_request(&message);
            serve(&worker, &request);
        } else if (!supervisor->closed) {
            sync_now(&worker);
        }
    }
    checkpoint_close(worker.checkpoint);
    return 0;
}

void store_worker_warn_unstored(const struct options *options)
{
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
}
