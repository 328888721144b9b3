#include "self.h"

#include <assert.h>
#include <stdio.h>

#include "machine.h"
#include "resolver.h"

/* What speaks for an entry being ours. A stronger sign outweighs all weaker ones together. */
enum {
    SIGN_DEFAULT_PORT = 1,
    SIGN_NAME = 2,
    SIGN_ADDRESS = 4,
    SIGN_GIVEN_PORT = 8,
};

/* How peers see this task: as --advertise says, else as this machine. */
struct appearance {
    const struct look *look;
    struct machine machine;
    const struct endpoint *advertise; /* NULL when not given */
    struct strlist advertised_addresses;
    const char *unresolved; /* why there are none */
};

static void appearance_init(struct appearance *own, const struct look *look)
{
    const struct discovery *discovery = look->discovery;

    *own = (struct appearance){.look = look};
    if (!*discovery->advertise.host) {
        machine_init(&own->machine);
        return;
    }
    own->advertise = &discovery->advertise;
    own->unresolved = resolver_host(discovery->dns_server, discovery->advertise.host, &own->advertised_addresses);
}

static void appearance_done(struct appearance *own)
{
    machine_done(&own->machine);
    strlist_done(&own->advertised_addresses);
}

static unsigned host_signs(const struct appearance *own, const struct task *task)
{
    bool named = own->advertise ? host_compare(task->host, own->advertise->host) == 0
                                : machine_has_name(&own->machine, task->host);
    unsigned signs = named ? SIGN_NAME : 0;

    for (size_t i = 0; i < task->addresses.count; i++) {
        const char *address = task->addresses.items[i];
        if (own->advertise ? strlist_has(&own->advertised_addresses, address)
                           : machine_has_address(&own->machine, address))
            signs |= SIGN_ADDRESS;
    }
    return signs;
}

/* The port that our entry must have, or 0 for any. */
static int required_port(const struct look *look)
{
    const struct discovery *discovery = look->discovery;
    if (*discovery->advertise.host)
        return discovery->advertise.port;
    return discovery->config->port_given && !look->port_is_default ? discovery->config->port : 0;
}

/* 0 for an entry that cannot be ours. */
static unsigned signs_of(const struct appearance *own, const struct task *task)
{
    const struct discovery_config *config = own->look->discovery->config;
    int port = required_port(own->look);
    unsigned signs = host_signs(own, task);

    if (!signs || (port && task->port != port) || (config->role >= 0 && (int)task->role != config->role))
        return 0;
    if (!port && task->port == config->port)
        signs |= config->port_given ? SIGN_GIVEN_PORT : SIGN_DEFAULT_PORT;
    return signs;
}

/* The task that the options name, or NULL. In a written list, --role names the only task of its role. */
static const struct task *named_task(const struct look *look)
{
    const struct discovery_config *config = look->discovery->config;
    const struct cluster *cluster = &look->cluster;
    int role = settings_own_role(look->discovery), index = config->index;

    if (config->rank >= 0)
        return &cluster->tasks[config->rank];
    if (role >= 0 && index < 0 && cluster_role_count(cluster, (enum role)role) == 1 &&
        source_is_written(settings_source_of(look->discovery, (enum role)role)))
        index = 0;
    for (uint32_t rank = 0; index >= 0 && rank < cluster->count; rank++)
        if ((int)cluster->tasks[rank].role == role && cluster->tasks[rank].index == (uint32_t)index)
            return &cluster->tasks[rank];
    return NULL;
}

struct description {
    char text[sizeof(struct phrase) + sizeof(struct endpoint_text) + 4];
};

/* "worker-2 (c:2222)" */
static struct description describe(const struct task *task)
{
    struct description description;
    snprintf(description.text, sizeof description.text, "%s (%s)", task_name(task->role, task->index).text,
             endpoint_format(task->host, task->port).text);
    return description;
}

static int contradict_advertise(const struct look *look, const struct task *task, struct err *err)
{
    err_set(err, "--advertise %s is not where peers look for this task, %s", look->discovery->config->advertise,
            describe(task).text);
    return err_hint(err, "advertise the host and port of this task's entry");
}

