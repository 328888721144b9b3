#include "trace.h"

#include <dirent.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ledger.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/crc32c.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/wire.h"

#define TRACE_PREFIX "trainer-"

enum {
    LAST_SECOND_MS = 1000,
    /* A launcher may take half of this to exit once one of its processes has died in a write. */
    FAILURE_DOUBT_MS = 60000,
    /* A trace on the disk that has no end, and has not changed for so long, is that of a lost task. */
    LOST_MS = 5000,
    POLL_MS = 20,
    MOST_BYTES = 64 << 10,
};
_Static_assert(2 * OUTPUT_LOOK_EVERY_MS <= LAST_SECOND_MS, "what no look saw must lie in the last second");

enum course { COURSE_RUNNING, COURSE_LINGERED, COURSE_IN_ORDER, COURSE_ABRUPT };

struct ending {
    enum course course;
    int64_t safe_ms, cut_ms;
};

static uint32_t mark_of(const char *path)
{
    return crc32c_add(0, path, strlen(path));
}

static size_t find(const struct output_trace *trace, uint32_t mark)
{
    size_t i = 0;
    while (i < trace->count && trace->files[i].mark != mark)
        i++;
    return i;
}

/* 0 if no look saw it open. */
static int64_t open_until_ms(const struct output_trace *trace, const struct output_file *file)
{
    size_t i = find(trace, mark_of(file->path));
    return i < trace->count ? trace->files[i].until_ms : 0;
}

static int64_t last_use_ms(const struct output_trace *trace, const struct output_file *file, int64_t clock_ahead_ms)
{
    int64_t written_ms = file->mtime_ns / 1000000 - clock_ahead_ms, until_ms = open_until_ms(trace, file);
    return written_ms > until_ms ? written_ms : until_ms;
}

/* A look knows a file by its own name only, and not by a link's. */
static bool was_closed(const struct output_trace *trace, const struct ending *ending, const struct output_file *file,
                       int64_t used_ms)
{
    return used_ms < ending->safe_ms && trace->blind_ms < ending->safe_ms && trace->looked_ms >= ending->safe_ms &&
           !file->linked;
}

static struct ending ending_of(const struct output_end *end)
{
    int64_t doubt_ms = end->was_healthy ? LAST_SECOND_MS : FAILURE_DOUBT_MS + end->hang_timeout_ms;
    enum course course = end->lingered ? COURSE_LINGERED : end->in_order ? COURSE_IN_ORDER : COURSE_ABRUPT;
    return (struct ending){course, end->cut_wall_ms - doubt_ms, end->cut_wall_ms};
}

static bool lies_in_abrupt_end(const struct ending *ending, int64_t used_ms)
{
    return ending->course == COURSE_ABRUPT && used_ms >= ending->cut_ms - LAST_SECOND_MS;
}

enum origin trace_origin(const struct output_config *config, const struct output_end *end,
                         const struct listing *listing, const struct output_file *file)
{
    const struct ending ending = ending_of(end);
    int64_t used_ms = last_use_ms(config->trace, file, 0);
    if (lies_in_abrupt_end(&ending, used_ms) && !listing_is_whole(listing, file, false))
        return ORIGIN_LEFT;
    return was_closed(config->trace, &ending, file, used_ms) ? ORIGIN_CLOSED : ORIGIN_INTERRUPTED;
}

static char *own_path(const struct output_config *config)
{
    return mem_format("%s/" OWN_DIR "/" TRACE_PREFIX "%s-%" PRId64, config->dir, config->task ? config->task : "leader",
                      config->trace->began_ms);
}

