/* The value of --workers and its like: where the entries of one role, or of the pool, come from. */
#pragma once

#include "hostlist.h"
#include "tfsup/discovery.h"

enum source_kind { SOURCE_LIST, SOURCE_TEMPLATE, SOURCE_FILE, SOURCE_SRV, SOURCE_DNS, SOURCE_PLATFORM };

#define SOURCE_POOL (-1)

struct source {
    enum source_kind kind;
    int role;               /* an enum role, or SOURCE_POOL */
    const char *option;     /* "--workers" */
    char *text;             /* as given, without the blanks around it */
    const char *path;       /* of a file; points into `text` */
    struct endpoint name;   /* to ask DNS for */
    int expected;           /* how many entries; -1 leaves it to a file */
    struct entries written; /* of a list or a template */
    platform_lister *list;  /* of a platform's own file */
};

const char *source_option(int role);       /* "--workers" */
const char *source_count_option(int role); /* "--num-workers" */

/* `expected` is -1 when no count was given. source_done() is due even after a failure. */
int source_init(struct source *source, int role, const char *text, int expected, struct err *err);
void source_init_platform(struct source *source, const char *path, platform_lister *list, int expected);
/* Fails if no count was given and the role implies none. */
int source_require_count(struct source *source, struct err *err);
void source_done(struct source *source);
/* Whether its entries are known without I/O, and so never change. */
bool source_is_written(const struct source *source);
bool source_is_dns(const struct source *source);
