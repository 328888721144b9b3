/* The check: learn the pool, take this task's share, and probe it with the very variable that the trainer will get. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "choice.h"
#include "faults.h"
#include "near.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

/* A context of our own takes a few hundred MiB, and TensorFlow takes nearly all. */
enum { CROWDED_PERCENT = 50 };

struct check {
    const struct gpu_request *request;
    struct strlist places, pool, names;
    int64_t deadline_ms;
    struct probe_run run;
};

static void check_done(struct check *check)
{
    strlist_done(&check->places);
    strlist_done(&check->pool);
    strlist_done(&check->names);
}

/* Adds a pattern for `below`, in the folder that the first `length` bytes of `folder` name. */
static void add_place(struct strlist *places, const char *folder, size_t length, const char *below)
{
    auto_buf struct buf pattern = {0};
    for (size_t i = 0; i < length; i++)
        buf_format(&pattern, "%s%c", strchr("*?[\\", folder[i]) ? "\\" : "", folder[i]);
    buf_add_text(&pattern, below);
    if (!strlist_has(places, pattern.data))
        strlist_add(places, pattern.data);
}

static void add_listed(struct strlist *places, const char *list, const char *below)
{
    auto_strlist struct strlist folders = {0};
    strlist_split(&folders, list ? list : "", ":");
    for (size_t i = 0; i < folders.count; i++)
        add_place(places, folders.items[i], strlen(folders.items[i]), below);
}

#define IN_PACKAGES "/nvidia/*/lib"
#define IN_PREFIX "/lib*/python3*/*-packages" IN_PACKAGES

/*
 * Where the probe looks for the CUDA runtime, in order. TensorFlow's wheels find it in pip's nvidia folders, of which
 * the loader knows nothing.
 */
static void list_runtime_places(const char *program, struct strlist *places)
{
    const char *slash = program ? strrchr(program, '/') : NULL;
    add_listed(places, env_own("PYTHONPATH"), IN_PACKAGES);
    if (slash)
        add_place(places, program, (size_t)(slash - program), "/.." IN_PREFIX);
    add_listed(places, env_own("PATH"), "/.." IN_PREFIX);
    add_listed(places, env_own("VIRTUAL_ENV"), IN_PREFIX);
    add_listed(places, env_own("HOME"), "/.local" IN_PREFIX);
    strlist_add(places, "");
    /* Where conda and NVIDIA's installer put it. */
    if (slash)
        add_place(places, program, (size_t)(slash - program), "/../lib");
    add_listed(places, env_own("PATH"), "/../lib");
    add_listed(places, env_own("CONDA_PREFIX"), "/lib");
    strlist_add(places, "/usr/local/cuda/lib64");
}

static enum gpu_fault probe(struct check *check, const char *mode, const char *visible, struct err *err)
{
    probe_run(mode, &check->places, visible, check->deadline_ms, &check->run);
    return gpu_explain(&check->run, &check->names, check->request->timeout_ms, err);
}

/* A list is not counted by CUDA, which may show a process only one of several MIG instances. */
static enum gpu_fault find_pool(struct check *check, struct err *err)
{
    const char *allowed = getenv("CUDA_VISIBLE_DEVICES");
    if (allowed) {
        gpu_split_names(allowed, &check->pool);
        return GPU_FINE;
    }
    enum gpu_fault fault = probe(check, "count", NULL, err);
    for (int index = 0; !fault && index < check->run.last.count && index < GPU_LIMIT; index++)
        strlist_add_owned(&check->pool, mem_format("%d", index));
    return fault;
}

/*
 * A GPU in exclusive-process mode is busy even while another task's probe has it. The pauses differ between tasks, so
 * that they take turns.
 */
static enum gpu_fault probe_when_free(struct check *check, const char *visible, struct err *err)
{
    int64_t patience_ms = check->request->timeout_ms / 8;
    enum gpu_fault fault = probe(check, "check", visible, err);
    int64_t give_up_ms = clock_now_ms() + patience_ms;
    if (fault != GPU_BUSY || give_up_ms + 2 * patience_ms > check->deadline_ms)
        return fault;
    log_info("%s; trying again for %s", err->text, duration_phrase(patience_ms).text);
    while (fault == GPU_BUSY && clock_now_ms() < give_up_ms) {
        clock_sleep_ms(patience_ms / 100 * (2 + check->request->local_rank % 8) + 1);
        fault = probe(check, "check", visible, err);
    }
    return fault;
}

static void warn_if_crowded(const struct check *check, struct gpu_grant *grant)
{
    const struct probe_report *last = &check->run.last;
    if (last->fullest_percent > CROWDED_PERCENT && (size_t)last->fullest_device < check->names.count)
        snprintf(grant->warning, sizeof grant->warning,
                 "GPU %s has %d%% of its memory in use already, so the trainer may run out: find the other process "
                 "with nvidia-smi on the host",
                 check->names.items[last->fullest_device], last->fullest_percent);
}

static enum gpu_fault check_share(struct check *check, struct gpu_grant *grant, struct err *err)
{
    const struct probe_report *last = &check->run.last;
    auto_buf struct buf visible = {0};
    enum gpu_fault fault = find_pool(check, err);
    if (fault)
        return fault;
    if (gpu_choose(check->request, &check->pool, &visible, err) < 0)
        return GPU_TOO_FEW;
    gpu_split_names(visible.data, &check->names);
    if ((fault = probe_when_free(check, visible.data, err)))
        return fault;
    if (last->count < (int)check->names.count) {
        err_set(err, "too few GPUs: CUDA finds %d of the %zu that are this task's (%.300s)", last->count,
                check->names.count, visible.data);
        err_hint(err, "compare CUDA_VISIBLE_DEVICES with `nvidia-smi -L` in the container, which numbers its GPUs from "
                      "0; with MIG, give each task one instance");
        return GPU_TOO_FEW;
    }

    warn_if_crowded(check, grant);
    grant->count = (uint32_t)check->names.count;
    for (uint32_t i = 0; i < grant->count; i++)
        gpu_find_near(last->buses[i], sizeof *last->buses, &grant->near[i]);
    text_copy(grant->visible, sizeof grant->visible, visible.data);
    snprintf(grant->summary, sizeof grant->summary, "%d %s (%.90s): %s; the driver has CUDA %s, the runtime %s",
             last->count, last->count == 1 ? "GPU works" : "GPUs work", visible.data, last->usage.name,
             gpu_version_phrase(last->driver_version).text, gpu_version_phrase(last->runtime_version).text);
    return GPU_FINE;
}

enum gpu_fault gpu_check(const struct gpu_request *request, struct gpu_grant *grant, struct err *err)
{
    auto_done(check_done) struct check check = {.request = request,
                                                .deadline_ms = clock_now_ms() + request->timeout_ms};
    *grant = (struct gpu_grant){0};
    list_runtime_places(request->program, &check.places);
    enum gpu_fault fault = check_share(&check, grant, err);
    bool got_no_further = check.run.last.step == PROBE_COUNT || check.run.last.step == PROBE_OPEN;
    bool may_be_node = (fault == GPU_TOO_FEW && check.run.last.step != PROBE_EXEC) ||
                       ((fault == GPU_FAILED || fault == GPU_BUSY) && got_no_further);
    return may_be_node && gpu_blame_node(err) ? GPU_NO_ACCESS : fault;
}
