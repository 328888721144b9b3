#include "commit.h"

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "../history/hashes.h"
#include "../history/survey.h"
#include "draft.h"
#include "scan.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"
#include "upload.h"

enum {
    LAST_TRIES = 3,
    OFTEN_REFUSED = 2,
    SETTLE_MARGIN_MS = 250,
    READ_BACK_WITHIN_MS = 20000,
    LONG_REFUSED_MS = 60000,
    WARN_HELD_MS = 300000,
};

struct commit {
    struct committer *committer;
    struct lineage *lineage;
    const struct workspace *workspace;
    enum commit_mode mode;
    int64_t started_ms;

    struct snapshot_rules rules;
    struct snapshot snapshot;
    struct manifest draft;
    bool raced;      /* another manifest took our number */
    bool for_leader; /* a push of what the leader that runs here would commit too */
};

static void commit_done(struct commit *commit)
{
    snapshot_done(&commit->snapshot);
    manifest_done(&commit->draft);
}

static bool has_time_to_settle(const struct commit *commit)
{
    return clock_now_ms() < commit->started_ms + commit->committer->config->quiet_ms + SETTLE_MARGIN_MS;
}

static int take_draft(struct commit *commit, struct err *err)
{
    struct committer *committer = commit->committer;
    commit_done(commit);
    if (hashes_complete(commit->lineage->store, &commit->lineage->base, err) < 0)
        return -1;
    /* Before `now_ns`: once patience is over, a file that was closed when the commit began must count as rested. */
    bool can_wait = has_time_to_settle(commit);
    commit->rules = (struct snapshot_rules){
        .dir = committer->config->dir,
        .exclude = committer->config->exclude,
        .base = &commit->lineage->base,
        .warned = &committer->warned,
        .progress = commit->workspace->progress,
        .now_ns = workspace_now_ns(commit->workspace),
        .needs_model = committer->config->url && committer->config->restore_from && !commit->lineage->state.head,
        .interrupted = commit->mode == COMMIT_LAST ? committer->trainer_died : commit->mode != COMMIT_BY_HAND,
        .live = commit->mode == COMMIT_LIVE,
        .quiet_ms = committer->config->quiet_ms,
        .can_wait = can_wait,
        .refused_often = committer->refusals >= OFTEN_REFUSED,
        .refused_long = committer->refusals >= OFTEN_REFUSED &&
                        commit->started_ms - committer->refused_since_ms >=
                            clock_earlier(LONG_REFUSED_MS, committer->config->log_interval_ms),
        .restless = &committer->restless,
    };
    if (scan_directory(&commit->snapshot, commit->workspace->root, &commit->rules, err) < 0)
        return -1;
    draft_manifest(&commit->snapshot, &commit->draft);
    return 0;
}

static bool is_worth_making(const struct commit *commit)
{
    bool logs_wait = commit->mode == COMMIT_LIVE &&
                     commit->started_ms - commit->committer->committed_ms < commit->committer->config->log_interval_ms;
    return commit->draft.count && !manifest_same(&commit->draft, &commit->lineage->base, logs_wait);
}

static int conflict(uint64_t number, struct err *err)
{
    err_of_kind(err, ERR_CONFLICT, "another writer has committed generation %" PRIu64, number);
    return err_hint(err, "give each job its own checkpoint URL; this task's files are still in its directory");
}

/* No conflict, which would end the job: this leader is the later one, and may commit or restart from the other's work.
 */
static int outrun(uint64_t number, struct err *err)
{
    err_set(err, "another leader committed generation %" PRIu64 " before this one could commit a save", number);
    return err_hint(err, "stop that leader if it still runs; this task's files are still in its directory");
}

/* An earlier leader has committed since we started. It may prune what we would share with it, so no key is reused. */
static int overtake(struct commit *commit, uint64_t highest, struct err *err)
{
    struct lineage *lineage = commit->lineage;
    if (commit->mode == COMMIT_BY_HAND) {
        manifest_done(&lineage->base);
        return 0;
    }
    /* Only the state that this leader has trained from goes above it. */
    if (commit->mode == COMMIT_BEFORE_RESTORE || !lineage->epoch)
        return conflict(highest, err);
    /* Logs alone would bury the other's work under the state that we started from. */
    if (manifest_same(&commit->draft, &lineage->base, true))
        return commit->mode == COMMIT_LIVE ? snapshot_torn(err, "the store", "is ahead, and only logs are new here")
                                           : outrun(highest, err);
    log_warn("an earlier leader has committed generation %" PRIu64 "; committing above it", highest);

    /* The base still tells which files a torn save would lose. */
    for (size_t i = 0; i < lineage->base.count; i++)
        lineage->base.files[i].key[0] = '\0';
    lineage->keys_checked = true;
    return 0;
}

