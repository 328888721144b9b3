/*
 * A run: the store helpers of one job in one process, joined by a queue of posts. The test plays the trainers.
 *
 * While a run is open the clock stands still, and only `pass` moves it. So a rest of ten seconds takes none, and no
 * result depends on the machine's speed. A helper is woken only as checkpoint_live.h says that it must be.
 */
#pragma once

#include <poll.h>
#include <stdatomic.h>
#include <sys/eventfd.h>
#include <sys/syscall.h>
#include <time.h>

#include "../../src/checkpoint/session.h"
#include "scratch_rig.h"
#include "tfsup/base/clock.h"
#include "tfsup/checkpoint_live.h"

enum { RUN_TASKS_MAX = 4, KILLED = 137, STUCK_MS = 60000 };

struct run_task {
    struct run *run;
    struct checkpoint *checkpoint;
    struct live *live; /* NULL once it is lost */
    struct live_config config;
    uint64_t step;
    bool woken;
    int64_t signal_ms; /* 0 before its stop signal */
    int asks, answers; /* see wait_for_the_test */
    _Atomic uint64_t done, total;
};

struct run {
    struct run_task tasks[RUN_TASKS_MAX];
    uint32_t count;
    struct run_post {
        uint32_t from, to;
        struct buf bytes;
    } * posts;
    size_t queued;
    size_t posts_left;  /* that will be delivered, before the run halts */
    struct err failure; /* of the last commit that failed while trainers ran */
    uint64_t reached;
};

static struct generation got;
static struct run *open_runs[4];
static _Atomic int64_t still_ms, ahead_ms;

