/* Decides which generation a job starts from. */
#include <inttypes.h>

#include "session.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

/* How often to start over because a running leader pruned what we were reading. */
enum { RESTARTS_MAX = 5 };
/* A killed process keeps its locks for a moment. */
enum { LEAD_PATIENCE_MS = 3000, LEAD_POLL_MS = 50 };

static int find_lineage_afresh(struct checkpoint *checkpoint, const struct workspace *workspace, enum lineage *lineage,
                               struct err *err)
{
    uint64_t highest;
    checkpoint->attached = false;
    return lineage_find(checkpoint, workspace, lineage, &highest, err);
}

/* Work that an earlier run could not commit must reach the store before a restore would move it aside. */
static int commit_leftovers(struct checkpoint *checkpoint, const struct workspace *workspace, struct err *err)
{
    enum lineage lineage;
    if (workspace_is_half_restored(workspace))
        return 0;
    if (find_lineage_afresh(checkpoint, workspace, &lineage, err) < 0)
        return -1;
    if (lineage == LINEAGE_FOREIGN)
        return 0;

    /* Logs are no reason to pass over the starting point, nor are stray files where no job has run. */
    if (lineage == LINEAGE_EMPTY && checkpoint->starting_point) {
        enum holding holding;
        bool has_model;
        if (commit_preview(checkpoint, workspace, &holding, NULL, err) < 0 ||
            checkpoint_holds_model(&checkpoint->config, &has_model, err) < 0)
            return -1;
        if (holding != HOLDS_WORK || !(has_model || checkpoint->state.of_leader))
            return 0;
        log_warn("the starting point is not used, since %s holds files to go on from", checkpoint->config.dir);
    }
    struct generation made;
    if (lineage_check_keys(checkpoint, err) == 0 &&
        commit_directory(checkpoint, workspace, COMMIT_BEFORE_RESTORE, &made, err) == 0)
        return 0;
    if (err->kind != ERR_CHANGED && err->kind != ERR_CONFLICT)
        return err_wrap(err, "commit the files in %s", checkpoint->config.dir);
    log_warn("not all of %s was committed: %s", checkpoint->config.dir, err->text);
    return 0;
}

/* Whether an older generation is worth a try after this failure. */
static bool passes_over(const struct err *err)
{
    if (err->kind == ERR_DAMAGED)
        log_warn("passing over a damaged generation: %s", err->text);
    return err->kind == ERR_DAMAGED;
}

static int pick(struct store *store, const struct history *history, uint64_t below, struct generation *chosen,
                struct err *err)
{
    for (size_t i = history->count; i--;) {
        auto_manifest struct manifest manifest = {0};
        if (below && history->numbers[i] >= below)
            continue;
        if (history_load(store, history->numbers[i], &manifest, err) == 0) {
            *chosen = manifest.generation;
            return 0;
        }
        if (!passes_over(err))
            return -1;
    }
    err_set(err, "every generation in the store is damaged");
    return err_hint(err, "repair the store, or use a new checkpoint URL to start from zero");
}

/* A number leaves nothing to fall back on, and a starting point that is missing is never a start from zero. */
static int pick_starting_point(struct checkpoint *checkpoint, uint64_t below, struct generation *chosen,
                               struct err *err)
{
    auto_history struct history history = {0};
    auto_manifest struct manifest manifest = {0};
    uint64_t number = checkpoint->starting_number;
    if (number && below)
        return checkpoint->starting_point ? err_set(err, "generation %" PRIu64 " is damaged", number)
                                          : err_set(err, "the generation that --restore-from names is damaged");
    if (!checkpoint->starting_point)
        return checkpoint_find(checkpoint, number, chosen, err);
    if (!number) {
        if (history_list(checkpoint->starting_point, &history, err) < 0)
            return -1;
        return history.count ? pick(checkpoint->starting_point, &history, below, chosen, err)
                             : err_set(err, "it holds no generation");
    }
    if (history_load(checkpoint->starting_point, number, &manifest, err) < 0) {
        err->kind = ERR_OTHER;
        return -1;
    }
    *chosen = manifest.generation;
    return 0;
}

/* Whether a writer has gone on since the choice began, so that what looked damaged may only have been pruned. */
static bool is_outrun(const struct checkpoint *checkpoint, const struct history *history, uint64_t failed)
{
    uint64_t highest = history->count ? history->numbers[history->count - 1] : 0;
    if (checkpoint->listed)
        return highest > checkpoint->listed;
    /* Another process began the choice, and was killed in its restore. */
    return highest > failed && !history_has(history, failed);
}

