/* A fetch from start to end: the lock, a plan, and the download of what that finds missing. */
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "arrivals.h"
#include "lock.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/log.h"
#include "tfsup/base/progress.h"

enum { MOST_TRIES = 3, BLOCKS_EVERY_MS = 250 };

/* One listing, and one download. */
struct pass {
    struct plan plan;
    struct arrivals *arrivals;
    _Atomic bool failed;
    size_t *open, open_count; /* the files of several blocks that are on their way */
    int64_t blocks_due_ms;
    struct progress progress;
    uint64_t moved;
};

static void pass_done(struct pass *pass)
{
    input_plan_done(&pass->plan);
    free(pass->open);
}

static void on_activity(void *context, uint64_t bytes)
{
    struct pass *pass = context;
    input_note_alive(pass->plan.config);
    if (!pass->arrivals)
        return;
    pass->moved += bytes;
    progress_update(&pass->progress, pass->moved, pass->plan.missing_bytes);
    if (!pass->open_count || clock_now_ms() < pass->blocks_due_ms)
        return;
    pass->blocks_due_ms = clock_now_ms() + BLOCKS_EVERY_MS;
    for (size_t i = 0; i < pass->open_count; i++)
        arrivals_add_blocks(pass->arrivals, &pass->plan.missing[pass->open[i]]);
}

static int open_part(void *context, size_t index, struct err *err)
{
    struct pass *pass = context;
    const struct missing *missing = &pass->plan.missing[index];
    int fresh = missing->held_bytes ? 0 : O_CREAT | O_TRUNC;
    int fd = openat(pass->plan.parts, missing->name.text, O_WRONLY | O_NOFOLLOW | O_CLOEXEC | fresh, 0666);
    if (fd < 0)
        return folder_fail(&pass->plan.folder, "write", missing->object->key, err);
    if (missing->blocks)
        *ARRAY_ADD(pass->open, pass->open_count) = index;
    return fd;
}

static int close_part(void *context, size_t index, int fd, bool whole, struct err *err)
{
    struct pass *pass = context;
    const struct missing *missing = &pass->plan.missing[index];
    const struct object *object = missing->object;
    int64_t ms = object->modified_ms > 0 ? object->modified_ms : 0;
    struct stat info;

    for (size_t i = 0; missing->blocks && i < pass->open_count; i++)
        if (pass->open[i] == index)
            pass->open[i] = pass->open[--pass->open_count];
    if (!whole) {
        if (close(fd) == 0 && missing->blocks)
            arrivals_add_blocks(pass->arrivals, missing);
        return 0;
    }
    /* A direct write pads the last block, and a kill may have left that. Not every mount lets us set a time. */
    bool sound = !missing->held_bytes || ftruncate(fd, (off_t)object->size) == 0;
    futimens(fd, (const struct timespec[2]){{.tv_nsec = UTIME_OMIT}, {ms / 1000, ms % 1000 * 1000000}});
    sound = sound && fstat(fd, &info) == 0;
    if (close(fd) < 0 || !sound)
        return folder_fail(&pass->plan.folder, "write", object->key, err);
    arrivals_add_file(pass->arrivals, missing, (uint64_t)clock_ns_of(info.st_mtim));
    return 0;
}

/* Then the first epoch reads no disk. More would only push itself out again. */
static bool stays_in_memory(uint64_t bytes)
{
    return bytes < (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE) / 4;
}

static int download(struct pass *pass, int ledger, struct err *err)
{
    struct plan *plan = &pass->plan;
    auto_free struct store_file *files = mem_alloc(plan->missing_count, sizeof *files);
    for (size_t i = 0; i < plan->missing_count; i++) {
        const struct missing *missing = &plan->missing[i];
        files[i] = (struct store_file){
            .key = missing->object->key, .size = missing->object->size, .unsummed = true, .blocks = missing->blocks};
    }
    const struct store_transfer transfer = {
        files, plan->missing_count, open_part, close_part, pass, .cached = stays_in_memory(plan->bytes)};

    log_info("fetching the input from %s: %zu of %zu files, %s", plan->config->url, plan->missing_count,
             plan->source.count, text_of_bytes(plan->missing_bytes).text);
    progress_init(&pass->progress, "fetching the input", false);
    pass->arrivals = arrivals_begin(plan, ledger, &pass->failed);
    int result = store_download(plan->source.store, &transfer, err);
    progress_done(&pass->progress);
    return arrivals_end(take_pointer(&pass->arrivals), err) < 0 ? -1 : result;
}