static inline int64_t real_ms(void)
{
    struct timespec now;
    syscall(SYS_clock_gettime, CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

/* Takes the place of the C library's. Time stands still, so no file looks older than the news of it. */
int clock_gettime(clockid_t clock, struct timespec *now) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
    if (clock != CLOCK_MONOTONIC && clock != CLOCK_REALTIME_COARSE)
        return (int)syscall(SYS_clock_gettime, clock, now);
    int64_t ms = still_ms;
    ms = clock == CLOCK_REALTIME_COARSE ? 0 : ms ? ms : real_ms() + ahead_ms;
    *now = (struct timespec){ms / 1000, ms % 1000 * 1000000};
    return 0;
}

static inline void queue_post(void *context, uint32_t to, const struct buf *bytes)
{
    const struct run_task *sender = context;
    struct run *run = sender->run;
    for (uint32_t rank = 0; rank < run->count; rank++) {
        if (to == POST_TO_ALL ? !rank : rank != to)
            continue;
        struct run_post *post = ARRAY_ADD(run->posts, run->queued);
        *post = (struct run_post){sender->config.rank, rank, {0}};
        buf_add(&post->bytes, bytes->data, bytes->length);
    }
}

static inline void note_failure(void *context, const struct err *failure)
{
    ((struct run_task *)context)->run->failure = *failure;
}

/* On the worker's thread. A transfer stands still while the test's own thread runs the checkpoint's `on_progress`. */
static inline void wait_for_the_test(void *context, uint64_t done, uint64_t total)
{
    struct run_task *task = context;
    eventfd_t answer;
    if (!total)
        return;
    task->done = done;
    task->total = total;
    eventfd_write(task->asks, 1);
    eventfd_read(task->answers, &answer);
}

static inline void open_helper(struct run_task *task)
{
    task->live = live_open(task->checkpoint, &task->config, &err);
    if (!task->live)
        fail_msg("%s", err.text);
    task->asks = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
    task->answers = eventfd(0, EFD_SEMAPHORE | EFD_CLOEXEC);
    if (task->checkpoint->config.on_progress) {
        task->checkpoint->progress.on_progress = wait_for_the_test;
        task->checkpoint->progress.context = task;
    }
    live_begin(task->live);
    task->woken = true;
}

static inline void close_helper(struct run_task *task)
{
    if (!task->live)
        return;
    eventfd_write(task->answers, UINT32_MAX);
    live_close(take_pointer(&task->live));
    fd_close(&task->asks);
    fd_close(&task->answers);
}

static inline void close_run(struct run *run)
{
    bool is_last = true;
    for (uint32_t rank = 0; rank < run->count; rank++)
        close_helper(&run->tasks[rank]);
    for (size_t i = 0; i < run->queued; i++)
        buf_done(&run->posts[i].bytes);
    for (size_t i = 0; i < COUNT_OF(open_runs); i++) {
        open_runs[i] = open_runs[i] == run ? NULL : open_runs[i];
        is_last &= !open_runs[i];
    }
    free(run->posts);
    free(run);
    if (is_last) {
        ahead_ms = still_ms + 1 - real_ms();
        still_ms = 0;
    }
}

static inline void close_runs(void)
{
    for (size_t i = 0; i < COUNT_OF(open_runs); i++)
        if (open_runs[i])
            close_run(open_runs[i]);
}

static inline void deliver_post(struct run *run)
{
    struct run_post post = run->posts[0];
    struct run_task *to = &run->tasks[post.to];
    run->posts_left--;
    memmove(run->posts, run->posts + 1, --run->queued * sizeof *run->posts);
    if (to->live && !post.bytes.length)
        live_lose(to->live, post.from);
    else if (to->live && run->tasks[post.from].live)
        live_hear(to->live, post.from, (struct wire){.at = post.bytes.data, .left = post.bytes.length});
    to->woken = true;
    buf_done(&post.bytes);
}

static inline bool is_running(const struct run_task *task)
{
    return task->live && !live_is_done(task->live);
}

/* Returns whether it had something to do. */
static inline bool serve(struct run_task *task)
{
    const struct checkpoint_config *config = &task->checkpoint->config;
    eventfd_t asked;
    if (eventfd_read(task->asks, &asked) == 0) {
        config->on_progress(config->context, task->done, task->total);
        eventfd_write(task->answers, 1);
        return true;
    }
    if (!task->woken && live_deadline(task->live) > still_ms &&
        poll(&(struct pollfd){.fd = live_descriptor(task->live), .events = POLLIN}, 1, 0) <= 0)
        return false;
    task->woken = false;
    live_work(task->live);
    if (live_is_done(task->live)) /* as the gang says that it posts no more */
        queue_post(task, task->config.rank ? 0 : POST_TO_ALL, &(struct buf){.data = ""});
    return true;
}

/* Until only time can bring anything new. Returns false if the run has halted at a post. */
static inline bool settle(struct run *run)
{
    for (int64_t stuck_ms = real_ms() + STUCK_MS; real_ms() < stuck_ms;) {
        struct pollfd busy[2 * RUN_TASKS_MAX];
        nfds_t waits = 0;
        bool worked = false;
        for (struct run_task *task = run->tasks; task < run->tasks + run->count; task++) {
            worked |= is_running(task) && serve(task);
            if (is_running(task) && live_is_busy(task->live)) {
                busy[waits++] = (struct pollfd){.fd = live_descriptor(task->live), .events = POLLIN};
                busy[waits++] = (struct pollfd){.fd = task->asks, .events = POLLIN};
            }
        }
        if (worked || (waits && poll(busy, waits, 1000) >= 0))
            continue;
        if (!run->queued || !run->posts_left)
            return !run->queued;
        deliver_post(run);
    }
    fail_msg("the run never comes to rest");
    return false;
}

/* Returns the generation that has been committed since the last call, or 0. It is also in `got`. */
static inline uint64_t pass(struct run *run, int64_t ms)
{
    for (int64_t until_ms = still_ms + ms; settle(run) && still_ms < until_ms;) {
        int64_t next_ms = until_ms;
        for (struct run_task *task = run->tasks; task < run->tasks + run->count; task++)
            next_ms = is_running(task) ? clock_earlier(next_ms, live_deadline(task->live)) : next_ms;
        still_ms = next_ms;
    }
    const struct lineage *lineage = &run->tasks[0].checkpoint->lineage;
    got = lineage->reached > run->reached ? lineage->state.at : (struct generation){0};
    run->reached = lineage->reached;
    return got.number;
}

/* The checkpoints are by rank. `shared` has what all tasks' configurations have in common. */
static inline struct run *open_run(struct checkpoint *const *checkpoints, uint32_t count, struct live_config shared)
{
    struct run **place = open_runs;
    while (*place)
        assert_true(++place < open_runs + COUNT_OF(open_runs));
    struct run *run = *place = mem_alloc(1, sizeof *run);
    still_ms = clock_now_ms();
    *run = (struct run){.count = count, .posts_left = SIZE_MAX, .reached = checkpoints[0]->lineage.reached};
    for (uint32_t rank = 0; rank < count; rank++) {
        struct run_task *task = &run->tasks[rank];
        *task = (struct run_task){run, checkpoints[rank], .config = shared};
        task->config.rank = rank;
        task->config.tasks = count;
        task->config.name = kept(mem_format("worker-%u", rank));
        task->config.interval_ms = shared.interval_ms ? shared.interval_ms : 1;
        task->config.step_folder = mkdtemp((char *)absolute("steps-XXXXXX"));
        task->config.post = queue_post;
        task->config.on_failure = note_failure;
        task->config.context = task;
        open_helper(task);
    }
    return run;
}

/* A run of one task. */
static inline struct run *train(struct checkpoint *checkpoint)
{
    OK(fs_make_dirs(checkpoint->config.dir, (uid_t)-1, (gid_t)-1, &err));
    struct run *run = open_run(&checkpoint, 1, (struct live_config){0});
    settle(run);
    return run;
}

static inline void report_step(struct run_task *task)
{
    put(kept(mem_format("%s/" STEP_FILE, task->config.step_folder)), text_of_number(++task->step).text);
}

/* Each trainer takes a step, some time after its last write. Returns as `pass` does. */
static inline uint64_t step(struct run *run)
{
    settle(run);
    for (uint32_t rank = 0; rank < run->count; rank++)
        report_step(&run->tasks[rank]);
    return pass(run, 100);
}

/* Its machine is gone, and the others are told. */
static inline void lose_task(struct run *run, uint32_t rank)
{
    close_helper(&run->tasks[rank]);
    for (struct run_task *task = run->tasks; task < run->tasks + run->count; task++) {
        if (task->live)
            live_lose(task->live, rank);
        task->woken = true;
    }
}

static inline void signal_stop(struct run *run)
{
    pass(run, 1);
    for (struct run_task *task = run->tasks; task < run->tasks + run->count; task++) {
        task->signal_ms = still_ms;
        task->woken = true;
        if (task->live)
            live_stop(task->live);
    }
}

static inline void end_trainer(struct run_task *task, uint8_t code)
{
    live_end(task->live, &(struct trainer_end){code, task->signal_ms != 0, task->signal_ms, still_ms});
    task->woken = true;
}

/* The trainers end, and the run is closed once it is done. Returns the leader's result, with `got` and `err`. */
static inline int end_run(struct run *run, uint8_t code)
{
    struct generation made;
    uint64_t before = run->reached;
    for (struct run_task *task = run->tasks; task < run->tasks + run->count; task++)
        if (task->live)
            end_trainer(task, code);
    pass(run, 100);
    for (struct run_task *task = run->tasks; task < run->tasks + run->count; task++)
        if (is_running(task))
            fail_msg("%s is not done", task->config.name);
    int result = live_result(run->tasks[0].live, &made, &err);
    got = made.number > before ? made : (struct generation){0};
    close_run(run);
    return result;
}

/* Returns the generation that the end has committed, or 0. */
static inline uint64_t finish(struct run *run, uint8_t code)
{
    OK(end_run(run, code));
    return got.number;
}