/* Leaves `chosen` empty if the store is. */
static int pick_newest(struct checkpoint *checkpoint, uint64_t below, struct generation *chosen, struct err *err)
{
    auto_history struct history history = {0};
    if (history_list(checkpoint->store, &history, err) < 0)
        return -1;
    uint64_t highest = history.count ? history.numbers[history.count - 1] : 0;
    if (lineage_check_reached(checkpoint, highest, err) < 0)
        return -1;
    if (!below)
        checkpoint->restarts = 0;
    else if (is_outrun(checkpoint, &history, below) && checkpoint->restarts++ < RESTARTS_MAX)
        below = 0;
    if (!below || !checkpoint->listed)
        checkpoint->listed = highest;
    if (!below && !highest)
        log_info("the store holds no generation yet, so %s",
                 checkpoint->starting_point ? "the starting point is used" : "nothing is restored");
    if (history.count || (below && !checkpoint->starting_point))
        return pick(checkpoint->store, &history, below, chosen, err);
    return 0;
}

static int choose(struct checkpoint *checkpoint, uint64_t below, struct generation *chosen, struct err *err)
{
    const struct checkpoint_config *config = &checkpoint->config;
    *chosen = (struct generation){0};
    /* With no store of its own, the job goes on from its directory once that holds a checkpoint. */
    bool goes_on = false;
    if (!config->url && !below && checkpoint_holds_model(config, &goes_on, err) < 0)
        return -1;
    if (goes_on) {
        log_info("--restore-from is not used, since %s holds a checkpoint to go on from", config->dir);
        return 0;
    }
    if ((config->url || !checkpoint->starting_number) && pick_newest(checkpoint, below, chosen, err) < 0)
        return -1;
    if (chosen->number || !config->restore_from)
        return 0;
    if (pick_starting_point(checkpoint, below, chosen, err) < 0)
        return checkpoint->starting_point ? err_wrap(err, "the starting point") : -1;
    chosen->starting_point = checkpoint->starting_point;
    return 0;
}

static int enter(struct checkpoint *checkpoint, struct workspace *workspace, struct err *err)
{
    return workspace_open(workspace, checkpoint->config.dir, WORKSPACE_RESTORE, &checkpoint->progress, err);
}

/* It waits without the directory's lock, which the other leader needs for its last commit. */
static int enter_as_leader(struct checkpoint *checkpoint, struct workspace *workspace, struct err *err)
{
    int64_t patience_ms = checkpoint->config.patience_ms ? checkpoint->config.patience_ms : LEAD_PATIENCE_MS;
    for (int64_t left_ms = clock_earlier(patience_ms, LEAD_PATIENCE_MS); left_ms > 0; left_ms -= LEAD_POLL_MS) {
        if (enter(checkpoint, workspace, err) < 0)
            return -1;
        if (workspace_lead(workspace, &checkpoint->lead))
            return 0;
        workspace_close(workspace);
        meter_tick(&checkpoint->progress);
        clock_sleep_ms(LEAD_POLL_MS);
    }
    err_set(err, "another tfsup already leads a job in %s", checkpoint->config.dir);
    return err_hint(err, "to run a command beside that job, use --init-only; another job needs a directory of its own");
}

static int start_attempt(struct checkpoint *checkpoint, struct workspace *workspace, struct err *err)
{
    uint64_t highest;
    checkpoint->stopping_since_ms = 0;
    if (enter_as_leader(checkpoint, workspace, err) < 0 || history_highest(checkpoint->store, &highest, err) < 0 ||
        lineage_check_reached(checkpoint, highest, err) < 0 || survey_probe(checkpoint, highest, err) < 0)
        return -1;
    if (!highest)
        survey_strangers(checkpoint);
    if (commit_leftovers(checkpoint, workspace, err) < 0)
        return -1;
    checkpoint->state.overtook = false;
    return highest || checkpoint->reached ? 0 : survey_keep_orphans(checkpoint, err);
}

int checkpoint_choose(struct checkpoint *checkpoint, bool leader, uint64_t below, struct generation *chosen,
                      struct err *err)
{
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    *chosen = (struct generation){0};
    checkpoint->leader = leader && checkpoint->config.url;
    if (checkpoint->leader && !below && start_attempt(checkpoint, &workspace, err) < 0)
        return -1;
    if (choose(checkpoint, below, chosen, err) < 0)
        return -1;
    return chosen->number ? 0 : workspace_check_whole(&workspace, err);
}

