/* An open checkpoint, and the steps that its public calls are made of. */
#pragma once

#include "directory/workspace.h"
#include "history/history.h"
#include "saves/snapshot.h"

struct checkpoint {
    struct checkpoint_config config; /* with the defaults filled in */
    char *url, *starting_url;
    struct store *store;          /* without a `url`, the starting point's, which is only read */
    struct store *starting_point; /* the starting point's, beside a store of the job's own; or NULL */
    uint64_t starting_number;
    struct progress_meter progress;
    struct strlist warned;
    int claim, lead; /* see workspace_claim and workspace_lead */

    /* A writer is the run and a count, which rises after a failure so that no key is ever written with two contents. */
    char run[13];
    unsigned failures;
    char former[16]; /* the run that committed from the directory before us; its last request may yet arrive */

    struct local_state state;
    struct manifest base; /* the files of state.at; an empty key means that the store lost it */
    bool attached;        /* state and base are known */
    bool keys_checked;    /* the store was seen to hold the keys of base */
    bool leader;
    uint64_t listed;   /* the highest generation when the choice began */
    unsigned restarts; /* of that choice, because a writer went on meanwhile */

    uint64_t reached;   /* the highest generation that this task has restored or committed */
    int64_t foreign_ms; /* when another writer made the newest generation; 0 if unknown */
    bool trainer_killed;
    int64_t stopping_since_ms; /* 0 if we were not told */

    bool swept;                        /* no dead upload is known to be left */
    uint64_t damaged_from, damaged_to; /* generations that a fallback passed */
    unsigned refusals;                 /* live commits in a row that met no settled state */
    int64_t committed_ms, held_since_ms, refused_since_ms;
    char held[256];
};

enum lineage {
    LINEAGE_EMPTY,     /* the store has no generation */
    LINEAGE_CONTINUES, /* the directory descends from the newest */
    LINEAGE_FOREIGN,   /* the newest came from elsewhere */
};

/* Compares the local state with the store, and brings state and base up to date. */
int lineage_find(struct checkpoint *checkpoint, const struct workspace *workspace, enum lineage *lineage,
                 uint64_t *highest, struct err *err);
/* Fails if the store has lost generations since this task started, as it seems to when its volume is unmounted. */
int lineage_check_reached(const struct checkpoint *checkpoint, uint64_t highest, struct err *err);
/* Whether that writer committed from this directory. */
bool lineage_is_ours(const struct checkpoint *checkpoint, const char *writer);
/* Forgets the keys of base that the store lacks, so that their files are sent again. */
int lineage_check_keys(struct checkpoint *checkpoint, struct err *err);

/* The manifest that a commit of this snapshot would have. Files still to be sent have an empty key. */
void draft_manifest(const struct snapshot *snapshot, struct manifest *draft);
/* Sends the entries that have no key. A file that changes meanwhile becomes unsettled; ERR_CHANGED if it is a
 * checkpoint.
 */
int upload_snapshot(struct checkpoint *checkpoint, struct snapshot *snapshot, const struct generation *generation,
                    struct err *err);

enum commit_mode { COMMIT_LAST, COMMIT_LIVE, COMMIT_BY_HAND, COMMIT_BEFORE_RESTORE };

int commit_directory(struct checkpoint *checkpoint, const struct workspace *workspace, enum commit_mode mode,
                     struct generation *made, struct err *err);

enum holding {
    HOLDS_NOTHING, /* logs at most */
    HOLDS_BASE,
    HOLDS_WORK, /* a whole state that a commit would store */
    HOLDS_TORN,
};

/* `left_out` may be NULL; it gets the files that a commit would leave out as torn. */
int commit_preview(struct checkpoint *checkpoint, const struct workspace *workspace, enum holding *holding,
                   struct strlist *left_out, struct err *err);

/* Fails unless the store takes a write. */
int survey_probe(struct checkpoint *checkpoint, uint64_t highest, struct err *err);
/* These two are for a store without generations. The first warns of keys that are not ours. */
void survey_strangers(struct checkpoint *checkpoint);
/* Marks the folders under data/ that may be more than dead uploads, so that no prune sweeps them away. */
int survey_keep_orphans(struct checkpoint *checkpoint, struct err *err);
/* The key that would mark a data key's folder. */
char *survey_mark_of(const char *key);
bool survey_is_mark(const char *key);

/* Whether a trainer would find a whole checkpoint of a known kind. */
int checkpoint_holds_model(const struct checkpoint_config *config, bool *holds, struct err *err);

int prune_store(struct checkpoint *checkpoint, struct err *err);

int restore_directory(struct checkpoint *checkpoint, const struct workspace *workspace,
                      const struct generation *generation, struct err *err);
/* The store that holds this generation; NULL if this task has none such. */
struct store *session_store(struct checkpoint *checkpoint, const struct generation *generation, struct err *err);
