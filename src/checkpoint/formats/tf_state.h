/* TensorFlow's state file, `checkpoint`, which names the checkpoint to resume from. */
#pragma once

#include <stdbool.h>

#include "tfsup/base/buf.h"

struct tf_state {
    char *latest;    /* a prefix such as "ckpt-7" */
    struct buf text; /* the file, with absolute paths into its own directory made relative */
    bool rewritten;
};

void tf_state_done(struct tf_state *state);
/* False if the text is no state file. `dir` is the directory that holds it. */
bool tf_state_parse(const char *text, int dir, struct tf_state *state);
