/*
 * Decides which states of the tasks' directories are one whole save. It runs on the leader, and is pure: news and the
 * time go in, and verdicts come out.
 *
 * News waits in a queue for each task. Where trainers report steps, a write is taken only once all tasks have come as
 * far, so the judge passes through the states that a job in perfect step would have had. Each state that might end a
 * save is weighed, and one with evidence becomes the verdict: a position in each task's news.
 *
 *   parts.h     the state
 *   evidence.c  weighs a state
 *   writes.c    takes one piece of news
 *   judge.c     the order in which it is taken
 */
#pragma once

#include <string.h>

#include "../history/provenance.h"
#include "news.h"

struct judge_config {
    uint32_t tasks;
    bool leader_decides; /* there are parameter servers, so no other task's steps count, and nobody waits for its end */
    const char *marker;  /* the glob of --checkpoint-marker, or NULL */
    /* What the trainers start from. The files are the leader's, oldest first; see shape_load. */
    const struct provenance *restored;
    const struct strlist *files;
    size_t newest;
};

struct save_verdict {
    uint64_t number; /* counts them */
    enum evidence evidence;
    uint64_t *positions; /* by rank; 0 is the directory as it was at the start */
    uint64_t step;
    uint64_t saves; /* counts those that were more than a small file beside the real save */
    bool finished;
};

static inline void save_verdict_copy(struct save_verdict *to, const struct save_verdict *from, uint32_t tasks)
{
    uint64_t *positions = memcpy(to->positions, from->positions, tasks * sizeof *positions);
    *to = *from;
    to->positions = positions;
}

/* What the tasks are asked to report: their first step from `step` on, and a sync for each new `ping`. */
struct judge_wants {
    uint64_t step, ping;
};

struct judge;

/* The marker must outlive the judge. */
struct judge *judge_new(const struct judge_config *config);
void judge_free(struct judge *judge);

/* Takes the news over. Any order of tasks will do, and nothing is decided before judge_advance. */
void judge_hear(struct judge *judge, uint32_t rank, struct news *news, int64_t now_ms);
/* That task says no more. Unless it had ended, or never began, it is lost. */
void judge_lose(struct judge *judge, uint32_t rank);
void judge_advance(struct judge *judge, int64_t now_ms);
int64_t judge_deadline(const struct judge *judge);

/* The newest; number 0 before the first. It lasts until the next judge_advance. */
const struct save_verdict *judge_verdict(const struct judge *judge);
/* The next, if it only waits to see that no trainer has died at its last close; else NULL. It lasts as long. */
const struct save_verdict *judge_forecast(const struct judge *judge);
struct judge_wants judge_wants(const struct judge *judge);
/* Whether all trainers that count have ended, so that no verdict follows. */
bool judge_is_done(const struct judge *judge);
/* Whether a task has been told to stop, or has ended: what is left of the job's time is for the newest save. */
bool judge_is_ending(const struct judge *judge);
/* Whether a trainer has failed by itself. */
bool judge_saw_failure(const struct judge *judge);
/* Whether all trainers have exited 0, unasked. */
bool judge_saw_finish(const struct judge *judge);
/* Whether saves have several files, and no steps say where they end. */
bool judge_has_guessed(const struct judge *judge);
/* Why there are writes beyond the verdict; NULL if there are none. `*rank` is the task that this is about, or -1. */
const char *judge_lack(const struct judge *judge, int *rank);
/* Whether that task has files of its own, so that it takes part in commits. */
bool judge_has_files(const struct judge *judge, uint32_t rank);
/* The leader's position, if its directory alone could be committed should the machine die now; else 0. */
uint64_t judge_safe_position(const struct judge *judge);
void judge_store_shape(const struct judge *judge, struct stored_shape *stored);
