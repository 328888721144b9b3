/* Looks at a store or a directory, and changes neither. */
#include <byteswap.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "formats/whole.h"
#include "session.h"
#include "tfsup/base/crc32c.h"
#include "tfsup/base/log.h"
#include "tfsup/digest.h"

int checkpoint_list(struct checkpoint *checkpoint,
                    void (*visit)(void *context, const struct generation_summary *summary), void *context,
                    struct err *err)
{
    auto_history struct history history = {0};
    if (history_list(checkpoint->store, &history, err) < 0)
        return -1;
    for (size_t i = 0; i < history.count; i++) {
        auto_manifest struct manifest manifest = {0};
        bool usable = history_load(checkpoint->store, history.numbers[i], &manifest, err) == 0;
        if (!usable && err->kind != ERR_DAMAGED && !manifest.too_new)
            return -1;
        if (!usable && history_was_pruned(checkpoint->store, history.numbers[i]))
            continue;
        struct generation_summary summary = {manifest.generation, manifest.count, manifest_bytes(&manifest),
                                             usable ? NULL : err->text};
        summary.generation.number = history.numbers[i];
        visit(context, &summary);
    }
    return 0;
}

int checkpoint_find(struct checkpoint *checkpoint, uint64_t number, struct generation *found, struct err *err)
{
    auto_history struct history history = {0};
    auto_manifest struct manifest manifest = {0};
    if (history_list(checkpoint->store, &history, err) < 0)
        return -1;
    if (!history.count)
        return err_of_kind(err, ERR_NOT_FOUND, "the store holds no generation");
    size_t at = history.count;
    while (at && number && history.numbers[at - 1] != number)
        at--;
    if (!at)
        return err_of_kind(err, ERR_NOT_FOUND,
                           "the store has no generation %" PRIu64 "; its oldest is %" PRIu64 " and its newest %" PRIu64,
                           number, history.numbers[0], history.numbers[history.count - 1]);
    if (history_load(checkpoint->store, history.numbers[at - 1], &manifest, err) < 0)
        return -1;
    *found = manifest.generation;
    return 0;
}

static bool counts(const struct snapshot_entry *entry)
{
    return !entry->superseded && (entry->kind == FILE_MODEL || entry->kind == FILE_TENSORS);
}

/*
 * Leaves out what workers write differently at the same step: state files, which hold times, a SavedModel's graph, and
 * Keras's notes in a zip file. An index speaks for its shards.
 */
static int add_counted(const struct snapshot *snapshot, struct manifest *counted, struct err *err)
{
    for (size_t i = 0; i < snapshot->count; i++) {
        const struct snapshot_entry *entry = &snapshot->entries[i];
        if (!counts(entry))
            continue;
        struct manifest_file file = {.path = entry->file.path, .crc32c = entry->digest};
        auto_close int fd = snapshot_open(snapshot, entry, err);
        if (fd < 0)
            return -1;
        bool known = entry->has_index || strcmp(name_of(file.path), "saved_model.pb") == 0 ||
                     (text_ends_with(file.path, ".keras") && whole_zip_digest(fd, entry->file.size, &file.crc32c));
        file.size = known ? 0 : entry->file.size;
        if (!known && tree_checksum(fd, 0, file.size, &file.crc32c, snapshot->rules->progress) < 0)
            return err_sys(err, "read %s", file.path);
        manifest_add(counted, &file);
    }
    manifest_sort(counted);
    return snapshot->cut ? snapshot_torn(err, snapshot->cut, "is incomplete") : 0;
}

