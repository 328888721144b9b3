/* The peer options, parsed and checked against each other. Nothing here changes after settings_init(). */
#pragma once

#include "source.h"

struct discovery {
    const struct discovery_config *config;
    struct source sources[ROLE_COUNT]; /* in rank order; or the pool alone; or none, with `inherited` or `join` */
    size_t source_count;
    int counts[ROLE_COUNT];    /* -1 where a file decides */
    struct endpoint advertise; /* the host is empty when not given */
    struct endpoint join;      /* likewise; else it has a port */
    char *dns_server;          /* ADDRESS:PORT, or NULL */
    struct cluster inherited;
};

/* settings_done() is due even after a failure. */
int settings_init(struct discovery *discovery, const struct discovery_config *config, struct err *err);
void settings_done(struct discovery *discovery);

/* The source that lists this role's tasks, or NULL. */
const struct source *settings_source_of(const struct discovery *discovery, enum role role);
/* How many workers a pool of `hosts` leaves beside the other roles, or -1 if it is too small. */
int settings_pool_workers(const struct discovery *discovery, size_t hosts, struct err *err);
/* The role that --role names or --index implies, or -1. */
int settings_own_role(const struct discovery *discovery);
/* Checks --role, --index and --rank against the size of each role, where that is not -1. */
int settings_check_place(const struct discovery *discovery, const int counts[ROLE_COUNT], struct err *err);
