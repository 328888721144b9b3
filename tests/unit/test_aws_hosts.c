/* Which hosts may get a container's authorization over plain HTTP. Only text is judged: nothing is sent. */
#include "unit.h"

#include "../../src/credentials/aws/aws.h"

TEST(loopback_and_the_agents_are_local_with_or_without_a_port)
{
    static const char *const hosts[] = {"localhost:81",  "127.8.0.1",         "[::1]:81",
                                        "169.254.170.2", "169.254.170.23:81", "[fd00:ec2::23]"};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        assert_true(aws_host_is_local(hosts[i]));
}

TEST(their_lookalikes_are_not)
{
    static const char *const hosts[] = {"localhost.test", "127.0.0.1.test", "169.254.170.20", "[fd00:ec2::230]", ""};
    for (size_t i = 0; i < COUNT_OF(hosts); i++)
        assert_false(aws_host_is_local(hosts[i]));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(loopback_and_the_agents_are_local_with_or_without_a_port),
        cmocka_unit_test(their_lookalikes_are_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
