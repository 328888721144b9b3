/* A supervised run: one task's life, from its set-up to its exit code. */
#pragma once

#include "tfsup/trainer.h"

/* Returns the exit code. All signals must be blocked. */
int supervisor_run(const struct options *options);
/*
 * For a run that ended in its set-up: writes the last error in the log where the platform looks for one, and returns
 * `code`. The options may be ones that were refused.
 */
int supervisor_refuse(const struct options *options, int code);

/* The rest are steps of a run that `tfsup plan`, `doctor` and `local` take too. */

/* Returns 0 or an exit code. `token` stays NULL without one; else the caller frees it. */
int supervisor_read_token(const struct options *options, char **token);
/* Whether a run would give this directory to the trainer's user. */
bool supervisor_is_new_volume(const char *path);
/* For a child. Logs a fault that would else only show once the peers have come, and returns 0 or its exit code. */
int supervisor_check_ahead(const struct options *options);
/* For a child. Waits for the peers, with no gang. Returns 0 or an exit code. */
int supervisor_resolve(const struct options *options, struct cluster *cluster, struct err *err);
/* Whether there is --code to fetch or a --workdir to check. Names the directories in which the code may land. */
bool supervisor_plan_code(const struct options *options, struct strlist *places);
/* For a child. Does that, and leaves the code in the first of `places` that can be made. */
int supervisor_try_code(const struct options *options, const struct strlist *places, struct err *err);
/* For a child that ends after it, since this confines it as the trainer will be. */
int supervisor_try_gpus(const struct options *options, const struct place *place, struct sandbox *sandbox,
                        struct gpu_grant *grant, struct err *err);
