/* Runs a task's PID 1 as src/supervisor/run.c does, but for its set-up, and a turn at a time. */
#include "sim.h"

void node_end(struct node *node)
{
    kernel_caller = node;
    if (node->begun)
        supervisor_done(&node->supervisor);
    node->begun = node->alive = false;
    program_vanish(node);
    platform_ended(node);
}

static void on_log(void *context, enum log_level level, const char *text, const char *hint)
{
    (void)context, (void)level, (void)hint;
    struct node *node = kernel_caller;
    int code = node->supervisor.exit_code;
    sim_trace(node, "logs: %s", text);
    node->helpers_reported_dead += text_ends_with(text, "; another takes over");
    if (!text_after(text, "summary: ")) {
        text_copy(node->last_line, sizeof node->last_line, text);
        return;
    }
    node->parked = code < 0;
    node->code = node->parked ? 0 : code;
    if (node->parked)
        sim_trace(node, "parks");
    check_leaving(node, node->code);
    check_summary(node, text, node->code);
}

static void run_until_blocked(struct node *node)
{
    struct supervisor *sup = &node->supervisor;
    for (node->blocked = false; !node->blocked && sup->exit_code < 0 && !*node->sim->violation;) {
        check_tick(node);
        supervisor_turn(sup);
    }
    check_helpers(node);
    if (sup->exit_code < 0)
        return;
    summary_write(sup, sup->exit_code);
    sim_trace(node, "exits %d", sup->exit_code);
    node->code = sup->exit_code;
    node->parked = false;
    node_end(node);
}

static void on_wake(struct node *node, struct happening *what)
{
    (void)what;
    if (node->sim->now_ms < node->wake_ms)
        return;
    node->wake_ms = CLOCK_NEVER;
    if (node->begun)
        run_until_blocked(node);
}

void node_wake(struct node *node, int64_t delay_ms)
{
    if (node->sim->now_ms + delay_ms >= node->wake_ms)
        return;
    node->wake_ms = node->sim->now_ms + delay_ms;
    sim_after(node->sim, delay_ms, on_wake, node);
}

void node_begin(struct node *node, struct happening *what)
{
    (void)what;
    sim_trace(node, "starts at %s", platform_host(node->address).text);
    log_divert(on_log, NULL);
    node->begun = true;
    supervisor_init(&node->supervisor, &node->sim->options);
    node->supervisor.init.signals = KERNEL_SIGNALS_FD;
    supervisor_begin(&node->supervisor);
    run_until_blocked(node);
}
