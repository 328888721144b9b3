/*
 * A simulation of commits: the real judge and the real round, between modelled trainers, watchers, links and a store.
 * A seed gives a script, which says how the trainers save and what goes wrong. It is played for two attempts, the
 * second from what the first has committed.
 */
#pragma once

#include "../../../src/checkpoint/round/round.h"
#include "tfsup/base/clock.h"

enum { TASKS_MAX = 4, FILES_MAX = 12, SAVES = 6 };

struct script {
    uint64_t seed, random;
    uint32_t tasks;
    bool leader_alone; /* saves */
    enum naming { IN_PLACE, IN_FOLDERS, IN_SERIES, IN_TWO_SLOTS, NAMINGS } naming;
    bool shards;       /* its files differ only in a number */
    bool processes;    /* and come in any order */
    bool rank_in_name; /* else all tasks use the same names */
    unsigned files;
    bool structured, small, renames, deletes;
    int64_t pause_ms, period_ms, late_ms[TASKS_MAX];
    enum help { NO_HELP, STEPS, MARKER } help;

    bool twice;      /* the first file is written again at the end */
    bool grows;      /* from the second save on there is one file more */
    bool background; /* steps go on during the save */
    enum { NO_BEST, BEST_BEFORE, BEST_AFTER } best;
    bool settings, progress, pictures;
    bool only_at_stop;

    enum fate { FINISHES, KILLED, LOST, HANGS, STOPPED, QUITS_AT_STOP, REPLACED, FATES } fate;
    uint32_t victim;
    int64_t freeze_ms; /* for so long, the victim's posts stand still once */
    int64_t interval_ms, upload_ms;
    bool store_fails;
};

/* What a trainer does. */
struct deed {
    int64_t at_ms;
    size_t order;
    enum deed_kind { DEED_STEP, DEED_OPEN, DEED_CLOSE, DEED_REMOVE, DEED_STOP, DEED_END } kind;
    char path[48];
    unsigned save; /* 0 for a file that is no part of one */
    bool cut, renamed;
    uint64_t size;
    struct trainer_end end;
};

struct deeds {
    struct deed *items;
    size_t count;
};

uint64_t script_random(struct script *script, uint64_t below);
void script_make(struct script *script, uint64_t seed);
void script_print(const struct script *script);
/* In order of time. Saves are numbered from `first_save`. `fault_ms` is CLOCK_NEVER in an attempt that finishes. */
void script_play(struct script *script, uint32_t rank, unsigned first_save, int64_t fault_ms, struct deeds *deeds);
/* How many different files that task writes in that save. */
unsigned script_files(const struct script *script, uint32_t rank, unsigned save);
/* Saves with the same place overwrite each other. */
unsigned script_place(const struct script *script, unsigned save);
