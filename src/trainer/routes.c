/*
 * A trainer that saves needs its data loaders, its children that write, and the programs that take its output. So a
 * signal goes down through shells, and stops at a program that handles it. It also passes over a program that would die
 * of it while another writes to its input: that one ends with its input. Where /proc does not tell, all get it.
 */
#include "routes.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "parts.h"
#include "tfsup/base/proc.h"
#include "tfsup/base/text.h"

struct process {
    pid_t pid, parent, group;
    bool handles, shields, had_stop, passed_over;
    uint64_t pipes[STDERR_FILENO + 1]; /* by descriptor; 0 for anything else */
};

struct survey {
    const struct trainer *trainer;
    enum route route;
    int signal;
    struct process *all;
    size_t count;
};

/* Only the link is read: what it leads to may lie on a mount that hangs. */
static const char *read_link(pid_t pid, const char *name, char *target, size_t size)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    ssize_t length = readlink(path, target, size - 1);
    target[length > 0 ? length : 0] = '\0';
    return target;
}

static bool had_stop(const struct trainer *trainer, pid_t pid, pid_t group)
{
    if (trainer->group_had_stop && group == trainer->family->group)
        return true;
    for (size_t i = 0; i < trainer->stopped_count; i++)
        if (trainer->stopped[i] == pid)
            return true;
    return false;
}

static void add_process(void *context, pid_t pid, pid_t group)
{
    static const char *const descriptors[] = {"fd/0", "fd/1", "fd/2"};
    struct survey *survey = context;
    struct process *process = ARRAY_ADD(survey->all, survey->count);
    struct proc_stat stat;
    char target[512];

    *process = (struct process){.pid = pid, .group = group};
    process->had_stop = survey->route != ROUTE_TO_PROGRAMS && had_stop(survey->trainer, pid, group);
    if (!proc_is_ours() || !proc_read(pid, &stat)) {
        process->handles = true;
        return;
    }
    const char *program = basename(read_link(pid, "exe", target, sizeof target));
    bool is_shell = !*program || launch_is_shell(program) || strcmp(program, "busybox") == 0;
    process->parent = stat.parent;
    process->handles = stat.caught_signals >> (survey->signal - 1) & 1;
    /* It would pass the signal on twice, and to the data loaders too. It ends with its command. */
    process->passed_over = !trainer_is_first(survey->trainer, pid) && strcmp(program, "timeout") == 0;
    process->shields = process->had_stop || (process->handles && !is_shell && !process->passed_over);
    for (size_t fd = 0; fd < COUNT_OF(descriptors); fd++) {
        const char *number = text_after(read_link(pid, descriptors[fd], target, sizeof target), "pipe:[");
        process->pipes[fd] = number ? strtoull(number, NULL, 10) : 0;
    }
}

static const struct process *parent_of(const struct survey *survey, const struct process *process)
{
    for (size_t i = 0; i < survey->count; i++)
        if (survey->all[i].pid == process->parent)
            return &survey->all[i];
    return NULL;
}

/* Ids can be reused while they are listed, so the way up may be a circle. */
static bool is_shielded(const struct survey *survey, const struct process *process)
{
    for (size_t steps = 0; steps < survey->count && (process = parent_of(survey, process)); steps++)
        if (process->shields)
            return true;
    return false;
}

/* A daemon, such as a mount's, has left both the shell's group and its parent. */
static bool is_program(const struct survey *survey, const struct process *process)
{
    if (process->group == survey->trainer->family->group)
        return !survey->trainer->audience.group;
    for (size_t steps = 0; steps < survey->count && (process = parent_of(survey, process)); steps++)
        if (process->group == survey->trainer->family->group)
            return true;
    return false;
}

static bool is_fed(const struct survey *survey, const struct process *process)
{
    uint64_t input = process->pipes[STDIN_FILENO];
    for (const struct process *other = survey->all; input && other < survey->all + survey->count; other++)
        if (other != process && (other->pipes[STDOUT_FILENO] == input || other->pipes[STDERR_FILENO] == input))
            return true;
    return false;
}

static bool gets_signal(const struct survey *survey, const struct process *process)
{
    if (process->had_stop || process->passed_over ||
        (survey->route == ROUTE_TO_PROGRAMS && !is_program(survey, process)))
        return false;
    if (!process->handles && (survey->route == ROUTE_TO_HANDLERS || is_fed(survey, process)))
        return false;
    return !is_shielded(survey, process);
}

size_t routes_visit(struct trainer *trainer, enum route route, int signal,
                    void (*send)(struct trainer *trainer, pid_t pid, int signal))
{
    struct survey survey = {.trainer = trainer, .route = route, .signal = signal};
    family_visit(trainer->family, add_process, &survey);
    for (size_t i = 0; i < survey.count; i++)
        if (!trainer_is_first(trainer, survey.all[i].pid) && gets_signal(&survey, &survey.all[i]))
            send(trainer, survey.all[i].pid, signal);
    free(survey.all);
    return survey.count;
}
