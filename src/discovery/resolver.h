/*
 * DNS and /etc/hosts, through c-ares. Every call reads the system's settings anew and keeps nothing, so threads do not
 * meet. `server` is ADDRESS:PORT, or NULL for those of resolv.conf. Addresses come sorted, IPv4 first.
 */
#pragma once

#include "hostlist.h"
#include "tfsup/base/strlist.h"
#include "tfsup/cluster.h"

struct lookup {
    const char *host;
    struct strlist *addresses; /* empty before the call */
    const char *failure;       /* static text that says why `addresses` stayed empty */
};

/* Resolves them side by side. */
void resolver_hosts(const char *server, struct lookup *lookups, size_t count);
/* Likewise for one host, or for each task that has no address yet. They return the first `failure`, or NULL. */
const char *resolver_host(const char *server, const char *host, struct strlist *addresses);
const char *resolver_tasks(const char *server, struct cluster *cluster);

/* These fill an empty list, in an order that does not depend on the answer's. An empty answer is an error. */
int resolver_srv(const char *server, const char *name, struct entries *entries, struct err *err);
/* All A records, else all AAAA records. */
int resolver_addresses(const char *server, const char *name, struct strlist *addresses, struct err *err);
