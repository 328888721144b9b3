/* Reads a TF_CONFIG that an operator or a user wrote, and refuses one that TensorFlow would crash or hang on. */
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/json.h"
#include "tfsup/base/limits.h"
#include "tfsup/base/net.h"
#include "tfsup/cluster.h"

#define EXAMPLE "{\"cluster\":{\"worker\":[\"a:2222\",\"b:2222\"]},\"task\":{\"type\":\"worker\",\"index\":0}}"

struct shape {
    const cJSON *roles[ROLE_COUNT];
    bool estimator; /* the chief is called master; Estimator passes over empty and unknown roles */
    bool sparse;    /* a role is a map from index to entry */
    enum role own_role;
    uint32_t own_index;
};

static bool read_role(const struct shape *shape, const char *name, enum role *role)
{
    if (shape->estimator && strcmp(name, "chief") == 0)
        return false;
    return role_parse(shape->estimator && strcmp(name, "master") == 0 ? "chief" : name, role);
}

static int read_roles(const cJSON *roles, struct shape *shape, struct err *err)
{
    shape->estimator = json_member(roles, "master") != NULL;
    if (shape->estimator && json_member(roles, "chief")) {
        err_set(err, "it has both a chief and a master");
        return err_hint(err, "keep chief for tf.distribute, or master for Estimator");
    }
    for (const cJSON *entries = roles->child; entries; entries = entries->next) {
        enum role role;
        if (!read_role(shape, entries->string, &role)) {
            if (shape->estimator)
                continue;
            err_set(err, "TensorFlow knows no role \"%.40s\"", entries->string);
            return err_hint(err, "the roles are chief, worker, ps and evaluator; leave others out");
        }
        if (shape->roles[role])
            return err_set(err, "the role %s appears twice", entries->string);
        shape->roles[role] = entries;
        shape->sparse |= cJSON_IsObject(entries);
    }
    return 0;
}

static bool read_index(const char *text, uint32_t *index)
{
    uint64_t number = 0;
    bool ok = text_to_number(text, INT32_MAX, &number);
    *index = (uint32_t)number;
    return ok;
}

static int read_task(const cJSON *task, struct shape *shape, struct err *err)
{
    const char *type = cJSON_GetStringValue(json_member(task, "type"));
    const cJSON *index = json_member(task, "index");

    if (!type || !index)
        return err_set(err, "it lacks task.type or task.index, which say which task this is");
    if (!read_role(shape, type, &shape->own_role))
        return err_set(err, "task.type \"%.40s\" is not a role of its cluster", type);
    if (cJSON_IsNumber(index) && index->valueint >= 0 && index->valuedouble == index->valueint)
        shape->own_index = (uint32_t)index->valueint;
    else if (!cJSON_IsString(index) || !read_index(index->valuestring, &shape->own_index))
        return err_set(err, "task.index is not a whole number from 0");
    return 0;
}

static int add_entry(struct cluster *cluster, enum role role, const cJSON *entry, struct err *err)
{
    struct endpoint endpoint;

    if (cluster->count == LIMIT_TASKS)
        return err_set(err, "it has more tasks than the limit of %d", LIMIT_TASKS);
    if (!cJSON_IsString(entry))
        return err_set(err, "an entry of %s is not text", role_name(role));
    if (endpoint_parse(entry->valuestring, &endpoint, err) < 0)
        return -1;
    if (!*endpoint.host || !endpoint.port) {
        err_set(err, "\"%s\" lacks a host or a port", entry->valuestring);
        return err_hint(err, "write HOST:PORT, with brackets around IPv6 as in [::1]:2222");
    }
    cluster_add(cluster, role, endpoint.host, endpoint.port);
    if (entry->string && !read_index(entry->string, &cluster->tasks[cluster->count - 1].index))
        return err_set(err, "the key \"%.40s\" of %s is not an index", entry->string, role_name(role));
    return 0;
}

