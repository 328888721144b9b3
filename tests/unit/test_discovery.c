/* Every host here is numeric or never looked up, so nothing asks DNS. */
#include "unit.h"

#include <pthread.h>

#include "../../src/discovery/hostfile.h"
#include "../../src/discovery/hostlist.h"
#include "tfsup/base/limits.h"
#include "tfsup/discovery.h"

static void assert_entries(const struct entries *entries, const char *expected)
{
    auto_buf struct buf text = {0};
    for (size_t i = 0; i < entries->count; i++) {
        const struct endpoint *entry = &entries->items[i];
        buf_format(&text, "%s%s", i ? " " : "",
                   entry->port ? endpoint_format(entry->host, entry->port).text : entry->host);
    }
    assert_string_equal(buf_text(&text), expected);
}

TEST(lists_and_ranges_expand_as_written)
{
    static const char *const cases[][2] = {
        {"a:2222, b [::1]:2223", "a:2222 b [::1]:2223"},
        {"\n c;b\t,,a.\r\n", "c b a."},
        {"[::1],[fd00::2],fd00::3", "::1 fd00::2 fd00::3"},
        {"node[01-03,07]", "node01 node02 node03 node07"},
        {"n[08-11],m", "n08 n09 n10 n11 m"},
        {"n[1-003]", "n1 n2 n3"},
        {"n[3, 1,2]", "n3 n1 n2"},
        {"n[9-10]", "n9 n10"},
        {"r[1-2]n[1-2]", "r1n1 r1n2 r2n1 r2n2"},
        {"worker-[0-1].svc:8000", "worker-0.svc:8000 worker-1.svc:8000"},
        {"10.0.0.[1-2]", "10.0.0.1 10.0.0.2"},
        {"[1-2]a:5", "1a:5 2a:5"},
        {"[::1]:[2222-2223]", "[::1]:2222 [::1]:2223"},
    };
    struct err err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_entries struct entries entries = {0};
        assert_int_equal(hostlist_expand(cases[i][0], &entries, &err), 0);
        assert_entries(&entries, cases[i][1]);
    }
}

TEST(bad_lists_are_named)
{
    static const char *const cases[][2] = {
        {"n[3-1]", "bad range"},
        {"n[a-c]", "bad range"},
        {"n[]", "bad range"},
        {"n[1,]", "bad range"},
        {"n[1-2", "bad range"},
        {"n[[1]]", "bad range"},
        {"n[1-99999999999999999999]", "bad range"},
        {"n1]", "not a host"},
        {"[::1", "not a host"},
        {":2222", "not a host"},
        {"a 2222", "not a host"},
        {"10.0.0.256", "not a host"},
        {"grpc://a:1", "not a host"},
        {"a:0", "bad port"},
        {"a:65536", "bad port"},
        {"a234567890123456789012345678901234567890123456789012345678901234", "not a host"},
        {"n[0-4096]", "limit of 4096"},
        {"n[0-999999999999999999]", "limit of 4096"},
        {"a[0-99]b[0-99]c[0-99]d[0-99]e[0-99]f[0-99]g[0-99]", "limit of 4096"},
    };
    struct err err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_entries struct entries entries = {0};
        assert_int_equal(hostlist_expand(cases[i][0], &entries, &err), -1);
        assert_contains(err.text, cases[i][1]);
        assert_true(*err.hint);
    }
}

TEST(endless_brackets_are_refused)
{
    auto_entries struct entries entries = {0};
    auto_buf struct buf list = {0};
    struct err err;

    for (int i = 0; i < 100000; i++)
        buf_add_text(&list, "[1]");
    assert_int_equal(hostlist_expand(list.data, &entries, &err), -1);
    assert_contains(err.text, "longer than DNS allows");
}

static int parse_host_file(const char *bytes, size_t length, struct entries *entries, struct err *err)
{
    auto_buf struct buf file = {0};
    buf_add(&file, bytes, length);
    return hostfile_parse(&file, entries, err);
}

TEST(random_text_gives_only_valid_entries)
{
    static const char alphabet[] = "[[]]--,,::0129ab. #=\n\0\xff";
    uint32_t seed = 1;
    size_t checked = 0;
    struct err err;

    for (int round = 0; round < 50000; round++) {
        auto_entries struct entries entries = {0};
        char bytes[10];
        size_t length = (size_t)round % sizeof bytes;
        for (size_t i = 0; i < length; i++) {
            seed = seed * 1664525 + 1013904223;
            bytes[i] = alphabet[(seed >> 16) % (sizeof alphabet - 1)];
        }
        parse_host_file(bytes, length, &entries, &err);
        for (size_t i = 0; i < entries.count; i++, checked++) {
            struct endpoint again;
            assert_int_equal(entry_parse(endpoint_format(entries.items[i].host, 1).text, &again, &err), 0);
            assert_string_equal(again.host, entries.items[i].host);
        }
    }
    assert_true(checked > 1000);
}