/* In place, since it never shrinks: a new file in a directory that a trainer is deleting would make that fail. */
static bool publish(const struct output_config *config, const struct ending *ending)
{
    const struct output_trace *trace = config->trace;
    auto_free char *path = own_path(config);
    auto_buf struct buf out = {0};
    const int64_t times[] = {clock_wall_ms(), trace->looked_ms, trace->blind_ms, ending->safe_ms, ending->cut_ms};

    wire_put_u8(&out, (uint8_t)ending->course);
    for (size_t i = 0; i < COUNT_OF(times); i++)
        wire_put_u64(&out, (uint64_t)times[i]);
    for (size_t i = 0; i < trace->count; i++) {
        wire_put_u32(&out, trace->files[i].mark);
        wire_put_u64(&out, trace->files[i].until_ms == CLOCK_NEVER ? 0 : (uint64_t)trace->files[i].until_ms);
    }
    int create = ledger_is_open(config) ? O_CREAT : 0;
    auto_close int fd = open(path, O_WRONLY | create | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    return fd >= 0 && fs_write_all(fd, out.data, out.length) == 0;
}

bool trace_publish_end(const struct output_config *config, const struct output_end *end)
{
    auto_free char *path = own_path(config);
    const struct ending ending = ending_of(end);
    if (end->finished) {
        unlink(path);
        return true;
    }
    clock_sleep_ms(FILE_CLOCK_TICK_MS); /* so that the last write is older than the trace */
    return publish(config, &ending);
}

void output_note_open(const struct output_config *config, const struct strlist *paths, int64_t began_wall_ms)
{
    struct output_trace *trace = config->trace;
    int64_t now_ms = clock_wall_ms();
    bool is_open[COUNT_OF(trace->files)] = {0};

    for (size_t p = 0; p < paths->count; p++) {
        uint32_t mark = mark_of(paths->items[p]);
        size_t i = find(trace, mark);
        if (i == COUNT_OF(trace->files)) {
            for (size_t other = i = 0; other < trace->count; other++)
                i = trace->files[other].until_ms < trace->files[i].until_ms ? other : i;
            int64_t forgotten_ms = clock_earlier(trace->files[i].until_ms, now_ms);
            trace->blind_ms = forgotten_ms > trace->blind_ms ? forgotten_ms : trace->blind_ms;
        }
        trace->files[i] = (struct output_use){mark, CLOCK_NEVER};
        trace->count += i == trace->count;
        is_open[i] = true;
    }
    for (size_t i = 0; i < trace->count; i++)
        if (!is_open[i] && trace->files[i].until_ms == CLOCK_NEVER)
            trace->files[i].until_ms = now_ms;
    if (now_ms - trace->looked_ms > LAST_SECOND_MS)
        trace->blind_ms = now_ms;
    trace->looked_ms = began_wall_ms;
    if (config->task && ledger_has_leader(config))
        publish(config, &(struct ending){.course = COURSE_RUNNING});
}

/* Another task's trace. */
struct other {
    char *path;
    struct output_trace *trace;
    struct ending ending;
    int64_t stored_ns;      /* by the file system's clock */
    int64_t clock_ahead_ms; /* of that task's */
};

static bool load(struct other *other)
{
    struct output_trace *trace = other->trace;
    auto_buf struct buf bytes = {0};
    struct stat info;
    struct err gone;
    if (lstat(other->path, &info) < 0 || !S_ISREG(info.st_mode) ||
        fs_read(other->path, MOST_BYTES, &bytes, &gone) < 0 || lstat(other->path, &info) < 0)
        return false;

    struct wire in = {.at = bytes.data, .left = bytes.length};
    other->ending.course = wire_enum(&in, COURSE_ABRUPT);
    other->stored_ns = clock_ns_of(info.st_mtim);
    other->clock_ahead_ms = other->stored_ns / 1000000 - wire_time(&in);
    trace->looked_ms = wire_time(&in);
    trace->blind_ms = wire_time(&in);
    other->ending.safe_ms = wire_time(&in);
    other->ending.cut_ms = wire_time(&in);
    for (trace->count = 0; in.left && !in.bad && trace->count < COUNT_OF(trace->files); trace->count++) {
        uint32_t mark = wire_u32(&in);
        int64_t until_ms = wire_time(&in);
        trace->files[trace->count] = (struct output_use){mark, until_ms ? until_ms : CLOCK_NEVER};
    }
    return !in.bad;
}

/* A lost trainer wrote on until the look that never came, but not into an attempt that began after its last. */
static void end_as_lost(struct other *other, const struct output_trace *own)
{
    int64_t stored_ms = other->stored_ns / 1000000, gone_ms = stored_ms + LAST_SECOND_MS;
    if (own && own->began_ms - FILE_CLOCK_TICK_MS > stored_ms)
        gone_ms = clock_earlier(gone_ms, own->began_ms - FILE_CLOCK_TICK_MS);
    other->ending = ending_of(&(struct output_end){.cut_wall_ms = other->trace->looked_ms});
    other->stored_ns = gone_ms * 1000000;
}

/* Whether its trainer has ended, and not by finishing. `other` is as it was at `since_ms`, and is loaded anew. */
static bool has_ended(struct other *other, const struct output_config *config, enum trace_moment moment,
                      int64_t since_ms)
{
    const int64_t stored_ns = other->stored_ns;
    /* Clocks may differ, so a trace that looks old must still miss two looks. */
    bool looks_old = clock_wall_ms() - stored_ns / 1000000 > LOST_MS;
    int64_t lost_ms = since_ms + (moment == TRACE_BETWEEN_RUNS ? 0 : looks_old ? LAST_SECOND_MS : LOST_MS);

    for (; load(other); clock_sleep_ms(POLL_MS)) {
        if (config->on_progress)
            config->on_progress(config->context, 0, 0);
        if (other->ending.course != COURSE_RUNNING)
            return true;
        if (other->stored_ns != stored_ns || moment == TRACE_UNFINISHED)
            return false;
        if (clock_now_ms() >= lost_ms) {
            end_as_lost(other, config->trace);
            return true;
        }
    }
    return false;
}

/* Only a file that a look saw open has a known writer. The end of lingering says nothing of the others. */
static enum origin weigh(const struct other *other, const struct listing *listing, const struct output_file *file,
                         const struct output_trace *finished)
{
    int64_t used_ms = last_use_ms(other->trace, file, other->clock_ahead_ms);
    bool is_theirs = open_until_ms(other->trace, file);
    bool may_be_ours =
        finished && file->origin == ORIGIN_NEW && file->ctime_ns / 1000000 >= finished->began_ms - FILE_CLOCK_TICK_MS;
    bool is_ours = other->ending.course == COURSE_LINGERED || (may_be_ours && open_until_ms(finished, file));

    if (!is_theirs && (is_ours || !origin_is_of_this_run(file->origin)))
        return file->origin;
    if (file->origin >= ORIGIN_CUT || was_closed(other->trace, &other->ending, file, used_ms))
        return file->origin;
    bool may_be_cut = lies_in_abrupt_end(&other->ending, used_ms) ||
                      (is_theirs && other->ending.course == COURSE_ABRUPT && used_ms >= other->ending.safe_ms);
    if (may_be_cut && !listing_is_whole(listing, file, false))
        return !is_theirs && may_be_ours && listing_is_whole(listing, file, true) ? ORIGIN_DISPUTED : ORIGIN_CUT;
    return file->origin == ORIGIN_LEFT || file->origin == ORIGIN_UNPROVEN ? file->origin : ORIGIN_INTERRUPTED;
}

void trace_weigh_others(struct listing *listing, const struct output_config *config, enum trace_moment moment)
{
    auto_free char *folder = mem_format("%s/" OWN_DIR, config->dir);
    auto_free struct output_trace *trace = mem_alloc(1, sizeof *trace);
    auto_free struct other *others = NULL;
    auto_strlist struct strlist paths = {0};
    size_t count = 0;

    /* All are read first, so that one wait serves for all. */
    DIR *names = opendir(folder);
    for (const struct dirent *entry; names && (entry = readdir(names));) {
        if (!text_after(entry->d_name, TRACE_PREFIX))
            continue;
        strlist_add_owned(&paths, mem_format("%s/%s", folder, entry->d_name));
        struct other other = {.path = paths.items[paths.count - 1], .trace = trace};
        if (load(&other))
            *ARRAY_ADD(others, count) = other;
    }
    if (names)
        closedir(names);

    int64_t since_ms = clock_now_ms();
    for (size_t i = 0; i < count; i++) {
        struct other *other = &others[i];
        if (!has_ended(other, config, moment, since_ms))
            continue;
        for (struct output_file *file = listing->files; file < listing->files + listing->count; file++)
            if ((moment == TRACE_BETWEEN_RUNS ? file->mtime_ns : file->ctime_ns) < other->stored_ns)
                file->origin = weigh(other, listing, file, moment == TRACE_FINISHING ? config->trace : NULL);
    }
    for (size_t i = 0; moment == TRACE_BETWEEN_RUNS && i < paths.count; i++)
        unlink(paths.items[i]);
}
