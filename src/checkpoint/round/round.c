#include "round.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/clock.h"

enum { RACES_MAX = 3, RETRY_LEAST_MS = 1000 };

void round_init(struct round *round, uint32_t tasks, int64_t interval_ms, int64_t log_interval_ms, uint64_t first_id,
                bool resumed, int64_t now_ms)
{
    *round = (struct round){
        .count = tasks,
        .interval_ms = interval_ms,
        .log_interval_ms = log_interval_ms,
        .id = first_id,
        .tasks = mem_alloc(tasks, sizeof *round->tasks),
        .queued.positions = mem_alloc(tasks, sizeof(uint64_t)),
        .current.positions = mem_alloc(tasks, sizeof(uint64_t)),
        .committed.positions = mem_alloc(tasks, sizeof(uint64_t)),
        .forecast.positions = mem_alloc(tasks, sizeof(uint64_t)),
        .knows_committed = !resumed,
        .due_ms = now_ms + interval_ms,
        .logs_due_ms = now_ms + log_interval_ms,
    };
    round->tasks[0].has_files = true;
}

void round_done(struct round *round)
{
    free(round->tasks);
    free(round->queued.positions);
    free(round->current.positions);
    free(round->committed.positions);
    free(round->forecast.positions);
    *round = (struct round){0};
}

static bool is_same(const struct round *round, const struct save_verdict *a, const struct save_verdict *b)
{
    return a->number == b->number && a->evidence == b->evidence && a->step == b->step && a->saves == b->saves &&
           a->finished == b->finished && memcmp(a->positions, b->positions, round->count * sizeof *a->positions) == 0;
}

static bool has_forecast(const struct round *round)
{
    return round->forecast.number && !round->forecast_tried && !round->hurries;
}

static bool has_verdict(const struct round *round)
{
    return round->queued.number > round->settled;
}

static bool is_for_logs(const struct round *round)
{
    return round->current.number == round->committed.number;
}

/* To each task that takes part. */
static void ask(struct round *round, struct round_action action, struct round_actions *todo)
{
    round->awaited = 0;
    action.id = round->id;
    for (action.rank = 0; action.rank < round->count; action.rank++) {
        struct round_task *task = &round->tasks[action.rank];
        task->awaited = task->asked && !task->gone;
        round->awaited += task->awaited;
        action.position = round->current.positions[action.rank];
        if (task->awaited)
            *ARRAY_ADD(todo->items, todo->count) = action;
    }
}

static void ask_leader(struct round *round, struct round_action action, struct round_actions *todo)
{
    round->tasks[0].awaited = true;
    round->awaited = 1;
    *ARRAY_ADD(todo->items, todo->count) = action;
}

/* `result` ROUND_GOOD without `committed` drops the round for a better one. */
static void end_round(struct round *round, enum round_result result, bool committed, int64_t now_ms,
                      struct round_actions *todo)
{
    committed &= !round->provisional;
    bool for_logs = is_for_logs(round), may_exist = round->stage == ROUND_IS_PUBLISHING && result == ROUND_FAILED;
    ask(round, (struct round_action){committed ? ROUND_COMMITTED : ROUND_VOID, .discard = !may_exist}, todo);
    round->stage = ROUND_IS_IDLE;
    bool was_provisional = round->provisional;
    round->provisional = false;
    if (was_provisional ? result <= ROUND_LOST : result == ROUND_GOOD && !committed)
        return;

    round->replaced |= result == ROUND_REPLACED;
    round->tries = result == ROUND_RACED ? round->tries + 1 : 0;
    if (result == ROUND_RACED && round->tries < RACES_MAX)
        return;
    round->tries = 0;
    if (!for_logs || round->outcome != ROUND_LOST || result == ROUND_REPLACED)
        round->outcome = committed || (for_logs && result == ROUND_LOST) ? ROUND_GOOD : result;
    if (committed) {
        save_verdict_copy(&round->committed, &round->current, round->count);
        round->knows_committed = true;
        round->logs_due_ms = now_ms + round->log_interval_ms;
    }
    /* The store may be back next time, but at the end there is none. */
    if (committed || result == ROUND_LOST || round->is_last_try) {
        round->settled = round->current.number > round->settled ? round->current.number : round->settled;
        round->logs &= !for_logs && result == ROUND_LOST;
    }
    round->logs |= round->logs_since && committed;
    if (result == ROUND_FAILED || result == ROUND_RACED)
        round->retry_ms = round->due_ms =
            now_ms + (round->interval_ms > RETRY_LEAST_MS ? round->interval_ms : RETRY_LEAST_MS);
    else if (result == ROUND_GOOD)
        round->due_ms = now_ms + round->interval_ms;
}

