#include "lease.h"

#include <assert.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

/* Metadata services hand out the same credentials until about five minutes before their end. */
#define LONGEST_LEAD_MS 240000
/* A request needs some time to arrive. */
#define LONGEST_MARGIN_MS 10000
#define SHORTEST_LIFETIME_MS 1000
#define OVERDUE_PAUSE_MS 10000
#define SHORTEST_PAUSE_MS 1000
#define LONGEST_PAUSE_MS 30000
#define MOST_REFUSALS 3

static int64_t now_of(const struct lease *lease)
{
    return lease->clock ? lease->clock() : clock_now_ms();
}

static void note_renewal(struct lease *lease, int64_t lifetime_ms)
{
    int64_t now_ms = now_of(lease);
    lease->serial++;
    lease->warned = false;
    if (lifetime_ms >= CLOCK_NEVER - now_ms) {
        lease->renew_at_ms = lease->spent_at_ms = CLOCK_NEVER;
    } else if (lifetime_ms <= 0) {
        /* Our clock may be wrong, or the issuer is late and they hold for longer. Only the server can tell. */
        lease->renew_at_ms = now_ms + OVERDUE_PAUSE_MS;
        lease->spent_at_ms = CLOCK_NEVER;
    } else {
        if (lifetime_ms < SHORTEST_LIFETIME_MS)
            lifetime_ms = SHORTEST_LIFETIME_MS;
        lease->renew_at_ms = now_ms + lifetime_ms - clock_earlier(lifetime_ms / 2, LONGEST_LEAD_MS);
        lease->spent_at_ms = now_ms + lifetime_ms - clock_earlier(lifetime_ms / 10, LONGEST_MARGIN_MS);
    }
}

static void put_off(struct lease *lease, const struct err *cause)
{
    int64_t now_ms = now_of(lease), pause_ms = clock_earlier((lease->spent_at_ms - now_ms) / 2, LONGEST_PAUSE_MS);
    lease->renew_at_ms = now_ms + (pause_ms < SHORTEST_PAUSE_MS ? SHORTEST_PAUSE_MS : pause_ms);
    log_write(lease->warned ? LOG_LEVEL_DEBUG : LOG_LEVEL_WARN,
              "could not renew the store's credentials, and will try again; the old ones still hold: %s", cause->text);
    lease->warned = true;
}

static int renew_if_due(struct lease *lease, struct err *err)
{
    int64_t now_ms = now_of(lease), lifetime_ms = CLOCK_NEVER;
    bool usable = lease->serial && now_ms < lease->spent_at_ms;

    if (usable && now_ms < lease->renew_at_ms)
        return 0;
    /* Requests that waited together share one failure, or each would wait as long again. */
    if (now_ms >= lease->failure_until_ms) {
        lease->failure = (struct err){0};
        if (lease->renew(lease->context, usable, &lifetime_ms, &lease->failure) == 0) {
            note_renewal(lease, lifetime_ms);
            return 0;
        }
        if (usable) {
            put_off(lease, &lease->failure);
            return 0;
        }
        lease->failure_until_ms = now_of(lease) + SHORTEST_PAUSE_MS;
    }
    *err = lease->failure;
    /* A missing file of credentials must not pass for a missing object. */
    err->kind = ERR_OTHER;
    return -1;
}

int lease_take(struct lease *lease, struct lease_use *use, struct err *err)
{
    if (renew_if_due(lease, err) < 0)
        return -1;
    assert(lease->serial);
    use->serial = lease->serial;
    return 0;
}

static bool note_refusal(struct lease *lease, struct lease_use *use, bool certain)
{
    assert(use->serial <= lease->serial);
    if (++use->refusals > MOST_REFUSALS)
        return false;
    /* Another request has had them renewed already, or they were due anyway. */
    if (use->serial != lease->serial || now_of(lease) >= lease->spent_at_ms)
        return true;
    if (use->forced_renewal || (!certain && lease->warned))
        return false;
    use->forced_renewal = true;
    lease->renew_at_ms = 0;
    if (certain)
        lease->spent_at_ms = 0;
    return true;
}

bool lease_refused(struct lease *lease, struct lease_use *use)
{
    return note_refusal(lease, use, true);
}

bool lease_doubted(struct lease *lease, struct lease_use *use)
{
    return note_refusal(lease, use, false);
}
