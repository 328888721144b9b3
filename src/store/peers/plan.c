#include "plan.h"

#include "tfsup/base/mem.h"
#include "tfsup/store_peers.h"

enum { CANDIDATES = 4 };

/* The place of the least loaded among a few of the ranks. `turn` moves on, so that all come up. */
static size_t pick(const uint32_t *ranks, size_t count, size_t *loads, size_t *turn)
{
    size_t best = *turn % count;
    for (size_t i = 1; i < CANDIDATES; i++)
        if (loads[ranks[(*turn + i) % count]] < loads[ranks[best]])
            best = (*turn + i) % count;
    ++*turn;
    loads[ranks[best]]++;
    return best;
}

size_t plan_round(struct plan_task *tasks, uint32_t count, size_t blocks, unsigned round)
{
    auto_free uint32_t *holders = mem_alloc(count, sizeof *holders), *wanters = mem_alloc(count, sizeof *wanters);
    auto_free size_t *given = mem_alloc(count, sizeof *given), *taken = mem_alloc(count, sizeof *taken);
    auto_free size_t *fetched = mem_alloc(count, sizeof *fetched);
    auto_free uint16_t *store_as = mem_alloc(count, sizeof *store_as); /* 0 until the task has a block to fetch */
    size_t moves = 0, givers_turn = 0, takers_turn = 0, fetchers_turn = 0, fetchers = 0;
    size_t to_pass_on = 0, slices_left = round < PLAN_SLICES ? PLAN_SLICES - round : 1;

    for (size_t block = 0; block < blocks; block++) {
        size_t held = 0, wanted = 0;
        for (uint32_t rank = 0; rank < count; rank++) {
            if (!tasks[rank].states)
                continue;
            tasks[rank].sources[block] = SOURCE_NONE;
            if (tasks[rank].states[block] == HOLDING_HAS)
                holders[held++] = rank;
            else if (tasks[rank].states[block] == HOLDING_WANTS)
                wanters[wanted++] = rank;
        }
        /* A slice has blocks of all files, or tasks that want only the last ones would be idle. */
        if (!held && wanted && (wanted == 1 || to_pass_on++ % slices_left == 0)) {
            uint32_t rank = wanters[pick(wanters, wanted, fetched, &fetchers_turn)];
            if (!store_as[rank])
                store_as[rank] = fetchers++ % 2 ? SOURCE_STORE : SOURCE_STORE_FIRST;
            tasks[rank].sources[block] = store_as[rank];
            moves++;
        }
        for (size_t most = round && held ? wanted : held; most && wanted; most--, moves++) {
            size_t taker = pick(wanters, wanted, taken, &takers_turn);
            tasks[wanters[taker]].sources[block] = (uint16_t)holders[pick(holders, held, given, &givers_turn)];
            wanters[taker] = wanters[--wanted];
        }
    }
    return moves;
}
