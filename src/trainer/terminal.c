/* Job control. The trainer has a process group of its own, so a shell only knows ours, and we stand in for it. */
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <unistd.h>

#include "parts.h"
#include "tfsup/base/text.h"

/* The standard descriptor of our terminal, if that group is its foreground; else -1. */
static int terminal_held_by(pid_t group)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        pid_t foreground = tcgetpgrp(fd);
        if (foreground >= 0)
            return foreground == group ? fd : -1;
    }
    return -1;
}

/* A terminal is only ours to give while we are its foreground. */
int terminal_to_give(const struct trainer *trainer)
{
    return trainer->wants_terminal ? terminal_held_by(getpgrp()) : -1;
}

static bool give(struct trainer *trainer)
{
    int fd = trainer->pid ? terminal_to_give(trainer) : -1;
    return fd >= 0 && tcsetpgrp(fd, trainer->family->group) == 0;
}

bool terminal_is_lent(const struct trainer *trainer)
{
    return terminal_held_by(trainer->family->group) >= 0;
}

bool terminal_take_back(const struct trainer *trainer)
{
    int fd = terminal_held_by(trainer->family->group);
    return fd >= 0 && tcsetpgrp(fd, getpgrp()) == 0;
}

static bool has_job_control(void)
{
    auto_close int terminal = getpid() == 1 ? -1 : open("/dev/tty", O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    return terminal >= 0;
}

struct outsiders {
    const struct trainer *trainer;
    int signal;
};

/* Such as a launcher's workers, which the terminal's signal has missed. */
static void signal_outsider(void *context, pid_t pid, pid_t group)
{
    const struct outsiders *outsiders = context;
    if (!outsiders->trainer->pid || group != outsiders->trainer->family->group)
        kill(pid, outsiders->signal);
}

/* Not with SIGSTOP: the kernel drops this signal where no shell is left to continue us. */
static void suspend(const struct trainer *trainer, pid_t whom, int signal)
{
    sigset_t one;
    sigemptyset(&one);
    sigaddset(&one, signal);
    family_visit(trainer->family, signal_outsider, &(struct outsiders){trainer, SIGSTOP});
    kill(whom, signal);
    sigprocmask(SIG_UNBLOCK, &one, NULL);
    sigprocmask(SIG_BLOCK, &one, NULL);
    family_visit(trainer->family, signal_outsider, &(struct outsiders){trainer, SIGCONT});
}

bool trainer_suspended(struct trainer *trainer, int signal)
{
    bool needs_terminal = signal == SIGTTIN || signal == SIGTTOU;
    trainer->wants_terminal |= needs_terminal;
    if (needs_terminal && give(trainer)) {
        kill(-trainer->family->group, SIGCONT);
        return true;
    }
    if (signal == SIGSTOP || !has_job_control())
        return false;
    /* The shell's job may be a script or a pipeline around us, which the terminal would have suspended too. */
    bool by_terminal = needs_terminal || terminal_held_by(trainer->family->group) >= 0;
    suspend(trainer, by_terminal ? 0 : getpid(), signal);

    sigset_t pending;
    return sigpending(&pending) == 0 && sigismember(&pending, SIGCONT);
}

bool trainer_control_job(struct trainer *trainer, int signal)
{
    if ((signal != SIGTSTP && signal != SIGCONT) || !has_job_control())
        return false;
    if (signal == SIGCONT)
        give(trainer);
    if (trainer->pid)
        kill(-trainer->family->group, signal);
    else if (signal == SIGTSTP)
        suspend(trainer, getpid(), signal);
    return true;
}

/* Nothing is read, since the pipe's own reader may live on. So this lasts for as much output as a pipe holds. */
void trainer_hold_pipes(void)
{
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++) {
        char path[32], target[32] = "";
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        if (readlink(path, target, sizeof target - 1) > 0 && text_after(target, "pipe:["))
            open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    }
}
