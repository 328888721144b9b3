/*
 * saves                plays 10,000 seeds
 * saves --seeds N      plays so many
 * saves --seed N       plays one, and tells all that happens
 * saves --expect RULE  succeeds if some seed breaks that rule
 */
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "saves.h"

enum { SEEDS = 10000, DISK_MAX = 160, LINK_MS = 3, FIRST_POSITION = 1000 };

/* The files of saves on one task. */
struct disk {
    struct held {
        char path[48];
        unsigned save;
        bool cut;
    } files[DISK_MAX];
    size_t count;
};

struct task {
    struct deeds deeds;
    size_t done;
    uint64_t *positions; /* after each deed that is done */
    struct disk restored;
    bool gone;

    /* Its watcher. */
    uint64_t position, step, told, wanted, ping;
    bool at_step;
    int64_t stepped_ms, told_ms, arrives_ms[2];
    uint64_t opened_steps[FILES_MAX * 2];
    uint64_t listed, listed_in, sent_in;
};

struct post {
    int64_t at_ms;
    size_t order;
    enum post_kind { POST_NEWS, POST_REPLY, POST_GONE, POST_WANT } kind;
    uint32_t rank;
    struct news news;
    struct round_event reply;
    struct judge_wants wants;
};

struct world {
    struct script script;
    bool tells;
    const char *broken;
    int64_t now_ms, fault_ms, frozen_from_ms;
    struct task tasks[TASKS_MAX];
    struct post *posts;
    size_t post_count, order;

    struct judge *judge;
    struct round round;
    struct judge_wants asked;
    uint64_t verdict;
    char lack[200];

    /* The store. */
    struct disk stored[TASKS_MAX];
    struct provenance provenance;
    unsigned newest_save, seen_saves, commits, saves_committed;
    bool knows_replaced;
};

PRINTF_LIKE(2, 3) static void tell(const struct world *world, const char *format, ...)
{
    if (!world->tells)
        return;
    va_list args;
    va_start(args, format);
    printf("%9.3f ", (double)world->now_ms / 1000);
    vprintf(format, args);
    putchar('\n');
    va_end(args);
}

static void violate(struct world *world, const char *rule)
{
    tell(world, "BROKEN: %s", rule);
    world->broken = world->broken ? world->broken : rule;
}

/* Posts arrive in order, each way. */
static struct post *send_post(struct world *world, uint32_t rank, enum post_kind kind, int64_t after_ms)
{
    struct task *task = &world->tasks[rank];
    int64_t at_ms = world->now_ms + after_ms + (rank ? 1 + (int64_t)script_random(&world->script, LINK_MS) : 0);
    int64_t thaw_ms = world->frozen_from_ms + world->script.freeze_ms;
    if (rank && rank == world->script.victim && at_ms >= world->frozen_from_ms && at_ms < thaw_ms)
        at_ms = thaw_ms;
    int64_t *last_ms = &task->arrives_ms[kind == POST_WANT];
    if (kind != POST_REPLY)
        *last_ms = at_ms = at_ms > *last_ms ? at_ms : *last_ms;
    struct post *post = ARRAY_ADD(world->posts, world->post_count);
    *post = (struct post){.at_ms = at_ms, .order = world->order++, .kind = kind, .rank = rank};
    return post;
}

static void send_news(struct world *world, uint32_t rank, struct news news)
{
    news.position = world->tasks[rank].position;
    news.at_ms = news.at_ms ? news.at_ms : world->now_ms;
    news.path = news.path ? mem_strdup(news.path) : NULL;
    send_post(world, rank, POST_NEWS, 0)->news = news;
}

static void tell_step(struct world *world, uint32_t rank)
{
    struct task *task = &world->tasks[rank];
    if (!task->at_step || task->told == task->step)
        return;
    task->told = task->step;
    task->told_ms = world->now_ms;
    send_news(world, rank, (struct news){NEWS_STEP, .at_ms = task->stepped_ms, .step = task->step, .processes = 1});
}

