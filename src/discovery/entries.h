/* What a source lists: hosts with or without a port, before they have roles. */
#pragma once

#include "tfsup/base/mem.h"
#include "tfsup/base/net.h"

/* All zeroes is an empty one. */
struct entries {
    struct endpoint *items;
    size_t count;
};

#define auto_entries auto_done(entries_done)

void entries_done(struct entries *entries);
/* Fails past the task limit. */
int entries_add(struct entries *entries, const struct endpoint *entry, struct err *err);
int entries_add_text(struct entries *entries, const char *text, struct err *err);
/* Into the order of srv:. Repeats go: records that differ only in priority or weight are one task. */
void entries_sort_targets(struct entries *entries);

/* HOST[:PORT], where HOST is an address or a name that DNS could hold. */
int entry_parse(const char *text, struct endpoint *entry, struct err *err);
