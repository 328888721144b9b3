/*
 * The helper that a sidecar runs under.
 *
 *     running --its first process ends--> ending the rest --> pausing --> running
 *
 * A stop, or the supervisor's end, cuts the running or the pause short, and nothing starts after it. A start comes only
 * once all of the last one's processes are gone.
 */
#include <assert.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "parts.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/exit.h"

enum { FIRST_PAUSE_MS = 1000, LONGEST_PAUSE_MS = 30000, STEADY_MS = 60000 };

struct keeper {
    struct channel *supervisor;
    int signals;
    struct family family;
    pid_t pid; /* the command's first process; 0 once it is reaped */
    int code;
    bool stopped;
    int64_t patience_ms;
};

static void reap(struct keeper *keeper)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == keeper->pid) {
            keeper->pid = 0;
            keeper->code = process_exit_code(status);
        }
    }
}

/* A supervisor that is gone has stopped us too, with no patience. */
static void wait_and_serve(struct keeper *keeper, int64_t deadline_ms)
{
    struct channel *supervisor = keeper->supervisor;
    struct pollfd ready[] = {
        {.fd = keeper->signals, .events = POLLIN},
        {.fd = supervisor->closed ? -1 : supervisor->fd, .events = channel_events(supervisor)},
        {.fd = log_pending() ? STDERR_FILENO : -1, .events = POLLOUT},
    };
    poll(ready, COUNT_OF(ready), clock_timeout(deadline_ms));
    log_flush(0);

    struct signalfd_siginfo signal;
    if (read(keeper->signals, &signal, sizeof signal) > 0)
        reap(keeper);
    channel_pump(supervisor);
    for (struct message message; channel_take(supervisor, &message);) {
        keeper->stopped = true;
        keeper->patience_ms = wire_u32(&message.body);
    }
    keeper->stopped |= supervisor->closed;
}

static void report_group(struct keeper *keeper, pid_t group)
{
    auto_buf struct buf body = {0};
    wire_put_u32(&body, (uint32_t)group);
    channel_send(keeper->supervisor, KEEPER_GROUP, &body);
}

static void terminate_one(void *context, pid_t pid, pid_t group)
{
    (void)context, (void)group;
    kill(pid, SIGTERM);
    kill(pid, SIGCONT);
}

/* What is left of one start would hold the port that the next one needs. */
static void end_processes(struct keeper *keeper)
{
    int64_t deadline_ms = clock_now_ms() + keeper->patience_ms;
    size_t left = family_visit(&keeper->family, terminate_one, NULL);
    while (left && clock_now_ms() < deadline_ms) {
        wait_and_serve(keeper, deadline_ms);
        left = family_visit(&keeper->family, NULL, NULL);
    }
    family_end(&keeper->family);
    report_group(keeper, 0);
}

static void run_once(struct keeper *keeper, const struct exec *exec, const char *title)
{
    assert(!keeper->stopped);
    pid_t pid = process_fork();
    if (pid == 0)
        exec_command(exec, 0, -1, title);
    keeper->code = EXIT_SETUP;
    if (pid < 0)
        return;
    setpgid(pid, pid);
    keeper->pid = keeper->family.group = pid;
    report_group(keeper, pid);
    while (keeper->pid && !keeper->stopped)
        wait_and_serve(keeper, CLOCK_NEVER);
    end_processes(keeper);
}

/* The input and the terminal are the trainer's. Where there is no /dev/null, an ended pipe reads the same. */
static int set_apart(struct keeper *keeper, struct err *err)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    keeper->signals = signalfd(-1, &child, SFD_NONBLOCK | SFD_CLOEXEC);
    int input[2] = {open("/dev/null", O_RDONLY | O_CLOEXEC), -1};
    if (keeper->signals < 0 || (input[0] < 0 && pipe2(input, O_CLOEXEC) < 0) || dup2(input[0], STDIN_FILENO) < 0)
        return err_sys(err, "open its descriptors");
    fd_close(&input[0]);
    fd_close(&input[1]);

    setsid();
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    prctl(PR_SET_PDEATHSIG, 0); /* we outlive a killed supervisor, to end the command's processes */
    return 0;
}

int keeper_serve(const struct exec *exec, const char *title, const char *if_missing, struct channel *supervisor)
{
    struct keeper keeper = {.supervisor = supervisor};
    struct err err;
    if (set_apart(&keeper, &err) < 0) {
        log_warn("%s: %s", title, err.text);
        return EXIT_SETUP;
    }

    for (unsigned quick_ends = 0; !keeper.stopped;) {
        int64_t began_ms = clock_now_ms(), again_ms = CLOCK_NEVER;
        run_once(&keeper, exec, title);
        if (keeper.stopped)
            break;
        if (if_missing && keeper.code == EXIT_NOT_FOUND) {
            err_set(&err, "%s is not installed; training goes on without it", title);
            err_hint(&err, "%s", if_missing);
            log_err(LOG_LEVEL_WARN, &err);
        } else {
            if (clock_now_ms() - began_ms >= STEADY_MS)
                quick_ends = 0;
            int64_t pause_ms = clock_doubled(FIRST_PAUSE_MS, quick_ends++, LONGEST_PAUSE_MS);
            again_ms = clock_now_ms() + pause_ms;
            log_warn("%s exited %d; starting it again in %s", title, keeper.code, duration_phrase(pause_ms).text);
        }
        while (!keeper.stopped && clock_now_ms() < again_ms)
            wait_and_serve(&keeper, again_ms);
    }
    return 0;
}