/* Returns 1 if the base has changed, so that the draft is out of date. */
static int consult_store(struct commit *commit, uint64_t *highest, struct err *err)
{
    struct lineage *lineage = commit->lineage;
    struct generation before = lineage->base.generation;
    bool checked = lineage->keys_checked || !lineage->base.count;
    enum descent descent;
    if (lineage_find(lineage, commit->workspace, &descent, highest, err) < 0 ||
        (commit->mode != COMMIT_BY_HAND && lineage_check_epoch(lineage, *highest, err) < 0))
        return -1;
    if ((descent == DESCENT_FOREIGN && overtake(commit, *highest, err) < 0) || lineage_check_keys(lineage, err) < 0)
        return -1;
    commit->for_leader = commit->committer->beside_leader && descent != DESCENT_FOREIGN;
    return !checked || descent == DESCENT_FOREIGN || !generation_equal(&before, &lineage->base.generation);
}

static int create_manifest(struct commit *commit, struct err *err)
{
    struct store *store = commit->lineage->store;
    const struct generation *generation = &commit->draft.generation;
    auto_buf struct buf text = {0};
    uint64_t highest;
    assert(commit->draft.count && commit->draft.epoch >= commit->lineage->newest_epoch);
    for (size_t i = 0; i < commit->draft.count; i++)
        assert(*commit->draft.files[i].key);
    /* After a long upload our number may have been taken and pruned again, which creating it would not reveal. */
    if (manifest_print(&commit->draft, &text, err) < 0 || history_highest(store, &highest, err) < 0 ||
        lineage_check_reached(commit->lineage, highest, err) < 0)
        return -1;
    if (highest < generation->number) {
        int64_t sent_ms = clock_now_ms();
        if (store_create(store, key_of_manifest(generation->number).text, text.data, text.length, err) == 0)
            return 0;
        /* The reply may be all that was lost. But a store that has stopped answering gets no second wait. */
        auto_manifest struct manifest stored = {0};
        struct err cause = *err;
        if (cause.kind != ERR_EXISTS && clock_now_ms() - sent_ms > READ_BACK_WITHIN_MS)
            return -1;
        if (history_load_exact(store, generation, &stored, err) == 0)
            return 0;
        if (cause.kind != ERR_EXISTS)
            *err = cause;
        if (cause.kind != ERR_EXISTS || err->kind != ERR_DAMAGED)
            return -1;
    }
    commit->raced = true;
    return conflict(generation->number, err);
}

static bool was_sent_for(const struct snapshot_entry *entry, const struct generation *generation)
{
    auto_free char *key = key_of_data(generation, entry->file.path);
    return entry->file.key && strcmp(entry->file.key, key) == 0;
}

/* Without this, a trainer that keeps voiding commits would fill the store. The next prune gets what is missed. */
static void discard_upload(const struct commit *commit, const struct generation *generation)
{
    auto_strlist struct strlist keys = {0};
    struct err ignored;
    for (size_t i = 0; i < commit->snapshot.count; i++) {
        const struct snapshot_entry *entry = &commit->snapshot.entries[i];
        if (!entry->file.key || was_sent_for(entry, generation))
            strlist_add_owned(&keys, key_of_data(generation, entry->file.path));
    }
    store_delete(commit->lineage->store, &keys, &ignored);
}

/* By the file system's clock, which need not be ours. */
static int64_t age_of_newest_save(const struct commit *commit)
{
    int64_t newest_us = INT64_MIN;
    for (size_t i = 0; i < commit->snapshot.count; i++) {
        const struct snapshot_entry *entry = &commit->snapshot.entries[i];
        if (entry->kind != FILE_LOG && !entry->unsettled && !entry->left_out && entry->file.mtime_us > newest_us)
            newest_us = entry->file.mtime_us;
    }
    if (newest_us == INT64_MIN)
        return -1;
    int64_t age_ms = workspace_now_ns(commit->workspace) / 1000000 - newest_us / 1000;
    return age_ms > 0 ? age_ms : 0;
}

