/* The judge's entry: takes the tasks' news in the order of their steps. */
#include <stdlib.h>

#include "parts.h"

/* A task that is asked for a step reports once a second how far it is. */
enum { STILL_STEPS_MS = 3000 };

struct judge *judge_new(const struct judge_config *config)
{
    struct judge *judge = mem_alloc(1, sizeof *judge);
    *judge = (struct judge){
        .count = config->tasks,
        .leader_decides = config->leader_decides,
        .marker = config->marker,
        .restored_step = config->restored->step,
        .tasks = mem_alloc(config->tasks, sizeof *judge->tasks),
        .verdict = {.positions = mem_alloc(config->tasks, sizeof(uint64_t)), .step = config->restored->step},
        .forecast.positions = mem_alloc(config->tasks, sizeof(uint64_t)),
        .deadline_ms = CLOCK_NEVER,
        .waits_since_ms = CLOCK_NEVER,
    };
    shape_init(&judge->shape);
    const struct stored_shape *stored = &config->restored->shape;
    if (!stored->tasks || stored->tasks == config->tasks)
        shape_load(&judge->shape, stored, config->files, config->newest);
    return judge;
}

void judge_free(struct judge *judge)
{
    if (!judge)
        return;
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        struct task_view *task = &judge->tasks[rank];
        while (task->taken < task->queued)
            news_done(&task->queue[task->taken++]);
        free(task->queue);
    }
    table_done(&judge->records, record_free);
    shape_done(&judge->shape);
    free(judge->verdict.positions);
    free(judge->forecast.positions);
    free(judge->tasks);
    free(judge);
}

void judge_hear(struct judge *judge, uint32_t rank, struct news *news, int64_t now_ms)
{
    struct task_view *task = &judge->tasks[rank];
    /* What comes before a beginning was meant for a judge that this one has taken over from. */
    task->heard |= news->kind == NEWS_BEGIN && !task->gone;
    if (!task->heard || task->gone || judge->done) {
        news_done(news);
        return;
    }
    if (news->kind == NEWS_STEP)
        task->stepped_ms = now_ms;
    task->ends |= news->kind == NEWS_STOP;
    *ARRAY_ADD(task->queue, task->queued) = *news;
    *news = (struct news){0};
}

void judge_lose(struct judge *judge, uint32_t rank)
{
    judge->tasks[rank].gone = true;
}

static const struct news *next_of(const struct task_view *task)
{
    return task->taken < task->queued ? &task->queue[task->taken] : NULL;
}

/*
 * Whether its next news would spoil a state that is yet to be weighed. Before a task begins its next save, all others
 * are asked for their news, since the end of the last may be among that.
 */
static bool stands_before_write(struct judge *judge, uint32_t rank)
{
    struct task_view *task = &judge->tasks[rank];
    const struct news *next = next_of(task);
    if (!next || !next->path)
        return false;
    task->skips_marker =
        judge->marked && !task->markers && task->ping >= judge->sync_ping && writes_begin_again(judge, rank, next);
    if (!task->again_ping && !task->skips_marker && judge->count > 1 && !judge->shared &&
        writes_begin_again(judge, rank, next))
        task->again_ping = ++judge->wants.ping;
    return task->again_ping || (task->at_step && !judge->marker) || task->skips_marker ||
           (task_is_past_marker(judge, task) && next->kind != NEWS_REMOVE);
}

/* The last ping that all have answered, but for those whose answer waits behind a write. */
static uint64_t answered_ping(const struct judge *judge)
{
    uint64_t ping = UINT64_MAX;
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        if (task->heard && !task_is_over(task) && !next_of(task) && task->ping < ping)
            ping = task->ping;
    }
    return ping;
}

static void take(struct judge *judge, uint32_t rank)
{
    struct task_view *task = &judge->tasks[rank];
    struct news news = task->queue[task->taken++];
    if (task->taken == task->queued)
        task->taken = task->queued = 0;
    task->again_ping = 0;
    task->skips_marker = false;
    writes_take(judge, rank, &news);
    news_done(&news);
}

static uint64_t lowest_step(const struct judge *judge)
{
    uint64_t lowest = UINT64_MAX;
    for (uint32_t rank = 0; judge->has_steps && !judge->marker && rank < judge->count; rank++)
        if (task_is_awaited(judge, rank) && judge->tasks[rank].step < lowest)
            lowest = judge->tasks[rank].step;
    return lowest;
}

/*
 * Lets each task write that the others have caught up with. Returns whether there was one. Those that write markers
 * may go first, so that no other begins a save ahead of the marker that has ended the last.
 */
