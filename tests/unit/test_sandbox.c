#include "unit.h"

#include <errno.h>
#include <linux/audit.h>
#include <linux/seccomp.h>
#include <sched.h>
#include <seccomp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include "../../src/sandbox/caps.h"
#include "../../src/sandbox/filter.h"
#include "../../src/sandbox/userdb.h"
#include "tfsup/sandbox.h"

static struct userdb sample_userdb(void)
{
    struct userdb userdb = {0};
    buf_add_text(&userdb.passwd, "# users\n\n"
                                 "root:x:0:0:root:/root:/bin/sh\n"
                                 "+::::::\n"
                                 "+5:x:0:0:::\n"
                                 "blank:x:::::\n"
                                 "short:x\n"
                                 "minus:x:-1:1:::\n"
                                 "wraps:x:4294967296:1:::\n"
                                 "nogid:x:7::::\n"
                                 "alice:x:1000:100:Alice, A.:/home/alice:/bin/sh\n"
                                 "alice:x:0:0:::\n"
                                 "42:x:0:0:::\n"
                                 "3d:x:1002:100:::\n"
                                 " dos:x:1001:100::/home/dos\r\n"
                                 "last:x:1003:100");
    buf_add_text(&userdb.group, "users:x:100:\nvideo:x:44:bob, alice\r\nother:x:45:alice2,malice\nbad:x::alice\n");
    return userdb;
}

TEST(users_resolve_in_every_form)
{
    static const struct {
        const char *text;
        uid_t uid;
        gid_t gid;
    } cases[] = {
        {"alice", 1000, 100}, {"1000", 1000, 100}, {"alice:video", 1000, 44},
        {"alice:7", 1000, 7}, {"5:video", 5, 44},  {"5", 5, 5},
        {"5:0", 5, 0},        {"42", 42, 42},      {"3d", 1002, 100},
        {"dos", 1001, 100},   {"last", 1003, 100}, {"010", 10, 10},
        {"root", 0, 0},       {"7", 7, 7},         {"2147483647", INT32_MAX, INT32_MAX},
    };
    auto_done(userdb_done) struct userdb userdb = sample_userdb();
    struct err err;

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_done(user_done) struct user user = {0};
        assert_int_equal(userdb_resolve_user(&userdb, cases[i].text, &user, &err), 0);
        assert_int_equal(user.uid, cases[i].uid);
        assert_int_equal(user.gid, cases[i].gid);
    }
    auto_done(user_done) struct user dos = userdb_user_of(&userdb, 1001);
    assert_string_equal(dos.home, "/home/dos");
}

TEST(bad_users_and_damaged_entries_are_refused)
{
    static const char *const cases[] = {
        "",           ":",
        "alice:",     ":users",
        "ali",        "-1",
        "+5",         "+",
        "1000x",      "0x10",
        " 0",         "0 ",
        "1:2:3",      "2147483648",
        "4294967296", "5:-1",
        "5:nope",     "blank",
        "short",      "minus",
        "wraps",      "nogid",
        "5:bad",      "# users",
        "root\nbin",  "18446744073709551616",
    };
    auto_done(userdb_done) struct userdb userdb = sample_userdb();

    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        auto_done(user_done) struct user user = {0};
        struct err err;
        if (userdb_resolve_user(&userdb, cases[i], &user, &err) == 0)
            fail_msg("\"%s\" became %u:%u", cases[i], user.uid, user.gid);
        assert_true(err.hint[0]);
    }
}

TEST(membership_needs_the_whole_name)
{
    auto_done(userdb_done) struct userdb userdb = sample_userdb();
    auto_done(gids_done) struct gids gids = {0};
    userdb_add_groups_of(&userdb, "alice", &gids);
    assert_int_equal(gids.count, 1);
    assert_true(gids_has(&gids, 44));
}

TEST(capabilities_parse_in_any_spelling)
{
    uint64_t set;
    struct err err;
    assert_int_equal(caps_parse("IPC_LOCK, cap_sys_nice,Perfmon", &set, &err), 0);
    assert_int_equal(set, 1ULL << 14 | 1ULL << 23 | 1ULL << 38);
    assert_int_equal(caps_parse("none", &set, &err), 0);
    assert_int_equal(set, 0);
    assert_int_equal(caps_parse("none,KILL", &set, &err), -1);
    assert_int_equal(caps_parse("ipc-lock", &set, &err), -1);
    assert_contains(err.hint, "did you mean IPC_LOCK?");
}

