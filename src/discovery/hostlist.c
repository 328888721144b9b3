#include "hostlist.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/buf.h"
#include "tfsup/base/limits.h"
#include "tfsup/base/text.h"

enum { LONGEST_LABEL = 63, LONGEST_NUMBER = 18 };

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

size_t host_stem_length(const char *host)
{
    size_t length = strcspn(host, ".");
    while (length && isdigit((unsigned char)host[length - 1]))
        length--;
    return length;
}

/* One item of a list, on its way to becoming entries. */
struct expansion {
    const char *item;
    char entry[sizeof(struct endpoint_text)]; /* also bounds the recursion, as each bracket adds to it */
    struct entries *entries;
    struct err *err;
};

struct range {
    uint64_t first, last;
    int width; /* as in Slurm, the first number sets the zero padding */
};

static bool read_number(const char **at, uint64_t *number, int *width)
{
    char digits[LONGEST_NUMBER + 1];
    *at += strspn(*at, " ");
    size_t length = strspn(*at, "0123456789");
    if (length > LONGEST_NUMBER)
        return false;
    text_copy(digits, length + 1, *at);
    *at += length + strspn(*at + length, " ");
    *width = (int)length;
    return text_to_number(digits, UINT64_MAX, number);
}

/* Reads "7" or "01-03", and leaves *at on the comma or bracket behind it. */
static bool read_range(const char **at, struct range *range)
{
    int last_width;
    if (!read_number(at, &range->first, &range->width))
        return false;
    range->last = range->first;
    if (**at == '-') {
        ++*at;
        if (!read_number(at, &range->last, &last_width))
            return false;
    }
    return range->first <= range->last && (**at == ',' || **at == ']');
}

/* The length of the text before the first range. Brackets around a colon hold IPv6, and are text. */
static size_t plain_length(const char *text)
{
    size_t length = strcspn(text, "[");
    while (text[length] && text[length + strcspn(text + length, ":]")] == ':')
        length += 1 + strcspn(text + length + 1, "[");
    return length;
}

/* Adds every entry that starts with the `used` bytes built so far and goes on as `rest` says. */
static int expand(struct expansion *state, size_t used, const char *rest)
{
    size_t plain = plain_length(rest);
    if (used + plain >= sizeof state->entry) {
        err_set(state->err, "\"%.40s...\" is longer than DNS allows", state->item);
        return err_hint(state->err, "separate hosts with commas or spaces");
    }
    text_copy(state->entry + used, plain + 1, rest);
    used += plain;
    if (!rest[plain])
        return entries_add_text(state->entries, state->entry, state->err);

    const char *close = strchr(rest + plain, ']');
    for (const char *at = rest + plain; at != close;) {
        struct range range;
        at++;
        if (!close || !read_range(&at, &range)) {
            err_set(state->err, "\"%.200s\" has a bad range", state->item);
            return err_hint(state->err, "write rising numbers between brackets, as in node[01-03,07]");
        }
        for (uint64_t number = range.first; number <= range.last; number++) {
            int length = snprintf(state->entry + used, sizeof state->entry - used, "%0*" PRIu64, range.width, number);
            if (expand(state, used + (size_t)length, close + 1) < 0)
                return -1;
        }
    }
    return 0;
}

/* A separator between brackets belongs to its range. */
static size_t item_length(const char *text)
{
    size_t length = 0;
    for (bool inside = false; text[length] && (inside || !strchr(HOSTLIST_SEPARATORS, text[length])); length++)
        inside = text[length] == '[' || (inside && text[length] != ']');
    return length;
}

int hostlist_expand(const char *list, struct entries *entries, struct err *err)
{
    while (*(list += strspn(list, HOSTLIST_SEPARATORS))) {
        auto_free char *item = mem_strndup(list, item_length(list));
        struct expansion state = {.item = item, .entries = entries, .err = err};
        if (expand(&state, 0, item) < 0)
            return -1;
        list += strlen(item);
    }
    return 0;
}

int hostlist_from_template(const char *template, size_t count, struct entries *entries, struct err *err)
{
    if (template[strcspn(template, HOSTLIST_SEPARATORS)] || template[plain_length(template)]) {
        err_set(err, "\"%.200s\" mixes a template with a list or a range", template);
        return err_hint(err, "a template stands alone, as in train-" HOSTLIST_PLACEHOLDER ".train:2222");
    }
    for (size_t index = 0; index < count; index++) {
        auto_buf struct buf entry = {0};
        const char *rest = template;
        for (const char *at; (at = strstr(rest, HOSTLIST_PLACEHOLDER)); rest = at + strlen(HOSTLIST_PLACEHOLDER))
            buf_format(&entry, "%.*s%zu", (int)(at - rest), rest, index);
        buf_add_text(&entry, rest);
        if (entries_add_text(entries, buf_text(&entry), err) < 0)
            return -1;
    }
    return 0;
}
