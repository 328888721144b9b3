/* --sidecar and --tensorboard: commands that run for as long as the leader's trainer has a process left. */
#include <limits.h>

#include "wiring.h"

/* What a keeper has for its SIGKILLs. It needs all of that only for a process that is stuck in the kernel. */
enum { KILLING_MS = 2000 };

_Static_assert(offsetof(struct sidecar, keeper) == 0, "a keeper's address is its sidecar's");

static int keeper_main(struct helper *keeper, struct channel *supervisor)
{
    const struct supervisor *sup = keeper->context;
    const struct options *options = sup->options;
    bool board = keeper == &sup->sidecars[SIDECAR_TENSORBOARD].keeper;
    auto_launch struct launch launch = {0};
    auto_strlist struct strlist env = {0};
    struct err checked_before;

    supervisor_variables(sup, &launch);
    if (board)
        launch_tensorboard(options, &launch);
    else if (launch_shell(options, options->launch.sidecar, &launch.added, &launch.argv, &checked_before) < 0)
        return EXIT_SETUP;
    launch_environment(options, &launch.added, &env);

    const struct exec exec = {launch.argv.items, &env, sup->code.workdir, sup->sandbox, .hook_places = NULL};
    const char *install = "run `pip install tensorboard` in the image, and have the command `tensorboard` in PATH";
    return keeper_serve(&exec, board ? "TensorBoard" : "the sidecar", board ? install : NULL, supervisor);
}

static bool on_message(struct helper *keeper, struct message *message)
{
    uint32_t group = wire_u32(&message->body);
    if (message->type != KEEPER_GROUP || !wire_finished(&message->body) || group == 1 || group > INT_MAX)
        return false;
    ((struct sidecar *)keeper)->group = (pid_t)group;
    return true;
}

static void tell_if_gone(struct supervisor *sup)
{
    if (!sup->sidecars_awaited || sup->sidecars[SIDECAR_OWN].keeper.pid ||
        sup->sidecars[SIDECAR_TENSORBOARD].keeper.pid)
        return;
    assert(!sup->sidecars[SIDECAR_OWN].wanted && !sup->sidecars[SIDECAR_TENSORBOARD].wanted);
    sup->sidecars_awaited = false;
    supervisor_post(sup, (struct event){.kind = EVENT_SIDECARS_GONE});
}

/* Without their keeper, the command's processes would fall to us, and pass for the trainer's. */
static void on_lost(struct helper *keeper, const char *how)
{
    struct sidecar *sidecar = (struct sidecar *)keeper;
    if (sidecar->group)
        kill(-sidecar->group, SIGKILL);
    sidecar->group = 0;
    if (sidecar->wanted && !sidecar->stopping)
        log_warn("the %s helper %s; another takes over", keeper->kind->name, how);
    sidecar->stopping = false;
    keeper->restarts = sidecar->wanted;
    tell_if_gone(keeper->context);
}

void sidecars_init(struct supervisor *sup)
{
    static const struct helper_kind keepers[SIDECAR_COUNT] = {
        {.name = "sidecar", .main = keeper_main, .starts_commands = true, .on_message = on_message, .on_lost = on_lost},
        {.name = "board", .main = keeper_main, .starts_commands = true, .on_message = on_message, .on_lost = on_lost},
    };
    for (size_t i = 0; i < SIDECAR_COUNT; i++)
        init_add_helper(&sup->init, &sup->sidecars[i].keeper, &keepers[i], sup);
}

bool sidecars_due(const struct supervisor *sup)
{
    const struct options *options = sup->options;
    return (options->launch.sidecar || options->launch.tensorboard) && !options->init_only && sup->life.leader;
}

/* If the last keeper is still at work, on_lost starts the next. */
void sidecars_start(struct supervisor *sup)
{
    const struct launch_options *launch = &sup->options->launch;
    if (!sidecars_due(sup))
        return;
    if (launch->tensorboard)
        log_info("starting TensorBoard on port %d", TENSORBOARD_PORT);
    sup->sidecars_awaited = false;
    sup->sidecars[SIDECAR_OWN].wanted = launch->sidecar;
    sup->sidecars[SIDECAR_TENSORBOARD].wanted = launch->tensorboard;
    for (size_t i = 0; i < SIDECAR_COUNT; i++)
        if (sup->sidecars[i].wanted)
            helper_start(&sup->init, &sup->sidecars[i].keeper);
}

static void stop(struct sidecar *sidecar, int64_t patience_ms)
{
    struct helper *keeper = &sidecar->keeper;
    sidecar->wanted = keeper->restarts = false;
    if (!keeper->pid || sidecar->stopping)
        return;
    sidecar->stopping = true;
    keeper->deadline_ms = keeper->reprieve_ms = clock_now_ms() + patience_ms + KILLING_MS;

    auto_buf struct buf body = {0};
    wire_put_u32(&body, (uint32_t)patience_ms);
    channel_send(&keeper->channel, KEEPER_STOP, &body);
}

void sidecars_stop(struct supervisor *sup, int64_t patience_ms)
{
    for (size_t i = 0; i < SIDECAR_COUNT; i++)
        stop(&sup->sidecars[i], patience_ms);
    sup->sidecars_awaited = true;
    tell_if_gone(sup);
}

void sidecars_await(struct supervisor *sup)
{
    for (struct sidecar *sidecar = sup->sidecars; sidecar < sup->sidecars + SIDECAR_COUNT; sidecar++) {
        stop(sidecar, 0);
        if (!helper_await(&sidecar->keeper, sidecar->keeper.deadline_ms) && sidecar->group)
            kill(-sidecar->group, SIGKILL);
    }
}
