/* Weighs the present state: the kinds of evidence, strongest first. */
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../directory/names.h"
#include "layouts.h"
#include "parts.h"
#include "tfsup/base/exit.h"

/* A trainer that keeps making up names never rests from them. */
enum { RESTLESS_NAMES_MS = 300000, FIRST_MARKER_MS = 3000 };

/* What has been written since the verdict, in sum. */
struct pending {
    struct record **records;
    bool state;                            /* more than settings and pictures */
    bool anything;                         /* also those */
    bool off_step;                         /* by a task whose steps say nothing */
    bool in_folder;                        /* that is named like one save */
    const struct record *unproven, *first; /* the last that may be cut, and the last of no known set */
    uint64_t first_bytes, known_bytes;
    int64_t began_ms, first_began_ms;
};

static void pending_done(struct pending *pending)
{
    free((void *)pending->records);
}

void record_free(void *record)
{
    struct record *own = record;
    strlist_done(&own->needs);
    free(own->key);
    free(own->path);
    free(own);
}

void record_hold(struct record *record, bool holds)
{
    if (record->name && holds != record->holds)
        record->name->open = holds ? record->name->open + 1 : record->name->open - 1;
    record->holds = holds;
}

void record_drop(struct judge *judge, struct record *record)
{
    record_hold(record, false);
    table_remove(&judge->records, record);
    record_free(record);
}

bool record_may_be_output(const struct record *record)
{
    return record->name && record->name->set <= SET_LOOSE && name_kind(record->path) == FILE_PLAIN;
}

int64_t record_patience_ms(const struct record *record)
{
    return !record->name || record->replaces || name_kind(record->path) != FILE_PLAIN ? LAPSE_MS : REST_MS;
}

bool trainer_ended_well(const struct trainer_end *end)
{
    return !end->code || end->code == EXIT_SAVED || (end->signalled && end->code == EXIT_SIGNAL_BASE + SIGTERM);
}

PRINTF_LIKE(3, 4) static enum evidence lacks(struct judge *judge, int rank, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(judge->lack.text, sizeof judge->lack.text, format, args);
    va_end(args);
    judge->lack_rank = rank;
    return EVIDENCE_NONE;
}

bool judge_is_ending(const struct judge *judge)
{
    bool ending = judge->tasks[0].stopping;
    for (uint32_t rank = 1; rank < judge->count && !judge->leader_decides; rank++)
        ending |= judge->tasks[rank].stopping && !judge->tasks[rank].ended;
    return ending;
}

/* Else a later file has taken its place in a series. */
static bool is_latest(const struct record *record)
{
    return strcmp(record->name->path, record->path) == 0;
}

/* Of an earlier save, and not just an earlier shard of this one. */
static bool is_past(const struct record *record)
{
    return !is_latest(record) && (record->burst != record->name->burst || !record->name->repeats);
}

static bool is_debris(const struct record *record)
{
    return !record->replaces && is_past(record);
}

/* An index is written once all that it names are whole, in whatever order the tasks' news has come. */
static void prove_by_index(struct record *const *records, const struct record *index)
{
    for (; index->needs.count && *records; records++) {
        struct record *record = *records;
        if (record->proven || !record->written || (record->replaces && index->closed_ms < record->opened_ms) ||
            !strlist_sorted_has(&index->needs, record->path))
            continue;
        record->proven = true;
        record->torn = false;
        record_hold(record, false);
    }
}

