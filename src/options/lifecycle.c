#include "tfsup/options/lifecycle.h"

#include <signal.h>

int lifecycle_rewritten(const struct lifecycle_config *config, int signal)
{
    return config->rewrite[signal].set ? config->rewrite[signal].to : signal;
}

int lifecycle_exit_code(const struct lifecycle_config *config, int code)
{
    return config->map_exit[code].set ? config->map_exit[code].to : code;
}

static bool asks_to_stop(int signal)
{
    return signal == SIGTERM || signal == SIGINT;
}

int lifecycle_stop_signal(const struct lifecycle_config *config, int received)
{
    int rewritten = lifecycle_rewritten(config, received);
    if (!asks_to_stop(received) && !asks_to_stop(rewritten))
        return 0;
    return config->stop_signal && !config->rewrite[received].set ? config->stop_signal : rewritten;
}
