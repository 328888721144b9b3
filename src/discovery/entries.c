#include "entries.h"

#include <stdlib.h>
#include <string.h>

#include "tfsup/base/limits.h"
#include "tfsup/base/text.h"

enum { LONGEST_LABEL = 63 };

void entries_done(struct entries *entries)
{
    free(entries->items);
    *entries = (struct entries){0};
}

int entries_add(struct entries *entries, const struct endpoint *entry, struct err *err)
{
    if (entries->count == LIMIT_TASKS) {
        err_set(err, "more tasks than the limit of %d", LIMIT_TASKS);
        return err_hint(err, "check the ranges, or use fewer tasks with several GPUs each");
    }
    *ARRAY_ADD(entries->items, entries->count) = *entry;
    return 0;
}

int entries_add_text(struct entries *entries, const char *text, struct err *err)
{
    struct endpoint entry;
    return entry_parse(text, &entry, err) < 0 ? -1 : entries_add(entries, &entry, err);
}

static int compare_targets(const void *left, const void *right)
{
    const struct endpoint *a = left, *b = right;
    int order = text_compare_natural(a->host, b->host);
    return order ? order : a->port - b->port;
}

void entries_sort_targets(struct entries *entries)
{
    if (!entries->count)
        return;
    qsort(entries->items, entries->count, sizeof *entries->items, compare_targets);
    size_t kept = 1;
    for (size_t i = 1; i < entries->count; i++)
        if (compare_targets(&entries->items[kept - 1], &entries->items[i]) != 0)
            entries->items[kept++] = entries->items[i];
    entries->count = kept;
}

static bool has_long_label(const char *name)
{
    for (; *name; name += *name == '.') {
        size_t length = strcspn(name, ".");
        if (length > LONGEST_LABEL)
            return true;
        name += length;
    }
    return false;
}

/* A name that can never resolve is refused now, rather than waited for. */
int entry_parse(const char *text, struct endpoint *entry, struct err *err)
{
    struct address address;

    if (endpoint_parse(text, entry, err) < 0)
        return -1;
    if (address_parse(entry->host, 0, &address))
        return 0;
    if (!entry->host[strspn(entry->host, "0123456789.")] || *entry->host == '-') {
        err_set(err, "\"%s\" is not a host name or address", text);
        return err_hint(err, "write HOST or HOST:PORT, with no space around the colon");
    }
    if (has_long_label(entry->host)) {
        err_set(err, "\"%s\" is not a host name", text);
        return err_hint(err, "DNS allows %d characters between two dots", LONGEST_LABEL);
    }
    return 0;
}
