/*
 * Learns which files make a save, from the order in which they are written. No I/O.
 *
 * A name is a path on one task, without the numbers that change from save to save. A number stays in it once a value
 * has come back, as a shard's does. Names that are written in turn form a set, so each cadence has its own:
 *
 *     new --one of them comes again--> in a set --it misses a turn--> new again, or in a set of those that missed it
 *
 * A set is whole when all its names have had as many turns, so one name on several tasks goes by count. Two sets that
 * alternate become one. A name that fits no set is loose, and holds nothing back.
 */
#pragma once

#include "../history/provenance.h"
#include "tfsup/base/strlist.h"
#include "tfsup/base/table.h"

enum { SET_NEW, SET_LOOSE };

struct name {
    char *key; /* the rank and the pattern */
    const char *pattern;
    uint32_t rank, set;
    uint64_t turn;  /* in its set's count */
    unsigned turns; /* that it is known to have had */
    unsigned misses;

    char *path; /* its last; NULL if it is only known from a manifest */
    uint64_t burst, bytes, size;
    uint64_t owed;                /* if it is sharded: the bytes before which its turn is not over */
    unsigned passes, owed_passes; /* how often a save comes back to one path */
    bool sharded;                 /* it stands for several paths of one save */
    uint64_t saved_bytes;         /* as of the last verdict */
    bool saved;                   /* some verdict has had it */
    unsigned rewrites;            /* of one path in this burst */
    bool repeats;                 /* one save writes it several times */
    bool restless;                /* it is written without pause, so it interrupts none */
    bool describes;               /* settings or a picture, which joins a set only by keeping its turn */
    bool inherited;               /* from a manifest, and not written since */
    bool settled;                 /* new, but not of the first save that is under way */
    bool withdrawn;               /* its file of this turn was deleted at once */

    bool unmarked;   /* it has come again with no marker between, so it has a cadence of its own */
    bool early;      /* new, and written just ahead of the turn that is about to begin */
    bool news;       /* written since the last whole save */
    bool background; /* it has been open across a step */
    unsigned open;
};

static inline bool is_in_set(const struct name *name)
{
    return name->set > SET_LOOSE;
}

struct shape {
    struct table by_key, series, values;
    struct name **names;
    size_t count;
    struct set {
        uint64_t turn;
        int64_t before_ms, began_ms, moved_ms; /* the starts of its last two turns, and its last write */
    } * sets;
    size_t set_count;
};

struct shape_write {
    uint32_t rank;
    const char *path;
    uint64_t burst; /* rises whenever that task pauses */
    int64_t now_ms;
    bool is_first;            /* of its burst */
    bool is_last;             /* after the stop signal, so it cannot show where a first save ends */
    bool may_start_over;      /* a save that it interrupts is no shorter for that */
    bool by_steps;            /* its burst is all between two steps */
    const struct name *after; /* that task's last write */
    bool unordered; /* after missed writes: a walk tells of old files too, in any order, which teaches nothing */
};

void shape_init(struct shape *shape);
void shape_done(struct shape *shape);
/* `files` are the leader's in the generation, oldest first. With no stored shape, those from `newest` on are its save.
 */
void shape_load(struct shape *shape, const struct stored_shape *stored, const struct strlist *files, size_t newest);
void shape_store(const struct shape *shape, uint32_t tasks, struct stored_shape *stored);

/* NULL if no such name has been written. */
struct name *shape_find(const struct shape *shape, uint32_t rank, const char *path);

enum turn {
    TURN_GOES_ON,
    TURN_BEGINS,       /* so the state just before this write ends a save */
    TURN_BEGINS_SECOND /* and that was the first of its set */
};

/* That path has been renamed into place, and holds what was saved before. */
void shape_note_backup(struct shape *shape, uint32_t rank, const char *path);
/* Whether this write belongs to the same save as the name's last. */
bool shape_is_repeat(const struct shape *shape, const struct name *name, const struct shape_write *write);
/* A write begins with these two calls. The state between them is the last of the turn before. */
struct name *shape_approach(struct shape *shape, const struct shape_write *write, enum turn *turn);
void shape_write(struct shape *shape, struct name *name, const struct shape_write *write);
void shape_closed(struct shape *shape, struct name *name, uint64_t size, int64_t now_ms);
/* Its file was deleted in the burst that wrote it. */
void shape_withdraw(struct name *name);

/* A name that a half-written set still lacks; NULL if all sets are whole. */
const struct name *shape_missing(const struct shape *shape, int64_t now_ms);
/* The same for the end, when no report or picture can follow, and the save is of more use without than not at all. */
const struct name *shape_missing_state(const struct shape *shape, int64_t now_ms);
/* The same, but only on a task that has written nothing of that set's turn. */
const struct name *shape_missing_task(const struct shape *shape, uint32_t tasks);
/* Whether some of the news is written in the background, or in turn with a name that is. */
bool shape_is_background(const struct shape *shape);
/* Whether some set has several names. */
bool shape_has_order(const struct shape *shape);
/* Whether the largest set is over `factor` times the news, or the next file of a series is still open. */
bool shape_news_is_minor(const struct shape *shape, unsigned factor);

/* Other evidence shows that the news is a whole save: what it lacks leaves, and a first save becomes a set. */
void shape_learn(struct shape *shape, bool with_background);
/* The news is in a verdict, but for what is early or still open. */
void shape_settle(struct shape *shape);
/* After writes were missed: takes all sets as whole. */
void shape_level(struct shape *shape);
/* And makes one set of the news, since its order could not show what belongs together. */
void shape_unite(struct shape *shape);