int checkpoint_warn_unstored(struct checkpoint *checkpoint, struct err *err)
{
    const struct checkpoint_config *config = &checkpoint->config;
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    auto_snapshot struct snapshot snapshot = {0};
    auto_manifest struct manifest newest = {0};
    struct manifest nothing = {0};
    struct snapshot_rules rules = {
        .dir = config->dir, .exclude = config->exclude, .base = &nothing, .progress = &checkpoint->progress};
    uint64_t highest;
    if (workspace_open(&workspace, config->dir, WORKSPACE_LOOK, &checkpoint->progress, err) < 0 ||
        snapshot_take(&snapshot, workspace.root, &rules, err) < 0)
        return err->kind == ERR_NOT_FOUND || err->kind == ERR_CHANGED ? 0 : -1;
    if (!snapshot.count)
        return 0;
    if (history_highest(checkpoint->store, &highest, err) < 0 ||
        (highest && history_load(checkpoint->store, highest, &newest, err) < 0))
        return -1;

    int count = 0;
    int64_t restored_ns = local_state_saved_ns(&workspace);
    const char *example = NULL;
    for (size_t i = 0; i < snapshot.count; i++) {
        const struct manifest_file *file = &snapshot.entries[i].file;
        /* What we restored, the leader may have deleted since. */
        bool restored = file->stamp.mtime_ns < restored_ns && file->stamp.ctime_ns <= restored_ns;
        if (counts(&snapshot.entries[i]) && !restored && !manifest_find(&newest, file->path) && !count++)
            example = file->path;
    }
    if (count)
        log_warn("%s holds %d checkpoint files that the store lacks, such as %s; only the leader's directory is "
                 "committed, so save from the leader or share the directory",
                 config->dir, count, example);
    return count;
}

int checkpoint_holds_model(const struct checkpoint_config *config, bool *holds, struct err *err)
{
    struct progress_meter progress = {.on_progress = config->on_progress, .context = config->context, .lock = -1};
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    auto_snapshot struct snapshot snapshot = {0};
    struct manifest nothing = {0};
    struct snapshot_rules rules = {
        .dir = config->dir, .exclude = config->exclude, .base = &nothing, .progress = &progress};
    *holds = false;
    if (workspace_open(&workspace, config->dir, WORKSPACE_LOOK, &progress, err) < 0 ||
        snapshot_take(&snapshot, workspace.root, &rules, err) < 0)
        return err->kind == ERR_NOT_FOUND || err->kind == ERR_CHANGED ? 0 : -1;
    for (size_t i = 0; i < snapshot.count; i++)
        *holds |= counts(&snapshot.entries[i]);
    *holds &= !workspace_is_half_restored(&workspace);
    return 0;
}

static int take_fingerprint(const struct checkpoint_config *config, struct fingerprint *fingerprint,
                            struct strlist *files, struct err *err)
{
    struct progress_meter progress = {.on_progress = config->on_progress, .context = config->context, .lock = -1};
    auto_workspace struct workspace workspace = WORKSPACE_CLOSED;
    *fingerprint = (struct fingerprint){"none"};
    if (workspace_open(&workspace, config->dir, WORKSPACE_LOOK, &progress, err) < 0)
        return err->kind == ERR_NOT_FOUND ? 0 : -1;

    struct manifest nothing = {0};
    struct snapshot_rules rules = {
        .dir = config->dir, .exclude = config->exclude, .base = &nothing, .progress = &progress};
    auto_snapshot struct snapshot snapshot = {0};
    auto_manifest struct manifest counted = {0};
    if (workspace_check_whole(&workspace, err) < 0 || snapshot_take(&snapshot, workspace.root, &rules, err) < 0 ||
        add_counted(&snapshot, &counted, err) < 0)
        return err_wrap(err, "read the checkpoints in %s", config->dir);
    if (!counted.count)
        return 0;

    auto_buf struct buf lines = {0};
    for (size_t i = 0; i < counted.count; i++) {
        const struct manifest_file *file = &counted.files[i];
        buf_format(&lines, "%08x %" PRIu64 " %s\n", file->crc32c, file->size, file->path);
        if (files)
            strlist_add(files, file->path);
    }
    /* The first eight bytes of the hash, as a little-endian number. */
    struct digest_text hash = digest_of(DIGEST_SHA256, lines.data, lines.length);
    hash.text[16] = '\0';
    snprintf(fingerprint->text, sizeof fingerprint->text, "%016" PRIx64, bswap_64(strtoull(hash.text, NULL, 16)));
    return 0;
}

int checkpoint_fingerprint(const struct checkpoint_config *config, struct fingerprint *fingerprint,
                           struct strlist *files, struct err *err)
{
    if (take_fingerprint(config, fingerprint, files, err) == 0)
        return 0;
    snprintf(fingerprint->text, sizeof fingerprint->text, "torn-%08x", crc32c_add(0, err->text, strlen(err->text)));
    return err->kind == ERR_CHANGED ? 0 : -1;
}
