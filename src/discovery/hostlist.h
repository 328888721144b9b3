/* Lists of hosts with or without a port, and how they are written: "a:2222, b [::1]:2223", "node[01-03,07]", templates.
 */
#pragma once

#include "tfsup/base/mem.h"
#include "tfsup/base/net.h"

#define HOSTLIST_SPACE " \t\n\v\f\r"
#define HOSTLIST_SEPARATORS ",;" HOSTLIST_SPACE
#define HOSTLIST_PLACEHOLDER "{index}"

/* What a source lists, before it has roles. All zeroes is an empty one. */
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
/* The length of "train-" in "train-2.svc": its first label without the number that ends it. */
size_t host_stem_length(const char *host);

/* Both add to `entries`. */
int hostlist_expand(const char *list, struct entries *entries, struct err *err);
int hostlist_from_template(const char *template, size_t count, struct entries *entries, struct err *err);
