/* One of a task's trainers ends ahead of the others. Its failure is the task's, and stops them as one elsewhere would.
 */
#include <signal.h>

#include "parts.h"

enum { FOLLOW_MS = 3000 };

void ranks_stop_others(struct lifecycle *life)
{
    struct cause cause = life_cause_of_exit(&life->parting.child);
    life_log(life, LOG_LEVEL_WARN, "stopping the other ranks: %s", cause_of_task("this task", &cause).text);
    life_note_own_end(life, &cause);
    shutdown_request(life, SIGTERM, cause.kind == CAUSE_SAVED);
    life->shutdown.rank_code = cause.code;
}

/*
 * Ranks that end on purpose leave one by one, and a signal would make the rest look cut short. And one that has died of
 * SIGTERM may only be the first to have a stop that is meant for all.
 */
static int64_t patience_ms(const struct lifecycle *life, int code)
{
    if (code == EXIT_SAVED || !lifecycle_exit_code(life->config, code))
        return FOLLOW_MS;
    return code == EXIT_SIGNAL_BASE + SIGTERM ? DOUBT_MS : 0;
}

void ranks_one_exited(struct lifecycle *life, const struct child_exit *child)
{
    if (life->stage != STAGE_RUNNING || life->attempt.job_done)
        return;
    if (!child->code) {
        life->shutdown.rank_left_ms = life->now_ms;
        return;
    }
    if (!life->parting.child.code)
        life->parting = (struct parting){*child, life->now_ms + patience_ms(life, child->code)};
    if (!patience_ms(life, child->code))
        ranks_stop_others(life);
}

/* A rank that has exited 0 may have left its work to others, as a script does that starts its trainer with `&`. */
void ranks_leftover_failed(struct lifecycle *life, int code, bool companion)
{
    int64_t left_ms = life->shutdown.rank_left_ms;
    if (life->stage != STAGE_RUNNING || left_ms == CLOCK_NEVER || !lifecycle_spares_leftovers(life->config) ||
        hold_excuses(life, code, companion, left_ms))
        return;
    life_log(life, LOG_LEVEL_WARN, "a process that a rank had left at work exited %d", code);
    ranks_one_exited(life, &(struct child_exit){.code = code});
}

void ranks_all_exited(struct lifecycle *life, const struct child_exit *worst)
{
    if (life->parting.child.code && life->parting.child.code != worst->code)
        ranks_stop_others(life);
    life->parting = (struct parting){0};
}