static void sum_up(const struct judge *judge, struct pending *pending)
{
    *pending = (struct pending){
        .records = (struct record **)table_list(&judge->records), .began_ms = INT64_MAX, .first_began_ms = INT64_MAX};
    struct record **kept = pending->records;
    for (struct record **at = pending->records; *at; at++)
        if (!record_is_early(judge, *at))
            *kept++ = *at;
    *kept = NULL;
    for (struct record **at = pending->records; *at; at++)
        prove_by_index(pending->records, *at);
    for (struct record **at = pending->records; *at; at++) {
        const struct record *record = *at;
        if (!record->name || !(record->written || record->torn))
            continue;
        pending->anything = true;
        if (record->name->describes)
            continue;
        pending->state = true;
        if (is_past(record))
            continue;
        pending->off_step |= !task_trains(judge, record->rank);
        pending->in_folder |= name_save_length(record->path, false) > 0;
        pending->began_ms = clock_earlier(pending->began_ms, record->opened_ms);
        if (!record->proven && (!pending->unproven || record->closed_ms > pending->unproven->closed_ms))
            pending->unproven = record;
        if (record->name->set != SET_NEW) {
            pending->known_bytes += record->name->size;
            continue;
        }
        pending->first_bytes += record->name->size;
        pending->first_began_ms = clock_earlier(pending->first_began_ms, record->opened_ms);
        if (!pending->first || record->closed_ms > pending->first->closed_ms)
            pending->first = record;
    }
}

/* An empty file of a new name may be a stray, and an open one some program's output. */
static bool is_in_the_way(struct judge *judge, const struct pending *pending, const struct record *record,
                          enum moment moment)
{
    const struct task_view *task = &judge->tasks[record->rank];
    if (record->torn && is_debris(record))
        return false;
    if (record->torn && (!record->empty || record->replaces || record->name->set > SET_LOOSE))
        return true;
    if (record->torn && task->ended)
        return !trainer_ended_well(&task->end) || task->end.signalled;
    if (record->torn)
        return !judge_has_waited(judge, record->closed_ms + REST_MS);
    if (!record->open || (task->ended && (!judge->shared || moment == MOMENT_END)))
        return false;
    if (pending->state && record_may_be_output(record) &&
        (record->outlasted || record->opened_ms < pending->began_ms - PROOF_MS))
        return false;
    return moment == MOMENT_END || !judge_has_waited(judge, record->opened_ms + record_patience_ms(record));
}

static bool all_are_closed(struct judge *judge, const struct pending *pending, enum moment moment)
{
    for (struct record **at = pending->records; *at; at++) {
        if (is_in_the_way(judge, pending, *at, moment)) {
            lacks(judge, (int)(*at)->rank, "%s %s", (*at)->path,
                  (*at)->open     ? "is still being written"
                  : (*at)->proven ? "is incomplete"
                                  : "was closed as its trainer ended, and may be incomplete");
            return false;
        }
    }
    return true;
}

static enum layout layout_of(struct judge *judge, const struct pending *pending, struct err *lack)
{
    auto_free struct written *files = mem_alloc(judge->records.count, sizeof *files);
    size_t count = 0, disks = 0, tasks = 0;
    for (struct record **at = pending->records; *at; at++) {
        const struct name *name = (*at)->name;
        if (name && (*at)->written)
            files[count++] = (struct written){(*at)->path, &(*at)->needs, is_latest(*at), (*at)->replicated};
    }
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        disks += task_trains(judge, rank) && !task->shares;
        tasks += !task_trains(judge, rank) ? 0 : task->processes ? task->processes : 1;
    }
    return layouts_judge(files, count, disks, tasks, lack);
}

int judge_find_unsynced(const struct judge *judge)
{
    for (uint32_t rank = 0; rank < judge->count; rank++)
        if (judge->tasks[rank].ping < judge->sync_ping && !judge->tasks[rank].gone &&
            !task_is_past_marker(judge, &judge->tasks[rank]))
            return (int)rank;
    return -1;
}

/*
 * A task that is yet to write the last marker; else -1. Before the first save nobody knows which tasks write one, so
 * that gets time to rest.
 */
static int find_unmarked(struct judge *judge)
{
    uint64_t most = judge->markers;
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        bool may_write_one = most == 1 && judge->marked && task_trains(judge, rank) && !task->shares &&
                             !task_is_over(task) && !task->skips_marker;
        if (task->markers < most &&
            (task->markers || (may_write_one && !judge_has_waited(judge, judge->marked_ms + FIRST_MARKER_MS))))
            return (int)rank;
    }
    return -1;
}

