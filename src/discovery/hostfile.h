/* Host files: lists and MPI hostfiles, as editors and schedulers save them. */
#pragma once

#include "hostlist.h"
#include "tfsup/discovery.h"

/* Turns the bytes in `file` into text, and adds what that lists. */
int hostfile_parse(struct buf *file, struct entries *entries, struct err *err);

/*
 * `expected` is the number of entries, or -1. Unless that number and a last newline show that the file is whole, this
 * waits up to a second to see that it stays the same. `*cut_short` is set if a writer may have paused in its last line.
 */
enum discovery_result hostfile_read(const char *path, int expected, struct entries *entries, bool *cut_short,
                                    struct err *err);
