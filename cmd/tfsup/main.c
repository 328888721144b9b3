#include <unistd.h>

#include "commands.h"
#include "tfsup/supervisor.h"

static int command_help(enum command command)
{
    auto_buf struct buf text = {0};
    options_help(command, &text);
    return print_result(&text);
}

static int dispatch(const struct options *options)
{
    bool supervises = options->command == COMMAND_RUN || options->command == COMMAND_LOCAL;
    if (!supervises || options->help || options->version)
        init_unblock_signals();
    if (options->help)
        return command_help(options->command);
    if (options->version)
        return command_version();
    switch (options->command) {
    case COMMAND_RUN:
        return supervisor_run(options);
    case COMMAND_PLAN:
        return command_plan(options);
    case COMMAND_LOCAL:
        return command_local(options);
    case COMMAND_HEALTH:
        return command_health(options);
    case COMMAND_STATUS:
        return command_status(options);
    case COMMAND_CHECKPOINT:
        return command_checkpoint(options);
    case COMMAND_DOCTOR:
        return command_doctor(options);
    }
    return EXIT_SETUP;
}

int main(int argc, char **argv)
{
    (void)argc;
    init_block_signals();
    init_repair_stdio();

    struct options options = {0};
    struct err err;
    bool refused = sandbox_check_installation(&err) < 0 || options_parse(&options, argv, environ, &err) < 0;
    int code = refused ? supervisor_refuse(&options, fail_with(EXIT_SETUP, &err)) : dispatch(&options);
    options_done(&options);
    log_flush(1000);
    return code;
}