static int carry_out(struct pass *pass, struct err *err)
{
    struct plan *plan = &pass->plan;
    if (plan->removed_count)
        log_info("removed %zu file%s that tfsup had brought, and that the input no longer has", plan->removed_count,
                 plan->removed_count == 1 ? "" : "s");
    if (plan->missing_count || plan->ledger.untidy) {
        if (plan->parts < 0 && (plan->parts = parts_open(&plan->folder, true)) < 0)
            return folder_fail(&plan->folder, "make", PARTS_NAME, err);
        auto_close int ledger = input_ledger_reopen(&plan->ledger, &plan->folder, plan->parts, err);
        if (ledger < 0 || (plan->missing_count && download(pass, ledger, err) < 0))
            return -1;
    }
    if (plan->parts >= 0) {
        parts_sweep(plan->parts, NULL, 0, plan->config);
        unlinkat(plan->folder.root, PARTS_NAME, AT_REMOVEDIR);
    }
    return 0;
}

static bool has_resumed(const struct plan *plan)
{
    for (size_t i = 0; i < plan->missing_count; i++)
        if (plan->missing[i].held_bytes)
            return true;
    return false;
}

static int fetch(const struct input_config *config, struct err *err)
{
    int64_t began_ms = clock_now_ms();
    uint64_t fetched = 0;
    for (int tries = 1;; tries++) {
        auto_done(pass_done) struct pass pass = {.plan = PLAN_OF(config)};
        const struct store_config store = {config->url, config->patience_ms, on_activity, &pass, &pass.failed};
        if (input_plan_make(&pass.plan, &store, tries == 1, err) < 0)
            return -1;
        if (carry_out(&pass, err) < 0) {
            if (err->kind != ERR_DAMAGED && err->kind != ERR_CHANGED)
                return -1;
            if (tries >= MOST_TRIES)
                return err_hint(err, "the objects keep changing: start the job once they are written");
            log_warn("listing the input again, since it has changed: %s", err->text);
            continue;
        }
        fetched += pass.plan.missing_bytes;
        /* Only another listing shows that the old blocks and the new are of one object. */
        if (has_resumed(&pass.plan))
            continue;
        log_info("the input is in %s: %s, %zu file%s, %s; fetched %s in %s", config->dir,
                 input_share_phrase(config->share).text, pass.plan.source.count, pass.plan.source.count == 1 ? "" : "s",
                 text_of_bytes(pass.plan.bytes).text, fetched ? text_of_bytes(fetched).text : "nothing",
                 duration_phrase(clock_now_ms() - began_ms).text);
        return 0;
    }
}

/* The options' own check goes by the names alone, since PID 1 touches no mount. */
static int check_apart(const struct input_config *config, struct err *err)
{
    const char *source = store_url_directory(config->url);
    if (!fs_lies_in(source, config->dir) && !fs_lies_in(config->dir, source))
        return 0;
    err_set(err, "--input-dir and --input-url lie inside one another, through a link");
    return err_hint(err, "give --input-dir a directory of its own, or read the data in place with --input-path");
}

int input_fetch(const struct input_config *config, struct err *err)
{
    auto_done(folder_done) struct folder folder = FOLDER_CLOSED;
    if (check_apart(config, err) < 0 || folder_open(&folder, config->dir, err) < 0)
        return -1;
    if (folder.root < 0)
        return err_set(err, "%s is gone", config->dir);
    auto_close int lock = lock_take(&folder, config, err);
    if (lock < 0 || fetch(config, err) < 0)
        return -1;
    lock_end_turn(lock);
    return take_fd(&lock);
}

int input_survey(const struct input_config *config, struct input_survey *survey, struct err *err)
{
    auto_done(input_plan_done) struct plan plan = PLAN_OF(config);
    struct store_entry entry;
    plan.dry = true;
    if (check_apart(config, err) < 0 ||
        input_plan_make(&plan, &(struct store_config){.url = config->url, .patience_ms = config->patience_ms}, true,
                        err) < 0 ||
        store_look(plan.source.store, plan.source.objects[0].key, &entry, err) < 0)
        return -1;
    *survey = (struct input_survey){plan.source.count, plan.missing_count, plan.bytes, plan.missing_bytes};
    return 0;
}
