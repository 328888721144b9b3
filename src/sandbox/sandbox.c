#include "tfsup/sandbox.h"

#include <errno.h>
#include <linux/magic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/vfs.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "account.h"
#include "caps.h"
#include "devices.h"
#include "filter.h"
#include "tfsup/base/log.h"

struct sandbox {
    struct account account;
    bool reduces_caps;
    uint64_t kept_caps;
    struct program *filter; /* NULL when it is off */
};

int sandbox_check_installation(struct err *err)
{
    /* Security modules set this flag too, so it only says when to look closer. */
    if (!getauxval(AT_SECURE))
        return 0;
    if (getuid() == geteuid() && getgid() == getegid() &&
        getxattr("/proc/self/exe", "security.capability", NULL, 0) < 0)
        return 0;
    err_set(err, "tfsup is installed setuid, setgid or with file capabilities, and would hand that to any caller");
    return err_hint(err, "remove them with chmod ug-s or setcap -r; to change user, start tfsup as root with --user");
}

static int configure(struct sandbox *sandbox, const struct sandbox_config *config, struct err *err)
{
    if (account_resolve(&sandbox->account, config->user, config->groups, err) < 0)
        return -1;

    sandbox->reduces_caps = config->keep_caps || (config->user && sandbox->account.user.uid != 0);
    if (config->keep_caps &&
        (caps_parse(config->keep_caps, &sandbox->kept_caps, err) < 0 || caps_check_held(sandbox->kept_caps, err) < 0))
        return err_wrap(err, "--keep-caps");

    if (config->allow_syscall && !config->seccomp) {
        err_set(err, "--allow-syscall: it has no effect with --seccomp off");
        return err_hint(err, "leave one of the two out");
    }
    if (config->seccomp && !(sandbox->filter = filter_new(config->allow_syscall, err)))
        return err_wrap(err, "--allow-syscall");
    return 0;
}

struct sandbox *sandbox_new(const struct sandbox_config *config, struct err *err)
{
    struct sandbox *sandbox = mem_alloc(1, sizeof *sandbox);
    if (configure(sandbox, config, err) == 0)
        return sandbox;
    sandbox_free(sandbox);
    return NULL;
}

void sandbox_free(struct sandbox *sandbox)
{
    if (!sandbox)
        return;
    account_done(&sandbox->account);
    free(sandbox->filter);
    free(sandbox);
}

void sandbox_owner(const struct sandbox *sandbox, uid_t *uid, gid_t *gid)
{
    bool changes = sandbox->account.changes_uid || sandbox->account.changes_gid;
    *uid = changes ? sandbox->account.user.uid : (uid_t)-1;
    *gid = changes ? sandbox->account.user.gid : (gid_t)-1;
}

static void raise_memlock(void)
{
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) == 0 && limit.rlim_cur < limit.rlim_max)
        setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}

/*
 * Opening /dev/stdout checks the owner of what is behind it. Pipes, and the terminal that a container's runtime made
 * for its PID 1, end with this run; files and a person's own terminal do not, and keep their owner.
 */
static void hand_over_stdio(uid_t uid)
{
    bool owns_terminal = getpid() == 1 && getsid(0) == 1;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        struct statfs info;
        if (fstatfs(fd, &info) < 0)
            continue;
        bool ours = info.f_type == PIPEFS_MAGIC || (info.f_type == DEVPTS_SUPER_MAGIC && owns_terminal);
        if (ours && fchown(fd, uid, (gid_t)-1) < 0)
            log_debug("descriptor %d keeps its owner: %s", fd, strerror(errno));
    }
}

static int change_account(const struct sandbox *sandbox, struct err *err)
{
    const struct account *account = &sandbox->account;
    int death_signal = 0;

    prctl(PR_GET_PDEATHSIG, &death_signal, 0, 0, 0);
    if (account->changes_uid)
        hand_over_stdio(account->user.uid);
    if (sandbox->reduces_caps && caps_prepare(sandbox->kept_caps, err) < 0)
        return -1;
    if (account_assume(account, err) < 0)
        return -1;
    if (sandbox->reduces_caps && caps_reduce(sandbox->kept_caps, err) < 0)
        return -1;
    /* A change of ids clears it. */
    if (death_signal && prctl(PR_SET_PDEATHSIG, (unsigned long)death_signal, 0, 0, 0) < 0)
        return err_sys(err, "restore the parent-death signal");
    return 0;
}

int sandbox_drop(const struct sandbox *sandbox, struct err *err)
{
    raise_memlock();
    if (sandbox->account.changes_groups || sandbox->reduces_caps) {
        if (change_account(sandbox, err) < 0)
            return err_wrap(err, "cannot drop privileges");
        devices_warn_of_unusable();
    }
    devices_warn_of_low_memlock();
    /* The trainer shares our uid, and could otherwise read the stores' secrets from our memory. */
    if (prctl(PR_SET_DUMPABLE, 0, 0, 0, 0) < 0)
        return err_sys(err, "hide the supervisor's memory");
    return 0;
}

void sandbox_environment(const struct sandbox *sandbox, struct strlist *env)
{
    account_environment(&sandbox->account, env);
}

static int forbid_new_privileges(struct err *err)
{
    return prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) < 0 ? err_sys(err, "set no_new_privs") : 0;
}

int sandbox_confine(const struct sandbox *sandbox, struct err *err)
{
    /* With nothing dropped and no filter, sudo keeps working. */
    if ((sandbox->filter || sandbox->reduces_caps) && forbid_new_privileges(err) < 0)
        return -1;
    return sandbox->filter ? filter_load(sandbox->filter, err) : 0;
}

void sandbox_enter_helper(const struct sandbox *sandbox)
{
    struct err err;
    if (sandbox->reduces_caps && (forbid_new_privileges(&err) < 0 || caps_reduce(0, &err) < 0))
        log_err(LOG_LEVEL_WARN, &err);
}
