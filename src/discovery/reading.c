#include "reading.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "hostfile.h"
#include "resolver.h"

enum { MOST_NAMED = 8, LONGEST_LIST = 400 };

/* "a, b, c and 5 more" */
struct names {
    struct buf text;
    size_t named, unnamed;
};

static void names_done(struct names *names)
{
    buf_done(&names->text);
}

static void names_add(struct names *names, const char *name)
{
    if (names->named == MOST_NAMED || names->text.length > LONGEST_LIST)
        names->unnamed++;
    else
        buf_format(&names->text, "%s%s", names->named++ ? ", " : "", name);
}

static const char *names_finish(struct names *names)
{
    if (names->unnamed)
        buf_format(&names->text, " and %zu more", names->unnamed);
    return buf_text(&names->text);
}

/*
 * An answer does not say which tasks it lacks. But where targets are numbered from 0, as those of a StatefulSet or an
 * indexed Job are, the gaps do.
 */
static void name_gaps(const struct source *source, const struct entries *found, struct names *missing)
{
    size_t expected = (size_t)source->expected, stem = host_stem_length(found->items[0].host);
    auto_free bool *present = mem_alloc(expected, sizeof *present);

    for (size_t i = 0; i < found->count; i++) {
        const char *host = found->items[i].host;
        if (host_stem_length(host) != stem || strncmp(host, found->items[0].host, stem) != 0 ||
            !isdigit((unsigned char)host[stem]))
            return;
        unsigned long number = strtoul(host + stem, NULL, 10);
        if (number >= expected || present[number])
            return;
        present[number] = true;
    }
    for (uint32_t index = 0; present[0] && index < expected; index++)
        if (!present[index])
            names_add(missing, task_name((enum role)source->role, index).text);
}

int shortfall_of_source(const struct source *source, const struct entries *found, struct err *err)
{
    auto_done(names_done) struct names present = {0}, missing = {0};
    const char *count_option = source_count_option(source->role);

    if (!found->count) {
        err_set(err, "it lists no host yet");
        return err_hint(err, "check what writes the file");
    }
    for (size_t i = 0; i < found->count; i++) {
        const struct endpoint *entry = &found->items[i];
        names_add(&present, entry->port ? endpoint_format(entry->host, entry->port).text : entry->host);
    }
    if (found->count > (size_t)source->expected) {
        err_set(err, "found %zu tasks, more than the %d expected: %s", found->count, source->expected,
                names_finish(&present));
        return err_hint(err, "check %s, and that no task of another or an earlier job is listed", count_option);
    }
    if (source->kind == SOURCE_SRV && source->role != SOURCE_POOL)
        name_gaps(source, found, &missing);
    if (missing.named)
        err_set(err, "found %zu of %d tasks; missing: %s", found->count, source->expected, names_finish(&missing));
    else
        err_set(err, "found %zu of %d tasks: %s", found->count, source->expected, names_finish(&present));
    return err_hint(err, "check %s, and that every task is running and listed before it is ready", count_option);
}

int shortfall_of_names(const struct cluster *cluster, const char *cause, struct err *err)
{
    auto_done(names_done) struct names missing = {0};

    for (uint32_t rank = 0; rank < cluster->count; rank++) {
        const struct task *task = &cluster->tasks[rank];
        if (!task->addresses.count) {
            auto_free char *name = mem_format("%s (%s)", task_name(task->role, task->index).text, task->host);
            names_add(&missing, name);
        }
    }
    err_set(err, "%zu of %u tasks resolve; missing: %s: %s", cluster->count - missing.named - missing.unnamed,
            cluster->count, names_finish(&missing), cause);
    return err_hint(err, "check that these tasks are running and that their names are right");
}

static int read_addresses(const struct source *source, const char *dns_server, struct entries *entries, struct err *err)
{
    auto_strlist struct strlist addresses = {0};

    if (resolver_addresses(dns_server, source->name.host, &addresses, err) < 0)
        return -1;
    for (size_t i = 0; i < addresses.count; i++) {
        struct endpoint entry = {.port = source->name.port};
        text_copy(entry.host, sizeof entry.host, addresses.items[i]);
        if (entries_add(entries, &entry, err) < 0)
            return -1;
    }
    return 0;
}

static enum discovery_result ask_platform(const struct source *source, struct reading *reading, struct err *err)
{
    auto_strlist struct strlist hosts = {0};
    int rank = -1;

    enum discovery_result result = source->list(source->text, &hosts, &rank, err);
    for (size_t i = 0; result == DISCOVERY_FOUND && i < hosts.count; i++)
        if (entries_add_text(&reading->entries, hosts.items[i], err) < 0)
            return DISCOVERY_FAILED;
    reading->place = (struct platform_place){.known = rank >= 0, .rank = rank, .role = -1, .count = (int)hosts.count};
    if (result != DISCOVERY_FOUND || source->expected < 0 || (size_t)source->expected == hosts.count)
        return result;
    err_set(err, "it lists %zu, but --num-workers and the other counts add up to %d", hosts.count, source->expected);
    err_hint(err, "leave out --num-workers, or make them agree");
    return DISCOVERY_FAILED;
}

static enum discovery_result fetch(const struct source *source, const char *dns_server, struct reading *reading,
                                   struct err *err)
{
    struct entries *entries = &reading->entries;
    int result = 0;

    switch (source->kind) {
    case SOURCE_LIST:
    case SOURCE_TEMPLATE:
        for (size_t i = 0; i < source->written.count; i++)
            entries_add(entries, &source->written.items[i], err);
        break;
    case SOURCE_FILE:
        return hostfile_read(source->path, source->expected, entries, &reading->cut_short, err);
    case SOURCE_PLATFORM:
        return ask_platform(source, reading, err);
    case SOURCE_SRV:
        result = resolver_srv(dns_server, source->name.host, entries, err);
        break;
    case SOURCE_DNS:
        result = read_addresses(source, dns_server, entries, err);
        break;
    }
    if (result == 0)
        return DISCOVERY_FOUND;
    err_wrap(err, "found 0 of %d tasks", source->expected);
    err_hint(err, "check the name and the DNS server, and that tasks get their records before they are ready");
    return DISCOVERY_WAITING;
}

enum discovery_result source_read(const struct source *source, const char *dns_server, struct reading *reading,
                                  struct err *err)
{
    if (source->expected == 0)
        return DISCOVERY_FOUND;

    enum discovery_result result = fetch(source, dns_server, reading, err);
    size_t count = reading->entries.count;
    if (result == DISCOVERY_FOUND && (source->expected < 0 ? count == 0 : count != (size_t)source->expected)) {
        shortfall_of_source(source, &reading->entries, err);
        result = DISCOVERY_WAITING;
    }
    if (result != DISCOVERY_FOUND)
        err_wrap(err, "%s %s", source->option, source->text);
    return result;
}
