/* A local job's ports, pipes and processes, which local.c then runs to their end. */
#pragma once

#include <sys/resource.h>

#include "guard.h"
#include "relay.h"
#include "tfsup/init.h"
#include "tfsup/local.h"

struct local_task {
    struct phrase name;
    int reservation; /* holds its port */
    pid_t pid;       /* of its supervisor; 0 while there is none */
};

struct job {
    const struct local_config *config;
    struct cluster cluster;
    struct local_task *tasks; /* by rank */
    struct relay relay;
    struct guard guard;
    struct family family;
    int signals;
    struct rlimit file_limit; /* as we found it */

    uint32_t running;
    int64_t stop_at_ms;
    bool stopping;
    bool gave_up;      /* the stop was our idea, so the codes that follow from it say nothing */
    bool has_orphans;  /* a supervisor died, and could not clear up after its trainer */
    int leader_code;   /* -1 unless it has exited */
    int first_failure; /* a code; -1 while there is none */
};

/* The signal with which the tasks are told to stop. */
int job_stop_signal(const struct job *job);
/* Everything up to the first task. Call job_done whatever the result. */
int job_init(struct job *job, const struct local_config *config, struct err *err);
void job_done(struct job *job);
int job_start_task(struct job *job, uint32_t rank, struct err *err);
