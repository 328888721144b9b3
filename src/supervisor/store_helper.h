/* The store helper's process, and what it and PID 1 say to each other. PID 1's end is store.c. */
#pragma once

#include "lifecycle/lifecycle.h"
#include "tfsup/base/channel.h"
#include "tfsup/options.h"

/* What the helper does by itself while the trainer runs. */
enum store_duty {
    DUTY_NONE,
    DUTY_COMMIT, /* the leader's live commits */
    DUTY_FOLLOW, /* the evaluator's directory keeps up with them */
};

/* To the helper. */
struct store_order {
    enum {
        STORE_ORDER_ASK, /* it is answered, and ends the duty */
        STORE_ORDER_DUTY,
    } kind;
    union {
        struct {
            struct store_request request;
            bool leader, trainer_died;
            struct phrase task;
            uint64_t epoch; /* 0: this task has claimed none since it became the leader */
        } ask;
        enum store_duty duty;
    };
};

void store_order_send(struct channel *channel, const struct store_order *order);
struct store_order store_order_decode(struct message *message);

/* From it. */
enum store_note {
    STORE_NOTE_BUSY,      /* every second of long work; empty */
    STORE_NOTE_ANSWER,    /* a store_result */
    STORE_NOTE_LIVE,      /* a store_result, of its duty, when that has changed something */
    STORE_NOTE_COMMITTED, /* a commit_report, in the middle of any work */
};

struct store_result {
    enum outcome outcome;
    struct generation generation; /* that was chosen, restored or made */
    struct fingerprint fingerprint;
    struct err err; /* unless the outcome is good */
    uint64_t epoch;
    bool commit_failed;
    char held[256]; /* see checkpoint_held */
};

void store_result_encode(const struct store_result *result, struct buf *out);
bool store_result_decode(struct wire *in, struct store_result *result);
bool commit_report_decode(struct wire *in, struct commit_report *report);

/* Serves until the channel closes. It takes over `last`, `epoch` and `duty` from an earlier helper of this
 * task. */
int store_helper_serve(const struct options *options, const struct generation *last, uint64_t epoch,
                       enum store_duty duty, struct channel *supervisor);
/*
 * For a task that does not lead, after the leader's last commit. It only warns, and gives a slow store two seconds.
 * `context` is the options.
 */
int store_helper_warn_unstored(const void *context);