static int check_port(const struct look *look, const struct task *task, struct err *err)
{
    int port = required_port(look);

    if (!task || !port || task->port == port)
        return 0;
    if (look->discovery->advertise.port)
        return contradict_advertise(look, task, err);
    err_set(err, "--port %d is not where peers look for this task, %s", port, describe(task).text);
    return err_hint(err, "leave out --port, or behind a port mapping add --advertise %s",
                    endpoint_format(task->host, task->port).text);
}

int self_check_port(const struct look *look, struct err *err)
{
    return check_port(look, named_task(look), err);
}

static enum discovery_result wait_for_advertised(const struct appearance *own, struct err *err)
{
    err_set(err, "--advertise %s: %s", own->advertise->host, own->unresolved);
    err_hint(err, "advertise a name that resolves, or an address");
    return DISCOVERY_WAITING;
}

/* DNS or a file decides the order, so a number that the user guessed must not override what we can see. */
static int check_order(const struct appearance *own, const struct task *named, struct err *err)
{
    const struct look *look = own->look;
    const struct source *source = settings_source_of(look->discovery, named->role);

    if (source_is_written(source) || host_signs(own, named))
        return 0;
    for (uint32_t rank = 0; rank < look->cluster.count; rank++) {
        const struct task *task = &look->cluster.tasks[rank];
        if (signs_of(own, task)) {
            const char *option = look->discovery->config->rank >= 0 ? "--rank" : "--index";
            err_set(err, "%s names %s, but %s %s lists this machine as %s", option, describe(named).text,
                    source->option, source->text, describe(task).text);
            return err_hint(err, "leave out %s: each task finds its own entry", option);
        }
    }
    return 0;
}

static enum discovery_result confirm(const struct appearance *own, const struct task *named, struct err *err)
{
    if (own->advertise && !host_signs(own, named)) {
        if (own->unresolved)
            return wait_for_advertised(own, err);
        contradict_advertise(own->look, named, err);
        return DISCOVERY_FAILED;
    }
    bool ok = check_port(own->look, named, err) == 0 && check_order(own, named, err) == 0;
    return ok ? DISCOVERY_FOUND : DISCOVERY_FAILED;
}

static void describe_appearance(const struct appearance *own, struct buf *out)
{
    const struct discovery_config *config = own->look->discovery->config;
    const struct strlist *addresses = &own->machine.addresses;

    if (own->advertise)
        buf_format(out, "--advertise %s", config->advertise);
    else
        buf_format(out, "host name %s", own->machine.name);
    if (!own->advertise && required_port(own->look))
        buf_format(out, ", --port %d", config->port);
    if (config->role >= 0)
        buf_format(out, ", --role %s", role_name((enum role)config->role));
    for (size_t i = 0; i < addresses->count && i < 8; i++)
        buf_format(out, "%s%s", i ? " " : ", addresses ", addresses->items[i]);
}

static enum discovery_result explain_absence(const struct appearance *own, struct err *err)
{
    const struct look *look = own->look;
    auto_buf struct buf who = {0};

    if (own->unresolved)
        return wait_for_advertised(own, err);
    if (look->unresolved) {
        shortfall_of_names(&look->cluster, look->unresolved, err);
        return DISCOVERY_WAITING;
    }
    describe_appearance(own, &who);
    err_set(err, "no entry of the job matches this task (%s)", buf_text(&who));
    err_hint(err, "name the task with --role and --index, or its entry with --advertise HOST:PORT");

    /* DNS or a file may still list the task that this one replaces. */
    for (size_t i = 0; i < look->discovery->source_count; i++)
        if (!source_is_written(&look->discovery->sources[i]))
            return DISCOVERY_WAITING;
    return DISCOVERY_FAILED;
}

static enum discovery_result match(const struct appearance *own, const struct task **self, struct err *err)
{
    const struct cluster *cluster = &own->look->cluster;
    const struct task *best = NULL, *rival = NULL;
    unsigned most = 0;

    for (uint32_t rank = 0; rank < cluster->count; rank++) {
        const struct task *task = &cluster->tasks[rank];
        unsigned signs = signs_of(own, task);
        if (signs > most) {
            most = signs;
            best = task;
            rival = NULL;
        } else if (signs && signs == most && !rival) {
            rival = task;
        }
    }
    if (!best)
        return explain_absence(own, err);
    if (rival) {
        err_set(err, "both %s and %s match this task", describe(best).text, describe(rival).text);
        err_hint(err, "say which it is with %s, or with --role and --index",
                 best->port != rival->port && !own->advertise ? "--port" : "--advertise HOST:PORT");
        return DISCOVERY_FAILED;
    }
    *self = best;
    return DISCOVERY_FOUND;
}

