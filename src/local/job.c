/* The job's ports, pipes and processes. */
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "job.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/limits.h"
#include "tfsup/base/log.h"
#include "tfsup/base/net.h"
#include "tfsup/init.h"

enum { FILES_FOR_EACH_TASK = 3, SPARE_FILES = 32 };

/* SIGTERM, as from a platform: it is what trainers save on, while SIGINT gives a Python traceback from each. */
int job_stop_signal(const struct job *job)
{
    return lifecycle_stop_signal(job->config->lifecycle, SIGTERM) ? SIGTERM : SIGINT;
}

static int make_room(struct job *job, uint32_t tasks, struct err *err)
{
    rlim_t needed = FILES_FOR_EACH_TASK * (rlim_t)tasks + SPARE_FILES;
    if (tasks > LIMIT_TASKS) {
        err_set(err, "%u tasks are more than the limit of %d", tasks, LIMIT_TASKS);
        return err_hint(err, "lower --num-workers or --num-ps");
    }
    getrlimit(RLIMIT_NOFILE, &job->file_limit);
    rlim_t most = job->file_limit.rlim_max;
    if (most < needed) {
        err_set(err, "%u tasks need %ju open files, and the limit is %ju", tasks, (uintmax_t)needed, (uintmax_t)most);
        return err_hint(err, "raise it with ulimit -n, or run fewer tasks");
    }
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){most, most});
    return 0;
}

static int reserve_at(const char *host, uint16_t *port)
{
    const int on = 1, off = 0;
    struct address address;
    address_parse(host, 0, &address);
    struct sockaddr *name = (struct sockaddr *)&address.storage;

    auto_close int fd = socket(name->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    if (name->sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
    /* The port is only shared once it is ours, so that the kernel picks one which nobody else has. */
    if (bind(fd, name, address.length) < 0 || getsockname(fd, name, &address.length) < 0 ||
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) < 0)
        return -1;
    *port = address_endpoint(name).port;
    return take_fd(&fd);
}

/*
 * Returns a socket that keeps a free port from the kernel's choice, for dials and for other programs alike, until it is
 * closed. It does not listen, so a server that sets SO_REUSEADDR can take the port, and take it again after a restart.
 * It is bound to all addresses, since that is where TensorFlow listens.
 */
static int reserve_port(uint16_t *port, struct err *err)
{
    int fd = reserve_at("::", port);
    if (fd < 0)
        fd = reserve_at("0.0.0.0", port); /* the machine has no IPv6 */
    return fd < 0 ? err_sys(err, "reserve a port") : fd;
}

static int place_tasks(struct job *job, struct err *err)
{
    for (enum role role = 0; role < ROLE_COUNT; role++) {
        for (uint32_t index = 0; (int)index < job->config->counts[role]; index++) {
            uint16_t port = 0;
            int reservation = reserve_port(&port, err);
            if (reservation < 0)
                return -1;
            job->tasks[job->cluster.count] = (struct local_task){task_name(role, index), reservation, 0};
            cluster_add(&job->cluster, role, "127.0.0.1", port);
        }
    }
    return 0;
}

int job_init(struct job *job, const struct local_config *config, struct err *err)
{
    uint32_t count = 0;
    for (int role = 0; role < ROLE_COUNT; role++)
        count += (uint32_t)config->counts[role];
    *job = (struct job){.config = config,
                        .tasks = mem_alloc(count + 1, sizeof *job->tasks),
                        .guard.fd = -1,
                        .signals = -1,
                        .stop_at_ms = CLOCK_NEVER,
                        .leader_code = -1,
                        .first_failure = -1};
    family_init(&job->family);

    /* The guard comes first, so that it holds no copy of our descriptors. */
    if (make_room(job, count, err) < 0 || guard_start(&job->guard, job_stop_signal(job), err) < 0 ||
        place_tasks(job, err) < 0 || config->check(config->context, &job->cluster, err) < 0)
        return -1;

    sigset_t all;
    sigfillset(&all);
    job->signals = signalfd(-1, &all, SFD_NONBLOCK | SFD_CLOEXEC);
    if (job->signals < 0)
        return err_sys(err, "signalfd");
    prctl(PR_SET_CHILD_SUBREAPER, 1);
    return relay_init(&job->relay, count, config->json, err);
}

static void close_own_files(struct job *job)
{
    for (uint32_t rank = 0; rank < job->cluster.count; rank++)
        fd_close(&job->tasks[rank].reservation);
    fd_close(&job->signals);
}

void job_done(struct job *job)
{
    guard_done(&job->guard);
    relay_done(&job->relay);
    close_own_files(job);
    cluster_done(&job->cluster);
    free(job->tasks);
}

/* No exec: it would need /proc to find this program, and would put every option on a command line. */
static int become_task(struct job *job, uint32_t rank, int out, int error)
{
    char title[16];
    snprintf(title, sizeof title, "tfsup-%s", job->tasks[rank].name.text);
    prctl(PR_SET_NAME, title);

    setsid(); /* out of the terminal's reach, so that Ctrl-C comes to it through us alone */
    guard_enlist(&job->guard);

    relay_forget(&job->relay);
    close_own_files(job);
    dup2(out, STDOUT_FILENO);
    dup2(error, STDERR_FILENO);
    close(out);
    close(error);
    close(STDIN_FILENO);
    init_repair_stdio();
    setrlimit(RLIMIT_NOFILE, &job->file_limit);
    log_forget();
    log_set_task(job->tasks[rank].name.text);

    job->cluster.self = rank;
    int code = job->config->supervise(job->config->context, &job->cluster);
    log_flush(1000);
    return code;
}

int job_start_task(struct job *job, uint32_t rank, struct err *err)
{
    struct local_task *task = &job->tasks[rank];
    auto_close int out = relay_open(&job->relay, task->name.text, false, err);
    auto_close int error = out < 0 ? -1 : relay_open(&job->relay, task->name.text, true, err);
    if (error < 0)
        return -1;
    pid_t pid = fork();
    if (pid < 0)
        return err_sys(err, "fork");
    if (pid == 0)
        _exit(become_task(job, rank, out, error));
    task->pid = pid;
    job->running++;
    return 0;
}
