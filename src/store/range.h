/* Sums one part's bytes and writes them to its file's target. It goes on from where a broken attempt ended. */
#pragma once

#include "parallel.h"

struct range {
    const struct parallel_step *step;
    uint64_t done; /* received, counting what is still in `buffer` */
    char *buffer;
    char *mapping; /* that `buffer` lies in, if it is not from the heap */
    size_t filled;
};

void range_done(struct range *range);
uint64_t range_part_size(uint64_t file_size);
/* Before each attempt: how many of the part's bytes need not be asked for again. */
uint64_t range_resume(struct range *range);
/* The next bytes of the reply. */
int range_take(struct range *range, const char *bytes, size_t length, enum err_kind if_too_many, struct err *err);
/* For a good reply that has ended. */
enum http_verdict range_end(const struct range *range, struct err *err);

/* For a method that moves parts itself: `read` gives the bytes at that offset in the file, all of them, in order. */
int range_pull(struct store *store, const struct parallel_step *step,
               int (*read)(void *context, void *bytes, size_t length, uint64_t offset, struct err *err), void *context,
               struct err *err);
