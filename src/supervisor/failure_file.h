/* The file in which a platform looks for the reason of a failure. A child does the work, and gets a second for it. */
#pragma once

#include "tfsup/options.h"

/* The options may be ones that were refused. */
bool failure_file_is_read(const struct options *options);
/* Before the privilege drop: lets the trainer's user make the file, where the platform does not. */
void failure_file_prepare(const struct options *options, const struct sandbox *sandbox);
/* What the trainer that started at `started_wall_ms` has written there is left as it is. */
void failure_file_write(const struct options *options, const char *cause, const char *detail, int64_t started_wall_ms);
