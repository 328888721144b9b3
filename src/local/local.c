/*
 * Plays the platform's part: passes signals on, and ends a job that waits for a task which nobody will replace.
 *
 *   running   Every task has been started, and none that the job needs has ended.
 *   settling  One has (`stop_at_ms` is set), and the others get a moment to end by themselves.
 *   stopping  The tasks have had the stop signal, which they get once.
 *
 * The job never goes back, and is over in any state once `running`, the number of tasks with a pid, is 0.
 */
#include <assert.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <sys/wait.h>
#include <unistd.h>

#include "job.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/exit.h"
#include "tfsup/base/signal_name.h"
#include "tfsup/init.h"

/* When a job ends by itself its tasks exit one after another, and should not be disturbed in that. */
enum { SETTLE_MS = 2000 };

static void signal_tasks(const struct job *job, int signal)
{
    for (uint32_t rank = 0; rank < job->cluster.count; rank++)
        if (job->tasks[rank].pid)
            kill(job->tasks[rank].pid, signal);
}

static void stop(struct job *job, const char *why)
{
    job->stop_at_ms = CLOCK_NEVER;
    if (job->stopping || !job->running)
        return;
    job->stopping = true;
    log_info("stopping all tasks: %s", why);
    signal_tasks(job, job_stop_signal(job));
    signal_tasks(job, SIGCONT);
}

static void note_failure(struct job *job, int code)
{
    if (job->first_failure < 0)
        job->first_failure = code;
}

/* Whether the gang goes on without this task. */
static bool is_dispensable(const struct job *job, uint32_t rank)
{
    enum role role = job->cluster.tasks[rank].role;
    return rank > 0 && (role == ROLE_EVALUATOR || (role == ROLE_WORKER && job->config->counts[ROLE_PS]));
}

static void note_exit(struct job *job, uint32_t rank, int status)
{
    const struct lifecycle_config *lifecycle = job->config->lifecycle;
    struct local_task *task = &job->tasks[rank];
    bool died = WIFSIGNALED(status);
    int code = died ? lifecycle_exit_code(lifecycle, EXIT_PEER_LOST) : WEXITSTATUS(status);

    assert(task->pid > 0 && job->running > 0);
    guard_release(&job->guard, task->pid);
    task->pid = 0;
    job->running--;
    job->has_orphans |= died;
    if (died)
        log_error("the supervisor of %s died of %s", task->name.text, signal_name(WTERMSIG(status)).text);
    if (rank == 0)
        job->leader_code = code;

    bool never_started = code == lifecycle_exit_code(lifecycle, EXIT_SETUP);
    if (!died && !never_started && is_dispensable(job, rank))
        return;
    if (code)
        note_failure(job, code);
    if ((code || died || rank == 0) && !job->stopping)
        job->stop_at_ms = clock_earlier(job->stop_at_ms, clock_now_ms() + SETTLE_MS);
}

static void reap(struct job *job)
{
    int status;
    for (pid_t pid; (pid = waitpid(-1, &status, WNOHANG)) > 0;) {
        if (pid == job->guard.pid)
            job->guard.pid = 0;
        for (uint32_t rank = 0; rank < job->cluster.count; rank++)
            if (job->tasks[rank].pid == pid)
                note_exit(job, rank, status);
    }
}

static bool is_ignored(int signal)
{
    struct sigaction action;
    return sigaction(signal, NULL, &action) == 0 && action.sa_handler == SIG_IGN;
}

static void on_signal(struct job *job, int signal)
{
    const struct lifecycle_config *lifecycle = job->config->lifecycle;
    bool hangs_up = signal == SIGHUP && !lifecycle->rewrite[SIGHUP].set;

    if (signal == SIGCHLD) {
        reap(job);
    } else if (signal == SIGPIPE || signal == SIGXFSZ || signal == SIGWINCH || (hangs_up && is_ignored(SIGHUP))) {
        return; /* about our own output, or under nohup */
    } else if (hangs_up || lifecycle_stop_signal(lifecycle, signal)) {
        job->relay.drops_unread = true;
        stop(job, signal_name(signal).text);
    } else {
        signal_tasks(job, signal);
        if (signal == SIGTSTP)
            raise(SIGSTOP); /* gives the shell its prompt back; its SIGCONT is passed on like any other */
    }
}

static void serve(struct job *job)
{
    assert(!job->stopping || job->stop_at_ms == CLOCK_NEVER);
    relay_wait(&job->relay, job->signals, job->stop_at_ms);
    for (struct signalfd_siginfo info; read(job->signals, &info, sizeof info) == sizeof info;)
        on_signal(job, (int)info.ssi_signo);
    if (job->relay.reader_gone)
        stop(job, "nobody reads the output any more");
    if (clock_now_ms() >= job->stop_at_ms) {
        job->gave_up = job->running;
        stop(job, "the job cannot go on without those that have ended");
    }
}

static void start_tasks(struct job *job)
{
    struct err err;
    for (uint32_t rank = 0; rank < job->cluster.count; rank++) {
        if (job_start_task(job, rank, &err) == 0)
            continue;
        err_wrap(&err, "start %s", job->tasks[rank].name.text);
        err_hint(&err, "run fewer tasks, or raise the limits on processes and open files");
        log_err(LOG_LEVEL_ERROR, &err);
        note_failure(job, lifecycle_exit_code(job->config->lifecycle, EXIT_SETUP));
        job->gave_up = true;
        stop(job, "the job is not whole");
        return;
    }
}

static int exit_code(const struct job *job)
{
    bool leader_knows = job->leader_code == 0 || !job->gave_up || job->first_failure < 0;
    return leader_knows ? job->leader_code : job->first_failure;
}

int local_run(const struct local_config *config)
{
    auto_done(job_done) struct job job;
    struct err err;
    if (job_init(&job, config, &err) < 0) {
        log_err(LOG_LEVEL_ERROR, &err);
        return EXIT_SETUP;
    }
    start_tasks(&job);
    job.family.group = job.tasks[0].pid;
    while (job.running)
        serve(&job);

    guard_done(&job.guard);
    if (job.has_orphans)
        family_end(&job.family);
    while (relay_has_more(&job.relay))
        serve(&job);
    return exit_code(&job);
}
