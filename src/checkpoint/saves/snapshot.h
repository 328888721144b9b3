/* The files of a directory that together make a state which a trainer could resume from. scan.h picks them. */
#pragma once

#include "../directory/names.h"
#include "../history/manifest.h"

struct snapshot_rules {
    const char *dir;
    const struct strlist *exclude;
    struct manifest *base;  /* what is stored already; its stamps are brought up to date */
    struct strlist *warned; /* paths that the log has named; NULL for no warnings */
    struct progress_meter *progress;
    int64_t now_ns;   /* by the file system's clock, and not after the snapshot starts */
    bool needs_model; /* a generation without one would hide the starting point */
    bool interrupted; /* the trainer may be, or may have died, between two files of a save */

    bool live; /* the trainer runs; the rest applies only then */
    int64_t quiet_ms;
    bool can_wait;      /* there is time to try again, so any file that is about to settle refuses the snapshot */
    bool refused_often; /* the trainer never rests, so a model that proves itself whole needs next to no quiet */
    bool refused_long;  /* commits have long been refused, so a new model that is still being written is left out */
    const struct strlist *restless; /* the last snapshot's; these have had that long wait already */
};

struct snapshot_entry {
    struct manifest_file file; /* `key` is NULL until the store holds these bytes */
    enum file_kind kind;
    int fd;          /* pins the bytes against deletion; -1 when descriptors are short */
    bool unsettled;  /* the earlier version stands in for it */
    bool superseded; /* a checkpoint that the state file does not resume from, or that file itself */
    bool rewritten;  /* `fd` holds other bytes than the local file */
    bool left_out;
    bool has_index;  /* part of a TensorFlow checkpoint whose index could be read */
    uint32_t digest; /* that index's */
};

struct snapshot {
    const struct snapshot_rules *rules;
    int root;
    struct snapshot_entry *entries;
    size_t count, pins_left;
    struct links links;        /* those that lead inside, by their text */
    struct strlist led_away;   /* stored links that no longer do */
    struct strlist empty;      /* directories, with their slash */
    struct strlist unreadable; /* files, and directories with their slash */
    struct strlist left_out;   /* new model files that are not whole, and the rest of their sets */
    struct strlist restless;   /* the series of the model files that it has stopped waiting for */
    char *cut; /* the first that its writer did not finish; NULL for an empty stray, or while the trainer runs */
    struct strlist written; /* files that are open for writing */
    bool written_known;
};

void snapshot_init(struct snapshot *snapshot, int root, const struct snapshot_rules *rules);
void snapshot_done(struct snapshot *snapshot);

/* A descriptor for the caller to close. ERR_CHANGED if the file is gone or is another by now. */
int snapshot_open(const struct snapshot *snapshot, const struct snapshot_entry *entry, struct err *err);
/* Whether `fd` still holds the bytes that it held when the snapshot was taken. */
bool entry_is_intact(const struct snapshot_entry *entry, int fd);

/* Adds an entry, which the next call may move. ERR_NOT_FOUND if the file is gone. */
struct snapshot_entry *snapshot_add(struct snapshot *snapshot, const struct folder *folder, const char *name,
                                    enum file_kind kind, struct err *err);
/* Takes back all but the first `count` entries. */
void snapshot_truncate(struct snapshot *snapshot, size_t count);
void snapshot_warn(const struct snapshot *snapshot, const char *path, const char *why);
int snapshot_torn(struct err *err, const char *path, const char *why);
bool snapshot_has_rested(const struct snapshot *snapshot, const struct snapshot_entry *entry, int64_t quiet_ms);
bool snapshot_is_open(struct snapshot *snapshot, const struct snapshot_entry *entry);
/* Whether a live commit must do without these bytes of a plain file. */
bool snapshot_is_unsettled(struct snapshot *snapshot, const struct snapshot_entry *entry, int64_t quiet_ms);
