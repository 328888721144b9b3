/* The commands. Each returns the process's exit code. */
#pragma once

#include "tfsup/base/exit.h"
#include "tfsup/options.h"

int command_plan(const struct options *options);
int command_local(const struct options *options);
int command_health(const struct options *options);
int command_status(const struct options *options);
int command_checkpoint(const struct options *options);
int command_doctor(const struct options *options);
int command_version(void);

/* Where the supervisor of this container listens. */
struct listen_option find_local_endpoint(const struct options *options);

/* Writes a command's result to standard output, and returns its exit code. */
int print_result(const struct buf *text);
