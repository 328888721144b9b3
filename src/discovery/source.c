#include "source.h"

#include <stdlib.h>
#include <string.h>

const char *source_option(int role)
{
    static const char *const options[ROLE_COUNT] = {"--chief", "--workers", "--ps", "--evaluator"};
    return role == SOURCE_POOL ? "--hosts" : options[role];
}

const char *source_count_option(int role)
{
    static const char *const options[ROLE_COUNT] = {"--num-chiefs", "--num-workers", "--num-ps", "--num-evaluators"};
    return options[role == SOURCE_POOL ? ROLE_WORKER : role];
}

bool source_is_written(const struct source *source)
{
    return source->kind == SOURCE_LIST || source->kind == SOURCE_TEMPLATE;
}

bool source_is_dns(const struct source *source)
{
    return source->kind == SOURCE_SRV || source->kind == SOURCE_DNS;
}

/* What follows "srv:" or its like. In "srv:2222" it is a host that happens to have that name. */
static const char *after_scheme(const char *text, const char *scheme)
{
    const char *rest = text_after(text, scheme);
    size_t digits = rest ? strspn(rest, "0123456789") : 0;
    return digits && strchr(HOSTLIST_SEPARATORS, rest[digits]) ? NULL : rest;
}

bool discovery_source_needs_count(const char *source)
{
    source += strspn(source, HOSTLIST_SPACE);
    return after_scheme(source, "srv:") || after_scheme(source, "dns:") ||
           (!after_scheme(source, "file:") && strstr(source, HOSTLIST_PLACEHOLDER));
}

bool discovery_uses_platform_place(const struct discovery_config *config)
{
    for (int role = SOURCE_POOL; role < ROLE_COUNT; role++) {
        const char *text = role == SOURCE_POOL ? config->hosts : config->sources[role];
        if (!text)
            continue;
        text += strspn(text, HOSTLIST_SPACE);
        if (!after_scheme(text, "srv:") && !after_scheme(text, "dns:") &&
            (config->platform.gave_peers || !after_scheme(text, "file:")))
            return true;
    }
    return false;
}

static int parse_name(struct source *source, const char *name, struct err *err)
{
    bool srv = source->kind == SOURCE_SRV;
    struct address address;

    if (entry_parse(name, &source->name, err) == 0 && !(srv && source->name.port) &&
        !address_parse(source->name.host, 0, &address))
        return 0;
    err_set(err, "\"%.300s\" is not %s", source->text, srv ? "srv:NAME" : "dns:NAME[:PORT]");
    return err_hint(err, "give one DNS name, as in %s", srv ? "srv:_tf._tcp.train.default.svc" : "dns:worker:2222");
}

static int parse_list(struct source *source, struct err *err)
{
    if (hostlist_expand(source->text, &source->written, err) < 0)
        return -1;
    int count = (int)source->written.count;
    bool optional = source->role != ROLE_WORKER && source->role != SOURCE_POOL;

    if (!count && !optional) {
        err_set(err, "it lists no host");
        return err_hint(err, "give a list such as a:2222,b:2222; if a variable holds it, check that it is set");
    }
    if (source->expected >= 0 && source->expected != count) {
        err_set(err, "it lists %d, but %s %s %d", count, source_count_option(source->role),
                source->role == SOURCE_POOL ? "and the other counts add up to" : "is", source->expected);
        return err_hint(err, "a written list needs no %s; leave it out, or make them agree",
                        source_count_option(source->role));
    }
    source->expected = count;
    return 0;
}

int source_require_count(struct source *source, struct err *err)
{
    if (source->role == ROLE_CHIEF || source->role == ROLE_EVALUATOR)
        source->expected = source->expected < 0 ? 1 : source->expected;
    if (source->expected >= 0)
        return 0;
    err_set(err, "\"%.300s\" needs %s", source->text, source_count_option(source->role));
    return err_hint(err, "add %s N, so that every task waits for the same number", source_count_option(source->role));
}

static int parse(struct source *source, struct err *err)
{
    const char *srv = after_scheme(source->text, "srv:"), *dns = after_scheme(source->text, "dns:");

    if (srv || dns) {
        source->kind = srv ? SOURCE_SRV : SOURCE_DNS;
        return parse_name(source, srv ? srv : dns, err) < 0 ? -1 : source_require_count(source, err);
    }
    if ((source->path = after_scheme(source->text, "file:"))) {
        source->kind = SOURCE_FILE;
        if (*source->path)
            return 0;
        err_set(err, "\"file:\" lacks a path");
        return err_hint(err, "write file:PATH, as in file:/etc/hostfile");
    }
    if (strstr(source->text, HOSTLIST_PLACEHOLDER)) {
        source->kind = SOURCE_TEMPLATE;
        if (source_require_count(source, err) < 0)
            return -1;
        return hostlist_from_template(source->text, (size_t)source->expected, &source->written, err);
    }
    if (parse_list(source, err) == 0)
        return 0;
    return *source->text == '/' ? err_hint(err, "to read a host file, write file:%.200s", source->text) : -1;
}

int source_init(struct source *source, int role, const char *text, int expected, struct err *err)
{
    *source = (struct source){
        .role = role, .option = source_option(role), .text = text_trimmed(text, HOSTLIST_SPACE), .expected = expected};
    return parse(source, err) < 0 ? err_wrap(err, "%s", source->option) : 0;
}

void source_init_platform(struct source *source, const char *path, platform_lister *list, int expected)
{
    *source = (struct source){.kind = SOURCE_PLATFORM,
                              .role = SOURCE_POOL,
                              .option = "the platform's",
                              .text = mem_strdup(path),
                              .expected = expected,
                              .list = list};
}

void source_done(struct source *source)
{
    free(source->text);
    entries_done(&source->written);
    *source = (struct source){0};
}
