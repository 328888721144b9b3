/* The endpoints. Each turns the task's status into a reply; a new one is a function here and a row in routes.c. */
#pragma once

#include "message.h"
#include "tfsup/base/status.h"

typedef void health_route(const struct task_status *status, struct health_reply *reply);

/* NULL when nothing is served at `path`; `reply` then says so. */
health_route *health_route_find(const char *path, struct health_reply *reply);

health_route health_route_page;
health_route health_route_status;
health_route health_route_metrics;

/* The route of /metrics writes what the status holds, and the server then has this added. */
struct samples;
void metrics_add_samples(const struct samples *samples, struct buf *out);
