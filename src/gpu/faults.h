/* Explains how a probe ended. */
#pragma once

#include "probe.h"

/* `names`: the GPUs that the probe was given, if any. That it saw none at all is left to the caller. */
enum gpu_fault gpu_explain(const struct probe_run *run, const struct strlist *names, int64_t timeout_ms,
                           struct err *err);
/* Replaces the error if a device node is closed to this process: CUDA reports that as a missing or failed GPU. */
bool gpu_blame_node(struct err *err);
struct phrase gpu_version_phrase(int version);
