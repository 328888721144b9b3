#include "roster.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/limits.h"

/* Several rounds of looks and exchanges, which a large job makes less often. */
enum { LIFE_MS = 10000, LIFE_FOR_EACH_TASK_MS = 50, MOST_ENTRIES = 2 * LIMIT_TASKS };

struct roster *roster_new(const struct discovery *discovery, bool shared)
{
    struct roster *roster = mem_alloc(1, sizeof *roster);
    auto_buf struct buf terms = {0};

    *roster = (struct roster){.discovery = discovery, .life_ms = LIFE_MS, .shared = shared};
    for (enum role role = 0; role < ROLE_COUNT; role++)
        if (discovery->counts[role] > 0)
            buf_format(&terms, "%s%d %s", terms.length ? ", " : "", discovery->counts[role], role_name(role));
    for (size_t n = 0; n < discovery->source_count; n++) {
        const struct source *source = &discovery->sources[n];
        if (source_is_dns(source)) {
            buf_format(&terms, ", %s %s", source->option, source->text);
            roster->life_ms += (int64_t)source->expected * LIFE_FOR_EACH_TASK_MS;
        }
    }
    roster->terms = mem_strdup(buf_text(&terms));
    return roster;
}

struct roster *roster_copy(const struct roster *roster)
{
    struct roster *copy = mem_alloc(1, sizeof *copy);
    *copy = *roster;
    copy->terms = mem_strdup(roster->terms);
    copy->items = NULL;
    copy->count = 0;
    roster_merge(copy, roster);
    return copy;
}

void roster_free(struct roster *roster)
{
    if (!roster)
        return;
    free(roster->items);
    free(roster->terms);
    free(roster);
}

void roster_forget(struct roster *roster)
{
    roster->count = 0;
}

/* Within a source, a socket address sorts by family, port and value: for dns:, that is the order of its answer. */
static int compare_keys(const struct roster_entry *a, const struct roster_entry *b)
{
    return a->source != b->source ? a->source - b->source : memcmp(&a->at.storage, &b->at.storage, a->at.length);
}

static size_t place_of(const struct roster *roster, const struct roster_entry *entry)
{
    size_t low = 0;
    for (size_t high = roster->count; low < high;) {
        size_t middle = (low + high) / 2;
        if (compare_keys(&roster->items[middle], entry) < 0)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static bool refresh(struct roster_entry *known, const struct roster_entry *entry)
{
    if (entry->seen_ms > known->seen_ms)
        known->seen_ms = entry->seen_ms;
    if (!*entry->name || (*known->name && entry->named_ms <= known->named_ms))
        return false;
    bool news = strcmp(known->name, entry->name) != 0;
    text_copy(known->name, sizeof known->name, entry->name);
    known->named_ms = entry->named_ms;
    return news;
}

bool roster_note(struct roster *roster, const struct roster_entry *entry)
{
    const struct source *source = &roster->discovery->sources[entry->source];
    assert(source_is_dns(source) && (!*entry->name || source->kind == SOURCE_SRV));

    size_t place = place_of(roster, entry);
    if (clock_now_ms() - entry->seen_ms >= roster->life_ms)
        return false;
    if (place < roster->count && compare_keys(&roster->items[place], entry) == 0)
        return refresh(&roster->items[place], entry);
    if (roster->count == MOST_ENTRIES)
        return false;

    struct roster_entry *last = ARRAY_ADD(roster->items, roster->count), *at = &roster->items[place];
    memmove(at + 1, at, (size_t)(last - at) * sizeof *at);
    *at = *entry;
    assert((!place || compare_keys(at - 1, at) < 0) && (at == last || compare_keys(at, at + 1) < 0));
    return true;
}

/* A name ages apart from its entry, since a task that DNS hides can inherit the address of one that it listed. */
void roster_expire(struct roster *roster)
{
    int64_t now_ms = clock_now_ms();
    size_t kept = 0;

    for (size_t i = 0; i < roster->count; i++) {
        struct roster_entry *entry = &roster->items[i];
        if (now_ms - entry->named_ms >= 2 * roster->life_ms)
            *entry->name = '\0';
        if (now_ms - entry->seen_ms < roster->life_ms)
            roster->items[kept++] = *entry;
    }
    roster->count = kept;
}

void roster_merge(struct roster *roster, const struct roster *other)
{
    assert(roster->discovery == other->discovery);
    roster->needed |= other->needed;
    for (size_t i = 0; i < other->count; i++)
        roster_note(roster, &other->items[i]);
}

bool roster_is_needed(const struct roster *roster)
{
    return roster->needed;
}

uint16_t roster_own_port(const struct roster *roster)
{
    return roster->own_port;
}

const char *roster_terms(const struct roster *roster)
{
    return roster->terms;
}

struct endpoint roster_address(const struct roster_entry *entry)
{
    return address_endpoint((const struct sockaddr *)&entry->at.storage);
}

/* The count, if this task has no entry. */
static size_t own_place(const struct roster *roster)
{
    size_t place = 0;
    while (place < roster->count &&
           memcmp(&roster->items[place].at.storage, &roster->own.storage, roster->items[place].at.length) != 0)
        place++;
    return place;
}

size_t roster_peer_count(const struct roster *roster)
{
    return roster->count - (own_place(roster) < roster->count);
}

struct endpoint roster_peer(const struct roster *roster, size_t place)
{
    assert(place < roster_peer_count(roster));
    return roster_address(&roster->items[place + (place >= own_place(roster))]);
}

/* Ages cross the wire, as no two machines have the same clock. */
bool roster_encode_page(const struct roster *roster, size_t *next, size_t bytes, struct buf *out)
{
    int64_t now_ms = clock_now_ms();
    size_t first = own_place(roster);
    for (size_t end = out->length + bytes; *next < roster->count && out->length < end; ++*next) {
        const struct roster_entry *entry = &roster->items[(first + *next) % roster->count];
        struct endpoint at = roster_address(entry);
        wire_put_u8(out, entry->source);
        wire_put_text(out, endpoint_format(at.host, at.port).text);
        wire_put_u32(out, (uint32_t)clock_earlier(now_ms - entry->seen_ms, UINT32_MAX));
        wire_put_text(out, entry->name);
        wire_put_u32(out, (uint32_t)clock_earlier(now_ms - entry->named_ms, UINT32_MAX));
    }
    return *next < roster->count;
}

static bool decode_entry(const struct discovery *discovery, struct wire *in, struct roster_entry *entry)
{
    struct endpoint at, named;
    struct err ignored;

    *entry = (struct roster_entry){.source = wire_u8(in)};
    const char *address = wire_text(in);
    entry->seen_ms = clock_now_ms() - wire_u32(in);
    const char *name = wire_text(in);
    entry->named_ms = clock_now_ms() - wire_u32(in);

    if (in->bad || entry->source >= discovery->source_count || !source_is_dns(&discovery->sources[entry->source]) ||
        endpoint_parse(address, &at, &ignored) < 0 || !at.port || !address_parse(at.host, at.port, &entry->at))
        return false;
    if (!*name)
        return true;
    if (discovery->sources[entry->source].kind != SOURCE_SRV || entry_parse(name, &named, &ignored) < 0)
        return false;
    text_copy(entry->name, sizeof entry->name, named.host);
    return true;
}

bool roster_merge_page(struct roster *roster, struct wire *in)
{
    bool news = false;
    for (struct roster_entry entry; in->left && !in->bad;) {
        in->bad = !decode_entry(roster->discovery, in, &entry);
        news |= !in->bad && roster_note(roster, &entry);
    }
    roster->needed |= news;
    return news;
}
