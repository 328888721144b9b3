#include "choice.h"

#include <glob.h>
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/text.h"

/* How much of the entry names a GPU. What follows an index is ignored. */
static size_t name_length(const char *entry)
{
    bool is_uuid = text_after(entry, "GPU-") || text_after(entry, "MIG-");
    size_t length = is_uuid ? strcspn(entry, ", ") : strspn(entry, "0123456789");
    return length < GPU_NAME_SIZE ? length : 0;
}

bool gpu_split_names(const char *visible, struct strlist *names)
{
    for (const char *at = visible;; at++) {
        at += strspn(at, " ");
        auto_free char *name = mem_strndup(at, name_length(at));
        if (!*name)
            return true;
        if (strlist_has(names, name)) {
            strlist_done(names);
            *names = (struct strlist){0};
            return false;
        }
        strlist_add(names, name);
        if (!(at = strchr(at, ',')))
            return true;
    }
}

/* Slurm's --gpus-per-task and container runtimes give each task of a host its own GPUs, and say so in a variable. */
static bool pool_is_own(const struct gpu_request *request, size_t size)
{
    const char *of_container = env_own("NVIDIA_VISIBLE_DEVICES");
    return !request->shares_pool && size == (size_t)request->count &&
           (env_own("CUDA_VISIBLE_DEVICES") || (of_container && strcmp(of_container, "all") != 0));
}

static int too_few(const struct gpu_request *request, size_t size, size_t needed, struct err *err)
{
    const char *allowed = getenv("CUDA_VISIBLE_DEVICES");
    auto_buf struct buf text = {0};
    if (request->count == GPUS_ALL)
        buf_add_text(&text, "--gpus all needs at least 1");
    else if (request->local_rank)
        buf_format(&text, "--gpus %d at local rank %u needs %zu on this host", request->count, request->local_rank,
                   needed);
    else
        buf_format(&text, "--gpus asks for %zu", needed);

    if (allowed)
        err_set(err, "too few GPUs: %s, and CUDA_VISIBLE_DEVICES=\"%.200s\" allows %zu", text.data, allowed, size);
    else
        err_set(err, "too few GPUs: %s, and CUDA finds %zu", text.data, size);
    auto_strlist struct strlist names = {0};
    if (allowed && !gpu_split_names(allowed, &names))
        return err_hint(err, "it names a GPU twice, for which CUDA shows none: name each once");
    return err_hint(err, "ask the platform for more GPUs%s",
                    !size                 ? ", and see that nvidia-smi lists them"
                    : request->local_rank ? ", or run fewer tasks on each host"
                                          : ", or lower --gpus");
}

int gpu_choose(const struct gpu_request *request, const struct strlist *pool, struct buf *visible, struct err *err)
{
    bool whole = request->count == GPUS_ALL || pool_is_own(request, pool->count);
    size_t count = whole ? pool->count : (size_t)request->count, first = whole ? 0 : count * request->local_rank;
    if (!count || first >= pool->count || count > pool->count - first)
        return too_few(request, pool->count, first + count, err);
    for (size_t i = 0; i < count && i < GPU_LIMIT; i++)
        buf_format(visible, "%s%s", i ? "," : "", pool->items[first + i]);
    return 0;
}

int gpu_foresee(const struct gpu_request *request, struct gpu_grant *grant, struct err *err)
{
    const char *allowed = getenv("CUDA_VISIBLE_DEVICES");
    auto_strlist struct strlist pool = {0};
    auto_buf struct buf visible = {0};
    *grant = (struct gpu_grant){0};
    if (!allowed)
        return 0;
    gpu_split_names(allowed, &pool);
    if (gpu_choose(request, &pool, &visible, err) < 0)
        return -1;
    text_copy(grant->visible, sizeof grant->visible, visible.data);
    return 0;
}

/* A container gets only the nodes of its own GPUs. */
uint32_t gpu_count_seen(const char *visible)
{
    auto_strlist struct strlist names = {0};
    auto_done(globfree) glob_t nodes = {0};
    if (visible)
        gpu_split_names(visible, &names);
    else
        glob("/dev/nvidia[0-9]*", GLOB_NOSORT, NULL, &nodes);
    return (uint32_t)(visible ? names.count : nodes.gl_pathc);
}