static void report_commit(const struct commit *commit, const struct generation *generation)
{
    size_t files = 0;
    uint64_t bytes = 0;
    for (size_t i = 0; i < commit->snapshot.count; i++) {
        if (was_sent_for(&commit->snapshot.entries[i], generation)) {
            files++;
            bytes += commit->snapshot.entries[i].file.size;
        }
    }
    const struct checkpoint_config *config = commit->committer->config;
    int64_t duration_ms = clock_now_ms() - commit->started_ms;
    log_info("committed generation %" PRIu64 ": sent %zu of %zu files, %s, in %s", generation->number, files,
             commit->draft.count, text_of_bytes(bytes).text, duration_phrase(duration_ms).text);
    if (config->on_commit)
        config->on_commit(config->context,
                          &(struct commit_report){*generation, bytes, duration_ms, age_of_newest_save(commit)});
}

static int publish(struct commit *commit, uint64_t number, struct generation *made, struct err *err)
{
    struct committer *committer = commit->committer;
    struct lineage *lineage = commit->lineage;
    struct generation generation = {.number = number};
    if (number > GENERATION_MAX)
        return err_set(err, "the store has used up its generation numbers");
    snprintf(generation.writer, sizeof generation.writer, "%s%04x", lineage->run, committer->failures);
    if (number == 1 && survey_keep_orphans(lineage, err) < 0)
        return -1;
    if (commit->for_leader)
        lineage->epoch = lineage->newest_epoch;
    else if ((!lineage->epoch || lineage->epoch < lineage->newest_epoch) &&
             epoch_claim(lineage->store, lineage->newest_epoch, 0, 0, commit->workspace->progress, &lineage->epoch,
                         err) < 0)
        return -1;
    lineage_begin_commit(lineage, commit->workspace);

    int result = upload_snapshot(lineage->store, &commit->snapshot, &generation, &committer->retention.swept, err);
    if (result == 0) {
        draft_manifest(&commit->snapshot, &commit->draft);
        generation.created_ms = clock_wall_ms();
        commit->draft.generation = generation;
        commit->draft.epoch = lineage->epoch;
        result = is_worth_making(commit) ? create_manifest(commit, err)
                                         : snapshot_torn(err, "every new file", "changed while it was read");
    }
    if (result < 0) {
        committer->failures++;
        committer->retention.swept = false;
        if (err->kind == ERR_CHANGED || commit->raced)
            discard_upload(commit, &generation);
        return -1;
    }

    report_commit(commit, &generation);
    if (lineage->state.head > lineage->state.at.number) {
        committer->retention.damaged_from = lineage->state.at.number + 1;
        committer->retention.damaged_to = lineage->state.head;
    }
    committer->committed_ms = clock_now_ms();
    lineage_note_commit(lineage, commit->workspace, &commit->draft);
    *made = generation;
    return 0;
}

static int try_commit(struct commit *commit, struct generation *made, struct err *err)
{
    uint64_t highest;
    enum descent descent;
    commit->raced = false;
    if (!commit->lineage->known && lineage_find(commit->lineage, commit->workspace, &descent, &highest, err) < 0)
        return -1;
    if (take_draft(commit, err) < 0)
        return -1;
    /* A person who pushes an unchanged directory wants it on top of what others have committed since. */
    if (!is_worth_making(commit) && (commit->mode != COMMIT_BY_HAND || !commit->draft.count))
        return 0;

    int outdated = consult_store(commit, &highest, err);
    if (outdated < 0 || (outdated && take_draft(commit, err) < 0))
        return -1;
    return is_worth_making(commit) ? publish(commit, highest + 1, made, err) : 0;
}

static int keep_trying(struct commit *commit, struct generation *made, struct err *err)
{
    for (unsigned tries = 1; try_commit(commit, made, err) < 0; tries++) {
        bool settling = commit->mode == COMMIT_LIVE && err->kind == ERR_CHANGED;
        if (commit->raced && tries >= LAST_TRIES && (commit->mode == COMMIT_LIVE || commit->mode == COMMIT_LAST))
            return outrun(commit->draft.generation.number, err);
        if (settling ? !commit->rules.can_wait : tries >= LAST_TRIES || (err->kind != ERR_CHANGED && !commit->raced))
            return -1;
        clock_sleep_ms(commit->rules.refused_often ? 13 : 50);
    }
    return 0;
}

