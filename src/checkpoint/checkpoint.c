/* Opens a checkpoint. Also the calls that commit, and those that only ask one of its parts. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "saves/inspect.h"
#include "session.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

enum { DEFAULT_KEEP = 3, LEAST_KEEP = 2, DEFAULT_QUIET_MS = 1000, DEFAULT_LOG_INTERVAL_MS = 300000 };

char *checkpoint_url_split(const char *text, uint64_t *number, struct err *err)
{
    const char *mark = strrchr(text, '#');
    *number = 0;
    if (!mark || strchr(mark, '/'))
        return store_url_normalize(text, err);
    if (!text_to_number(mark + 1, GENERATION_MAX, number) || !*number) {
        err_set(err, "what follows # is not a generation");
        err_hint(err, "generations are numbered from 1, as in s3://bucket/job#42");
        return NULL;
    }
    auto_free char *url = mem_strndup(text, (size_t)(mark - text));
    return store_url_normalize(url, err);
}

/* The path with a slash at its end, and the links in as much of it as exists resolved. */
static char *resolve(const char *path)
{
    for (size_t length = strlen(path); length; length--) {
        if (path[length] && path[length] != '/')
            continue;
        auto_free char *head = mem_strndup(path, length);
        auto_free char *real = realpath(head, NULL);
        if (real)
            return mem_format("%s%s%s", real, path + length, text_ends_with(path + length, "/") ? "" : "/");
    }
    return mem_format("%s%s", path, text_ends_with(path, "/") ? "" : "/");
}

/* A store inside the directory would be committed into itself, and moved aside by a restore. */
static int check_apart(const char *dir, const char *url, struct err *err)
{
    const char *store_dir = store_url_directory(url);
    if (!dir || !store_dir)
        return 0;
    auto_free char *outer = resolve(dir);
    auto_free char *inner = resolve(store_dir);
    if (!text_after(inner, outer))
        return 0;
    err_set(err, "the store %s lies in the checkpoint directory %s", store_dir, dir);
    return err_hint(err, "put the store somewhere else, on storage that outlives this machine");
}

static struct store *open_store(struct checkpoint *checkpoint, const char *url, struct err *err)
{
    struct store_config config = {.url = url,
                                  .patience_ms = checkpoint->config.patience_ms,
                                  .on_activity = meter_moved,
                                  .context = &checkpoint->progress};
    return url && check_apart(checkpoint->config.dir, url, err) == 0 ? store_open(&config, err) : NULL;
}

static int start(struct checkpoint *checkpoint, struct err *err)
{
    const struct checkpoint_config *config = &checkpoint->config;
    uint64_t random;
    if (config->keep < LEAST_KEEP)
        return err_set(err, "at least %d generations must be kept, to have one to fall back on", LEAST_KEEP);
    if (getrandom(&random, sizeof random, 0) != sizeof random)
        return err_sys(err, "draw a name for this writer");
    snprintf(checkpoint->lineage.run, sizeof checkpoint->lineage.run, "%012" PRIx64, random >> 16);

    if (config->url) {
        checkpoint->url = store_url_normalize(config->url, err);
        if (!(checkpoint->lineage.store = open_store(checkpoint, checkpoint->url, err)))
            return -1;
    }
    if (!config->restore_from)
        return 0;
    struct store **store = config->url ? &checkpoint->choice.starting_point : &checkpoint->lineage.store;
    checkpoint->starting_url = checkpoint_url_split(config->restore_from, &checkpoint->choice.starting_number, err);
    if ((*store = open_store(checkpoint, checkpoint->starting_url, err)))
        return 0;
    return err_wrap(err, "the starting point");
}

struct checkpoint *checkpoint_open(const struct checkpoint_config *config, struct err *err)
{
    struct checkpoint *checkpoint = mem_alloc(1, sizeof *checkpoint);
    checkpoint->config = *config;
    checkpoint->config.keep = config->keep ? config->keep : DEFAULT_KEEP;
    checkpoint->config.quiet_ms = config->quiet_ms ? config->quiet_ms : DEFAULT_QUIET_MS;
    checkpoint->config.log_interval_ms = config->log_interval_ms ? config->log_interval_ms : DEFAULT_LOG_INTERVAL_MS;
    checkpoint->progress =
        (struct progress_meter){.on_progress = config->on_progress, .context = config->context, .lock = -1};
    checkpoint->claim = checkpoint->lead = -1;
    if (config->url)
        checkpoint->lineage.state = local_state_at(&config->last);
    checkpoint->lineage.reached = checkpoint->lineage.state.head;
    checkpoint->choice = (struct choice){.config = &checkpoint->config, .lineage = &checkpoint->lineage};
    checkpoint->committer = (struct committer){.config = &checkpoint->config,
                                               .lineage = &checkpoint->lineage,
                                               .retention = {.keep = checkpoint->config.keep},
                                               .committed_ms = clock_now_ms(),
                                               .held_since_ms = clock_now_ms()};
    if (start(checkpoint, err) == 0)
        return checkpoint;
    checkpoint_close(checkpoint);
    return NULL;
}

