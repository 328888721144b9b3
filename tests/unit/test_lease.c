/* When expiring credentials are renewed, on a simulated clock. */
#include "unit.h"

#include "../../src/credentials/lease.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"
#include "tfsup/base/mem.h"

#define HOUR_MS 3600000

static struct issuer {
    int64_t now_ms, lifetime_ms, ends_at_ms;
    int64_t cached_until_ms; /* it repeats one answer until then */
    int asked, asked_early;
    bool down;
} issuer;
static struct lease lease;
static struct err err;

static int64_t simulated_clock(void)
{
    return issuer.now_ms;
}

static int renew(void *context, bool early, int64_t *lifetime_ms, struct err *failure)
{
    (void)context;
    issuer.asked++;
    issuer.asked_early += early;
    if (issuer.down) {
        issuer.now_ms += 2000;
        return err_of_kind(failure, ERR_NOT_FOUND, "down");
    }
    *lifetime_ms = issuer.now_ms < issuer.cached_until_ms ? issuer.cached_until_ms - issuer.now_ms : issuer.lifetime_ms;
    issuer.ends_at_ms = *lifetime_ms == CLOCK_NEVER ? CLOCK_NEVER : issuer.now_ms + *lifetime_ms;
    return 0;
}

static void begin(int64_t lifetime_ms)
{
    issuer = (struct issuer){.now_ms = 1, .lifetime_ms = lifetime_ms};
    lease = (struct lease){.renew = renew, .clock = simulated_clock};
}

static int take(void)
{
    return lease_take(&lease, &(struct lease_use){0}, &err);
}

/* Returns the least time that any request's credentials had left. */
static int64_t send_for(int64_t duration_ms)
{
    int64_t least_ms = CLOCK_NEVER;
    for (int64_t end_ms = issuer.now_ms + duration_ms; issuer.now_ms < end_ms; issuer.now_ms += 50) {
        assert_int_equal(take(), 0);
        least_ms = clock_earlier(least_ms, issuer.ends_at_ms - issuer.now_ms);
    }
    return least_ms;
}

TEST(renewal_comes_in_proportion_to_the_lifetime)
{
    begin(5000);
    assert_true(send_for(60000) >= 2500);
    assert_int_equal(issuer.asked, 24);
    begin(HOUR_MS);
    assert_true(send_for(HOUR_MS) >= 240000);
    assert_int_equal(issuer.asked, 2);
    assert_int_equal(issuer.asked_early, 1);
    begin(CLOCK_NEVER);
    send_for(HOUR_MS);
    assert_int_equal(issuer.asked, 1);
}

TEST(credentials_that_arrive_nearly_or_wholly_spent_cause_no_flood)
{
    begin(HOUR_MS);
    issuer.cached_until_ms = 200000;
    send_for(300000);
    assert_true(issuer.asked <= 12 && issuer.ends_at_ms > HOUR_MS);
    begin(-HOUR_MS);
    send_for(60000);
    assert_int_equal(issuer.asked, 6);
}

TEST(requests_that_are_refused_together_share_one_renewal)
{
    for (int interleaved = 0; interleaved < 2; interleaved++) {
        struct lease_use uses[32] = {0};
        begin(HOUR_MS);
        for (size_t i = 0; i < COUNT_OF(uses); i++)
            assert_int_equal(lease_take(&lease, &uses[i], &err), 0);
        for (size_t i = 0; i < COUNT_OF(uses); i++) {
            assert_true(lease_refused(&lease, &uses[i]));
            if (interleaved)
                assert_int_equal(lease_take(&lease, &uses[i], &err), 0);
        }
        send_for(1000);
        assert_int_equal(issuer.asked, 2);
        assert_int_equal(issuer.asked_early, 0);
    }
}

static int count_attempts(int64_t each_ms)
{
    struct lease_use use = {0};
    int attempts = 0;
    do {
        assert_int_equal(lease_take(&lease, &use, &err), 0);
        issuer.now_ms += each_ms;
    } while (++attempts < 100 && lease_refused(&lease, &use));
    return attempts;
}

TEST(a_lasting_refusal_ends)
{
    begin(HOUR_MS);
    assert_int_equal(count_attempts(10), 2);
    assert_int_equal(count_attempts(10), 2);
    assert_int_equal(issuer.asked, 3);
    begin(5000);
    assert_int_equal(count_attempts(6000), 4);
}

TEST(a_failed_early_renewal_keeps_the_old_credentials_and_is_seldom_repeated)
{
    begin(HOUR_MS);
    send_for(1000);
    issuer.down = true;
    send_for(HOUR_MS - 20000);
    assert_true(issuer.asked_early >= 2 && issuer.asked_early <= 12);
    issuer.down = false;
    assert_true(send_for(60000) > 0);
}

TEST(doubted_credentials_are_kept_when_the_issuer_is_down)
{
    struct lease_use uses[32] = {0};
    begin(HOUR_MS);
    for (size_t i = 0; i < COUNT_OF(uses); i++)
        assert_int_equal(lease_take(&lease, &uses[i], &err), 0);
    issuer.down = true;
    for (size_t i = 0; i < COUNT_OF(uses); i++) {
        assert_int_equal(lease_doubted(&lease, &uses[i]), i == 0);
        assert_int_equal(lease_take(&lease, &uses[i], &err), 0);
    }
    assert_int_equal(issuer.asked, 2);
}

TEST(requests_share_the_failure_to_renew_spent_credentials)
{
    begin(5000);
    send_for(1000);
    issuer.down = true;
    issuer.now_ms += 5000;
    for (int i = 0; i < 32; i++) {
        err = (struct err){0};
        assert_int_equal(take(), -1);
        assert_string_equal(err.text, "down");
        assert_int_equal(err.kind, ERR_OTHER);
    }
    assert_int_equal(issuer.asked, 2);
    issuer.down = false;
    issuer.now_ms += 1000;
    assert_int_equal(take(), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(renewal_comes_in_proportion_to_the_lifetime),
        cmocka_unit_test(credentials_that_arrive_nearly_or_wholly_spent_cause_no_flood),
        cmocka_unit_test(requests_that_are_refused_together_share_one_renewal),
        cmocka_unit_test(a_lasting_refusal_ends),
        cmocka_unit_test(a_failed_early_renewal_keeps_the_old_credentials_and_is_seldom_repeated),
        cmocka_unit_test(doubted_credentials_are_kept_when_the_issuer_is_down),
        cmocka_unit_test(requests_share_the_failure_to_renew_spent_credentials),
    };
    log_configure(LOG_LEVEL_ERROR, LOG_FORMAT_TEXT);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
