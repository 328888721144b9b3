/* /status. Every key is always there, and null when there is nothing to say, so that scripts need no guards. */
#include <cjson/cJSON.h>

#include "routes.h"

/* An error may quote a file name, which need not be UTF-8 as JSON must. */
static void add_text(cJSON *object, const char *key, const char *text)
{
    auto_buf struct buf valid = {0};
    buf_add_utf8(&valid, text);
    cJSON_AddItemToObject(object, key, valid.length ? cJSON_CreateString(valid.data) : cJSON_CreateNull());
}

static void add_number(cJSON *object, const char *key, bool known, double value)
{
    cJSON_AddItemToObject(object, key, known ? cJSON_CreateNumber(value) : cJSON_CreateNull());
}

/* A negative time is one that is not known. */
static void add_seconds(cJSON *object, const char *key, int64_t ms)
{
    add_number(object, key, ms >= 0, (double)ms / 1000);
}

static void add_checkpoint(cJSON *root, const struct task_status *status)
{
    cJSON *checkpoint = cJSON_AddObjectToObject(root, "checkpoint");
    bool known = status->generation > 0;
    /* Another machine's clock may have dated the generation. */
    int64_t age_ms = status->generation_age_ms > 0 ? status->generation_age_ms : 0;

    add_number(checkpoint, "generation", known, (double)status->generation);
    add_number(checkpoint, "age_seconds", known, (double)age_ms / 1000);
    add_text(checkpoint, "error", status->store_error);
    add_text(checkpoint, "held", status->commit_held);
    add_number(checkpoint, "bytes", status->commits.made > 0, (double)status->commits.bytes);
    add_seconds(checkpoint, "duration_seconds", status->commits.made ? status->commits.duration_ms : -1);
    add_number(checkpoint, "commits", true, (double)status->commits.made);
    add_number(checkpoint, "failures", true, (double)status->commits.failed);
}

static void add_totals(cJSON *root, const struct task_status *status)
{
    cJSON *time = cJSON_AddObjectToObject(root, "time"), *restarts = cJSON_AddObjectToObject(root, "restarts");
    for (enum time_use use = 0; use < TIME_USE_COUNT; use++)
        add_seconds(time, time_use_name(use), status->time_ms[use]);
    for (enum restart_cause cause = 0; cause < RESTART_CAUSE_COUNT; cause++)
        add_number(restarts, restart_cause_name(cause), true, status->restarts[cause]);
}

static void add_timeline(cJSON *root, struct wire records)
{
    cJSON *timeline = cJSON_AddArrayToObject(root, "timeline");
    for (struct moment moment; moment_next(&records, &moment);) {
        cJSON *item = cJSON_CreateObject();
        add_seconds(item, "at_seconds", moment.at_ms);
        add_text(item, "event", moment_kind_name(moment.kind));
        add_number(item, "attempt", true, moment.attempt);
        add_number(item, "generation", moment.generation > 0, (double)moment.generation);
        add_text(item, "cause", restart_cause_name(moment.cause));
        add_text(item, "text", moment.text);
        cJSON_AddItemToArray(timeline, item);
    }
}

static void add_peers(cJSON *root, struct wire records)
{
    cJSON *peers = cJSON_AddArrayToObject(root, "peers");
    for (struct peer_status peer; peer_status_next(&records, &peer);) {
        cJSON *item = cJSON_CreateObject();
        add_text(item, "role", peer.role);
        add_number(item, "index", true, peer.index);
        add_text(item, "address", peer.address);
        add_text(item, "state", peer_state_name(peer.state));
        add_seconds(item, "last_contact_seconds", peer.contact_age_ms);
        cJSON_AddItemToArray(peers, item);
    }
}

void health_route_status(const struct task_status *status, struct health_reply *reply)
{
    cJSON *root = cJSON_CreateObject();

    add_text(root, "state", task_state_name(status->state));
    add_text(root, "role", status->role);
    add_number(root, "index", *status->role, status->index);
    add_number(root, "attempt", true, status->attempt);
    add_text(root, "job_id", status->job_id);
    add_seconds(root, "started", status->started_wall_ms);
    add_seconds(root, "uptime_seconds", status->uptime_ms);
    cJSON_AddBoolToObject(root, "hung", status->hung);
    add_seconds(root, "progress_age_seconds", status->progress_age_ms);
    add_totals(root, status);
    add_checkpoint(root, status);
    add_timeline(root, status->timeline);
    add_number(root, "timeline_dropped", true, (double)status->timeline_dropped);
    add_seconds(root, "peer_timeout_seconds", status->peer_timeout_ms);
    if (status->peers.left)
        add_peers(root, status->peers);

    auto_free char *json = cJSON_PrintUnformatted(root);
    cJSON_Delete(root);
    if (!json) {
        health_reply_text(reply, CODE_UNAVAILABLE, "out of memory");
        return;
    }
    health_reply_text(reply, CODE_OK, "%s", json);
    reply->content_type = "application/json";
}
