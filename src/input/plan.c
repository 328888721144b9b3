#include "plan.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/statvfs.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

void input_plan_done(struct plan *plan)
{
    for (size_t i = 0; i < plan->missing_count; i++)
        free(plan->missing[i].blocks);
    free(plan->missing);
    fd_close(&plan->parts);
    input_ledger_done(&plan->ledger);
    input_source_done(&plan->source);
    folder_done(&plan->folder);
}

static int look(struct plan *plan, const char *key, struct stat *info)
{
    input_note_alive(plan->config);
    return folder_look(&plan->folder, key, info);
}

static bool is_untouched(const struct record *record, const struct stat *info)
{
    return S_ISREG(info->st_mode) && (uint64_t)info->st_size == record->object.size &&
           (uint64_t)clock_ns_of(info->st_mtim) == record->local_ns;
}

static int remove_unwanted(struct plan *plan, struct err *err)
{
    auto_free void **records = table_list(&plan->ledger.records);
    for (void **at = records; *at; at++) {
        struct record *record = *at;
        const char *key = record->object.key;
        struct stat info;
        if (input_source_find(&plan->source, key))
            continue;
        if (look(plan, key, &info) < 0) {
            if (errno != ENOENT && errno != ENOTDIR)
                return folder_fail(&plan->folder, "look at", key, err);
        } else if (!is_untouched(record, &info)) {
            log_warn("%s/%s is no longer part of the input, but stays, since it was changed here", plan->folder.path,
                     key);
        } else if (plan->dry) {
            plan->removable_bytes += (uint64_t)info.st_blocks * 512;
        } else if (folder_remove(&plan->folder, key) == 0) {
            plan->removed_count++;
        } else {
            return folder_fail(&plan->folder, "remove", key, err);
        }
        input_ledger_forget(&plan->ledger, record);
    }
    return 0;
}

enum standing { STANDING_THERE, STANDING_ABSENT, STANDING_OUTDATED };

static int standing_of(struct plan *plan, const struct object *object, size_t *touched, struct err *err)
{
    struct record *record = table_find(&plan->ledger.records, object->key);
    struct stat info;
    if (look(plan, object->key, &info) < 0) {
        if (errno == ENOTDIR)
            return folder_refuse_to_replace(&plan->folder, object->key, err);
        if (errno != ENOENT)
            return folder_fail(&plan->folder, "look at", object->key, err);
        if (record)
            input_ledger_forget(&plan->ledger, record);
        return STANDING_ABSENT;
    }
    /* The user's own copy will do, as `aws s3 sync` or `cp -p` leaves it. It stays the user's. */
    if (!record || !S_ISREG(info.st_mode)) {
        bool same = S_ISREG(info.st_mode) && (uint64_t)info.st_size == object->size &&
                    info.st_mtim.tv_sec == object->modified_ms / 1000;
        return same ? STANDING_THERE : folder_refuse_to_replace(&plan->folder, object->key, err);
    }
    if (!is_untouched(record, &info)) {
        if (!(*touched)++)
            log_warn("%s/%s was changed here; it and any others like it are fetched again", plan->folder.path,
                     object->key);
        return STANDING_OUTDATED;
    }
    bool same = record->source_mark == plan->source.mark && record->object.size == object->size &&
                record->object.modified_ms == object->modified_ms;
    return same ? STANDING_THERE : STANDING_OUTDATED;
}

static int find_missing(struct plan *plan, bool resume, struct err *err)
{
    size_t touched = 0;
    for (size_t i = 0; i < plan->source.count; i++) {
        const struct object *object = &plan->source.objects[i];
        int standing = standing_of(plan, object, &touched, err);
        if (standing < 0)
            return -1;
        plan->bytes += object->size;
        if (standing == STANDING_THERE)
            continue;
        struct missing *missing = ARRAY_ADD(plan->missing, plan->missing_count);
        *missing = (struct missing){.object = object, .outdated = standing == STANDING_OUTDATED};
        parts_look(plan->parts, &plan->source, resume, missing);
        plan->missing_bytes += object->size - missing->held_bytes;
    }
    return 0;
}

/* Of the directory, or of the volume that it will be made on. FUSE mounts and a tmpfs without a limit have no size. */
static bool measure_volume(const char *dir, struct statvfs *volume)
{
    auto_free char *copy = mem_strdup(dir);
    char *path = copy;
    while (statvfs(path, volume) < 0) {
        if (errno != ENOENT || !path[1])
            return false;
        path = dirname(path);
    }
    return volume->f_blocks && volume->f_frsize;
}

static int remove_outdated(struct plan *plan, struct err *err)
{
    for (size_t i = 0; i < plan->missing_count; i++) {
        struct missing *missing = &plan->missing[i];
        const char *key = missing->object->key;
        if (!missing->outdated)
            continue;
        if (folder_remove(&plan->folder, key) < 0)
            return folder_fail(&plan->folder, "remove", key, err);
        input_ledger_forget(&plan->ledger, table_find(&plan->ledger.records, key));
        missing->outdated = false;
    }
    return 0;
}

/* An outdated file stays until its successor is whole, for a trainer that shares the directory, if there is room. */
static int make_room(struct plan *plan, struct err *err)
{
    struct statvfs volume;
    uint64_t needed = 0, outdated = 0, new_files = 0;
    if (!measure_volume(plan->folder.path, &volume))
        return 0;
    for (size_t i = 0; i < plan->missing_count; i++) {
        const struct missing *missing = &plan->missing[i];
        uint64_t whole = (missing->object->size + volume.f_frsize - 1) / volume.f_frsize * volume.f_frsize;
        struct stat info;
        needed += whole > missing->taken_bytes ? whole - missing->taken_bytes : 0;
        new_files += !missing->outdated && !missing->held_bytes;
        if (missing->outdated && look(plan, missing->object->key, &info) == 0)
            outdated += (uint64_t)info.st_blocks * 512;
    }

    uint64_t room = (uint64_t)volume.f_bavail * volume.f_frsize + plan->removable_bytes;
    if (needed > room + outdated)
        err_set(err, "%s has room for %s, and the input needs %s more", plan->folder.path,
                text_of_bytes(room + outdated).text, text_of_bytes(needed).text);
    else if (volume.f_files && new_files > volume.f_favail && !plan->removable_bytes)
        err_set(err, "%s has room for %s more files, and the input needs %s", plan->folder.path,
                text_of_number(volume.f_favail).text, text_of_number(new_files).text);
    else
        return needed > room && !plan->dry ? remove_outdated(plan, err) : 0;
    return err_hint(err, "mount a larger volume at --input-dir%s",
                    plan->config->share.kind == INPUT_PART ? "" : ", or give each worker a share with --input-split");
}

int input_plan_make(struct plan *plan, const struct store_config *store, bool resume, struct err *err)
{
    /* A new volume may be closed to the user until a run hands it over. */
    if ((folder_open(&plan->folder, plan->config->dir, err) < 0 && !plan->dry) ||
        input_source_list(&plan->source, store, plan->config->share, err) < 0 ||
        input_ledger_read(&plan->ledger, &plan->folder, err) < 0)
        return -1;
    plan->parts = parts_open(&plan->folder, false);
    if (remove_unwanted(plan, err) < 0 || find_missing(plan, resume, err) < 0)
        return -1;
    if (!plan->dry)
        parts_sweep(plan->parts, plan->missing, plan->missing_count, plan->config);
    return make_room(plan, err);
}
