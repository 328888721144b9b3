/* Both ends of a check's child. */
#include <cjson/cJSON.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "checks.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/interrupt.h"
#include "tfsup/base/log.h"
#include "tfsup/base/signal_name.h"

/* A message's type is its enum doctor_result, or one of these. */
enum { NOTE_ASIDE = DOCTOR_FAIL + 1, NOTE_FINISHED };

enum { GLANCE_MS = 100, DYING_MS = 1000 };

int doctor_init(struct doctor *doctor, const struct options *options, struct err *err)
{
    void *shared = mmap(NULL, sizeof *doctor->facts, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (shared == MAP_FAILED)
        return err_sys(err, "get memory");
    doctor->options = options;
    doctor->facts = shared;
    doctor->findings = cJSON_CreateArray();
    snprintf(doctor->scratch, sizeof doctor->scratch, SCRATCH_PREFIX "%08x%08x", arc4random(), arc4random());
    return 0;
}

void doctor_done(struct doctor *doctor)
{
    if (doctor->facts)
        munmap(doctor->facts, sizeof *doctor->facts);
    strlist_done(&doctor->code_places);
    cJSON_Delete(doctor->findings);
}

static void send_note(struct doctor *doctor, uint8_t type, const struct err *err)
{
    auto_buf struct buf body = {0};
    wire_put_err(&body, err);
    channel_send_wait(&doctor->channel, type, &body);
}

void doctor_note(struct doctor *doctor, enum doctor_result result, const struct err *err)
{
    send_note(doctor, (uint8_t)result, err);
}

void doctor_pass(struct doctor *doctor, const char *format, ...)
{
    struct err note = {0};
    va_list args;
    va_start(args, format);
    vsnprintf(note.text, sizeof note.text, format, args);
    va_end(args);
    doctor_note(doctor, DOCTOR_OK, &note);
}

static void on_log(void *context, enum log_level level, const char *text, const char *hint)
{
    struct doctor *doctor = context;
    struct err note;
    err_set(&note, "%s", text);
    err_hint(&note, "%s", hint);
    if (doctor->logs_quietly || level > LOG_LEVEL_WARN)
        send_note(doctor, NOTE_ASIDE, &note);
    else
        doctor_note(doctor, level == LOG_LEVEL_ERROR ? DOCTOR_FAIL : DOCTOR_WARN, &note);
}

static int64_t time_allowed_ms(const struct doctor *doctor)
{
    return doctor->options->check_timeout_ms + doctor->check->extra_ms;
}

static _Noreturn void child_main(struct doctor *doctor, void (*work)(struct doctor *doctor), int fd)
{
    /* Signals stay blocked as in a run's helper, but for the alarm: a parent without CAP_KILL cannot end us. */
    sigset_t alarm_only;
    sigemptyset(&alarm_only);
    sigaddset(&alarm_only, SIGALRM);
    init_block_signals();
    sigprocmask(SIG_UNBLOCK, &alarm_only, NULL);
    signal(SIGALRM, SIG_DFL);
    alarm((unsigned)(time_allowed_ms(doctor) / 1000 + 2));
    prctl(PR_SET_PDEATHSIG, SIGKILL);

    /* A child that a mount holds for ever must not keep the report's reader waiting. */
    close(STDOUT_FILENO);
    close(STDERR_FILENO);
    init_repair_stdio();
    channel_init(&doctor->channel, fd);
    log_divert(on_log, doctor);
    work(doctor);
    send_note(doctor, NOTE_FINISHED, &(struct err){0});
    _exit(0);
}

/* Whether the child got to its end. */
static bool take_findings(struct doctor *doctor, bool interruptible)
{
    int64_t deadline_ms = clock_now_ms() + time_allowed_ms(doctor);
    while (!interruptible || !interrupt_pending()) {
        struct message message;
        struct err finding;
        if (!channel_take_wait(&doctor->channel, &message, clock_earlier(deadline_ms, clock_now_ms() + GLANCE_MS))) {
            if (doctor->channel.closed || clock_now_ms() >= deadline_ms)
                break;
            continue;
        }
        wire_err(&message.body, &finding);
        if (message.type == NOTE_FINISHED)
            return true;
        if (message.type <= DOCTOR_FAIL)
            report_add(doctor, (enum doctor_result)message.type, &finding);
        else
            log_err(LOG_LEVEL_DEBUG, &finding);
    }
    return false;
}

/* Returns its wait status. */
static int end_child(pid_t pid)
{
    int status = 0;
    kill(pid, SIGKILL);
    for (int64_t until_ms = clock_now_ms() + DYING_MS;
         waitpid(pid, &status, WNOHANG) == 0 && clock_now_ms() < until_ms;)
        clock_sleep_ms(1);
    return status;
}

static int run_child(struct doctor *doctor, void (*work)(struct doctor *doctor), bool interruptible, struct err *err)
{
    int pair[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0, pair) < 0) {
        err_sys(err, "cannot start the check");
        return err_hint(err, "raise the limit of open files");
    }
    auto_close int ours = pair[0], theirs = pair[1];
    pid_t pid = fork();
    if (pid < 0) {
        err_sys(err, "cannot start the check");
        return err_hint(err, "raise the limit of processes, or that of memory");
    }
    fd_close(pid ? &theirs : &ours);
    if (pid == 0)
        child_main(doctor, work, theirs);

    channel_init(&doctor->channel, take_fd(&ours));
    bool finished = take_findings(doctor, interruptible), died = doctor->channel.closed;
    int status = end_child(pid);
    channel_done(&doctor->channel);
    if (finished || (interruptible && interrupt_pending()))
        return 0;
    if (died && WIFSIGNALED(status) && WTERMSIG(status) != SIGALRM)
        return err_set(err, "the check died of %s", signal_name(WTERMSIG(status)).text);
    err_set(err, "the check did not end within %s", duration_phrase(time_allowed_ms(doctor)).text);
    return err_hint(err, "see that the server or mount behind it answers; if it is only slow, raise --check-timeout");
}

void doctor_run(struct doctor *doctor, const struct doctor_check *check)
{
    struct err err;
    doctor->check = check;
    doctor->facts->made_directory[0] = '\0';
    doctor->facts->wrote_store = doctor->facts->only_tried_store = false;
    if (run_child(doctor, check->examine, true, &err) < 0)
        report_add(doctor, DOCTOR_FAIL, &err);
    if (!check->tidy || run_child(doctor, check->tidy, false, &err) == 0)
        return;
    err_wrap(&err, "could not clean up");
    err_hint(&err, "delete %s there by hand; no job uses it", doctor->scratch);
    report_add(doctor, DOCTOR_WARN, &err);
}