bool marker_is_awaited(struct judge *judge)
{
    int unmarked = find_unmarked(judge);
    if (unmarked >= 0 && !task_is_over(&judge->tasks[unmarked]) &&
        (judge->overran_marker < 0 || judge->tasks[unmarked].markers))
        return true;
    return judge->overran_marker < 0 && judge_find_unsynced(judge) >= 0;
}

static enum evidence by_marker(struct judge *judge, const struct pending *pending)
{
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        if (judge->marked && task->markers && !task->at_marker)
            return lacks(judge, (int)rank, "no file named %s has followed its last write", judge->marker);
    }
    int unmarked = find_unmarked(judge), unsynced = judge_find_unsynced(judge);
    if (!judge->marked || unmarked >= 0)
        return lacks(judge, unmarked, "no file named %s has been written", judge->marker);
    if (judge->overran_marker >= 0)
        return lacks(judge, judge->overran_marker, "the next save had begun when the marker was heard of");
    if (unsynced >= 0)
        return lacks(judge, unsynced, "it has not told its last writes");
    for (struct record **at = pending->records; *at; at++)
        if ((*at)->torn && (*at)->proven && !(*at)->empty && !is_debris(*at))
            return lacks(judge, (int)(*at)->rank, "%s is incomplete", (*at)->path);
    for (uint32_t rank = 0; rank < judge->count; rank++)
        if (judge->tasks[rank].has_files && task_is_over(&judge->tasks[rank]) && !judge->tasks[rank].ended)
            return lacks(judge, (int)rank, "it was lost");
    return EVIDENCE_MARKER;
}

/* Whether all that train stand before one and the same step. If only a report is missing, it is asked for. */
static bool all_have_stepped(struct judge *judge)
{
    uint64_t first = 0, last = UINT64_MAX;
    int behind = -1;
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        bool has_left = task->ended && !task->end.signalled && trainer_ended_well(&task->end);
        if (!task_trains(judge, rank) || task->astray || (has_left && task->at_step))
            continue;
        /* The writes of those that share a directory reach its watcher in no order with their own steps. */
        if ((!task->at_step && !has_left) || (judge->shared && task->taken < task->queued))
            return lacks(judge, (int)rank, "its trainer has taken no step since its last write");
        uint64_t own_first = has_left ? task->step + 1 : task->first_step;
        first = own_first > first ? own_first : first;
        if (!has_left && task->step < last) {
            last = task->step;
            behind = (int)rank;
        }
    }
    if (judge->shared && judge_find_unsynced(judge) >= 0)
        return lacks(judge, judge_find_unsynced(judge), "it has not told its last step");
    if (behind >= 0 && first <= last)
        return true;
    if (behind >= 0)
        judge->wants.step = first;
    return lacks(judge, behind, "its trainer has not taken the step after the save");
}

static enum evidence lacks_name(struct judge *judge, const struct name *name)
{
    return lacks(judge, (int)name->rank, "the save lacks %s, which the one before had", name->pattern);
}

/* Whether its trainer has lived on after the close. A next save leaves no time for the whole wait. */
static bool has_outlived(struct judge *judge, const struct record *record, enum moment moment)
{
    if (judge->tasks[record->rank].ends)
        return false;
    if (moment == MOMENT_ANY)
        return judge_has_waited(judge, record->closed_ms + PROOF_MS);
    return record->rank == judge->writer || judge->now_ms - record->closed_ms >= PROOF_MS / 4;
}

/* After missed writes only a rest shows where a save ends. For a trainer that takes none, its longest pause must do. */
static int64_t rest_after_gap_ms(const struct judge *judge)
{
    bool known = judge->gap.turns >= GAP_TURNS && judge->now_ms - judge->gap.since_ms >= REST_MS;
    return known ? clock_earlier(REST_MS, judge->gap.longest_pause_ms * 2 / 3) : REST_MS;
}

