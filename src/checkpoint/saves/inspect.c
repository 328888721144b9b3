#include "inspect.h"

#include <byteswap.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "../formats/formats.h"
#include "../history/history.h"
#include "../history/local_state.h"
#include "scan.h"
#include "tfsup/base/crc32c.h"
#include "tfsup/base/digest.h"
#include "tfsup/base/log.h"

/* A snapshot that takes no lock, and counts nothing as stored. */
struct look {
    struct progress_meter progress;
    struct workspace workspace;
    struct manifest nothing;
    struct snapshot_rules rules;
    struct snapshot snapshot;
};

static int look_open(struct look *look, const struct checkpoint_config *config, struct err *err)
{
    look->progress =
        (struct progress_meter){.on_progress = config->on_progress, .context = config->context, .lock = -1};
    look->workspace = WORKSPACE_CLOSED;
    look->rules = (struct snapshot_rules){
        .dir = config->dir, .exclude = config->exclude, .base = &look->nothing, .progress = &look->progress};
    return workspace_open(&look->workspace, config->dir, WORKSPACE_LOOK, &look->progress, err);
}

static void look_done(struct look *look)
{
    snapshot_done(&look->snapshot);
    workspace_close(&look->workspace);
}

/* Leaves the snapshot empty if the directory is gone or torn. */
static int look_if_whole(struct look *look, const struct checkpoint_config *config, struct err *err)
{
    if (look_open(look, config, err) == 0 &&
        scan_directory(&look->snapshot, look->workspace.root, &look->rules, err) == 0)
        return 0;
    snapshot_done(&look->snapshot);
    return err->kind == ERR_NOT_FOUND || err->kind == ERR_CHANGED ? 0 : -1;
}

static bool counts(const struct snapshot_entry *entry)
{
    return !entry->superseded && kind_is_checkpoint(entry->kind);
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
                     (text_ends_with(file.path, ".keras") && zip_digest(fd, entry->file.size, &file.crc32c));
        file.size = known ? 0 : entry->file.size;
        if (!known && tree_checksum(fd, 0, file.size, &file.crc32c, snapshot->rules->progress) < 0)
            return err_sys(err, "read %s", file.path);
        manifest_add(counted, &file);
    }
    manifest_sort(counted);
    return snapshot->cut ? snapshot_torn(err, snapshot->cut, "is incomplete") : 0;
}

int inspect_warn_unstored(const struct checkpoint_config *config, struct store *store, struct err *err)
{
    auto_done(look_done) struct look look = {0};
    auto_manifest struct manifest newest = {0};
    uint64_t highest;
    if (look_if_whole(&look, config, err) < 0)
        return -1;
    if (!look.snapshot.count)
        return 0;
    if (history_highest(store, &highest, err) < 0 || (highest && history_load(store, highest, &newest, err) < 0))
        return -1;

    int count = 0;
    int64_t restored_ns = local_state_saved_ns(&look.workspace);
    const char *example = NULL;
    for (size_t i = 0; i < look.snapshot.count; i++) {
        const struct manifest_file *file = &look.snapshot.entries[i].file;
        /* What we restored, the leader may have deleted since. */
        bool restored = file->stamp.mtime_ns < restored_ns && file->stamp.ctime_ns <= restored_ns;
        if (counts(&look.snapshot.entries[i]) && !restored && !manifest_find(&newest, file->path) && !count++)
            example = file->path;
    }
    if (count)
        log_warn("%s holds %d checkpoint files that the store lacks, such as %s; only the leader's directory is "
                 "committed, so save from the leader or share the directory",
                 config->dir, count, example);
    return count;
}

int inspect_holds_model(const struct checkpoint_config *config, bool *holds, struct err *err)
{
    auto_done(look_done) struct look look = {0};
    *holds = false;
    if (look_if_whole(&look, config, err) < 0)
        return -1;
    for (size_t i = 0; i < look.snapshot.count; i++)
        *holds |= counts(&look.snapshot.entries[i]);
    *holds &= !workspace_is_half_restored(&look.workspace);
    return 0;
}

static int take_fingerprint(const struct checkpoint_config *config, struct fingerprint *fingerprint,
                            struct strlist *files, struct err *err)
{
    auto_done(look_done) struct look look = {0};
    auto_manifest struct manifest counted = {0};
    *fingerprint = (struct fingerprint){"none"};
    if (look_open(&look, config, err) < 0)
        return err->kind == ERR_NOT_FOUND ? 0 : -1;
    if (workspace_check_whole(&look.workspace, err) < 0 ||
        scan_directory(&look.snapshot, look.workspace.root, &look.rules, err) < 0 ||
        add_counted(&look.snapshot, &counted, err) < 0)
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
