/* Which of the GPUs that the platform allows are this task's. */
#pragma once

#include "tfsup/base/buf.h"
#include "tfsup/base/strlist.h"
#include "tfsup/gpu.h"

/*
 * As CUDA reads CUDA_VISIBLE_DEVICES: up to the first entry that names no GPU, such as -1. False if one comes twice,
 * which leaves none.
 */
bool gpu_split_names(const char *visible, struct strlist *names);
/* The task's share of `pool`, as the value of that variable. */
int gpu_choose(const struct gpu_request *request, const struct strlist *pool, struct buf *visible, struct err *err);
