/* The ways in which trainers save and end. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "saves.h"
#include "tfsup/base/exit.h"

enum { WRITE_MS = 4, GAP_MS = 1, STEPS_PER_SAVE = 5, NOISE_EVERY_MS = 700, START_MS = 500 };

uint64_t script_random(struct script *script, uint64_t below)
{
    uint64_t mixed = script->random += UINT64_C(0x9e3779b97f4a7c15);
    mixed = (mixed ^ mixed >> 30) * UINT64_C(0xbf58476d1ce4e5b9);
    mixed = (mixed ^ mixed >> 27) * UINT64_C(0x94d049bb133111eb);
    return (mixed ^ mixed >> 31) % below;
}

#define ONE_IN(n) (script_random(script, n) == 0)
#define PICK(...) ((const int64_t[]){__VA_ARGS__}[script_random(script, COUNT_OF(((const int64_t[]){__VA_ARGS__})))])

void script_make(struct script *script, uint64_t seed)
{
    *script = (struct script){.seed = seed, .random = seed};
    script->tasks = 1 + (uint32_t)script_random(script, TASKS_MAX);
    script->leader_alone = script->tasks == 1 || ONE_IN(4);
    script->naming = (enum naming)script_random(script, NAMINGS);
    script->shards = ONE_IN(3);
    script->processes = script->shards && ONE_IN(3);
    script->rank_in_name = ONE_IN(2);
    script->files = script->processes ? 8 : 1 + (unsigned)script_random(script, 3);
    script->structured = ONE_IN(2);
    script->renames = ONE_IN(4);
    script->deletes = ONE_IN(2);
    script->help = (enum help)PICK(NO_HELP, NO_HELP, STEPS, STEPS, MARKER);
    script->pause_ms = script->processes ? 0 : PICK(0, 0, 3000, 15000);
    script->period_ms = PICK(3000, 20000, 120000) + 4 * script->pause_ms * (script->files + 2);
    for (uint32_t rank = 0; rank < script->tasks; rank++)
        script->late_ms[rank] = script->help != MARKER ? PICK(0, 0, 200, 2500) : rank ? PICK(0, 200) : 200;

    /* From outside, only steps or a marker can tell where these saves end. */
    script->twice = ONE_IN(6) && (script->help || !script->pause_ms) && !script->processes;
    script->grows = ONE_IN(6) && script->help;
    script->background = ONE_IN(6) && !script->twice && !script->grows;
    script->best = ONE_IN(4) ? (ONE_IN(2) ? BEST_BEFORE : BEST_AFTER) : NO_BEST;
    script->settings = ONE_IN(3);
    script->progress = ONE_IN(4);
    script->pictures = ONE_IN(5);

    script->fate = (enum fate)script_random(script, FATES);
    /* A save that is cut off from its step is known only by its shape. */
    script->grows &= script->help == MARKER || script->fate == FINISHES || script->fate == REPLACED;
    script->only_at_stop = script->fate == STOPPED && ONE_IN(3);
    script->victim = (uint32_t)script_random(script, script->tasks);
    script->freeze_ms = script->victim && ONE_IN(5) ? PICK(500, 5000) : 0;
    script->interval_ms = PICK(100, 10000);
    script->upload_ms = PICK(10, 300, 6000);
    script->store_fails = ONE_IN(5);
    script->small = script->help == MARKER && seed % 3 == 0;
    /* Several saves then fall within the wait for the first marker, or within a freeze. */
    if (script->help == MARKER && !script->pause_ms && !script->background && seed % 2)
        script->period_ms = 900;
}

void script_print(const struct script *script)
{
    static const char *const namings[] = {"in place", "in folders", "in a series", "in two slots"};
    static const char *const helps[] = {"nothing", "steps", "a marker"};
    static const char *const fates[] = {"finishes",   "is killed",       "is lost",    "hangs",
                                        "is stopped", "quits at a stop", "is replaced"};
    const struct {
        bool holds;
        const char *text;
    } traits[] = {{script->leader_alone, "leader alone"},
                  {script->shards, "shards"},
                  {script->processes, "processes"},
                  {script->structured, "structured"},
                  {script->renames, "renames"},
                  {script->deletes, "deletes"},
                  {script->small, "small"},
                  {script->twice, "twice"},
                  {script->grows, "grows"},
                  {script->background, "background"},
                  {script->best, "best"},
                  {script->settings, "settings"},
                  {script->progress, "progress"},
                  {script->pictures, "pictures"},
                  {script->only_at_stop, "only at a stop"},
                  {script->freeze_ms, "frozen"},
                  {script->store_fails, "store fails"}};
    printf("seed %llu: %u tasks, %u files %s, pauses of %lld ms, helped by %s; task %u %s",
           (unsigned long long)script->seed, script->tasks, script->files, namings[script->naming],
           (long long)script->pause_ms, helps[script->help], script->victim, fates[script->fate]);
    for (size_t i = 0; i < COUNT_OF(traits); i++)
        if (traits[i].holds)
            printf("; %s", traits[i].text);
    putchar('\n');
}

