/* Writes TF_CONFIG. */
#include <string.h>

#include "tfsup/base/json.h"
#include "tfsup/base/limits.h"
#include "tfsup/base/net.h"
#include "tfsup/cluster.h"

static void put(cJSON *object, const char *name, cJSON *value)
{
    cJSON_DeleteItemFromObjectCaseSensitive(object, name);
    cJSON_AddItemToObject(object, name, value);
}

/* `leader` is Estimator's name for the task of rank 0, or NULL for tf.distribute. */
static const char *written_role(const struct cluster *cluster, uint32_t rank, const char *leader)
{
    return leader && rank == 0 ? leader : role_name(cluster->tasks[rank].role);
}

/* A role gets its key with its first task: an empty one crashes TensorFlow. */
static cJSON *roles_of(const struct cluster *cluster, const char *leader)
{
    cJSON *roles = cJSON_CreateObject(), *entries = NULL;
    for (uint32_t rank = 0; rank < cluster->count; rank++) {
        const struct task *task = &cluster->tasks[rank];
        const char *role = written_role(cluster, rank, leader);

        /* Estimator's other tasks would wait for a listed evaluator, which starts no server. */
        if (!*task->host || (leader && task->role == ROLE_EVALUATOR))
            continue;
        if (!json_member(roles, role))
            entries = cJSON_AddArrayToObject(roles, role);
        cJSON_AddItemToArray(entries,
                             cJSON_CreateString(endpoint_format(task->host, cluster_entry_port(cluster, rank)).text));
    }
    return roles;
}

static void put_place(cJSON *root, const struct cluster *cluster, const char *leader)
{
    const struct task *self = &cluster->tasks[cluster->self];
    bool moves_up = leader && cluster->self > 0 && self->role == cluster->tasks[0].role;
    cJSON *task = cJSON_CreateObject();

    cJSON_AddStringToObject(task, "type", written_role(cluster, cluster->self, leader));
    cJSON_AddNumberToObject(task, "index", self->index - moves_up);
    put(root, "cluster", roles_of(cluster, leader));
    put(root, "task", task);
}

/* Frees `root`. */
static char *print_variable(const char *name, cJSON *root, struct err *err)
{
    auto_free char *text = cJSON_PrintUnformatted(root);
    size_t limit = LIMIT_TF_CONFIG_BYTES + strlen("TF_CONFIG") - strlen(name);
    cJSON_Delete(root);

    if (!text) {
        err_set(err, "out of memory for %s", name);
        return NULL;
    }
    if (strlen(text) > limit) {
        err_set(err, "%s would take %zu bytes, more than the limit of %zu that Linux sets for a variable", name,
                strlen(text), limit);
        err_hint(err, "use shorter names or addresses; --dns-server writes addresses in place of names");
        return NULL;
    }
    return take_pointer(&text);
}

char *cluster_to_tf_config(const struct cluster *cluster, struct err *err)
{
    cJSON *root = cJSON_CreateObject();
    put_place(root, cluster, NULL);
    return print_variable("TF_CONFIG", root, err);
}

char *cluster_to_estimator_config(const struct cluster *cluster, const char *inherited, struct err *err)
{
    cJSON *root = cluster->inherited ? cJSON_Parse(inherited) : cJSON_CreateObject();
    if (json_member(json_member(root, "cluster"), "master")) {
        cJSON_Delete(root);
        return mem_strdup(inherited);
    }
    if (cluster_check_whole(cluster, err) < 0) {
        cJSON_Delete(root);
        return NULL;
    }
    /* Estimator refuses to be an evaluator where it sees a master. */
    put_place(root, cluster, cluster->tasks[cluster->self].role == ROLE_EVALUATOR ? "chief" : "master");
    put(root, "environment", cJSON_CreateString("cloud"));
    return print_variable("TF_CONFIG", root, err);
}

char *cluster_to_spec(const struct cluster *cluster, struct err *err)
{
    return print_variable("CLUSTER_SPEC", roles_of(cluster, NULL), err);
}