/* While trainers run, and no step can tell. */
static enum evidence by_shape(struct judge *judge, const struct pending *pending, enum layout layout,
                              enum moment moment)
{
    if (judge->unordered && shape_has_order(&judge->shape)) {
        lacks(judge, -1, "some writes were missed, so the directories must rest");
        return !judge_is_ending(judge) && judge_has_waited(judge, judge->wrote_ms + rest_after_gap_ms(judge))
                   ? EVIDENCE_WEAK
                   : EVIDENCE_NONE;
    }
    const struct name *missing = shape_missing(&judge->shape, judge->now_ms);
    if (missing)
        return lacks_name(judge, missing);
    if ((judge->interrupted && judge->wrote_in_stop) ||
        (pending->first && layout != LAYOUT_WHOLE && judge_is_ending(judge)))
        return lacks(judge, -1, "the trainers have yet to end");
    const struct record *unproven = pending->unproven;
    if (unproven && !has_outlived(judge, unproven, moment)) {
        if (!pending->first && !judge->tasks[unproven->rank].ends)
            judge->foreseen = layout == LAYOUT_WHOLE ? EVIDENCE_FORMAT : EVIDENCE_SHAPE;
        return lacks(judge, (int)unproven->rank, "%s has only just been closed", unproven->path);
    }
    if (layout == LAYOUT_WHOLE)
        return EVIDENCE_FORMAT;

    if (pending->first && judge->now_ms - pending->first_began_ms <= RESTLESS_NAMES_MS &&
        !judge_has_waited(judge, pending->first->closed_ms + REST_MS)) {
        judge->only_waits = layout == LAYOUT_UNKNOWN;
        return lacks(judge, (int)pending->first->rank, "%s is new, and has yet to rest", pending->first->path);
    }
    return moment == MOMENT_SECOND || pending->first_bytes > pending->known_bytes ||
                   (pending->first && !pending->known_bytes)
               ? EVIDENCE_WEAK
               : EVIDENCE_SHAPE;
}

static bool steps_can_tell(const struct judge *judge, const struct pending *pending)
{
    for (uint32_t rank = 0; rank < judge->count; rank++)
        if (judge->tasks[rank].astray && judge->tasks[rank].has_files)
            return false;
    return judge->has_steps && !pending->off_step && !shape_is_background(&judge->shape);
}

static enum evidence while_running(struct judge *judge, const struct pending *pending, enum layout layout,
                                   enum moment moment)
{
    bool by_steps = steps_can_tell(judge, pending);
    if (by_steps && all_have_stepped(judge))
        return layout == LAYOUT_WHOLE ? EVIDENCE_FORMAT : EVIDENCE_STEP;
    /* A save that its format, or a long silence, shows to be all there need not wait for the step. */
    if (by_steps && (pending->first || moment == MOMENT_SECOND ||
                     !(layout == LAYOUT_WHOLE || judge->shared || judge_has_waited(judge, judge->wrote_ms + LAPSE_MS))))
        return EVIDENCE_NONE;
    if (moment == MOMENT_ANY && !judge_has_waited(judge, judge->wrote_ms + NEWS_PAUSE_MS))
        return lacks(judge, -1, "a save is under way");
    return by_shape(judge, pending, layout, moment);
}

struct ending {
    bool well, finished, signalled;
    bool forced; /* some trainer was killed, stopped or lost, and so had no say in the moment */
    bool chosen; /* each has exited with a code that says that it has saved */
};

static struct ending ending_of(const struct judge *judge)
{
    struct ending ending = {.well = true, .finished = true, .chosen = true};
    for (uint32_t rank = 0; rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        if (!task_trains(judge, rank))
            continue;
        ending.well &= task->ended && trainer_ended_well(&task->end);
        ending.finished &= task->ended && !task->end.code && !task->end.signalled;
        ending.chosen &= task->ended && (!task->end.code || task->end.code == EXIT_SAVED);
        ending.signalled |= task->end.signalled;
        ending.forced |= !task->ended || task->end.signalled || task->end.code == EXIT_SIGNAL_BASE + SIGKILL;
    }
    return ending;
}

