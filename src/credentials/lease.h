/*
 * When credentials that expire are renewed: ahead of time, and after a server has refused them. By the clock they are
 *
 *   fresh  before `renew_at_ms`. A request just takes them.
 *   due    from then until `spent_at_ms`. A request tries one brief renewal, and takes the old ones if that fails.
 *   spent  from then on, and before the first renewal. A request waits for a renewal, and fails with it.
 *
 * A renewal makes them fresh, and a refusal makes them due or spent. No request takes a serial of 0, or a later one
 * than the lease's.
 */
#pragma once

#include "tfsup/credentials.h"

/* The owner sets the first fields, and the rest start as zeroes. */
struct lease {
    /*
     * Replaces the owner's credentials, or fails and leaves them as they are. `lifetime_ms` arrives as CLOCK_NEVER, for
     * those that name no end. If `early`, the old ones still work and requests are waiting: try once, and briefly.
     */
    int (*renew)(void *context, bool early, int64_t *lifetime_ms, struct err *err);
    void *context;
    int64_t (*clock)(void); /* NULL means clock_now_ms */

    uint64_t serial; /* counts the renewals that succeeded */
    int64_t renew_at_ms, spent_at_ms;
    bool warned;
    struct err failure;
    int64_t failure_until_ms;
};

/* Call before each attempt. After it, the owner's credentials are the ones to send. */
int lease_take(struct lease *lease, struct lease_use *use, struct err *err);
/* See provider_refused() and provider_doubted(). */
bool lease_refused(struct lease *lease, struct lease_use *use);
bool lease_doubted(struct lease *lease, struct lease_use *use);