#define BYTES(text)                                                                                                    \
    {                                                                                                                  \
        text, sizeof(text) - 1                                                                                         \
    }

TEST(host_files_read_as_people_save_them)
{
    static const struct {
        const char *bytes;
        size_t length;
    } files[] = {
        BYTES("a\nb:2\n"),
        BYTES("a\r\n\r\nb:2"),
        BYTES("a\rb:2\r"),
        BYTES("\xef\xbb\xbf"
              "a\xc2\xa0\nb:2\n"),
        BYTES("# caf\xe9 [\n\ta\tslots=2 max_slots=20 # one\nb:2 slots = 4#two"),
        BYTES("\xff\xfe"
              "a\0\r\0\n\0b\0:\0"
              "2\0"),
        BYTES("\xfe\xff\0a\0\n\0b\0:\0"
              "2"),
        BYTES("a\xa0\n\u2003\u200b\u3000b:2\u202f\n"),
    };
    struct err err;

    for (size_t i = 0; i < COUNT_OF(files); i++) {
        auto_entries struct entries entries = {0};
        assert_int_equal(parse_host_file(files[i].bytes, files[i].length, &entries, &err), 0);
        assert_entries(&entries, "a b:2");
    }
}

TEST(host_file_faults_name_their_line)
{
    auto_entries struct entries entries = {0};
    static const char typo[] = "a\r\n\r\nb slot=2\r\n", binary[] = "ab\ncd\0ef\n", unmarked[] = "a\0,\0b\0";
    struct err err;

    assert_int_equal(parse_host_file(typo, sizeof typo - 1, &entries, &err), -1);
    assert_contains(err.text, "line 3: \"slot=2\"");
    assert_int_equal(parse_host_file(binary, sizeof binary - 1, &entries, &err), -1);
    assert_contains(err.text, "not text");
    assert_int_equal(parse_host_file(unmarked, sizeof unmarked - 1, &entries, &err), -1);
    assert_contains(err.text, "UTF-16 without a byte order mark");
}

static const struct discovery_config unset = {
    .counts = {-1, -1, -1, -1}, .role = -1, .index = -1, .rank = -1, .port = 2222};

TEST(an_empty_tf_config_is_unset)
{
    struct discovery_config config = unset;
    config.tf_config = "";
    assert_false(discovery_wanted(&config));
    config.index = 0;
    assert_true(discovery_wanted(&config));
}

struct outcome {
    struct discovery *discovery;
    struct cluster cluster;
    enum discovery_result result;
};

static void *look_in_thread(void *data)
{
    struct outcome *outcome = data;
    struct err err;
    outcome->result = discovery_look(outcome->discovery, &outcome->cluster, &err);
    return NULL;
}

TEST(threads_look_side_by_side_and_get_addresses)
{
    struct discovery_config config = unset;
    struct outcome outcomes[2] = {0};
    pthread_t threads[2];
    struct err err;

    config.hosts = "127.0.[0-15].[0-255]";
    config.counts[ROLE_PS] = 96;
    config.rank = LIMIT_TASKS - 1;
    struct discovery *discovery = discovery_new(&config, &err);
    assert_non_null(discovery);
    for (size_t i = 0; i < 2; i++) {
        outcomes[i].discovery = discovery;
        assert_int_equal(pthread_create(&threads[i], NULL, look_in_thread, &outcomes[i]), 0);
    }
    for (size_t i = 0; i < 2; i++) {
        struct cluster *cluster = &outcomes[i].cluster;
        pthread_join(threads[i], NULL);
        assert_int_equal(outcomes[i].result, DISCOVERY_FOUND);
        const struct task *self = &cluster->tasks[cluster->self];
        assert_string_equal(task_name(self->role, self->index).text, "ps-95");
        assert_string_equal(self->addresses.items[0], "127.0.15.255");
        cluster_done(cluster);
    }

    auto_strlist struct strlist addresses = {0};
    assert_int_equal(discovery_resolve_host(discovery, "0:0::1", &addresses, &err), 0);
    assert_string_equal(addresses.items[0], "::1");
    discovery_free(discovery);
}

TEST(loopback_is_local_and_a_name_is_no_address)
{
    assert_true(discovery_is_local("127.0.0.9"));
    assert_true(discovery_is_local("::1"));
    assert_true(discovery_is_local("::ffff:127.0.0.1"));
    assert_false(discovery_is_local("203.0.113.7"));
    assert_false(discovery_is_local("127.example"));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(lists_and_ranges_expand_as_written),
        cmocka_unit_test(bad_lists_are_named),
        cmocka_unit_test(endless_brackets_are_refused),
        cmocka_unit_test(random_text_gives_only_valid_entries),
        cmocka_unit_test(host_files_read_as_people_save_them),
        cmocka_unit_test(host_file_faults_name_their_line),
        cmocka_unit_test(an_empty_tf_config_is_unset),
        cmocka_unit_test(threads_look_side_by_side_and_get_addresses),
        cmocka_unit_test(loopback_is_local_and_a_name_is_no_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
