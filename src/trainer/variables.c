/* The variables that the trainer gets. */
#include <unistd.h>

#include "parts.h"

static void copy_own_environment(struct strlist *env)
{
    for (char **entry = environ; *entry; entry++)
        strlist_add(env, *entry);
}

static int add_exports(const struct options *options, const struct cluster *cluster, struct strlist *env,
                       struct err *err)
{
    unsigned exports;
    if (launch_exports(options, &exports, err) < 0)
        return -1;
    if (!exports)
        return 0;
    auto_cluster struct cluster alone = {0};
    cluster_add(&alone, ROLE_WORKER, "127.0.0.1", (uint16_t)options->discovery.port);
    return cluster_export(cluster->count ? cluster : &alone, exports, env, err) < 0 ? err_wrap(err, "--export") : 0;
}

void placement_done(struct placement *placement)
{
    strlist_done(&placement->variables);
}

int placement_of(const struct options *options, const struct cluster *cluster, struct placement *placement,
                 struct err *err)
{
    auto_strlist struct strlist own = {0};
    if (!cluster->count && (!options->lifecycle.has_peers || options->discovery.join))
        return 0;
    copy_own_environment(&own);
    if (options->input.split && options->input.url && cluster_check_whole(cluster, err) < 0)
        return err_wrap(err, "--input-split");
    placement->place = cluster_place(cluster);
    placement->hooked = options->launch.python_hook && (options->gang || options->lifecycle.has_store) &&
                        cluster_role_count(cluster, ROLE_PS) && placement->place.role != ROLE_PS;
    if (launch_check_role(options, placement->place.role, err) < 0 ||
        cluster_environment(cluster, &own, &placement->variables, err) < 0)
        return -1;
    if (options->launch.style && cluster->count) {
        auto_free char *text = cluster_to_estimator_config(cluster, options->discovery.tf_config, err);
        if (!text)
            return err_wrap(err, "--tf-config-style estimator");
        env_set(&placement->variables, "TF_CONFIG", text);
    }
    if (options->launch.exports && cluster->count && !cluster->sparse)
        placement->host = cluster_host_place(cluster);
    return add_exports(options, cluster, &placement->variables, err);
}

struct gpu_request launch_gpu_request(const struct options *options, const struct place *place)
{
    /* The parameter servers of `tfsup local` take no GPU, and rank before the evaluator. */
    int passed_over = options->in_local_job && place->role == ROLE_EVALUATOR ? options->discovery.counts[ROLE_PS] : 0;
    return (struct gpu_request){
        .count = options->gpus,
        .local_rank = place->local_rank - (uint32_t)passed_over,
        .timeout_ms = options->gpu_timeout_ms,
        .shares_pool = options->in_local_job,
        .program = launch_program(options),
    };
}

void launch_done(struct launch *launch)
{
    strlist_done(&launch->added);
    strlist_done(&launch->argv);
}

void launch_variables(const struct options *options, const struct placement *placement, uint32_t attempt,
                      struct launch *launch)
{
    struct strlist *added = &launch->added;
    if (options->init_only)
        return;
    place_variables(&placement->place, added);
    for (size_t i = 0; i < placement->variables.count; i++)
        env_put(added, placement->variables.items[i]);
    struct err left_to_launch_command;
    if (!options->lifecycle.has_peers)
        add_exports(options, &(struct cluster){0}, added, &left_to_launch_command);
    env_set_number(added, "TFSUP_TASK_ATTEMPT", attempt);
    if (options->gpus == 0)
        env_set(added, "CUDA_VISIBLE_DEVICES", "");
    if (options->launch.input_path)
        env_set(added, "TFSUP_INPUT_PATH", options->launch.input_path);
    if (options->checkpoint_dir)
        env_set(added, "TFSUP_CHECKPOINT_DIR", options->checkpoint_dir);
    if (options->output_dir)
        env_set(added, "TFSUP_OUTPUT_DIR", options->output_dir);
}

void launch_environment(const struct options *options, const struct strlist *added, struct strlist *env)
{
    copy_own_environment(env);
    if (!options->discovery.tf_config)
        env_unset(env, "TF_CONFIG"); /* TensorFlow fails on an empty one */
    for (size_t i = 0; i < added->count; i++)
        env_put(env, added->items[i]);
    env_unset(env, "TFSUP_TOKEN");
}

int launch_check(const struct options *options, struct err *err)
{
    auto_launch struct launch launch = {0};
    launch_variables(options, &PLACEMENT_ALONE, 0, &launch);
    return launch_command(options, &PLACEMENT_ALONE, &launch, err);
}