bool judge_saw_finish(const struct judge *judge)
{
    return ending_of(judge).finished;
}

/*
 * Whether each task that has written has begun a save after its stop signal. A trainer may also exit from its handler
 * in the middle of one, or leave that one half done for another.
 */
static bool began_after_stop(const struct judge *judge, const struct pending *pending)
{
    const struct name *missing = judge->interrupted ? shape_missing(&judge->shape, judge->now_ms) : NULL;
    for (struct record **at = pending->records; *at; at++) {
        const struct record *record = *at;
        const struct task_view *task = &judge->tasks[record->rank];
        if (!record->written || record->name->describes || is_past(record) ||
            (task->end.signalled && record->opened_at >= task->end.signal_ms))
            continue;
        bool half_done = record->replaces && (judge->unordered || (missing && missing->set == record->name->set));
        if (!task->end.signalled || task->began_at < task->end.signal_ms || half_done)
            return false;
    }
    return true;
}

static enum evidence at_the_end(struct judge *judge, const struct pending *pending, enum layout layout,
                                const struct err *layout_lack)
{
    struct ending ending = ending_of(judge);
    if (ending.well && !ending.signalled)
        return EVIDENCE_EXIT;
    if (steps_can_tell(judge, pending) && all_have_stepped(judge))
        return EVIDENCE_STEP;
    const struct name *missing = shape_missing_task(&judge->shape, judge->count);
    bool anew = began_after_stop(judge, pending);
    if (ending.well && anew && !missing && (ending.chosen || layout != LAYOUT_DOUBTFUL || !pending->first))
        return EVIDENCE_EXIT;

    for (uint32_t rank = 0; judge->has_steps && !anew && rank < judge->count; rank++) {
        const struct task_view *task = &judge->tasks[rank];
        /* A lost task may have taken steps that it never told of. */
        if (task_trains(judge, rank) && !task->astray && task->ended && task->step < judge->written_step)
            return lacks(judge, (int)rank, "its trainer had not come as far as the step of the save");
    }
    bool rested = judge->now_ms - (pending->first ? pending->first->closed_ms : judge->wrote_ms) >= REST_MS;
    if (judge->unordered && shape_has_order(&judge->shape))
        return lacks(judge, -1, "the order of the last writes does not show where a save ends");
    if ((missing = shape_missing_state(&judge->shape, judge->now_ms)))
        return lacks_name(judge, missing);
    if (layout == LAYOUT_WHOLE)
        return EVIDENCE_FORMAT;
    /* The format has vouched for the save before, so its doubt outweighs a shape that was only inferred. */
    if (layout == LAYOUT_DOUBTFUL && judge->verdict.evidence == EVIDENCE_FORMAT && !pending->first)
        return lacks(judge, -1, "%s", layout_lack->text);
    if (!pending->first || pending->first_bytes < pending->known_bytes)
        return EVIDENCE_SHAPE;

    /* A first save that no format vouches for. A trainer cannot start from half of one, but it can from nothing. */
    const struct record *first = pending->first;
    if (layout == LAYOUT_DOUBTFUL && (!rested || (judge->has_steps && ending.forced)))
        return lacks(judge, -1, "%s", layout_lack->text);
    if (judge->has_steps && !anew && (ending.forced || (pending->in_folder && !rested)))
        return lacks(judge, (int)first->rank, "the first save that has %s was cut off from its next step", first->path);
    for (struct record **at = pending->records; *at; at++)
        if ((*at)->name && (*at)->name->set == SET_NEW && (*at)->name->rewrites && !(*at)->name->describes &&
            judge->records.count > 1 && !rested)
            return lacks(judge, (int)(*at)->rank, "%s was written again, and the next save may have begun",
                         (*at)->path);
    return EVIDENCE_WEAK;
}