static struct held *disk_find(struct disk *disk, const char *path)
{
    for (size_t i = 0; i < disk->count; i++)
        if (strcmp(disk->files[i].path, path) == 0)
            return &disk->files[i];
    return NULL;
}

static bool is_torn(const struct world *world, const struct deed *deed)
{
    return deed->cut && deed->save && world->script.structured;
}

static void disk_at(const struct world *world, const struct task *task, uint64_t position, struct disk *disk)
{
    *disk = task->restored;
    for (size_t i = 0; i < task->done && task->positions[i] <= position; i++) {
        const struct deed *deed = &task->deeds.items[i];
        struct held *held = deed->kind == DEED_REMOVE || deed->save ? disk_find(disk, deed->path) : NULL;
        if (deed->kind == DEED_REMOVE && held)
            *held = disk->files[--disk->count];
        if (deed->kind != DEED_CLOSE || !deed->save || is_torn(world, deed))
            continue;
        held = held ? held : &disk->files[disk->count++];
        *held = (struct held){.save = deed->save, .cut = deed->cut};
        text_copy(held->path, sizeof held->path, deed->path);
    }
}

static void do_deed(struct world *world, uint32_t rank)
{
    static const char *const verbs[] = {"steps", "opens", "closes", "removes", "is told to stop", "ends"};
    struct task *task = &world->tasks[rank];
    const struct deed *deed = &task->deeds.items[task->done];
    struct news news = {.path = (char *)deed->path, .replaces = world->script.naming % 3 == 0 && deed->save > 2};
    if (deed->kind != DEED_STEP || world->script.help == STEPS)
        tell(world, "task %u %s %s%s", rank, verbs[deed->kind], deed->path, deed->cut ? ", cut" : "");
    if (deed->kind >= DEED_OPEN && deed->kind != DEED_STOP)
        tell_step(world, rank);
    task->at_step &= !*deed->path;

    if (deed->kind == DEED_STEP && world->script.help == STEPS) {
        bool first = !task->at_step;
        task->step++;
        task->at_step = true;
        task->stepped_ms = world->now_ms;
        if (first ||
            (task->told < task->wanted && (task->step >= task->wanted || world->now_ms - task->told_ms >= 1000)))
            tell_step(world, rank);
    } else if (deed->kind == DEED_OPEN) {
        news.kind = NEWS_OPEN;
        task->opened_steps[!deed->save] = task->step;
        send_news(world, rank, news);
    } else if (deed->kind == DEED_CLOSE || deed->kind == DEED_REMOVE) {
        news.kind = deed->kind == DEED_CLOSE ? NEWS_CLOSE : NEWS_REMOVE;
        news.size = deed->size;
        news.background = !deed->renamed && task->opened_steps[!deed->save] != task->step;
        news.proof = is_torn(world, deed) ? PROOF_TORN
                     : !deed->cut && (deed->renamed || world->script.structured || (!deed->save && deed->size < 4096))
                         ? PROOF_WHOLE
                         : PROOF_NONE;
        task->position += news.proof != PROOF_TORN;
        send_news(world, rank, news);
    } else if (deed->kind >= DEED_STOP) {
        send_news(world, rank, (struct news){.kind = NEWS_STOP});
        if (deed->kind == DEED_END)
            send_news(world, rank, (struct news){NEWS_END, .end = deed->end});
    }
    task->positions[task->done++] = task->position;
}