unsigned script_files(const struct script *script, uint32_t rank, unsigned save)
{
    return rank && script->leader_alone ? 0 : script->files + (script->grows && save > 1);
}

unsigned script_place(const struct script *script, unsigned save)
{
    return script->naming == IN_PLACE ? 0 : script->naming == IN_TWO_SLOTS ? save % 2 : save;
}

static struct deed *add(struct deeds *deeds, int64_t at_ms, enum deed_kind kind, const char *path)
{
    struct deed *deed = ARRAY_ADD(deeds->items, deeds->count);
    *deed = (struct deed){.at_ms = at_ms, .order = deeds->count, .kind = kind};
    text_copy(deed->path, sizeof deed->path, path);
    return deed;
}

static struct phrase path_of(const struct script *script, uint32_t rank, unsigned save, unsigned file)
{
    static const char *const names[] = {"model", "optim", "data", "extra"};
    char name[24];
    /* A task that hangs after one save looks like one that wrote a file once, unless that has its like on the others.
     */
    struct phrase path;
    if (script->shards)
        snprintf(name, sizeof name, "shard-%u", file + (script->rank_in_name ? rank * FILES_MAX : 0));
    else if (script->rank_in_name)
        snprintf(name, sizeof name, "%s-%c", names[file], (script->fate == HANGS ? '0' : 'a') + rank);
    else
        text_copy(name, sizeof name, names[file]);
    unsigned place = script_place(script, save);
    if (script->naming == IN_SERIES)
        snprintf(path.text, sizeof path.text, "%u00.%s", place, name);
    else if (script->naming == IN_PLACE)
        text_copy(path.text, sizeof path.text, name);
    else
        snprintf(path.text, sizeof path.text, "%s-%u00/%s", script->naming == IN_FOLDERS ? "step" : "slot", place,
                 name);
    return path;
}

/* Returns when it is done. Sizes differ from save to save, so that none proves a file whole. */
static int64_t write_file(struct deeds *deeds, int64_t at_ms, int64_t write_ms, const char *path, unsigned save,
                          uint64_t size, bool renames)
{
    if (!renames)
        add(deeds, at_ms, DEED_OPEN, path)->save = save;
    struct deed *close = add(deeds, at_ms + write_ms, DEED_CLOSE, path);
    close->save = save;
    close->size = size;
    close->renamed = renames;
    return at_ms + write_ms + GAP_MS;
}

static int64_t play_save(struct script *script, uint32_t rank, unsigned save, int64_t at_ms, int64_t write_ms,
                         struct deeds *deeds)
{
    unsigned files = script_files(script, rank, save),
             first = script->processes ? (unsigned)script_random(script, files + 1) : 0;
    bool best = script->best && !rank && (script->seed >> save & 1);
    if (best && script->best == BEST_BEFORE)
        at_ms = write_file(deeds, at_ms, WRITE_MS, "best.pt", 0, 1000000, true);
    for (unsigned n = 0; n < files + (files && script->twice); n++) {
        struct phrase path = path_of(script, rank, save, (first + n) % files);
        at_ms = write_file(deeds, at_ms + (n ? script->pause_ms : 0), write_ms, path.text, save,
                           (script->small ? 100 : 1000000) + 10 * save + n, script->renames && !script->background);
    }
    if (best && script->best == BEST_AFTER)
        at_ms = write_file(deeds, at_ms, WRITE_MS, "best.pt", 0, 1000000, true);
    if (script->help == MARKER && !rank)
        at_ms = write_file(deeds, at_ms + 2 * (int64_t)WRITE_MS, WRITE_MS, "done", 0, 0, false);
    for (unsigned n = 0;
         script->deletes && script_place(script, 3) == 3 && save > 2 && n < script_files(script, rank, save - 2); n++)
        add(deeds, at_ms += GAP_MS, DEED_REMOVE, path_of(script, rank, save - 2, n).text);
    return at_ms;
}

static int by_time(const void *first, const void *second)
{
    const struct deed *a = first, *b = second;
    return a->at_ms != b->at_ms ? (a->at_ms < b->at_ms ? -1 : 1) : a->order < b->order ? -1 : 1;
}

/* Drops all from that time on. With `closes`, the end of the process closes what is open, at any size. */
static void cut_at(struct deeds *deeds, int64_t at_ms, bool closes)
{
    size_t count = deeds->count, kept = 0;
    while (kept < count && deeds->items[kept].at_ms < at_ms)
        kept++;
    auto_free struct deed *later = mem_alloc(count - kept, sizeof *later);
    if (count > kept)
        memcpy(later, deeds->items + kept, (count - kept) * sizeof *later);
    deeds->count = kept;
    for (size_t i = 0; closes && i < count - kept; i++) {
        bool open = later[i].kind == DEED_CLOSE && !later[i].renamed;
        for (size_t before = 0; open && before < i; before++)
            open = strcmp(later[before].path, later[i].path) != 0;
        if (open) {
            struct deed *close = add(deeds, at_ms, DEED_CLOSE, later[i].path);
            close->save = later[i].save;
            close->size = later[i].size + (uint64_t)(at_ms % 2 ? 5000 : -(int64_t)later[i].size / 2);
            close->cut = true;
        }
    }
}