uint16_t self_bind_port(const struct discovery *discovery, uint16_t entry_port)
{
    bool mapped = *discovery->advertise.host && (discovery->advertise.port || discovery->config->port_given);
    return mapped ? (uint16_t)discovery->config->port : entry_port;
}

/* DNS and a user's file have an order of their own. */
static bool follows_index(const struct discovery *discovery, const struct source *source)
{
    return source && (source_is_written(source) || (discovery->config->platform.gave_peers && !source_is_dns(source)));
}

/* The role within which the index counts, or -1 for the whole job. */
static int scope_of(const struct look *look, const struct platform_place *place)
{
    const struct discovery_config *config = look->discovery->config;
    if (place->role >= 0)
        return place->role;
    return config->hosts || place->count == (int)look->cluster.count ? -1 : config->role;
}

/*
 * The task that the platform's index points to. Leaves `task` alone where the index says nothing, and fails if the
 * platform started more tasks than the job has.
 */
static int suggest_task(const struct look *look, const struct task **task, struct err *err)
{
    const struct discovery *discovery = look->discovery;
    const struct discovery_config *config = discovery->config;
    const struct platform_place *place = config->platform.list ? &look->readings[0].place : &config->platform.place;
    int scope = scope_of(look, place), seen = 0;

    /* Every group has an index 0, so with several and no --role it could mean any of them. */
    if (!place->known || (place->per_group && scope < 0 && discovery->source_count > 1))
        return 0;
    for (size_t n = 0; n < look->cluster.count; n++) {
        const struct task *at = &look->cluster.tasks[n];
        if ((scope >= 0 && (int)at->role != scope) || seen++ != place->rank)
            continue;
        if (follows_index(discovery, settings_source_of(discovery, at->role)) &&
            (config->role < 0 || config->role == (int)at->role))
            *task = at;
        return 0;
    }
    /* A group may count from any number, and a --role may stand for a part of the platform's tasks. */
    if (place->per_group || config->role >= 0 || !discovery_uses_platform_place(config))
        return 0;
    err_set(err, "%s gives this task the index %d, but the job has only %d %s%s", config->platform.name, place->rank,
            seen, scope < 0 ? "task" : role_name((enum role)scope), seen == 1 ? "" : "s");
    return err_hint(err, "start as many tasks as are listed, or name this one with --role and --index");
}

/* The user's list need not be in the platform's order, and peers would never find us under another machine's entry. */
static bool is_refuted(const struct appearance *own, const struct task *suggested)
{
    const struct cluster *cluster = &own->look->cluster;

    if (signs_of(own, suggested))
        return false;
    for (uint32_t rank = 0; rank < cluster->count; rank++)
        if (signs_of(own, &cluster->tasks[rank]))
            return true;
    return false;
}

/* `self` is the task that the options name, and `suggested` the platform's. Either may be NULL. */
static enum discovery_result settle(struct look *look, const struct task *self, const struct task *suggested,
                                    struct err *err)
{
    auto_done(appearance_done) struct appearance own = {0};

    appearance_init(&own, look);
    if (suggested && !is_refuted(&own, suggested))
        self = suggested;
    enum discovery_result result = self ? confirm(&own, self, err) : match(&own, &self, err);
    if (!self || result != DISCOVERY_FOUND)
        return result;

    look->cluster.self = (uint32_t)(self - look->cluster.tasks);
    look->cluster.bind_port = self_bind_port(look->discovery, self->port);
    return DISCOVERY_FOUND;
}

enum discovery_result self_find(struct look *look, struct err *err)
{
    assert(look->cluster.tasks);
    const struct task *named = named_task(look), *suggested = NULL;
    if (!named && suggest_task(look, &suggested, err) < 0)
        return DISCOVERY_FAILED;
    return settle(look, named, suggested, err);
}

enum discovery_result self_match(struct look *look, struct err *err)
{
    return settle(look, NULL, NULL, err);
}
