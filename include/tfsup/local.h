/* A whole job on this machine: ports for its tasks, one supervisor each, and their output under one label each. */
#pragma once

#include "tfsup/cluster.h"
#include "tfsup/options/lifecycle.h"

struct local_config {
    const int *counts; /* of each role */
    const struct lifecycle_config *lifecycle;
    bool json;
    void *context;
    /* These run once every port is reserved: the first here, and may refuse the job; the second in each task's child.
     */
    int (*check)(void *context, const struct cluster *cluster, struct err *err);
    int (*supervise)(void *context, const struct cluster *cluster);
};

/* Runs the job to its end, and returns its exit code. All signals must be blocked. */
int local_run(const struct local_config *config);
