/* Reads one source for one look, and says who is missing, in one line however many they are. */
#pragma once

#include "source.h"

/* What one look saw of one source. */
struct reading {
    struct entries entries;      /* when the source is WAITING, those found so far */
    bool cut_short;              /* its last entry may be half written */
    bool whole;                  /* the source itself listed all */
    bool gathered;               /* `entries` are a roster's, in place of a short answer */
    struct platform_place place; /* what a platform's file says of this task */
};

enum discovery_result source_read(const struct source *source, const char *dns_server, struct reading *reading,
                                  struct err *err);

/* Both return -1. For a source that lists fewer or more entries than expected. */
int shortfall_of_source(const struct source *source, const struct entries *found, struct err *err);
/* For the tasks of `cluster` that have no address. `cause` is that of the first. */
int shortfall_of_names(const struct cluster *cluster, const char *cause, struct err *err);
