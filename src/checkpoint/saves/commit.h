/*
 * Makes a generation of the directory. One try passes through these states, and any failure ends it:
 *
 *   scanned    a snapshot, and the draft of its manifest, are made against the base; with nothing new it ends here
 *   compared   the store's newest generation is of no later epoch than ours, so the next number is ours to try
 *   uploaded   the store holds every file of the draft
 *   committed  the manifest exists, which only one writer can bring about; the draft becomes the base
 *
 * - A manifest is created last, lists at least one file, and has a key for each. So a kill breaks no generation.
 * - Its number is above all that this task has restored or committed.
 * - No key is written with two contents: it holds the number and the writer, and the writer changes after a failure.
 * - It never goes above a later epoch. A person's push claims one that is later still, unless it stands in for the
 * leader.
 * - A half-restored directory is never committed, and a starting point is never written to.
 */
#pragma once

#include "../history/lineage.h"
#include "../history/retention.h"
#include "tfsup/checkpoint.h"

/* What lasts from one commit to the next. */
struct committer {
    const struct checkpoint_config *config;
    struct lineage *lineage;
    struct retention retention;
    struct strlist warned;
    struct strlist restless; /* see snapshot_rules */
    unsigned failures;       /* a writer's name is the run and this count */
    bool trainer_died;
    bool beside_leader; /* we push a directory in which a leader runs */
    unsigned refusals;  /* live commits in a row that met no settled state */
    int64_t committed_ms, held_since_ms, refused_since_ms;
    char held[256]; /* see checkpoint_held */
};

enum commit_mode { COMMIT_LAST, COMMIT_LIVE, COMMIT_BY_HAND, COMMIT_BEFORE_RESTORE };

int commit_directory(struct committer *committer, const struct workspace *workspace, enum commit_mode mode,
                     struct generation *made, struct err *err);

enum holding {
    HOLDS_NOTHING, /* logs at most */
    HOLDS_BASE,
    HOLDS_WORK, /* a whole state that a commit would store */
    HOLDS_TORN,
};

/* `left_out` may be NULL; it gets the files that a commit would leave out as torn. */
int commit_preview(struct committer *committer, const struct workspace *workspace, enum holding *holding,
                   struct strlist *left_out, struct err *err);