static int add_role(struct cluster *cluster, const struct shape *shape, enum role role, struct err *err)
{
    const cJSON *entries = shape->roles[role];

    if (!entries || (shape->sparse && cJSON_IsNull(entries)))
        return 0;
    if (!cJSON_IsArray(entries) && !cJSON_IsObject(entries))
        return err_set(err, "the role %s is not a list", entries->string);
    if (!entries->child && !shape->sparse && (!shape->estimator || role == ROLE_CHIEF)) {
        err_set(err, "the role %s is empty, which crashes TensorFlow", entries->string);
        return err_hint(err, "leave out a role that has no tasks");
    }
    for (const cJSON *entry = entries->child; entry; entry = entry->next)
        if (add_entry(cluster, role, entry, err) < 0)
            return -1;
    return 0;
}

static struct task *find_task(const struct cluster *cluster, enum role role, uint32_t index)
{
    for (uint32_t rank = 0; rank < cluster->count; rank++)
        if (cluster->tasks[rank].role == role && cluster->tasks[rank].index == index)
            return &cluster->tasks[rank];
    return NULL;
}

/* Makes a place for this task where the writer may leave it out. */
static int add_self(struct cluster *cluster, const struct shape *shape, struct err *err)
{
    enum role role = shape->own_role;
    uint32_t listed = cluster_role_count(cluster, role);
    bool outside_evaluator = role == ROLE_EVALUATOR && !listed && shape->own_index == 0;

    if (!shape->sparse && !outside_evaluator) {
        err_set(err, "this task is %s, but its cluster lists %u of that role", task_name(role, shape->own_index).text,
                listed);
        return err_hint(err, "task.index counts from 0 within task.type");
    }
    cluster->sparse = true;
    /* Kubeflow shows a ps only itself, as a list of one, whatever its index. */
    if (listed == 1 && cJSON_IsArray(shape->roles[role])) {
        find_task(cluster, role, 0)->index = shape->own_index;
        return 0;
    }
    cluster_add(cluster, role, "", 0);
    cluster->tasks[cluster->count - 1].index = shape->own_index;
    return 0;
}

static int compare_ranks(const void *left, const void *right)
{
    const struct task *a = left, *b = right;
    return a->role != b->role ? (int)a->role - (int)b->role : (a->index > b->index) - (a->index < b->index);
}

static int read_root(const cJSON *root, struct cluster *cluster, struct err *err)
{
    /* Kubeflow writes the cluster of a job with dynamic workers under a key of its own. */
    struct shape shape = {.sparse = !json_member(root, "cluster") && json_member(root, "sparseCluster")};
    const cJSON *roles = json_member(root, shape.sparse ? "sparseCluster" : "cluster");

    if (!cJSON_IsObject(root) || (roles && !cJSON_IsObject(roles)))
        return err_set(err, "%s is not a JSON object", roles ? "its cluster" : "it");
    if (!roles || !roles->child)
        return 0;
    if (read_roles(roles, &shape, err) < 0 || read_task(json_member(root, "task"), &shape, err) < 0)
        return -1;
    cluster->sparse = shape.sparse;
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (add_role(cluster, &shape, role, err) < 0)
            return -1;
    if (!find_task(cluster, shape.own_role, shape.own_index) && add_self(cluster, &shape, err) < 0)
        return -1;

    qsort(cluster->tasks, cluster->count, sizeof *cluster->tasks, compare_ranks);
    const struct task *self = find_task(cluster, shape.own_role, shape.own_index);
    cluster->self = (uint32_t)(self - cluster->tasks);
    cluster->bind_port = self->port;
    return cluster_check(cluster, err);
}

int cluster_from_tf_config(const char *text, struct cluster *cluster, struct err *err)
{
    const char *end = text;
    cJSON *root = cJSON_ParseWithOpts(text, &end, true);
    int result = root ? read_root(root, cluster, err) : err_set(err, "it is not JSON, from byte %td", end - text + 1);

    cJSON_Delete(root);
    if (result == 0) {
        cluster->inherited = true;
        return 0;
    }
    cluster_done(cluster);
    if (!*err->hint)
        err_hint(err, "unset it, or write it like " EXAMPLE);
    return err_wrap(err, "TF_CONFIG");
}