/* The rules. What a trainer would load is the place that holds the newest save. */
static void check_generation(struct world *world)
{
    const struct script *script = &world->script;
    unsigned newest = 0;
    for (uint32_t rank = 0; rank < script->tasks; rank++)
        for (size_t i = 0; i < world->stored[rank].count; i++)
            newest = world->stored[rank].files[i].save > newest ? world->stored[rank].files[i].save : newest;
    tell(world, "COMMITS save %u, by %s", newest, evidence_name(world->round.current.evidence));

    bool whole = true, has_older = false;
    for (uint32_t rank = 0; rank < script->tasks && newest; rank++) {
        unsigned files = 0;
        for (size_t i = 0; i < world->stored[rank].count; i++) {
            const struct held *held = &world->stored[rank].files[i];
            bool in_place = script_place(script, held->save) == script_place(script, newest);
            if (in_place && (held->cut || held->save != newest))
                violate(world, "one-save");
            files += in_place;
            has_older |= held->save != newest;
        }
        whole &= files == script_files(script, rank, newest);
    }
    /* With nothing to go by, a job's first save may be committed as far as it has come. */
    if (!whole && (has_older || (script->help && !script->background)))
        violate(world, "one-save");
    if (newest < world->newest_save)
        violate(world, "never-back");
    world->saves_committed += newest > world->newest_save;
    world->newest_save = newest;
    world->seen_saves = newest > SAVES ? world->seen_saves : newest;
}

static void commit(struct world *world)
{
    if (world->knows_replaced)
        violate(world, "replaced-stops");
    if (world->round.current.number > judge_verdict(world->judge)->number)
        violate(world, "verdict-first");
    for (uint32_t rank = 0; rank < world->script.tasks; rank++) {
        struct task *task = &world->tasks[rank];
        if (task->listed_in != world->round.id)
            continue;
        if (task->sent_in != world->round.id)
            violate(world, "all-sent");
        disk_at(world, task, task->listed, &world->stored[rank]);
    }
    world->provenance.evidence = world->round.current.evidence;
    judge_store_shape(world->judge, &world->provenance.shape);
    world->commits++;
    check_generation(world);
}

static void reply(struct world *world, uint32_t rank, int64_t after_ms, enum round_result result)
{
    if (!world->tasks[rank].gone)
        send_post(world, rank, POST_REPLY, after_ms)->reply =
            (struct round_event){ROUND_REPLY, .rank = rank, .id = world->round.id, .result = result};
}

static void carry_out(struct world *world, const struct round_action *action)
{
    struct script *script = &world->script;
    struct task *task = &world->tasks[action->rank];
    bool fails = script->store_fails && !world->round.finishes && !script_random(script, 8);
    bool replaced = script->fate == REPLACED && world->now_ms >= world->fault_ms;
    if (action->kind == ROUND_LIST) {
        task->listed = action->position;
        task->listed_in = action->id;
        reply(world, action->rank, 2, ROUND_GOOD);
    } else if (action->kind == ROUND_PLAN) {
        /* A real plan goes on to commit if the store has since lost the other's generation, so the round must not ask.
         */
        reply(world, 0, 5, replaced && !world->knows_replaced ? ROUND_REPLACED : fails ? ROUND_FAILED : ROUND_GOOD);
    } else if (action->kind == ROUND_SEND) {
        reply(world, action->rank, 1 + (int64_t)script_random(script, (uint64_t)script->upload_ms),
              fails ? ROUND_FAILED : ROUND_GOOD);
    } else if (action->kind == ROUND_PUBLISH) {
        bool raced = replaced && !world->knows_replaced;
        if (!raced && !fails)
            commit(world);
        reply(world, 0, 5, raced ? ROUND_RACED : fails ? ROUND_FAILED : ROUND_GOOD);
    } else if (action->kind == ROUND_CHECK || action->kind == ROUND_SWEEP) {
        reply(world, 0, 5, script->store_fails ? ROUND_LOST : ROUND_GOOD);
    }
}

static void step_round(struct world *world, struct round_event event)
{
    struct round_actions todo = {0};
    round_step(&world->round, &event, world->now_ms, &todo);
    for (size_t i = 0; i < todo.count; i++)
        carry_out(world, &todo.items[i]);
    free(todo.items);
}

