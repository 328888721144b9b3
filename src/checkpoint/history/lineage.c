/* How the directory is related to the store's newest generation. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "../session.h"
#include "tfsup/base/log.h"

static void set_base(struct checkpoint *checkpoint, const struct workspace *workspace, struct manifest *manifest)
{
    if (manifest->count && generation_equal(&manifest->generation, &checkpoint->base.generation))
        return;
    local_state_load_stamps(workspace, manifest);
    manifest_move(&checkpoint->base, manifest);
    checkpoint->keys_checked = false;
}

/* A damaged manifest is left empty. */
static int load_if_sound(struct store *store, uint64_t number, struct manifest *manifest, struct err *err)
{
    return history_load(store, number, manifest, err) < 0 && err->kind != ERR_DAMAGED ? -1 : 0;
}

int lineage_check_reached(const struct checkpoint *checkpoint, uint64_t highest, struct err *err)
{
    if (highest >= checkpoint->reached)
        return 0;
    err_set(err, "the store held generation %" PRIu64 " earlier in this run, and now %s", checkpoint->reached,
            highest ? "only older ones" : "is empty");
    return err_hint(err, "see whether its volume is still mounted; this task's files are still in its directory");
}

bool lineage_is_ours(const struct checkpoint *checkpoint, const char *writer)
{
    return (*checkpoint->state.committer && text_after(writer, checkpoint->state.committer)) ||
           (*checkpoint->former && text_after(writer, checkpoint->former));
}

/* Another process may have committed this directory. What we know stands if the saved local state is behind it. */
static void refresh_state(struct checkpoint *checkpoint, const struct workspace *workspace)
{
    struct local_state saved = checkpoint->state;
    local_state_load(workspace, &saved);
    if (!checkpoint->attached || saved.head >= checkpoint->state.head)
        checkpoint->state = saved;
}

int lineage_find(struct checkpoint *checkpoint, const struct workspace *workspace, enum lineage *lineage,
                 uint64_t *highest, struct err *err)
{
    struct local_state *state = &checkpoint->state;
    auto_manifest struct manifest manifest = {0};
    if (history_highest(checkpoint->store, highest, err) < 0 || lineage_check_reached(checkpoint, *highest, err) < 0 ||
        (*highest && load_if_sound(checkpoint->store, *highest, &manifest, err) < 0))
        return -1;
    if (!checkpoint->attached || *highest != state->head)
        refresh_state(checkpoint, workspace);
    checkpoint->foreign_ms = manifest.generation.created_ms;
    /* What that run left in a store without manifests is no dead upload. */
    if (!*highest && state->head)
        *state->committer = '\0';

    /* Our commit went through, though its reply was lost or we were killed before we could note it. */
    bool unnoted = *highest > state->head && lineage_is_ours(checkpoint, manifest.generation.writer);
    if (unnoted || !*highest) {
        state->at = manifest.generation;
        state->head = *highest;
    }
    bool continues = *highest && *highest == state->head && !state->at.starting_point;
    if (continues && state->at.number != *highest &&
        load_if_sound(checkpoint->store, state->at.number, &manifest, err) < 0)
        return -1;
    continues &= !manifest.count || generation_equal(&manifest.generation, &state->at);

    *lineage = !*highest ? LINEAGE_EMPTY : continues ? LINEAGE_CONTINUES : LINEAGE_FOREIGN;
    if (*lineage != LINEAGE_FOREIGN)
        set_base(checkpoint, workspace, &manifest);
    checkpoint->attached = true;
    return 0;
}

struct stored_keys {
    const struct manifest *base;
    bool *present;
};

static int note_present(void *context, const struct store_entry *entry, struct err *err)
{
    struct stored_keys *stored_keys = context;
    (void)err;
    if (!key_data_number(entry->key))
        return 0;
    const struct manifest_file *file =
        manifest_find(stored_keys->base, strchr(entry->key + strlen(DATA_PREFIX), '/') + 1);
    if (file && file->size == entry->size && strcmp(file->key, entry->key) == 0)
        stored_keys->present[file - stored_keys->base->files] = true;
    return 0;
}

int lineage_check_keys(struct checkpoint *checkpoint, struct err *err)
{
    struct manifest *base = &checkpoint->base;
    if (checkpoint->keys_checked || !base->count)
        return 0;
    auto_free bool *present = mem_alloc(base->count, sizeof *present);
    if (store_list(checkpoint->store, DATA_PREFIX, note_present, &(struct stored_keys){base, present}, err) < 0)
        return -1;

    size_t lost = 0;
    for (size_t i = 0; i < base->count; i++) {
        if (!present[i]) {
            base->files[i].key[0] = '\0';
            lost++;
        }
    }
    if (lost)
        log_warn("the store has lost %zu of the last generation's files; those that are here will be sent again", lost);
    checkpoint->keys_checked = true;
    return 0;
}