int checkpoint_restore(struct checkpoint *checkpoint, const struct generation *generation, struct err *err)
{
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    if (!checkpoint->store)
        return 0;
    if (enter(checkpoint, &workspace, err) < 0 || restore_directory(checkpoint, &workspace, generation, err) < 0)
        return -1;
    workspace_claim(&workspace, &checkpoint->claim);
    return 0;
}

/* Without a gang nothing says whether the leader shares this directory, nor whether it has started. */
static int must_leave_alone(struct checkpoint *checkpoint, const struct workspace *workspace, bool *leave,
                            struct err *err)
{
    enum lineage lineage;
    *leave = false;
    if (workspace_is_half_restored(workspace))
        return 0;
    local_state_load(workspace, &checkpoint->state);
    bool of_leader = checkpoint->state.of_leader || !checkpoint->state.at.number;
    if (workspace_claim(workspace, &checkpoint->claim)) {
        log_info("another task already runs in %s, so it stays as it is", checkpoint->config.dir);
        *leave = true;
        return 0;
    }
    /* Until it is restored, others must not take our claim as a sign that it is. */
    fd_close(&checkpoint->claim);
    if (!of_leader)
        return 0;
    enum holding holding = HOLDS_NOTHING;
    if (find_lineage_afresh(checkpoint, workspace, &lineage, err) < 0 ||
        (lineage != LINEAGE_FOREIGN && commit_preview(checkpoint, workspace, &holding, NULL, err) < 0))
        return -1;
    /* What looks torn or spare may be a save that the leader's trainer is in the middle of. */
    *leave = holding != HOLDS_NOTHING;
    if (holding == HOLDS_BASE)
        log_info("%s already holds generation %" PRIu64, checkpoint->config.dir, checkpoint->state.at.number);
    else if (*leave)
        log_warn("%s holds work that is not in the store; it stays as it is, for the leader to commit",
                 checkpoint->config.dir);
    return 0;
}

/* It enters the directory unless the caller has, but not before there is something to do in it. */
static int restore_newest(struct checkpoint *checkpoint, struct workspace *workspace, bool must_exist,
                          struct generation *restored, struct err *err)
{
    for (uint64_t below = 0;; below = restored->number) {
        if (choose(checkpoint, below, restored, err) < 0)
            return -1;
        if (must_exist && !restored->number)
            return err_of_kind(err, ERR_NOT_FOUND, "the store holds no generation");
        if (workspace->root < 0 && enter(checkpoint, workspace, err) < 0)
            return -1;
        if (restore_directory(checkpoint, workspace, restored, err) == 0)
            return 0;
        if (!passes_over(err))
            return -1;
    }
}

int checkpoint_resume(struct checkpoint *checkpoint, bool leader, struct generation *restored, struct err *err)
{
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    bool leave = false;
    *restored = (struct generation){0};
    checkpoint->leader = leader && checkpoint->config.url;
    if (checkpoint->leader && start_attempt(checkpoint, &workspace, err) < 0)
        return -1;
    if (!leader && checkpoint->config.url &&
        (enter(checkpoint, &workspace, err) < 0 || must_leave_alone(checkpoint, &workspace, &leave, err) < 0))
        return -1;
    if (leave) {
        *restored = checkpoint->state.at;
    } else if (restore_newest(checkpoint, &workspace, false, restored, err) < 0) {
        *restored = (struct generation){0};
        return -1;
    }
    workspace_claim(&workspace, &checkpoint->claim);
    return 0;
}

static bool is_in_use(struct checkpoint *checkpoint)
{
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    auto_close int claim = -1;
    struct err ignored;
    return workspace_open(&workspace, checkpoint->config.dir, WORKSPACE_LOOK, &checkpoint->progress, &ignored) == 0 &&
           workspace_claim(&workspace, &claim);
}

int checkpoint_pull(struct checkpoint *checkpoint, uint64_t number, struct err *err)
{
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    struct generation found;
    if (is_in_use(checkpoint)) {
        err_set(err, "a running task uses %s", checkpoint->config.dir);
        return err_hint(err,
                        "its trainer would lose the files that it has saved: stop it, or pull to another directory");
    }
    if (!number)
        return restore_newest(checkpoint, &workspace, true, &found, err);
    return checkpoint_find(checkpoint, number, &found, err) < 0 ? -1 : checkpoint_restore(checkpoint, &found, err);
}