static void deliver(struct world *world, struct post post)
{
    struct task *task = &world->tasks[post.rank];
    if (post.kind == POST_NEWS) {
        judge_hear(world->judge, post.rank, &post.news, world->now_ms);
    } else if (post.kind == POST_REPLY) {
        if (world->round.stage == ROUND_IS_SENDING && post.reply.id == world->round.id &&
            post.reply.result == ROUND_GOOD)
            task->sent_in = post.reply.id;
        world->knows_replaced |= post.reply.result == ROUND_REPLACED && post.reply.id == world->round.id &&
                                 world->round.stage == ROUND_IS_PLANNING;
        step_round(world, post.reply);
    } else if (post.kind == POST_GONE) {
        judge_lose(world->judge, post.rank);
        step_round(world, (struct round_event){ROUND_GONE, .rank = post.rank});
    } else if (!task->gone) {
        task->wanted = post.wants.step;
        if (task->step >= task->wanted || post.wants.ping != task->ping)
            tell_step(world, post.rank);
        if (post.wants.ping != task->ping)
            send_news(world, post.rank,
                      (struct news){NEWS_SYNC, .step = task->step, .ping = task->ping = post.wants.ping});
    }
}

static void lead(struct world *world)
{
    judge_advance(world->judge, world->now_ms);
    for (uint32_t rank = 1; rank < world->script.tasks; rank++)
        if (judge_has_files(world->judge, rank))
            step_round(world, (struct round_event){ROUND_JOINS, .rank = rank});
    const struct save_verdict *verdict = judge_verdict(world->judge);
    if (verdict->number != world->verdict) {
        tell(world, "verdict, by %s", evidence_name(verdict->evidence));
        step_round(world, (struct round_event){ROUND_VERDICT, .verdict = verdict});
    }
    world->verdict = verdict->number;
    step_round(world, (struct round_event){ROUND_FORECAST, .verdict = judge_forecast(world->judge)});
    int lacking;
    const char *lack = world->tells ? judge_lack(world->judge, &lacking) : NULL;
    if (lack && strcmp(lack, world->lack) != 0)
        tell(world, "    task %d: %s", lacking, lack);
    text_copy(world->lack, sizeof world->lack, lack ? lack : "");
    if (judge_is_done(world->judge) || judge_is_ending(world->judge))
        step_round(world, (struct round_event){.kind = judge_is_done(world->judge) ? ROUND_FINISH : ROUND_HURRY});
    step_round(world, (struct round_event){.kind = ROUND_TIME});

    struct judge_wants wants = judge_wants(world->judge);
    if ((!wants.step || wants.step == world->asked.step) && wants.ping == world->asked.ping)
        return;
    world->asked = wants;
    for (uint32_t rank = 0; rank < world->script.tasks; rank++)
        send_post(world, rank, POST_WANT, 0)->wants = wants;
}

/* Does the next thing. Returns false once nothing is left to happen. */
static bool go_on(struct world *world)
{
    int64_t due_ms = clock_earlier(judge_deadline(world->judge), round_deadline(&world->round));
    struct post *post = NULL;
    uint32_t doer = TASKS_MAX;
    for (size_t i = 0; i < world->post_count; i++)
        if (!post || world->posts[i].at_ms < post->at_ms ||
            (world->posts[i].at_ms == post->at_ms && world->posts[i].order < post->order))
            post = &world->posts[i];
    int64_t next_ms = post ? clock_earlier(due_ms, post->at_ms) : due_ms;
    for (uint32_t rank = 0; rank < world->script.tasks; rank++) {
        const struct task *task = &world->tasks[rank];
        if (task->done < task->deeds.count && task->deeds.items[task->done].at_ms < next_ms) {
            next_ms = task->deeds.items[task->done].at_ms;
            doer = rank;
        }
    }
    struct task *victim = &world->tasks[world->script.victim];
    if (world->script.fate == LOST && !victim->gone && world->fault_ms <= next_ms && world->fault_ms != CLOCK_NEVER) {
        world->now_ms = world->fault_ms;
        victim->gone = true;
        tell(world, "task %u is lost", world->script.victim);
        send_post(world, world->script.victim, POST_GONE, 20);
        return world->script.victim != 0;
    }
    if (next_ms == CLOCK_NEVER) {
        violate(world, "waits-end");
        return false;
    }
    world->now_ms = next_ms > world->now_ms ? next_ms : world->now_ms;
    if (doer < TASKS_MAX) {
        do_deed(world, doer);
        return true;
    }
    if (post && post->at_ms <= world->now_ms) {
        struct post due = *post;
        *post = world->posts[--world->post_count];
        deliver(world, due);
    }
    lead(world);
    return world->round.stage != ROUND_IS_DONE;
}

