/* Steps through a pickle's opcodes, and runs none. */
#pragma once

#include "formats.h"

enum pickle_role {
    PICKLE_OTHER,
    PICKLE_STOP,
    PICKLE_FRAME, /* `number` bytes of opcodes follow */
    PICKLE_MARK,
    PICKLE_NUMBER,
    PICKLE_TEXT,
    PICKLE_GLOBAL,       /* its text is the name, without the module */
    PICKLE_STACK_GLOBAL, /* the two texts before it are the module and the name */
    PICKLE_PUT,          /* keeps the last value under `number` */
    PICKLE_GET,
    PICKLE_PERSISTENT_ID,
};

struct pickle_op {
    enum pickle_role role;
    uint64_t number;
    uint64_t text_at, text_length;
};

struct pickle {
    struct span *file;
    uint64_t at;
    uint64_t puts; /* so far in this pickle */
};

/* WHOLE_YES for an opcode with all of its argument, WHOLE_NO if the bytes end first, WHOLE_UNKNOWN for no opcode. */
enum wholeness pickle_step(struct pickle *pickle, struct pickle_op *op);
