/* The variables that tell a trainer about its cluster: our own, and those of other launchers on request. */
#include <search.h>
#include <string.h>

#include "tfsup/base/limits.h"
#include "tfsup/base/net.h"
#include "tfsup/cluster.h"

static const char *given_value(const struct strlist *given, const char *name)
{
    const char *value = env_get(given, name);
    return value && *value ? value : NULL;
}

static bool names_proxy(const struct strlist *given)
{
    static const char *const names[] = {"grpc_proxy",  "https_proxy", "http_proxy", "all_proxy",
                                        "HTTPS_PROXY", "HTTP_PROXY",  "ALL_PROXY"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        if (given_value(given, names[i]))
            return true;
    return false;
}

static int compare_hosts(const void *a, const void *b)
{
    return strcmp(a, b);
}

static void keep_host(void *host)
{
    (void)host;
}

/* Sets `name` to `before`, which may be NULL, and the hosts that it lacks. */
static int exempt_hosts(const struct cluster *cluster, const char *name, const char *before, struct strlist *env,
                        struct err *err)
{
    auto_strlist struct strlist listed = {0};
    auto_buf struct buf value = {0};

    buf_add_text(&value, before ? before : "");
    strlist_split(&listed, buf_text(&value), ", ");
    void *seen = NULL;
    for (size_t i = 0; i < listed.count; i++)
        tsearch(listed.items[i], &seen, compare_hosts);
    for (uint32_t rank = 0; rank < cluster->count; rank++) {
        const char *host = cluster->tasks[rank].host;
        if (!*host || tfind(host, &seen, compare_hosts))
            continue;
        tsearch(host, &seen, compare_hosts);
        buf_format(&value, "%s%s", value.length && !text_ends_with(value.data, ",") ? "," : "", host);
    }
    tdestroy(seen, keep_host);
    if (strlen(name) + value.length > strlen("TF_CONFIG") + LIMIT_TF_CONFIG_BYTES) {
        err_set(err, "%s with the peers added is past the limit of 128 KiB that Linux sets for a variable", name);
        return err_hint(err, "shorten %s, or unset the proxy variables", name);
    }
    env_set(env, name, buf_text(&value));
    return 0;
}

/* gRPC sends peer traffic to a proxy. It reads only lower-case names, and no_grpc_proxy in place of no_proxy. */
static int bypass_proxy(const struct cluster *cluster, const struct strlist *given, struct strlist *env,
                        struct err *err)
{
    const char *for_all = given_value(given, "no_proxy"), *for_grpc = env_get(given, "no_grpc_proxy");

    /* Most programs prefer no_proxy to NO_PROXY, so a new one must not hide what that exempts. */
    if (!for_all)
        for_all = given_value(given, "NO_PROXY");
    /* A star means "all" only while it stands alone, and to gRPC never. */
    bool star = for_all && strcmp(for_all, "*") == 0;
    if (!star && exempt_hosts(cluster, "no_proxy", for_all, env, err) < 0)
        return -1;
    return star || for_grpc ? exempt_hosts(cluster, "no_grpc_proxy", for_grpc, env, err) : 0;
}

struct place cluster_place(const struct cluster *cluster)
{
    if (!cluster->count)
        return PLACE_ALONE;
    const struct task *self = &cluster->tasks[cluster->self];
    struct place place = {
        .role = self->role,
        .index = self->index,
        .rank = cluster->self,
        .count = cluster->count,
        .leads = cluster_is_leader(cluster),
        .workers = cluster_role_count(cluster, ROLE_CHIEF) + cluster_role_count(cluster, ROLE_WORKER),
        .grouped = cluster->count - cluster_role_count(cluster, ROLE_EVALUATOR),
    };
    for (uint32_t rank = 0; rank < cluster->self; rank++)
        place.local_rank += task_same_host(&cluster->tasks[rank], self);
    return place;
}

struct host_place cluster_host_place(const struct cluster *cluster)
{
    struct place own = cluster_place(cluster);
    struct host_place place = {0};
    for (uint32_t rank = 0; rank < own.grouped; rank++)
        place.tasks += task_same_host(&cluster->tasks[rank], &cluster->tasks[cluster->self]);
    if (place.tasks <= 1)
        return (struct host_place){1, own.rank, own.grouped ? own.grouped : 1};

    auto_free uint32_t *firsts = mem_alloc(own.grouped, sizeof *firsts);
    for (uint32_t rank = 0; rank < own.grouped; rank++) {
        uint32_t host = 0;
        while (host < place.count && !task_same_host(&cluster->tasks[firsts[host]], &cluster->tasks[rank]))
            host++;
        if (host == place.count)
            firsts[place.count++] = rank;
        if (rank == cluster->self)
            place.rank = host;
    }
    return place;
}

void place_variables(const struct place *place, struct strlist *env)
{
    env_set(env, "TFSUP_TASK_ROLE", role_name(place->role));
    env_set_number(env, "TFSUP_TASK_INDEX", place->index);
    env_set_number(env, "TFSUP_TASK_RANK", place->rank);
    env_set_number(env, "TFSUP_TASK_LOCAL_RANK", place->local_rank);
    env_set_number(env, "TFSUP_TASK_COUNT", place->count ? place->count : 1);
    env_set_number(env, "TFSUP_TASK_IS_CHIEF", place->leads);
}

int cluster_environment(const struct cluster *cluster, const struct strlist *given, struct strlist *env,
                        struct err *err)
{
    if (!cluster->count)
        return 0;
    if (!cluster->inherited) {
        auto_free char *tf_config = cluster_to_tf_config(cluster, err);
        if (!tf_config)
            return -1;
        env_set(env, "TF_CONFIG", tf_config);
    }
    struct place place = cluster_place(cluster);
    place_variables(&place, env);
    return names_proxy(given) ? bypass_proxy(cluster, given, env, err) : 0;
}

int cluster_parse_exports(const char *list, unsigned *exports, struct err *err)
{
    auto_strlist struct strlist names = {0};
    strlist_split(&names, list ? list : "", ", \t\r\n");
    *exports = 0;
    for (size_t i = 0; i < names.count; i++) {
        if (strcasecmp(names.items[i], "tony") == 0) {
            *exports |= EXPORT_TONY;
        } else if (strcasecmp(names.items[i], "torch") == 0) {
            *exports |= EXPORT_TORCH;
        } else if (strcasecmp(names.items[i], "jax") == 0) {
            *exports |= EXPORT_JAX;
        } else {
            /* Someone who took this for the shell's export may have put a secret after the name. */
            err_set(err, "\"%.*s\" is not tony, torch or jax", (int)strcspn(names.items[i], "="), names.items[i]);
            return err_hint(err, "name one or more; the trainer inherits other variables without this option");
        }
    }
    return 0;
}

static int export_tony(const struct cluster *cluster, struct strlist *env, struct err *err)
{
    const struct task *self = &cluster->tasks[cluster->self];
    auto_free char *spec = cluster_to_spec(cluster, err);
    if (!spec)
        return -1;
    env_set(env, "CLUSTER_SPEC", spec);
    env_set(env, "JOB_NAME", role_name(self->role));
    env_set_number(env, "TASK_INDEX", self->index);
    /* TonY counts the tasks whose end it waits for. */
    env_set_number(env, "TASK_NUM", cluster->count - cluster_role_count(cluster, ROLE_PS));
    return 0;
}

/* The evaluator may start late or never, so a process group must not wait for it. */
static void export_torch(const struct cluster *cluster, struct strlist *env)
{
    const char *host = cluster->tasks[0].host;
    uint16_t port = cluster_entry_port(cluster, 0);
    uint32_t size = cluster_place(cluster).grouped;

    if (cluster->self >= size)
        return;
    env_set(env, "MASTER_ADDR", host);
    env_set_number(env, "MASTER_PORT", port);
    env_set_number(env, "RANK", cluster->self);
    env_set_number(env, "WORLD_SIZE", size);
    env_set(env, "PET_MASTER_ADDR", host);
    env_set_number(env, "PET_MASTER_PORT", port);
    env_set(env, "PET_RDZV_ENDPOINT", endpoint_format(host, port).text);
    env_set_number(env, "PET_NODE_RANK", cluster->self);
    env_set_number(env, "PET_NNODES", size);
}

int cluster_export(const struct cluster *cluster, unsigned exports, struct strlist *env, struct err *err)
{
    if (exports && cluster_check_whole(cluster, err) < 0)
        return -1;
    if (exports & EXPORT_TORCH)
        export_torch(cluster, env);
    if ((exports & EXPORT_JAX) && cluster->self < cluster_place(cluster).grouped)
        env_set(env, "JAX_COORDINATOR_ADDRESS",
                endpoint_format(cluster->tasks[0].host, cluster_entry_port(cluster, 0)).text);
    return exports & EXPORT_TONY ? export_tony(cluster, env, err) : 0;
}
