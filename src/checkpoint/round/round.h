/*
 * The leader's side of a commit, as a pure state machine.
 *
 *     IDLE --a verdict, and its time--> LISTING --> PLANNING --> SENDING --> PUBLISHING --> IDLE
 *
 * LISTING and SENDING wait for each task that has files, and the other two for the leader's own store. A failure in any
 * of them voids the round, which frees its number. round_step asserts that:
 * - Nothing is published unless each of those tasks has listed and sent its files in this very round.
 * - A round may begin on the judge's forecast, but publishes only once that very verdict has come.
 * - Once the store has shown that this leader is replaced, no round begins.
 *
 *     IDLE --no verdict follows--> CHECKING --> IDLE --> DONE
 *
 * The end checks that the store still holds all of the newest generation, or after a failed commit whether dead uploads
 * have filled it. Either may lead to one more round.
 */
#pragma once

#include "../judge/judge.h"

enum round_result {
    ROUND_GOOD,
    ROUND_NOTHING, /* the plan: the store has it all */
    ROUND_LOST,    /* some bytes of the verdict are gone, so only a later one can be committed */
    ROUND_FAILED,
    ROUND_RACED, /* another writer took the number */
    ROUND_REPLACED,
};

struct round_event {
    enum {
        ROUND_TIME,
        ROUND_VERDICT,
        ROUND_FORECAST, /* or with no verdict, that there is none. It follows the verdict of its time */
        ROUND_LOGS,     /* the leader's have grown */
        ROUND_HURRY,
        ROUND_FINISH, /* no verdict follows */
        ROUND_JOINS,  /* that task has files */
        ROUND_GONE,
        ROUND_RESUMED, /* that task's watcher is a new one, which has heard no order */
        ROUND_REPLY,   /* to the last order, from that task; the plan and the manifest are rank 0's */
    } kind;
    const struct save_verdict *verdict;
    uint32_t rank;
    uint64_t id;
    enum round_result result;
};

struct round_action {
    enum {
        ROUND_HOLD, /* that task keeps the bytes of its directory at `position` */
        ROUND_LIST, /* it lists them */
        ROUND_PLAN,
        ROUND_SEND,
        ROUND_PUBLISH,
        ROUND_COMMITTED, /* this and the next go to each task that was asked to list */
        ROUND_VOID,
        ROUND_CHECK, /* answered with ROUND_LOST if objects are missing */
        ROUND_SWEEP, /* or if room was made */
        ROUND_DONE,
    } kind;
    uint32_t rank;
    uint64_t position, id;
    bool discard; /* void: no manifest can name what was sent */
};

struct round_actions {
    struct round_action *items;
    size_t count;
};

enum round_stage {
    ROUND_IS_IDLE,
    ROUND_IS_LISTING,
    ROUND_IS_PLANNING,
    ROUND_IS_SENDING,
    ROUND_IS_PUBLISHING,
    ROUND_IS_CHECKING,
    ROUND_IS_DONE
};

struct round {
    uint32_t count;
    int64_t interval_ms, log_interval_ms; /* an interval of 0: only the end commits */
    enum round_stage stage;
    uint64_t id; /* of the round under way, or the last */
    struct round_task {
        bool has_files, gone, asked, awaited;
    } * tasks;
    uint32_t asked, awaited;

    /* `queued` is due if its number is above that of `settled`. With no verdict of its own a round is for logs. */
    struct save_verdict queued, current, committed;
    uint64_t settled;
    struct save_verdict forecast; /* number 0: none */
    bool forecast_tried;
    bool foreseen, provisional; /* this round has begun on a forecast; and still lacks its verdict */
    bool knows_committed;
    bool logs, logs_since; /* they have grown since the last commit, and since this round began */
    bool hurries, finishes, replaced, is_last_try, has_cancelled, has_checked;
    unsigned tries;
    enum round_result outcome; /* of the last round that was for a verdict, or a worse one for logs */
    int64_t due_ms, logs_due_ms, retry_ms;
};

/* `first_id` is above those of a round that this one takes over from, and then `resumed` is set. */
void round_init(struct round *round, uint32_t tasks, int64_t interval_ms, int64_t log_interval_ms, uint64_t first_id,
                bool resumed, int64_t now_ms);
void round_done(struct round *round);
/* Adds to `todo`. Only ROUND_TIME begins a round or ends the last, so it follows each batch of other events. */
void round_step(struct round *round, const struct round_event *event, int64_t now_ms, struct round_actions *todo);
int64_t round_deadline(const struct round *round);
