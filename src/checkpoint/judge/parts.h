/* The judge's state, and what its files call in each other. Each calls only those listed above it at the end. */
#pragma once

#include "judge.h"
#include "shape.h"
#include "tfsup/base/clock.h"

enum {
    PROOF_MS = 1000,  /* a close may be a trainer's death, unless that lives so long after it */
    REST_MS = 10000,  /* a save of no known shape */
    GAP_TURNS = 3,    /* after missed writes, so many saves show how long the trainer pauses between them */
    LAPSE_MS = 60000, /* with no step for so long, the trainer may be past training */
};

struct task_view {
    struct news *queue;
    size_t queued, taken;
    bool heard, gone;
    bool ends;          /* it has told of its stop, which may still be in the queue */
    int64_t stepped_ms; /* when its last step arrived */

    /* The rest is as of the news that has been taken. Times that end in _at are by the task's own clock. */
    bool begun, shares, has_files, stopping, ended;
    struct trainer_end end;
    uint64_t position, first_position, ping;
    uint64_t burst, burst_position;
    const struct name *last_name; /* that it has written */
    uint64_t boundary;            /* while a state is weighed that ends before its last writes: that position; else 0 */
    int64_t wrote_at, stepped_at, began_at; /* its last change after a pause */

    /* While `at_step`, its directory is as it was before each step from `first_step` to `step`. */
    bool at_step, counted;
    bool astray; /* it does not keep step with the others, so nobody waits for it */
    uint64_t first_step, step;
    uint32_t processes;

    uint64_t again_ping; /* that must be answered before its next write, which begins a save; or 0 */
    uint64_t markers, marker_ping, marker_burst;
    bool at_marker, wrote_since_marker;
    bool skips_marker; /* its next write begins a save, though it has written no marker for the last */
};

/* A path on one task that is being written, or has been since the verdict. */
struct record {
    char *key; /* sorts by the path */
    char *path;
    uint32_t rank;
    struct name *name; /* NULL for a temporary one */
    bool open, written, replaces;
    bool proven;
    bool torn; /* by its content, or the trainer's end may have cut it */
    bool empty, replicated;
    bool outlasted; /* it has stayed open while a set went from one turn to the next */
    bool holds;     /* it counts in its name's `open` */
    int64_t opened_at, closed_at, opened_ms, closed_ms;
    uint64_t position, burst;
    struct strlist needs;
};

struct judge {
    uint32_t count;
    bool leader_decides;
    const char *marker;
    uint64_t restored_step;

    struct task_view *tasks;
    struct shape shape;
    struct table records;
    struct save_verdict verdict, forecast;
    enum evidence foreseen; /* that the present state will have if its trainers live on; else none */
    bool done;

    bool has_steps; /* trainers report them */
    bool shared, remote;
    bool unordered;        /* some writes were missed since the verdict */
    bool interrupted;      /* a stop has come in the middle of a save since then */
    bool wrote_in_stop;    /* a task that is told to stop has written since then */
    bool marked;           /* a marker has been written since then */
    bool deleted;          /* something has been since the start, which an earlier commit may not have followed */
    uint32_t writer;       /* whose write is about to begin a turn */
    int overran_marker;    /* a task that has begun its next save since the last marker, or -1 */
    bool backlog;          /* and the marker after that was not the last that has been heard of */
    bool only_waits;       /* for a first save to rest */
    uint64_t markers;      /* the most that a task has written */
    uint64_t step;         /* of the job, at the last write */
    uint64_t written_step; /* the highest that a task was at when it wrote */
    int64_t now_ms, wrote_ms, marked_ms, deadline_ms;
    int64_t waits_since_ms; /* for a step */
    struct {
        int64_t since_ms, longest_pause_ms;
        unsigned turns;
    } gap; /* what has been seen since writes were missed */
    struct judge_wants wants;
    uint64_t sync_ping; /* the last whose answers a verdict needs */

    struct err lack;
    int lack_rank;
};

static inline bool task_trains(const struct judge *judge, uint32_t rank)
{
    const struct task_view *task = &judge->tasks[rank];
    return rank == 0 || (!judge->leader_decides && (task->heard || !task->gone));
}

static inline bool task_is_over(const struct task_view *task)
{
    return task->ended || (task->gone && task->taken == task->queued);
}

static inline bool task_is_awaited(const struct judge *judge, uint32_t rank)
{
    return task_trains(judge, rank) && !judge->tasks[rank].astray && !task_is_over(&judge->tasks[rank]);
}

/* The writes of other machines to a shared directory are only found by the walk that answers the marker's ping. */
static inline bool task_has_left_marker(const struct judge *judge, const struct task_view *task)
{
    return task->at_marker && !(judge->remote && task->ping < task->marker_ping);
}

/* One that owes a marker must go on, whatever it wrote last. */
static inline bool task_is_past_marker(const struct judge *judge, const struct task_view *task)
{
    return task_has_left_marker(judge, task) && task->markers == judge->markers;
}

static inline uint64_t judge_sync(struct judge *judge)
{
    return judge->sync_ping = ++judge->wants.ping;
}

static inline bool record_is_early(const struct judge *judge, const struct record *record)
{
    uint64_t boundary = judge->tasks[record->rank].boundary;
    return boundary && record->written && record->position > boundary;
}

/* Whether the time has come. If not, the judge looks again then. */
static inline bool judge_has_waited(struct judge *judge, int64_t until_ms)
{
    if (judge->now_ms < until_ms)
        judge->deadline_ms = clock_earlier(judge->deadline_ms, until_ms);
    return judge->now_ms >= until_ms;
}

/* evidence.c */
enum moment {
    MOMENT_ANY,
    MOMENT_AGAIN,  /* a set's next turn is about to begin */
    MOMENT_SECOND, /* and that is its second */
    MOMENT_END,
};

/* Gives a verdict if the present state has evidence. */
void evidence_weigh(struct judge *judge, enum moment moment);
/* Whether it may be some program's output or database, which is no part of a save though it stays open. */
bool record_may_be_output(const struct record *record);
/* How long an open file holds commits back, unless its set does so for ever. */
int64_t record_patience_ms(const struct record *record);
void record_hold(struct record *record, bool holds);
void record_drop(struct judge *judge, struct record *record);
void record_free(void *record);
bool trainer_ended_well(const struct trainer_end *end);
/* A task that has yet to answer the last ping; else -1. */
int judge_find_unsynced(const struct judge *judge);
/* Whether the tasks that have written the last marker must write nothing more for now. */
bool marker_is_awaited(struct judge *judge);

/* writes.c */
/* Whether that write would begin the next save, though the last has no verdict. */
bool writes_begin_again(const struct judge *judge, uint32_t rank, const struct news *news);
void writes_take(struct judge *judge, uint32_t rank, struct news *news);
