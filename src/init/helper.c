/* PID 1's side of a helper: starting it, listening to it, and noticing that it is gone. */
#include <assert.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"
#include "tfsup/base/mem.h"
#include "tfsup/base/signal_name.h"
#include "tfsup/init.h"

/* A helper that is started again by itself, and that dies at once, must not make us spin. */
enum { RESTART_PAUSE_MS = 200 };
enum { REPRIEVE_MS = 5000 };

void helper_stop(struct helper *helper)
{
    if (helper->pid && !helper->ended)
        kill(helper->pid, SIGKILL);
    channel_done(&helper->channel);
    helper->pid = 0;
    helper->ended = helper->ready = false;
    helper->deadline_ms = CLOCK_NEVER;
}

bool helper_await(struct helper *helper, int64_t deadline_ms)
{
    bool ended = !helper->pid || helper->ended || child_await(helper->pid, deadline_ms);
    helper->ended = ended;
    helper_stop(helper);
    return ended;
}

PRINTF_LIKE(2, 3) static void lose(struct helper *helper, const char *format, ...)
{
    char how[128];
    va_list args;
    va_start(args, format);
    vsnprintf(how, sizeof how, format, args);
    va_end(args);

    helper_stop(helper);
    if (helper->kind->on_lost)
        helper->kind->on_lost(helper, how);
    else
        log_warn("the %s helper %s", helper->kind->name, how);
}

/* It keeps our working directory, where a relative host file or CA bundle is. */
static int become_helper(const struct init *init, struct helper *helper, int fd)
{
    char name[16];
    snprintf(name, sizeof name, "tfsup-%s", helper->kind->name);
    prctl(PR_SET_NAME, name);
    auto_free int *keep = mem_alloc(3 + helper->end_count, sizeof *keep);
    memcpy(keep, (const int[]){fd, helper->listener, helper->watchdog}, 3 * sizeof *keep);
    for (size_t i = 0; i < helper->end_count; i++)
        keep[3 + i] = helper->ends[i];
    process_close_others(keep, 3 + helper->end_count);
    if (!helper->kind->starts_commands)
        init->enter_helper(helper);

    struct channel supervisor;
    channel_init(&supervisor, fd);
    return helper->kind->main(helper, &supervisor);
}

void helper_start(struct init *init, struct helper *helper)
{
    if (helper->pid)
        return;
    assert(helper->channel.fd < 0);
    helper->not_before_ms = clock_now_ms() + RESTART_PAUSE_MS;
    helper->restarts = helper->ready = false;

    int ends[2] = {-1, -1};
    pid_t pid = socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) < 0 ? -1 : process_fork();
    if (pid == 0)
        process_exit(become_helper(init, helper, ends[1]));
    fd_close(&ends[1]);
    if (pid < 0) {
        fd_close(&ends[0]);
        lose(helper, "could not be started: %s", strerror(errno));
        return;
    }
    helper->pid = pid;
    family_exclude(&init->family, pid);
    channel_init(&helper->channel, ends[0]);
}

bool helper_serve(struct init *init, struct helper *helper, int64_t now_ms)
{
    struct message message;
    if (!helper->pid) {
        bool due = helper->ready || (helper->restarts && now_ms >= helper->not_before_ms);
        if (due)
            helper_start(init, helper);
        return due;
    }
    if (helper->ready)
        channel_pump(&helper->channel);
    helper->ready = false;

    if (channel_take(&helper->channel, &message)) {
        if (!helper->kind->on_message(helper, &message))
            lose(helper, "sent a malformed message");
    } else if (helper->ended && WIFSIGNALED(helper->status)) {
        lose(helper, "died of %s", signal_name(WTERMSIG(helper->status)).text);
    } else if (helper->ended) {
        lose(helper, "exited with code %d", WEXITSTATUS(helper->status));
    } else if (now_ms >= helper->deadline_ms && helper->deadline_ms == helper->reprieve_ms) {
        lose(helper, "has stopped answering");
    } else {
        if (helper->channel.closed)
            kill(helper->pid, SIGKILL);    /* it is of no more use; reaping it tells how it ended */
        if (now_ms >= helper->deadline_ms) /* if the whole task was suspended, the helper has only just woken too */
            helper->deadline_ms = helper->reprieve_ms = now_ms + REPRIEVE_MS;
        return false;
    }
    return true;
}