static int by_save(const void *a, const void *b)
{
    return (int)((const struct held *)a)->save - (int)((const struct held *)b)->save;
}

static void begin_attempt(struct world *world, bool has_fault)
{
    struct script *script = &world->script;
    auto_strlist struct strlist files = {0};
    qsort(world->stored[0].files, world->stored[0].count, sizeof(struct held), by_save);
    for (size_t i = 0; i < world->stored[0].count; i++)
        strlist_add(&files, world->stored[0].files[i].path);
    world->now_ms = 1;
    world->verdict = world->saves_committed = 0;
    world->asked = (struct judge_wants){0};
    world->knows_replaced = false;
    world->judge = judge_new(&(struct judge_config){.tasks = script->tasks,
                                                    .marker = script->help == MARKER ? "done" : NULL,
                                                    .restored = &world->provenance,
                                                    .files = &files});
    round_init(&world->round, script->tasks, script->interval_ms, 300000, 0, false, 0);

    /* Most faults come in the middle of a save. */
    struct deeds unbroken = {0};
    uint64_t random = script->random;
    script_play(script, script->victim, world->newest_save + 1, CLOCK_NEVER, &unbroken);
    size_t at = script_random(script, unbroken.count - 1);
    while (at && !unbroken.items[at].save && script_random(script, 16))
        at--;
    world->frozen_from_ms = unbroken.items[script_random(script, unbroken.count)].at_ms;
    world->fault_ms = has_fault ? unbroken.items[at].at_ms + (int64_t)script_random(script, 3) : CLOCK_NEVER;
    /* A task that has never stepped, or never saved, looks like one that does not. */
    for (at = 0; script->fate == HANGS && at < unbroken.count; at++) {
        const struct deed *deed = &unbroken.items[at];
        if (script->help ? deed->kind == DEED_STEP && !script->background : deed->save > 1) {
            world->fault_ms = world->fault_ms > deed->at_ms ? world->fault_ms : deed->at_ms + 1;
            break;
        }
        if (script->background && deed->save > 1 && world->fault_ms < deed->at_ms)
            world->fault_ms = deed->at_ms;
        if (script->background && deed->save > 1)
            break;
    }
    free(unbroken.items);
    script->random = random;

    for (uint32_t rank = 0; rank < script->tasks; rank++) {
        struct task *task = &world->tasks[rank];
        *task = (struct task){.restored = world->stored[rank], .position = FIRST_POSITION};
        script_play(script, rank, world->newest_save + 1, world->fault_ms, &task->deeds);
        task->positions = mem_alloc(task->deeds.count, sizeof *task->positions);
        send_news(world, rank, (struct news){NEWS_BEGIN, .owns = task->restored.count});
    }
}

static void end_attempt(struct world *world)
{
    while (world->post_count)
        news_done(&world->posts[--world->post_count].news);
    for (uint32_t rank = 0; rank < world->script.tasks; rank++) {
        free(world->tasks[rank].deeds.items);
        free(world->tasks[rank].positions);
    }
    judge_free(world->judge);
    round_done(&world->round);
}

