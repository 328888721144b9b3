#include "unit.h"

#include <stdlib.h>

#include "../../src/store/peers/plan.h"
#include "tfsup/store_peers.h"

enum { SEEDS = 500, MOST_TASKS = 24, MOST_BLOCKS = 200, ROUNDS = PLAN_SLICES + 1 };

struct gang {
    unsigned seed;
    uint32_t count;
    size_t blocks;
    uint8_t states[MOST_TASKS][MOST_BLOCKS];
    uint16_t sources[MOST_TASKS][MOST_BLOCKS];
    struct plan_task tasks[MOST_TASKS];
    size_t from_store[MOST_BLOCKS];
    size_t given[MOST_TASKS], taken[MOST_TASKS]; /* in the last round */
};

#define REQUIRE(gang, condition)                                                                                       \
    do {                                                                                                               \
        if (!(condition))                                                                                              \
            fail_msg("seed %u breaks %s", (gang)->seed, #condition);                                                   \
    } while (0)

static unsigned below(unsigned *random, unsigned limit)
{
    return (unsigned)((uint64_t)rand_r(random) * limit / ((uint64_t)RAND_MAX + 1));
}

/* All take part, and want every block. */
static void make_gang(struct gang *gang, unsigned seed, unsigned *random)
{
    *random = seed;
    *gang = (struct gang){.seed = seed, .count = 1 + below(random, MOST_TASKS)};
    gang->blocks = below(random, MOST_BLOCKS + 1);
    memset(gang->states, HOLDING_WANTS, sizeof gang->states);
    for (uint32_t rank = 0; rank < gang->count; rank++)
        gang->tasks[rank] = (struct plan_task){gang->states[rank], gang->sources[rank]};
}

static size_t how_many(const struct gang *gang, size_t block, enum holding_state state)
{
    size_t count = 0;
    for (uint32_t rank = 0; rank < gang->count; rank++)
        count += gang->tasks[rank].states && gang->states[rank][block] == state;
    return count;
}

static size_t move_block(struct gang *gang, size_t block, unsigned round)
{
    size_t moves = 0, holders = how_many(gang, block, HOLDING_HAS);
    for (uint32_t rank = 0; rank < gang->count; rank++) {
        uint16_t source = gang->sources[rank][block];
        if (!gang->tasks[rank].states || source == SOURCE_NONE)
            continue;
        REQUIRE(gang, gang->states[rank][block] == HOLDING_WANTS);
        if (source == SOURCE_STORE || source == SOURCE_STORE_FIRST) {
            gang->from_store[block]++;
        } else {
            REQUIRE(gang, source < gang->count && gang->tasks[source].states);
            REQUIRE(gang, gang->states[source][block] == HOLDING_HAS);
            gang->given[source]++;
        }
        gang->taken[rank]++;
        moves++;
    }
    REQUIRE(gang, round || moves <= (holders ? holders : 1));
    for (uint32_t rank = 0; rank < gang->count; rank++)
        if (gang->tasks[rank].states && gang->sources[rank][block] != SOURCE_NONE)
            gang->states[rank][block] = HOLDING_HAS;
    return moves;
}

static size_t play(struct gang *gang, unsigned round)
{
    size_t planned = plan_round(gang->tasks, gang->count, gang->blocks, round), moves = 0;
    memset(gang->given, 0, sizeof gang->given);
    memset(gang->taken, 0, sizeof gang->taken);
    for (size_t block = 0; block < gang->blocks; block++)
        moves += move_block(gang, block, round);
    REQUIRE(gang, moves == planned);
    return moves;
}

TEST(all_are_served_in_a_few_rounds_and_the_store_gives_only_what_nobody_has_once)
{
    for (unsigned seed = 0, random; seed < SEEDS; seed++) {
        struct gang gang;
        bool needs_store[MOST_BLOCKS] = {0};
        make_gang(&gang, seed, &random);
        unsigned has = below(&random, 40), ignores = below(&random, 60);
        for (uint32_t rank = 0; rank < gang.count; rank++) {
            for (size_t block = 0; block < gang.blocks; block++) {
                unsigned percent = below(&random, 100);
                if (percent < has + ignores)
                    gang.states[rank][block] = percent < has ? HOLDING_HAS : HOLDING_NONE;
            }
            if (!below(&random, 8))
                gang.tasks[rank] = (struct plan_task){0};
        }
        for (size_t block = 0; block < gang.blocks; block++)
            needs_store[block] = !how_many(&gang, block, HOLDING_HAS) && how_many(&gang, block, HOLDING_WANTS);

        for (unsigned round = 0; round < ROUNDS; round++)
            play(&gang, round);
        REQUIRE(&gang, !play(&gang, ROUNDS));
        for (size_t block = 0; block < gang.blocks; block++)
            REQUIRE(&gang, !how_many(&gang, block, HOLDING_WANTS) && gang.from_store[block] == needs_store[block]);
    }
}

static size_t spread(const size_t *loads, size_t count)
{
    size_t least = SIZE_MAX, most = 0;
    for (size_t i = 0; i < count; i++) {
        least = loads[i] < least ? loads[i] : least;
        most = loads[i] > most ? loads[i] : most;
    }
    return count ? most - least : 0;
}

/* The first ranks have all, and the others nothing. With no holder, the store gives all. */
TEST(tasks_that_are_alike_get_even_loads)
{
    enum { SLACK = 3 };
    for (unsigned seed = 0, random; seed < SEEDS; seed++) {
        struct gang gang;
        make_gang(&gang, seed, &random);
        size_t holders = seed % 2 ? below(&random, gang.count) : 0, others = gang.count - holders;
        memset(gang.states, HOLDING_HAS, holders * sizeof *gang.states);
        play(&gang, 0);
        REQUIRE(&gang, spread(gang.given, holders) <= SLACK && spread(gang.taken + holders, others) <= SLACK);
        play(&gang, 1);
        REQUIRE(&gang, spread(gang.taken + holders, others) <= SLACK);
        /* A block that came from the store has one holder, who gives it to all. */
        REQUIRE(&gang, spread(gang.given, holders ? holders : others) <= SLACK * others);
    }
}

static size_t blocks_from(const struct gang *gang, uint32_t rank, uint16_t source)
{
    size_t count = 0;
    for (size_t block = 0; block < gang->blocks; block++)
        count += gang->sources[rank][block] == source;
    return count;
}

/* Only every second rank takes part, as where two tasks share each directory. */
TEST(a_slice_spreads_while_the_store_gives_the_next_and_half_begin_with_each)
{
    for (uint32_t fetchers = 2; fetchers <= MOST_TASKS / 2; fetchers++) {
        for (size_t each = 1; each * fetchers * PLAN_SLICES <= MOST_BLOCKS; each++) {
            struct gang gang;
            unsigned random;
            make_gang(&gang, fetchers, &random);
            gang.count = 2 * fetchers;
            gang.blocks = each * fetchers * PLAN_SLICES;
            for (uint32_t rank = 0; rank < gang.count; rank++)
                gang.tasks[rank] = (struct plan_task){rank % 2 ? NULL : gang.states[rank], gang.sources[rank]};

            for (unsigned round = 0; round < PLAN_SLICES; round++) {
                size_t store_first = 0;
                play(&gang, round);
                for (uint32_t rank = 0; rank < gang.count; rank += 2) {
                    size_t first = blocks_from(&gang, rank, SOURCE_STORE_FIRST);
                    REQUIRE(&gang, first == each || blocks_from(&gang, rank, SOURCE_STORE) == each);
                    REQUIRE(&gang, gang.taken[rank] == (round ? each * fetchers : each));
                    store_first += first > 0;
                }
                REQUIRE(&gang, store_first == (fetchers + 1) / 2);
            }
        }
    }
}

TEST(blocks_that_nobody_waits_for_are_not_sliced)
{
    for (unsigned seed = 0, random; seed < SEEDS; seed++) {
        struct gang gang;
        make_gang(&gang, seed, &random);
        memset(gang.states, HOLDING_NONE, sizeof gang.states);
        for (size_t block = 0; block < gang.blocks; block++)
            gang.states[below(&random, gang.count)][block] = HOLDING_WANTS;
        REQUIRE(&gang, play(&gang, 0) == gang.blocks);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_are_served_in_a_few_rounds_and_the_store_gives_only_what_nobody_has_once),
        cmocka_unit_test(tasks_that_are_alike_get_even_loads),
        cmocka_unit_test(a_slice_spreads_while_the_store_gives_the_next_and_half_begin_with_each),
        cmocka_unit_test(blocks_that_nobody_waits_for_are_not_sliced),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
