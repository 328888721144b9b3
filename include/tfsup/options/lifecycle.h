/* The options that steer a task's life, and what they say of signals, exit codes and times. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#define SIGNAL_LIMIT 65
#define EXIT_CODE_LIMIT 256

/* One FROM:TO rule, in an array indexed by FROM. */
struct mapping {
    bool set;
    uint8_t to;
};

enum { PROCESSES_BY_GPU = -1 };

enum on_done { ON_DONE_EXIT, ON_DONE_WAIT };

struct lifecycle_config {
    bool has_peers;
    bool has_dir;      /* a local checkpoint directory */
    bool has_store;    /* to restore from, and perhaps to commit to */
    bool keeps_copies; /* that store is the tasks' own disks, if the gang agrees */
    bool commits_all;  /* and then not only the leader's directory */
    bool saves_to_url; /* the trainer writes its checkpoints or its output to a store itself */
    bool has_output_dir;
    bool has_output; /* which it copies */
    bool has_input;
    bool checks_gpus;
    int processes; /* --nproc-per-node: a count, PROCESSES_BY_GPU, or 0 without it */
    int64_t grace_ms;
    bool grace_guessed;
    int64_t stop_timeout_ms;
    bool stop_timeout_given; /* so a notice does not lengthen it */
    int stop_signal;         /* 0: the signal received */
    int max_restarts;
    int64_t hang_timeout_ms; /* 0: off */
    int64_t linger_ms;       /* negative: the role's default */
    int on_done;             /* an enum on_done */
    struct mapping rewrite[SIGNAL_LIMIT];
    struct mapping map_exit[EXIT_CODE_LIMIT];
};

/* After --rewrite-signal; 0 if that drops it. */
int lifecycle_rewritten(const struct lifecycle_config *config, int signal);
/* The code after --map-exit. */
int lifecycle_exit_code(const struct lifecycle_config *config, int code);
/* The stop request that a signal amounts to under the rewrite rules: the signal to pass on, or 0 if it is none. */
int lifecycle_stop_signal(const struct lifecycle_config *config, int received);

/* Else the run is a plain one: tfsup is an init, and promises nothing of what an exit 0 means. */
static inline bool lifecycle_is_job(const struct lifecycle_config *config)
{
    return config->has_peers || config->has_store || config->has_output || config->saves_to_url;
}

/* The processes that outlast the command. Else nothing says that they could be saving. */
static inline bool lifecycle_spares_leftovers(const struct lifecycle_config *config)
{
    return lifecycle_is_job(config) || config->has_dir;
}

/* The rest of a grace period is for the last commit. */
static inline int64_t trainers_share_ms(int64_t grace_ms)
{
    return grace_ms * 2 / 3;
}

/* The watcher looks this often, so a hang is only declared this long after --hang-timeout. */
static inline int64_t hang_poll_ms(const struct lifecycle_config *config)
{
    int64_t ms = config->hang_timeout_ms / 8;
    return ms < 20 ? 20 : ms > 10000 ? 10000 : ms;
}
