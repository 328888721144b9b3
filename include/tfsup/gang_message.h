/*
 * What the gang's parts say to each other. The leader's orders reach a task's lifecycle, and the lifecycle's reports
 * reach the leader, in this one form: over the network and over PID 1's channel alike.
 */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "tfsup/base/net.h"
#include "tfsup/base/wire.h"
#include "tfsup/cluster.h"
#include "tfsup/protocol/generation.h"

#define GANG_PROTOCOL 1
#define LONGEST_JOB_ID 127
#define LONGEST_NOTICE_MS 86400000

/* Why an attempt ended. A later kind outranks an earlier one: survivors of a loss crash by themselves. */
enum cause_kind {
    CAUSE_NONE,  /* the job is done */
    CAUSE_CRASH, /* a trainer failed or hung */
    CAUSE_SAVED, /* a trainer exited 42: "saved, restart me" */
    CAUSE_LOSS,
    CAUSE_STOP,
    CAUSE_FATAL, /* a restart would not help */
};

struct cause {
    enum cause_kind kind;
    uint8_t code; /* the job's exit code */
    char text[600];
};

/* These words in its text tell two kinds of CAUSE_CRASH from the rest. Tasks of other releases pass them on too. */
#define WORDS_OF_HANG "hung: nothing was written"
#define WORDS_OF_OOM " after an OOM kill (out of memory)"

struct cause cause_of(enum cause_kind kind, int code, const char *format, ...) PRINTF_LIKE(3, 4);

/* How long a trainer may go on once the job is done, unless --linger says. */
static inline int64_t linger_default_ms(enum role role)
{
    return role == ROLE_EVALUATOR ? 600000 : role == ROLE_PS ? 0 : 10000;
}

/* How a request to the store went. */
enum outcome {
    OUTCOME_OK,
    OUTCOME_FAILED,
    OUTCOME_DAMAGED,  /* an older generation may do */
    OUTCOME_CONFLICT, /* another job writes there */
};

/* Who a supervisor is, and which job it means. */
struct identity {
    char job_id[LONGEST_JOB_ID + 1]; /* empty when none was given */
    uint64_t incarnation;            /* random, for each process */
    uint32_t counts[ROLE_COUNT];
    uint64_t list_digest; /* of hosts and ports; 0 when there is no list to compare */
    char list_start[120]; /* for people */
    bool by_join;         /* the leader hands out the ranks, and collects the addresses */
    uint32_t first, end;  /* the ranks that it may have */
    uint32_t rank;        /* the one that it has or had; `end` if none */
    struct endpoint at;   /* by_join: where its trainer will listen; an empty host is "as you see me" */
    bool has_dir, has_store;
    int64_t peer_timeout_ms, stop_timeout_ms, linger_ms;
};

enum gang_kind {
    /* Between supervisors alone. */
    GANG_FOREIGN, /* never sent: what a message of another protocol decodes to. number: that protocol */
    GANG_KNOCK,   /* the leader dials a missing task. who; number: the rank that it expects there */
    GANG_HELLO,   /* who; attempt */
    GANG_WELCOME, /* who: the leader; number: the rank; echo */
    GANG_REFUSE,  /* cause.text; flag: another task holds the place; who: the refuser; echo */
    GANG_BEAT,
    GANG_WAITING, /* cause.text: who is missing */
    GANG_CLUSTER, /* by_join: cluster */

    /* To a lifecycle. */
    ORDER_CHOOSE,  /* round; generation: the leader picks an older one (number 0: the newest); others wait */
    ORDER_RESTORE, /* round; generation, whose number may be 0; flag: the attempt runs already, so restore nothing */
    ORDER_RESET,   /* a task went missing before the start: drop that request, and wait */
    ORDER_START,   /* attempt */
    ORDER_AGAIN,   /* restart this trainer alone */
    ORDER_END,     /* cause, so far; flag: leave it the whole time to save; notice_ms */
    ORDER_DONE,    /* the job is; flag: stop once --linger is over; outcome: whether this task had failed */
    ORDER_VERDICT, /* cause; flag: join again, for `attempt` */

    /* From a lifecycle. */
    REPORT_JOIN,   /* attempt. Goes no further than its own gang helper */
    REPORT_CHOSEN, /* round; outcome; generation; cause.text on failure */
    /* With a cause.kind, the failure is the task's own, as that of a GPU, and not the store's. */
    REPORT_READY,     /* round; outcome; fingerprint when no generation was restored; cause.text on failure */
    REPORT_STOPPING,  /* this task was told to stop. cause; notice_ms */
    REPORT_EXITED,    /* its trainer ended or hung unasked. cause: CAUSE_NONE for exit 0 */
    REPORT_UPLOADING, /* its trainer is gone, and its output takes as long as it takes */
    REPORT_IDLE,      /* nothing of it runs, and the leader has committed. cause: as above; outcome: of the commit */
};

struct gang_message {
    enum gang_kind kind;
    uint32_t number, round, attempt;
    uint64_t echo;      /* the incarnation that it answers */
    uint32_t notice_ms; /* what a cloud's notice leaves of a machine's time; 0 without one, or if it does not say */
    bool flag;
    enum outcome outcome;
    struct generation generation;
    char fingerprint[72];
    struct cause cause; /* in a report, the text follows the task's name: "was told to stop" */
    struct identity who;
    const struct cluster *cluster;
};

bool gang_is_order(enum gang_kind kind);
bool gang_is_report(enum gang_kind kind);
const char *gang_kind_name(enum gang_kind kind);

void gang_message_encode(const struct gang_message *message, struct buf *out);
/* A cluster goes into `cluster`, which must be empty; with NULL, such a message is malformed. */
bool gang_message_decode(struct wire *in, struct gang_message *message, struct cluster *cluster);
