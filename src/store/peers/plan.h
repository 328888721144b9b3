/* Who gets which block from whom, in one round of a restore. Pure. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* A block's source is one of these, or a rank. A task takes SOURCE_STORE_FIRST, then its peers, then SOURCE_STORE. */
enum { SOURCE_NONE = 0xffff, SOURCE_STORE = 0xfffe, SOURCE_STORE_FIRST = 0xfffd };

/* The store is read in so many rounds at most. More would hide little more, and each waits for its slowest task. */
enum { PLAN_SLICES = 4 };

struct plan_task {
    const uint8_t *states; /* a holding_state for each block; NULL if the task takes no part */
    uint16_t *sources;     /* set, for each block */
};

/*
 * A block that no task has goes from the store to one that wants it. Those that are to be passed on are fetched a slice
 * in each round, so that one slice spreads while the store gives the next. Every second task that fetches does so
 * first, which keeps both the store and the peers at work though a task runs one transfer at a time.
 *
 * In the first round a holder gives a block to one task only, so that a lone holder does not feed all; later every task
 * that wants it gets it. The work is spread evenly. Returns how many blocks are to move.
 */
size_t plan_round(struct plan_task *tasks, uint32_t count, size_t blocks, unsigned round);
