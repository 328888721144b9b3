/* Looks at a run ahead of it. */
#pragma once

#include "tfsup/options.h"

/* `tfsup plan`: what the run would do. Returns 0, or an exit code with the error. */
int doctor_plan(const struct options *options, struct buf *out, struct err *err);
/*
 * `tfsup doctor`: finds what would spoil it. Prints the findings as they come, unless they are to be JSON, and leaves
 * the rest in `out`. Returns how many checks failed, or -1.
 */
int doctor_examine(const struct options *options, struct buf *out, struct err *err);
