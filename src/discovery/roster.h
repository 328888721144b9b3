/* The roster's insides, for the looks that fill it. */
#pragma once

#include "settings.h"
#include "tfsup/roster.h"

struct roster_entry {
    uint8_t source;    /* its place in the discovery's sources */
    struct address at; /* with the port; this and the source are the key */
    int64_t seen_ms;
    char name[256]; /* the SRV target; empty if none is known */
    int64_t named_ms;
};

struct roster {
    const struct discovery *discovery;
    struct roster_entry *items; /* sorted by key */
    size_t count;
    int64_t life_ms;
    char *terms;
    bool shared, needed;

    /* The rest is this task's own, and is not merged. */
    struct address own;
    uint16_t own_port;
    struct {
        size_t count;
        int64_t since_ms;
    } answers[ROLE_COUNT]; /* how long each source has listed that many */
};

/* Returns whether the entry, or its name, is new. */
bool roster_note(struct roster *roster, const struct roster_entry *entry);
void roster_expire(struct roster *roster);
struct endpoint roster_address(const struct roster_entry *entry);