/* Makes the next verdict of the last, or of a copy. */
static void advance_verdict(const struct judge *judge, const struct pending *pending, enum evidence evidence,
                            enum moment moment, struct save_verdict *verdict)
{
    /* What a trainer did last before it failed, such as deleting half of an old save, is no part of this one. */
    bool to_last_write = moment == MOMENT_END && evidence != EVIDENCE_EXIT && evidence != EVIDENCE_STEP;
    for (uint32_t rank = 0; rank < judge->count && !to_last_write; rank++)
        if (judge->tasks[rank].position != judge->tasks[rank].first_position)
            verdict->positions[rank] =
                judge->tasks[rank].boundary ? judge->tasks[rank].boundary : judge->tasks[rank].position;
    for (struct record **at = pending->records; *at; at++)
        if ((*at)->written && (*at)->position > verdict->positions[(*at)->rank])
            verdict->positions[(*at)->rank] = (*at)->position;

    verdict->number++;
    verdict->evidence = evidence;
    verdict->finished = moment == MOMENT_END && ending_of(judge).finished;
    verdict->saves += pending->state && !shape_news_is_minor(&judge->shape, 2);
    if (pending->state && !shape_news_is_minor(&judge->shape, MINOR_FACTOR))
        verdict->step = judge->step;
}

static void give_verdict(struct judge *judge, const struct pending *pending, enum evidence evidence, enum moment moment)
{
    advance_verdict(judge, pending, evidence, moment, &judge->verdict);
    if (judge->unordered && judge->has_steps && (evidence == EVIDENCE_STEP || evidence == EVIDENCE_FORMAT))
        shape_unite(&judge->shape);
    if (judge->unordered)
        shape_level(&judge->shape);
    if (evidence == EVIDENCE_STEP || evidence == EVIDENCE_EXIT || evidence == EVIDENCE_MARKER ||
        (evidence == EVIDENCE_FORMAT && judge->has_steps))
        shape_learn(&judge->shape, evidence == EVIDENCE_EXIT || evidence == EVIDENCE_MARKER);
    shape_settle(&judge->shape);
    for (struct record **at = pending->records; *at; at++) {
        (*at)->written = false;
        if (!(*at)->open)
            record_drop(judge, *at);
    }
    judge->unordered = judge->interrupted = judge->wrote_in_stop = judge->marked = false;
    judge->wants.step = 0;
    *judge->lack.text = '\0';
}

void evidence_weigh(struct judge *judge, enum moment moment)
{
    auto_done(pending_done) struct pending pending = {0};
    struct err layout_lack = {0};
    enum evidence evidence = EVIDENCE_NONE;
    sum_up(judge, &pending);
    judge->only_waits = false;
    judge->foreseen = EVIDENCE_NONE;
    *judge->lack.text = '\0';

    /* Settings, pictures and deletions are no save, but they are a part of what a trainer leaves when it is done. */
    if (!pending.state && !judge->marker) {
        struct ending ending = ending_of(judge);
        if (moment == MOMENT_END && ((pending.anything && ending.well) || (judge->deleted && ending.finished)))
            give_verdict(judge, &pending, EVIDENCE_EXIT, moment);
        for (struct record **at = pending.records; moment != MOMENT_END && *at; at++)
            if ((*at)->open && (*at)->name && ((*at)->replaces || is_in_the_way(judge, &pending, *at, moment)))
                lacks(judge, (int)(*at)->rank, "%s is still being written", (*at)->path);
        return;
    }

    if (judge->marker) {
        evidence = pending.anything ? by_marker(judge, &pending) : EVIDENCE_NONE;
    } else if (all_are_closed(judge, &pending, moment)) {
        enum layout layout = layout_of(judge, &pending, &layout_lack);
        evidence = layout == LAYOUT_TORN  ? lacks(judge, -1, "%s", layout_lack.text)
                   : moment == MOMENT_END ? at_the_end(judge, &pending, layout, &layout_lack)
                                          : while_running(judge, &pending, layout, moment);
    }
    if (evidence)
        give_verdict(judge, &pending, evidence, moment);
    if (judge->foreseen) {
        save_verdict_copy(&judge->forecast, &judge->verdict, judge->count);
        advance_verdict(judge, &pending, judge->foreseen, moment, &judge->forecast);
    }
}