static void end(struct deeds *deeds, int64_t at_ms, int code, int64_t signal_ms)
{
    add(deeds, at_ms, DEED_END, "")->end =
        (struct trainer_end){(uint8_t)code, signal_ms >= 0, signal_ms >= 0 ? signal_ms : at_ms, at_ms};
}

static void play_fate(struct script *script, uint32_t rank, unsigned last_save, int64_t fault_ms, struct deeds *deeds)
{
    enum { NOTICED_MS = 30, HANG_MS = 400000 };
    bool victim = rank == script->victim;
    int stopped = EXIT_SIGNAL_BASE + SIGTERM;
    if (victim && script->fate <= HANGS) {
        cut_at(deeds, fault_ms, script->fate == KILLED);
        /* A launcher turns the signal into exit 1. */
        if (script->fate == KILLED)
            end(deeds, fault_ms + NOTICED_MS,
                script->seed % 2 || script->help == STEPS ? EXIT_SIGNAL_BASE + SIGKILL : 1, -1);
        if (script->fate == HANGS) {
            add(deeds, fault_ms + HANG_MS, DEED_STOP, "");
            end(deeds, fault_ms + HANG_MS + 1000, EXIT_SIGNAL_BASE + SIGKILL, fault_ms + HANG_MS);
        }
        return;
    }
    /* The others go on without one that hangs, unless they wait for it, as before a marker. */
    int64_t signal_ms = fault_ms + (script->fate == HANGS ? HANG_MS : script->fate < HANGS ? 2 * NOTICED_MS : 0);
    bool waits = script->help == MARKER && script->fate <= HANGS;
    cut_at(deeds, waits ? fault_ms : signal_ms, !waits);
    for (size_t i = 0; i < deeds->count; i++)
        deeds->items[i].at_ms += deeds->items[i].cut;
    add(deeds, signal_ms, DEED_STOP, "");
    if (script->fate == STOPPED)
        end(deeds, play_save(script, rank, last_save, signal_ms + 100, WRITE_MS, deeds) + 10, stopped, signal_ms);
    else
        end(deeds, signal_ms + 10, script->fate == QUITS_AT_STOP ? 0 : stopped, signal_ms);
}

void script_play(struct script *script, uint32_t rank, unsigned first_save, int64_t fault_ms, struct deeds *deeds)
{
    int64_t at_ms = START_MS + script->late_ms[rank];
    int64_t step_ms = (script->period_ms - script->pause_ms * (script->files + 1)) / STEPS_PER_SAVE;
    if (script->settings && !rank)
        write_file(deeds, 100, WRITE_MS, "args.json", 0, 200, false);
    for (unsigned save = first_save; save < first_save + SAVES; save++) {
        int64_t began_ms = at_ms;
        for (int step = 0; step < STEPS_PER_SAVE; step++) {
            add(deeds, at_ms += step_ms, DEED_STEP, "");
            if (script->progress && !rank && script->help)
                write_file(deeds, at_ms + GAP_MS, GAP_MS, "progress.json", 0, 20, false);
        }
        if (script->only_at_stop && fault_ms != CLOCK_NEVER)
            continue;
        play_save(script, rank, save, at_ms + 5, script->background ? step_ms + 10 : WRITE_MS, deeds);
        if (!script->background)
            at_ms = began_ms + script->period_ms + 200;
        else if (script->pause_ms)
            for (int64_t until_ms = at_ms + script->period_ms; at_ms < until_ms;)
                add(deeds, at_ms += step_ms, DEED_STEP, "");
        else
            for (unsigned step = 0; step < script->files; step++)
                add(deeds, at_ms += step_ms, DEED_STEP, "");
    }
    at_ms += script->background ? script->period_ms : 0;
    for (int64_t noise_ms = START_MS; !rank && noise_ms < at_ms - 100;
         noise_ms += NOISE_EVERY_MS + script->period_ms / 20) {
        if (script->progress && !script->help)
            write_file(deeds, noise_ms, GAP_MS, "progress.json", 0, 20, false);
        if (script->pictures && !script->help) {
            struct phrase path;
            snprintf(path.text, sizeof path.text, "samples/%lld.png", (long long)noise_ms);
            write_file(deeds, noise_ms + 5, GAP_MS, path.text, 0, 50000, false);
        }
    }
    qsort(deeds->items, deeds->count, sizeof *deeds->items, by_time);
    if (fault_ms == CLOCK_NEVER || script->fate == REPLACED)
        end(deeds, at_ms, 0, -1);
    else
        play_fate(script, rank, first_save + SAVES, fault_ms, deeds);
    qsort(deeds->items, deeds->count, sizeof *deeds->items, by_time);
}