/* Also that enough saves were seen for a shape: numbers must come back, and a new file must have its second turn. */
static bool can_go_on(const struct world *world)
{
    const struct script *script = &world->script;
    unsigned needed = script->naming == IN_TWO_SLOTS || script->grows ? 4 : script->shards ? 2 : 0;
    if (world->newest_save && world->seen_saves < needed)
        return false;
    unsigned lacking = 0;
    for (uint32_t rank = 0; rank < world->script.tasks; rank++) {
        lacking += script_files(&world->script, rank, world->newest_save);
        for (size_t i = 0; i < world->stored[rank].count; i++)
            lacking -= world->stored[rank].files[i].save == world->newest_save;
    }
    return !lacking || !world->newest_save;
}

/* The save that its handler makes may then be refused. Two slots count as one save of both. */
static bool stop_breaks_a_save(const struct world *world)
{
    unsigned newest = 0, closes = 0, due = 0;
    for (int pass = 0; pass < 2; pass++) {
        for (uint32_t rank = 0; rank < world->script.tasks; rank++) {
            for (const struct deed *deed = world->tasks[rank].deeds.items; deed->kind != DEED_STOP; deed++) {
                newest = deed->save > newest ? deed->save : newest;
                closes += pass && deed->save == newest && deed->kind == DEED_CLOSE;
            }
            unsigned files = script_files(&world->script, rank, newest);
            due += pass && files ? files + world->script.twice : 0;
        }
    }
    return newest && (closes != due || world->script.naming == IN_TWO_SLOTS);
}

static const char *play(uint64_t seed, bool tells, uint64_t *commits)
{
    auto_free struct world *world = mem_alloc(1, sizeof *world);
    const struct script *script = &world->script;
    script_make(&world->script, seed);
    world->tells = tells;
    for (int attempt = 0; attempt < 2 && !world->broken && can_go_on(world); attempt++) {
        unsigned last_save = world->newest_save + SAVES;
        bool has_fault = script->fate != FINISHES;
        tell(world, "attempt %d", attempt);
        begin_attempt(world, has_fault);
        while (go_on(world))
            continue;
        if (script->fate <= FINISHES || script->fate == STOPPED) {
            if (world->newest_save != last_save + has_fault && !(has_fault && stop_breaks_a_save(world)))
                violate(world, "last-save");
            bool keeps_up = script->period_ms > script->interval_ms + script->upload_ms + script->freeze_ms + 2500;
            /* With only a shape to go by, a file that sometimes stays away costs a commit each time, until it has left.
             */
            bool guessed = script->best && (!script->help || script->background);
            if (!has_fault && keeps_up && !guessed && !script->store_fails && world->saves_committed < SAVES / 2)
                violate(world, "commits-come");
        }
        end_attempt(world);
    }
    *commits += world->commits;
    stored_shape_done(&world->provenance.shape);
    free(world->posts);
    return world->broken;
}

int main(int argc, char **argv)
{
    bool expects = argc == 3 && strcmp(argv[1], "--expect") == 0, one = argc == 3 && strcmp(argv[1], "--seed") == 0;
    const char *expected = expects ? argv[2] : NULL;
    uint64_t number = argc == 3 && !expects ? strtoull(argv[2], NULL, 10) : SEEDS, commits = 0, failures = 0;
    for (uint64_t seed = one ? number : 1; seed <= number; seed++) {
        const char *broken = play(seed, one, &commits);
        struct script script;
        script_make(&script, seed);
        if (broken && expected && strcmp(broken, expected) == 0) {
            printf("caught by %s, at seed %" PRIu64 "\n", broken, seed);
            return 0;
        }
        if (broken && !expected) {
            printf("%s is broken by ", broken);
            failures++;
        }
        if (one || (broken && !expected))
            script_print(&script);
    }
    printf("saves: %" PRIu64 " commits, and %" PRIu64 " seeds that break a rule\n", commits, failures);
    return expected || failures;
}
