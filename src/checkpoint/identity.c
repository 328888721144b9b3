#include "identity.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>

#include "copies.h"
#include "history/epoch.h"
#include "history/view.h"
#include "restore/stale.h"
#include "saves/inspect.h"
#include "watch/verdict_note.h"

static bool remembers_this_path(const struct lineage *lineage, const struct local_state *state)
{
    return lineage->directory && local_state_newest(state) &&
           (state->url_mark == lineage->url_mark || !state->url_mark);
}

/* A generation's writer is random, so one that the starting point holds shows it to be the same at another path. */
static bool started_from_here(const struct checkpoint *checkpoint, const struct local_state *state)
{
    const struct choice *choice = &checkpoint->choice;
    auto_manifest struct manifest manifest = {0};
    struct err absent;
    return state->borrowed && checkpoint->starting_url &&
           (!choice->starting_number || choice->starting_number == state->at.number) &&
           (state->url_mark == secret_mark_of(checkpoint->starting_url) ||
            history_load_exact(choice->starting_point ? choice->starting_point : checkpoint->lineage.store, &state->at,
                               &manifest, &absent) == 0);
}

/* This job has run here before it had a store. But with several tasks' files, no one disk holds its progress. */
static bool ran_without_store(const struct checkpoint *checkpoint, const struct workspace *workspace,
                              const struct local_state *state)
{
    auto_strlist struct strlist tasks = {0};
    view_load_tasks(workspace, &state->at, &tasks);
    return !tasks.count && !workspace_is_half_restored(workspace) &&
           ((state->borrowed && copies_are_kept(workspace)) || started_from_here(checkpoint, state));
}

/* The mark settles it. The URL stands in where there is no generation to lose, or tells a lost store from another. */
int identity_is_foreign(struct checkpoint *checkpoint, const struct workspace *workspace, struct err *err)
{
    struct lineage *lineage = &checkpoint->lineage;
    struct local_state state = {0};
    local_state_load(workspace, &state);
    if (!local_state_newest(&state) && (!state.store_mark || state.url_mark == lineage->url_mark))
        return 0;
    if (ran_without_store(checkpoint, workspace, &state))
        return 0;
    if (secret_read(lineage->store, lineage->secret, err) < 0)
        return -1;
    if (state.store_mark && state.store_mark == lineage->secret->mark)
        return 0;
    if (!remembers_this_path(lineage, &state))
        return 1;
    err_of_kind(err, ERR_NOT_FOUND, "%s remembers generation %" PRIu64 " of the store %s, which is not there",
                workspace->dir, local_state_newest(&state), lineage->directory);
    return err_hint(err, "see whether its volume is mounted; if the store is gone for good, delete this directory, "
                         "or make a new store of it with `tfsup checkpoint push`");
}

/* The state is rewritten last, so that a kill leaves the rest for the next start to find. */
int identity_adopt(struct checkpoint *checkpoint, const struct workspace *workspace, bool foreign, struct err *err)
{
    struct local_state state = {0};
    local_state_load(workspace, &state);
    enum stale_kind kind = lineage_is_elsewhere(&checkpoint->lineage, &state) ? STALE_ELSEWHERE : STALE_FOREIGN;
    if (foreign &&
        (stale_set_aside(workspace, checkpoint->config.exclude, kind, "that belong to another store", err) < 0 ||
         workspace_mark_half_restored(workspace, false, err) < 0))
        return -1;
    if (foreign)
        verdict_note_remove(workspace);
    lineage_adopt(&checkpoint->lineage, workspace, foreign, checkpoint->leader);
    return 0;
}

int checkpoint_check_mounted(const char *dir, const char *url, struct err *err)
{
    if (!dir || !url || !store_url_directory(url))
        return 0;
    struct progress_meter unreported = {.lock = -1};
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    struct checkpoint *checkpoint = checkpoint_open(&(struct checkpoint_config){.dir = dir, .url = url}, err);
    struct local_state state = {0};
    uint64_t highest;
    if (checkpoint && workspace_open(&workspace, dir, WORKSPACE_LOOK, &unreported, err) == 0)
        local_state_load(&workspace, &state);
    bool missing = checkpoint && local_state_newest(&state) &&
                   history_highest(checkpoint->lineage.store, &highest, err) == 0 && !highest &&
                   identity_is_foreign(checkpoint, &workspace, err) < 0 && err->kind == ERR_NOT_FOUND;
    checkpoint_close(checkpoint);
    return missing ? -1 : 0;
}

static bool go_up(char *path)
{
    char *slash = strrchr(path, '/');
    if (slash)
        *slash = '\0';
    return slash;
}

int checkpoint_fetch_secret(const char *url, bool may_make, struct store_secret *secret, struct err *err)
{
    if (may_make && !secret->mark && store_url_directory(url)) {
        auto_free char *path = mem_strdup(store_url_directory(url));
        while (access(path, F_OK) < 0 && go_up(path))
            continue;
        secret->found_length = strlen(path);
    }
    struct checkpoint *checkpoint = checkpoint_open(&(struct checkpoint_config){.url = url, .secret = secret}, err);
    int result = !checkpoint ? -1 : (may_make ? secret_make : secret_read)(checkpoint->lineage.store, secret, err);
    checkpoint_close(checkpoint);
    return result;
}

static int refuse_any(void *context, const struct store_entry *entry, struct err *err)
{
    (void)context;
    return err_set(err, "the store has %s", entry->key);
}

bool checkpoint_take_back_store(const char *url, struct store_secret *secret)
{
    auto_strlist struct strlist keys = {0};
    uint64_t highest;
    struct err stays;
    if (!secret->made || !store_url_directory(url))
        return false;
    struct checkpoint *checkpoint = checkpoint_open(&(struct checkpoint_config){.url = url, .secret = secret}, &stays);
    struct store *store = checkpoint ? checkpoint->lineage.store : NULL;
    strlist_add(&keys, SECRET_KEY);
    bool taken = store && history_highest(store, &highest, &stays) == 0 && !highest &&
                 store_list(store, EPOCHS_PREFIX, refuse_any, NULL, &stays) == 0 &&
                 store_delete(store, &keys, &stays) == 0;
    checkpoint_close(checkpoint);

    auto_free char *path = mem_strdup(store_url_directory(url));
    while (taken && strlen(path) > secret->found_length && rmdir(path) == 0)
        go_up(path);
    return taken;
}

int identity_has_progress(struct checkpoint *checkpoint, bool *has, struct err *err)
{
    const struct checkpoint_config *config = &checkpoint->config;
    struct progress_meter unreported = {.lock = -1};
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    struct local_state state = {0};
    struct err gone;
    *has = false;
    workspace_open(&workspace, config->dir, WORKSPACE_LOOK, &unreported, &gone);
    local_state_load(&workspace, &state);
    /* Without a state, the trainer has made the directory anew since this run's restore, or a person has filled it. */
    if (!state.url_mark)
        return (config->last.number ? inspect_holds_progress : inspect_holds_model)(config, has, err);
    return started_from_here(checkpoint, &state) ? inspect_holds_progress(config, has, err) : 0;
}
