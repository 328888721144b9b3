/* What the steps of one look share. discovery.c runs them. */
#pragma once

#include "reading.h"
#include "settings.h"
#include "tfsup/roster.h"

/* A step that is WAITING leaves here what was found so far. */
struct look {
    const struct discovery *discovery;
    struct roster *roster;               /* NULL when short answers stay short */
    struct reading readings[ROLE_COUNT]; /* one for each source */
    struct cluster cluster;              /* empty until every source is whole */
    bool port_is_default;                /* some entry names no port, so --port need not be this task's own */
    const char *unresolved;              /* why the first task without an address has none, or NULL */
};