static bool release(struct judge *judge, bool markers_only)
{
    uint64_t lowest = lowest_step(judge), answered = answered_ping(judge);
    bool awaits_marker = judge->marker && marker_is_awaited(judge), released = false;
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        if ((markers_only && rank && !task->markers) || !stands_before_write(judge, rank) ||
            task->again_ping > answered || ((task_is_past_marker(judge, task) || task->skips_marker) && awaits_marker))
            continue;
        if (!task->at_step || task->step <= lowest || task->astray || !task_trains(judge, rank)) {
            take(judge, rank);
            released = true;
        } else if (!judge->wants.step || task->step < judge->wants.step) {
            judge->wants.step = task->step;
        }
    }
    return released;
}

/* A task that hangs is waited for, however long. One that reports no steps, or goes at its own pace, is not. */
static bool excuse_the_slow(struct judge *judge)
{
    uint64_t wanted = judge->wants.step;
    for (uint32_t rank = 0; !wanted && judge->has_steps && *judge->lack.text && rank < judge->count; rank++)
        wanted = task_is_awaited(judge, rank) && !judge->tasks[rank].step;
    judge->waits_since_ms = wanted ? clock_earlier(judge->waits_since_ms, judge->now_ms) : CLOCK_NEVER;
    if (!wanted || !judge_has_waited(judge, judge->waits_since_ms + REST_MS))
        return false;

    bool excused = false;
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        struct task_view *task = &judge->tasks[rank];
        if (task_is_awaited(judge, rank) && task->step < wanted && !task->ends &&
            (!task->step || (judge->now_ms - task->stepped_ms < STILL_STEPS_MS &&
                             task->stepped_ms > judge->waits_since_ms + STILL_STEPS_MS)))
            task->astray = excused = true;
    }
    return excused;
}

static bool all_are_over(const struct judge *judge)
{
    const struct task_view *leader = &judge->tasks[0];
    /* Parameter servers are only stopped after the last commit of a job that has finished. */
    if (judge->leader_decides && leader->ended && !leader->end.signalled && !leader->end.code)
        return true;
    for (uint32_t rank = 0; rank < judge->count; rank++)
        if (!task_is_over(&judge->tasks[rank]))
            return false;
    return !judge->shared || judge_find_unsynced(judge) < 0;
}

void judge_advance(struct judge *judge, int64_t now_ms)
{
    judge->now_ms = now_ms;
    while (!judge->done) {
        for (uint32_t rank = 0; rank < judge->count; rank++)
            while (next_of(&judge->tasks[rank]) && !stands_before_write(judge, rank))
                take(judge, rank);
        judge->deadline_ms = CLOCK_NEVER;
        judge->wants.step = 0;
        judge->done = all_are_over(judge) && !(judge->marker && judge_find_unsynced(judge) >= 0);

        uint64_t before = judge->verdict.number;
        evidence_weigh(judge, judge->done ? MOMENT_END : MOMENT_ANY);
        if (judge->verdict.number != before) {
            judge->waits_since_ms = CLOCK_NEVER;
            continue; /* what stood behind it may now go on */
        }
        if (!judge->done && !(judge->marker && release(judge, true)) && !release(judge, false) &&
            !excuse_the_slow(judge))
            return;
    }
    judge->deadline_ms = CLOCK_NEVER;
}

int64_t judge_deadline(const struct judge *judge)
{
    return judge->deadline_ms;
}

const struct save_verdict *judge_verdict(const struct judge *judge)
{
    return &judge->verdict;
}

const struct save_verdict *judge_forecast(const struct judge *judge)
{
    return judge->foreseen ? &judge->forecast : NULL;
}

struct judge_wants judge_wants(const struct judge *judge)
{
    return judge->wants;
}

bool judge_is_done(const struct judge *judge)
{
    return judge->done;
}

bool judge_saw_failure(const struct judge *judge)
{
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        if (task->ended && !task->end.signalled && !trainer_ended_well(&task->end))
            return true;
    }
    return false;
}

bool judge_has_guessed(const struct judge *judge)
{
    return !judge->has_steps && shape_has_order(&judge->shape);
}

const char *judge_lack(const struct judge *judge, int *rank)
{
    *rank = judge->lack_rank;
    if (*judge->lack.text)
        return judge->lack.text;
    for (uint32_t each = 0; judge->wants.step && each < judge->count; each++) {
        if (task_is_awaited(judge, each) && judge->tasks[each].step < judge->wants.step) {
            *rank = (int)each;
            return "its trainer has not come as far as the step of the save";
        }
    }
    return NULL;
}

bool judge_has_files(const struct judge *judge, uint32_t rank)
{
    return rank == 0 || judge->tasks[rank].has_files;
}

uint64_t judge_safe_position(const struct judge *judge)
{
    for (uint32_t rank = 1; rank < judge->count; rank++)
        if (judge->tasks[rank].has_files)
            return 0;
    if (judge->only_waits && !judge->has_steps)
        return judge->tasks[0].position;
    return judge->verdict.positions[0];
}

void judge_store_shape(const struct judge *judge, struct stored_shape *stored)
{
    shape_store(&judge->shape, judge->count, stored);
}