static void begin_round(struct round *round, int64_t now_ms, struct round_actions *todo)
{
    assert(!round->replaced);
    round->foreseen = round->provisional = !has_verdict(round) && has_forecast(round);
    round->forecast_tried |= round->foreseen;
    save_verdict_copy(&round->current,
                      has_verdict(round) ? &round->queued
                      : round->foreseen  ? &round->forecast
                                         : &round->committed,
                      round->count);
    round->stage = ROUND_IS_LISTING;
    round->id++;
    round->logs_since = false;
    round->is_last_try = round->finishes;
    round->asked = 0;
    bool lost = false;
    for (uint32_t rank = 0; rank < round->count; rank++) {
        struct round_task *task = &round->tasks[rank];
        task->asked = task->has_files && !task->gone;
        round->asked += task->asked;
        lost |= task->has_files && task->gone && round->current.positions[rank] != round->committed.positions[rank];
    }
    if (lost)
        end_round(round, ROUND_LOST, false, now_ms, todo);
    else
        ask(round, (struct round_action){.kind = ROUND_LIST}, todo);
}

static void on_checked(struct round *round, enum round_result result)
{
    round->stage = ROUND_IS_IDLE;
    if (result != ROUND_LOST) {
        round->outcome = result == ROUND_GOOD ? round->outcome : result;
        return;
    }
    round->logs = round->knows_committed = true;
    if (round->outcome == ROUND_FAILED && !is_for_logs(round))
        round->settled = round->committed.number;
}

static void publish_if_due(struct round *round, struct round_actions *todo)
{
    if (round->stage != ROUND_IS_SENDING || round->awaited || round->provisional)
        return;
    round->stage = ROUND_IS_PUBLISHING;
    ask_leader(round, (struct round_action){.kind = ROUND_PUBLISH}, todo);
}

static void on_reply(struct round *round, const struct round_event *event, int64_t now_ms, struct round_actions *todo)
{
    struct round_task *task = &round->tasks[event->rank];
    if (round->stage == ROUND_IS_IDLE || event->id != round->id || !task->awaited)
        return;
    task->awaited = false;
    if (round->stage == ROUND_IS_CHECKING) {
        on_checked(round, event->result);
        return;
    }
    if (event->result != ROUND_GOOD) {
        end_round(round, event->result, event->result == ROUND_NOTHING && round->stage == ROUND_IS_PLANNING, now_ms,
                  todo);
        return;
    }
    if (--round->awaited)
        return;
    switch (round->stage) {
    case ROUND_IS_LISTING:
        round->stage = ROUND_IS_PLANNING;
        ask_leader(round, (struct round_action){.kind = ROUND_PLAN}, todo);
        break;
    case ROUND_IS_PLANNING:
        round->stage = ROUND_IS_SENDING;
        ask(round, (struct round_action){.kind = ROUND_SEND}, todo);
        assert(round->awaited == round->asked);
        break;
    case ROUND_IS_SENDING:
        publish_if_due(round, todo);
        break;
    case ROUND_IS_PUBLISHING:
        end_round(round, ROUND_GOOD, true, now_ms, todo);
        break;
    case ROUND_IS_IDLE:
    case ROUND_IS_CHECKING:
    case ROUND_IS_DONE:
        abort();
    }
}

static void on_verdict(struct round *round, const struct save_verdict *verdict, int64_t now_ms,
                       struct round_actions *todo)
{
    for (uint32_t rank = 0; rank < round->count; rank++)
        if (verdict->positions[rank] != round->queued.positions[rank] && round->tasks[rank].has_files)
            *ARRAY_ADD(todo->items, todo->count) =
                (struct round_action){ROUND_HOLD, rank, .position = verdict->positions[rank]};
    save_verdict_copy(&round->queued, verdict, round->count);
    if (round->provisional && !is_same(round, verdict, &round->current))
        end_round(round, ROUND_GOOD, false, now_ms, todo);
    round->provisional = false;
    publish_if_due(round, todo);
}

