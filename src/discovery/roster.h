/*
 * The roster's insides, for the looks that fill it. It has two states, and never goes back:
 *
 *   idle    Looks only time how long each answer stays short, and pass it on as it is.
 *   needed  An answer has stayed short, or another task has sent news. Looks note what DNS lists, and take the roster's
 *           entries in place of a short answer. In a shared roster they also note this task's own.
 *
 * In both, the entries are sorted by key with none twice, each is of a DNS source, and only those of srv: have a name.
 */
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
