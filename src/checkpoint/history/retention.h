/* Drops old generations. Manifests go before their data, so a kill leaves spare objects and no broken generation. */
#pragma once

#include "history.h"

struct retention {
    unsigned keep;
    bool swept;                        /* no dead upload is known to be left */
    uint64_t damaged_from, damaged_to; /* generations that a fallback passed */
};

/* `newest` is the generation that we have just committed, in `epoch`. Nothing goes once a later epoch has a commit. */
int retention_prune(struct retention *retention, struct store *store, uint64_t newest, uint64_t epoch, struct err *err);