static void on_forecast(struct round *round, const struct save_verdict *forecast, int64_t now_ms,
                        struct round_actions *todo)
{
    if (forecast && is_same(round, forecast, &round->forecast))
        return;
    if (round->provisional)
        end_round(round, ROUND_GOOD, false, now_ms, todo);
    round->forecast.number = 0;
    round->forecast_tried = false;
    if (forecast)
        save_verdict_copy(&round->forecast, forecast, round->count);
}

/* Whether the round cannot do without that task's next reply. */
static bool needs(const struct round *round, uint32_t rank)
{
    const struct round_task *task = &round->tasks[rank];
    return task->asked && round->stage != ROUND_IS_IDLE &&
           (round->stage < ROUND_IS_SENDING || (round->stage == ROUND_IS_SENDING && task->awaited));
}

int64_t round_deadline(const struct round *round)
{
    bool logs = round->logs && round->knows_committed;
    if (round->stage != ROUND_IS_IDLE || round->replaced || !(has_verdict(round) || has_forecast(round) || logs))
        return CLOCK_NEVER;
    if (round->finishes)
        return 0;
    if (!round->interval_ms)
        return CLOCK_NEVER;
    if (has_verdict(round) || has_forecast(round))
        return round->hurries ? round->retry_ms : round->due_ms;
    return round->due_ms > round->logs_due_ms ? round->due_ms : round->logs_due_ms;
}

static void wind_up(struct round *round, struct round_actions *todo)
{
    if (round->has_checked || round->outcome > ROUND_FAILED) {
        round->stage = ROUND_IS_DONE;
        *ARRAY_ADD(todo->items, todo->count) = (struct round_action){.kind = ROUND_DONE};
        return;
    }
    round->has_checked = true;
    round->stage = ROUND_IS_CHECKING;
    ask_leader(round,
               (struct round_action){round->outcome == ROUND_FAILED ? ROUND_SWEEP : ROUND_CHECK, .id = ++round->id},
               todo);
}

void round_step(struct round *round, const struct round_event *event, int64_t now_ms, struct round_actions *todo)
{
    if (round->stage == ROUND_IS_DONE)
        return;
    switch (event->kind) {
    case ROUND_TIME:
        break;
    case ROUND_VERDICT:
        on_verdict(round, event->verdict, now_ms, todo);
        break;
    case ROUND_FORECAST:
        on_forecast(round, event->verdict, now_ms, todo);
        break;
    case ROUND_LOGS:
        round->logs = round->logs_since = true;
        break;
    case ROUND_HURRY:
        round->hurries = true;
        break;
    case ROUND_FINISH:
        round->hurries = round->finishes = true;
        break;
    case ROUND_JOINS:
        round->tasks[event->rank].has_files = true;
        break;
    case ROUND_GONE:
    case ROUND_RESUMED:
        round->tasks[event->rank].gone |= event->kind == ROUND_GONE;
        if (needs(round, event->rank))
            end_round(round, ROUND_GOOD, false, now_ms, todo);
        break;
    case ROUND_REPLY:
        on_reply(round, event, now_ms, todo);
        break;
    }

    /* What is left of the grace period is for the newest save. A trainer that keeps saving must not starve them all. */
    if (round->hurries && round->stage > ROUND_IS_IDLE && round->stage < ROUND_IS_PUBLISHING &&
        round->queued.saves > round->current.saves && has_verdict(round) &&
        (round->finishes || !round->has_cancelled)) {
        round->has_cancelled = true;
        end_round(round, ROUND_GOOD, false, now_ms, todo);
    }
    while (event->kind == ROUND_TIME && now_ms >= round_deadline(round))
        begin_round(round, now_ms, todo);
    if (event->kind == ROUND_TIME && round->finishes && round->stage == ROUND_IS_IDLE)
        wind_up(round, todo);
}
