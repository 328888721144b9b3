/* PID 1's side of a helper, with real children. */
#include "unit.h"

#include <fcntl.h>
#include <sys/wait.h>

#include "tfsup/base/clock.h"
#include "tfsup/init.h"

static struct init init;
static struct helper helper;
static struct buf heard;

static int answer_and_exit(struct helper *self, struct channel *supervisor)
{
    (void)self;
    channel_send_wait(supervisor, 'a', NULL);
    channel_send_wait(supervisor, 'b', NULL);
    return 7;
}

/* As the supervisor does when an answer leads to the next request. */
static bool on_message(struct helper *self, struct message *message)
{
    buf_format(&heard, "%c; ", message->type);
    helper_start(&init, self);
    return true;
}

static void on_lost(struct helper *self, const char *how)
{
    (void)self;
    buf_format(&heard, "%s; ", how);
}

static void enter_nothing(struct helper *self)
{
    (void)self;
}

static void start_helper(void)
{
    static const struct helper_kind kind = {"test", answer_and_exit, .on_message = on_message, .on_lost = on_lost};
    init = (struct init){.signals = -1, .enter_helper = enter_nothing};
    buf_clear(&heard);
    init_add_helper(&init, &helper, &kind, NULL);
    helper_start(&init, &helper);
}

TEST(a_helper_that_was_suspended_with_us_may_answer_first)
{
    start_helper();
    helper.deadline_ms = 60000;
    assert_false(helper_serve(&init, &helper, 600000));
    assert_false(helper_serve(&init, &helper, 601000));

    helper.deadline_ms = 661000; /* it has answered */
    assert_false(helper_serve(&init, &helper, 900000));
    assert_string_equal(buf_text(&heard), "");
    assert_true(helper_serve(&init, &helper, helper.deadline_ms));
    assert_string_equal(buf_text(&heard), "has stopped answering; ");
}

TEST(a_helper_that_is_reaped_before_its_answer_is_read_leaves_nothing_behind)
{
    start_helper();
    pid_t first = helper.pid;
    int channel = helper.channel.fd, status;
    assert_int_equal(waitid(P_PID, (id_t)first, &(siginfo_t){0}, WEXITED | WNOWAIT), 0);
    while (init_reap(&init, &status))
        continue;

    while (helper_serve(&init, &helper, clock_now_ms()))
        assert_true(helper.pid == first || helper.pid == 0);
    assert_string_equal(buf_text(&heard), "a; b; exited with code 7; ");
    assert_int_equal(fcntl(channel, F_GETFD), -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_helper_that_was_suspended_with_us_may_answer_first),
        cmocka_unit_test(a_helper_that_is_reaped_before_its_answer_is_read_leaves_nothing_behind),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