TEST(an_error_names_its_option)
{
    static const struct {
        struct sandbox_config config;
        const char *start;
    } cases[] = {
        {{.user = "-1"}, "--user: -1 is not"},
        {{.groups = ","}, "--groups: the list is empty"},
        {{.keep_caps = "ALL"}, "--keep-caps: \"ALL\" is not"},
        {{.allow_syscall = "mount"}, "--allow-syscall: it has no effect"},
        {{.seccomp = true, .allow_syscall = "mount,read"}, "--allow-syscall: tfsup does not deny read"},
        {{.seccomp = true, .allow_syscall = "monut"}, "--allow-syscall: \"monut\" is not"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct err err;
        assert_null(sandbox_new(&cases[i].config, &err));
        assert_contains(err.text, cases[i].start);
        assert_true(err.hint[0]);
    }
}

/* Runs a filter as the kernel would, for calls that no test can make. Returns the error's number, or 0 for allow. */
static int verdict(const struct program *program, struct seccomp_data call)
{
    uint32_t value = 0;
    for (size_t at = 0; at < program->length; at++) {
        const struct sock_filter *step = &program->code[at];
        switch (step->code) {
        case BPF_LD | BPF_W | BPF_ABS:
            memcpy(&value, (const char *)&call + step->k, sizeof value);
            break;
        case BPF_ALU | BPF_AND | BPF_K:
            value &= step->k;
            break;
        case BPF_JMP | BPF_JA:
            at += step->k;
            break;
        case BPF_JMP | BPF_JEQ | BPF_K:
            at += value == step->k ? step->jt : step->jf;
            break;
        case BPF_JMP | BPF_JGT | BPF_K:
            at += value > step->k ? step->jt : step->jf;
            break;
        case BPF_JMP | BPF_JGE | BPF_K:
            at += value >= step->k ? step->jt : step->jf;
            break;
        case BPF_RET | BPF_K:
            assert_true(step->k == SECCOMP_RET_ALLOW || (step->k & SECCOMP_RET_ACTION_FULL) == SECCOMP_RET_ERRNO);
            return (int)(step->k & SECCOMP_RET_DATA);
        default:
            fail_msg("unknown instruction %#x", step->code);
        }
    }
    fail_msg("the program runs past its end");
    return -1;
}

static int native_verdict(const struct program *program, int number, uint64_t first, uint64_t second)
{
    return verdict(program,
                   (struct seccomp_data){.nr = number, .arch = seccomp_arch_native(), .args = {first, second}});
}

static bool is_listed(int number)
{
    auto_free char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, number);
    struct err err;
    return name && rules_check_denied(name, &err) == 0;
}

enum { CALL_NUMBERS = 1024 };

/* Arguments that trip the rules which look at them. */
static int worst_verdict(const struct program *program, int number)
{
    return native_verdict(program, number, number == SYS_socket ? AF_ALG : CLONE_NEWUSER, TIOCSTI);
}

TEST(the_built_in_filter_denies_the_list_and_nothing_else)
{
    struct err err;
    auto_free struct program *program = filter_new(NULL, &err);

    for (int number = 0; number < CALL_NUMBERS; number++)
        assert_int_equal(worst_verdict(program, number) != 0, is_listed(number));
    assert_int_equal(native_verdict(program, SYS_clone, CLONE_VM | CLONE_VFORK | SIGCHLD, 0), 0);
    assert_int_equal(native_verdict(program, SYS_ioctl, 0, 1ULL << 32 | TIOCSTI), EPERM);
    assert_int_equal(native_verdict(program, SYS_ioctl, 0, 1U << 31 | TIOCSTI), 0);
    assert_int_equal(verdict(program, (struct seccomp_data){.nr = SYS_getpid, .arch = AUDIT_ARCH_ARM}), ENOSYS);
}

/* Each override gives the search tree another shape. */
TEST(an_override_opens_just_its_own_call)
{
    struct err err;
    auto_free struct program *full = filter_new(NULL, &err);

    for (int opened = 0; opened < CALL_NUMBERS; opened++) {
        if (!is_listed(opened))
            continue;
        auto_free char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, opened);
        auto_free struct program *program = filter_new(name, &err);
        assert_non_null(program);
        for (int number = 0; number < CALL_NUMBERS; number++)
            assert_int_equal(worst_verdict(program, number), number == opened ? 0 : worst_verdict(full, number));
    }
}

TEST(overrides_add_up_until_nothing_is_denied)
{
    auto_done(buf_done) struct buf list = {0};
    struct err err;
    auto_free struct program *full = filter_new(NULL, &err);

    for (int last = 0; last < CALL_NUMBERS; last++) {
        if (!is_listed(last))
            continue;
        auto_free char *name = seccomp_syscall_resolve_num_arch(SCMP_ARCH_NATIVE, last);
        buf_format(&list, "%s,", name);
        auto_free struct program *program = filter_new(list.data, &err);
        assert_non_null(program);
        for (int number = 0; number < CALL_NUMBERS; number++)
            assert_int_equal(worst_verdict(program, number), number <= last ? 0 : worst_verdict(full, number));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(users_resolve_in_every_form),
        cmocka_unit_test(bad_users_and_damaged_entries_are_refused),
        cmocka_unit_test(membership_needs_the_whole_name),
        cmocka_unit_test(capabilities_parse_in_any_spelling),
        cmocka_unit_test(an_error_names_its_option),
        cmocka_unit_test(the_built_in_filter_denies_the_list_and_nothing_else),
        cmocka_unit_test(an_override_opens_just_its_own_call),
        cmocka_unit_test(overrides_add_up_until_nothing_is_denied),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