void checkpoint_close(struct checkpoint *checkpoint)
{
    if (!checkpoint)
        return;
    store_close(checkpoint->lineage.store);
    store_close(checkpoint->choice.starting_point);
    fd_close(&checkpoint->claim);
    fd_close(&checkpoint->lead);
    manifest_done(&checkpoint->lineage.base);
    strlist_done(&checkpoint->committer.warned);
    strlist_done(&checkpoint->committer.restless);
    free(checkpoint->url);
    free(checkpoint->starting_url);
    free(checkpoint);
}

static int commit(struct checkpoint *checkpoint, enum commit_mode mode, struct generation *made, struct err *err)
{
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    enum workspace_use use = mode == COMMIT_LIVE ? WORKSPACE_TRY : WORKSPACE_COMMIT;
    *made = (struct generation){0};
    if (workspace_open(&workspace, checkpoint->config.dir, use, &checkpoint->progress, err) < 0)
        return mode != COMMIT_BY_HAND && (err->kind == ERR_NOT_FOUND || err->kind == ERR_EXISTS) ? 0 : -1;
    if (mode == COMMIT_LIVE) {
        workspace_claim(&workspace, &checkpoint->claim);
        workspace_lead(&workspace, &checkpoint->lead);
    } else {
        checkpoint->committer.beside_leader = mode == COMMIT_BY_HAND && !workspace_lead(&workspace, &checkpoint->lead);
        fd_close(&checkpoint->claim);
        fd_close(&checkpoint->lead);
    }
    return commit_directory(&checkpoint->committer, &workspace, mode, made, err) < 0
               ? err_wrap(err, "commit %s", checkpoint->config.dir)
               : 0;
}

void checkpoint_set_trainer_died(struct checkpoint *checkpoint, bool died)
{
    checkpoint->committer.trainer_died = died;
}

uint64_t checkpoint_epoch(const struct checkpoint *checkpoint)
{
    return checkpoint->lineage.epoch;
}

void checkpoint_set_epoch(struct checkpoint *checkpoint, uint64_t epoch)
{
    checkpoint->lineage.epoch = epoch;
}

int checkpoint_set_stopping(struct checkpoint *checkpoint, bool stopping, struct err *err)
{
    return epoch_set_stopping(checkpoint->lineage.store, checkpoint->lineage.epoch, stopping, err);
}

int checkpoint_commit(struct checkpoint *checkpoint, struct generation *made, struct err *err)
{
    if (commit(checkpoint, COMMIT_LAST, made, err) < 0)
        return -1;
    if (!checkpoint->lineage.reached && !checkpoint->lineage.state.at.number)
        log_warn("%s holds nothing to commit, so the store stays empty; does the trainer save somewhere else?",
                 checkpoint->config.dir);
    return 0;
}

int checkpoint_commit_live(struct checkpoint *checkpoint, struct generation *made, struct err *err)
{
    return commit(checkpoint, COMMIT_LIVE, made, err);
}

int checkpoint_push(struct checkpoint *checkpoint, struct generation *made, struct err *err)
{
    checkpoint->lineage.epoch = 0;
    return commit(checkpoint, COMMIT_BY_HAND, made, err);
}

const char *checkpoint_held(const struct checkpoint *checkpoint)
{
    return checkpoint->committer.held;
}

int checkpoint_find(struct checkpoint *checkpoint, uint64_t number, struct generation *found, struct err *err)
{
    return history_find(checkpoint->lineage.store, number, found, err);
}

int checkpoint_warn_unstored(struct checkpoint *checkpoint, struct err *err)
{
    return inspect_warn_unstored(&checkpoint->config, checkpoint->lineage.store, err);
}
