/* The waits outside the loop, each for one child. */
#include <sys/wait.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/exit.h"
#include "tfsup/init.h"

enum { WARN_AFTER_MS = 3000, PATIENCE_MS = 120000 };

/* Returns the child's exit code, 128 + a signal of `stops`, or -1 at the deadline. Takes the signals of `taken`. */
static int await(pid_t pid, int64_t deadline_ms, const sigset_t *taken, const sigset_t *stops)
{
    for (int status = 0;;) {
        if (waitpid(pid, &status, WNOHANG) != 0)
            return process_exit_code(status);
        int left_ms = clock_timeout(deadline_ms);
        int received = sigtimedwait(taken, NULL, &(struct timespec){left_ms / 1000, left_ms % 1000 * 1000000L});
        if (received > 0 && stops && sigismember(stops, received)) {
            kill(pid, SIGKILL);
            return EXIT_SIGNAL_BASE + received;
        }
        if (!left_ms)
            return -1;
    }
}

bool child_await(pid_t pid, int64_t deadline_ms)
{
    sigset_t child;
    sigemptyset(&child);
    sigaddset(&child, SIGCHLD);
    return await(pid, deadline_ms, &child, NULL) >= 0;
}

int child_run(const sigset_t *stop_signals, const char *what, int (*work)(const void *context), const void *context)
{
    int64_t began_ms = clock_now_ms();
    pid_t pid = process_fork();
    if (pid == 0)
        process_exit(work(context));
    if (pid < 0) {
        struct err err;
        err_sys(&err, "fork");
        return fail_with(EXIT_SETUP, &err);
    }

    sigset_t all;
    sigfillset(&all);
    int code = await(pid, began_ms + WARN_AFTER_MS, &all, stop_signals);
    if (code >= 0)
        return code;
    log_warn("still trying to %s; a mount may not be answering", what);
    code = await(pid, began_ms + PATIENCE_MS, &all, stop_signals);
    if (code >= 0)
        return code;
    log_error("could not %s within %s: a mount does not answer", what, duration_phrase(PATIENCE_MS).text);
    kill(pid, SIGKILL);
    return EXIT_SETUP;
}

void child_try(int64_t patience_ms, int (*work)(const void *context), const void *context)
{
    pid_t pid = process_fork();
    if (pid == 0)
        process_exit(work(context));
    if (pid > 0 && !child_await(pid, clock_now_ms() + patience_ms))
        kill(pid, SIGKILL);
}