/* "Not now" is normal, but a long run of it means that work is not being saved. */
static void note_delay(struct commit *commit, const struct err *refusal)
{
    struct committer *committer = commit->committer;
    const char *unsettled = NULL;
    for (size_t i = 0; i < commit->snapshot.count && !unsettled; i++)
        if (commit->snapshot.entries[i].unsettled)
            unsettled = commit->snapshot.entries[i].file.path;

    if (unsettled && !refusal)
        snprintf(committer->held, sizeof committer->held, "./%s is not yet closed and quiet", unsettled);
    else
        text_copy(committer->held, sizeof committer->held, refusal ? refusal->text : "");
    if (!committer->refusals)
        committer->refused_since_ms = commit->started_ms;
    committer->refusals = refusal ? committer->refusals + 1 : 0;
    if (refusal) {
        log_debug("no commit now: %s", refusal->text);
    } else {
        strlist_done(&committer->restless);
        committer->restless = commit->snapshot.restless;
        commit->snapshot.restless = (struct strlist){0};
    }
    if (!refusal && !unsettled)
        committer->held_since_ms = commit->started_ms;
    if (commit->started_ms - committer->held_since_ms < WARN_HELD_MS)
        return;
    committer->held_since_ms = commit->started_ms;
    if (refusal)
        log_warn("the checkpoint directory cannot be committed, and could not for a long while: %s", refusal->text);
    else
        snapshot_warn(&commit->snapshot, unsettled, "is never closed and quiet, so it waits for the trainer's exit");
}

int commit_directory(struct committer *committer, const struct workspace *workspace, enum commit_mode mode,
                     struct generation *made, struct err *err)
{
    auto_done(commit_done) struct commit commit = {.committer = committer,
                                                   .lineage = committer->lineage,
                                                   .workspace = workspace,
                                                   .mode = mode,
                                                   .started_ms = clock_now_ms()};
    assert(committer->config->url);
    *made = (struct generation){0};
    if (workspace_check_whole(workspace, err) < 0)
        return -1;

    int result = keep_trying(&commit, made, err);
    if (result == 0 && commit.snapshot.cut)
        result = snapshot_torn(err, commit.snapshot.cut, "is incomplete, and is left out");
    bool torn = result < 0 && err->kind == ERR_CHANGED;
    if (mode == COMMIT_LIVE && (torn || result == 0)) {
        note_delay(&commit, torn ? err : NULL);
        result = 0;
    } else if (torn) {
        err_hint(err, "a save was cut short, and %s; give the trainer more time to stop",
                 made->number                     ? "the rest is committed"
                 : committer->lineage->state.head ? "the last generation stands"
                                                  : "the store is still empty");
    }

    struct err failure;
    if (made->number && retention_prune(&committer->retention, committer->lineage->store, made->number,
                                        committer->lineage->epoch, &failure) < 0)
        log_warn("old generations were not pruned: %s", failure.text);
    if (result < 0 || !commit.snapshot.unreadable.count || mode == COMMIT_LIVE || mode == COMMIT_BEFORE_RESTORE)
        return result;
    err_set(err, "./%s cannot be read, so it is not in the store", commit.snapshot.unreadable.items[0]);
    return err_hint(err, "let the trainer's user read it, or keep it out of the checkpoint directory");
}

int commit_preview(struct committer *committer, const struct workspace *workspace, enum holding *holding,
                   struct strlist *left_out, struct err *err)
{
    auto_done(commit_done) struct commit commit = {
        .committer = committer, .lineage = committer->lineage, .workspace = workspace, .mode = COMMIT_BEFORE_RESTORE};
    *holding = HOLDS_TORN;
    if (take_draft(&commit, err) < 0)
        return err->kind == ERR_CHANGED ? 0 : -1;
    for (size_t i = 0; left_out && i < commit.snapshot.left_out.count; i++)
        strlist_add(left_out, commit.snapshot.left_out.items[i]);
    *holding = HOLDS_NOTHING;
    for (size_t i = 0; i < commit.snapshot.count && *holding == HOLDS_NOTHING; i++)
        if (commit.snapshot.entries[i].kind != FILE_LOG)
            *holding = manifest_same(&commit.draft, &committer->lineage->base, true) ? HOLDS_BASE : HOLDS_WORK;
    if (*holding != HOLDS_WORK && commit.snapshot.left_out.count)
        *holding = HOLDS_TORN;
    return 0;
}
