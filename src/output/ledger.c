#include "ledger.h"

#include <fcntl.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/crc32c.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/log.h"
#include "tfsup/base/wire.h"

#define LEDGER "%s/" OWN_DIR "/output"
#define OPEN_MARK "%s/" OWN_DIR "/output-open"
#define FAILURE_MARK "%s/" OWN_DIR "/output-failed"
#define MOST_BYTES ((size_t)1 << 30)

enum { VERSION = 2 };

static struct job_urls own_job(const struct output_config *config)
{
    const char *checkpoints = config->checkpoint_url ? config->checkpoint_url : "";
    return (struct job_urls){crc32c_add(0, config->url, strlen(config->url)),
                             crc32c_add(0, checkpoints, strlen(checkpoints))};
}

static struct job_urls read_job(struct wire *in)
{
    uint32_t output = wire_u32(in);
    return (struct job_urls){output, wire_u32(in)};
}

static void put_job(struct buf *out, struct job_urls job)
{
    wire_put_u32(out, job.output);
    wire_put_u32(out, job.checkpoint);
}

static void set_job(struct output_file *file, struct job_urls job, struct job_urls own)
{
    file->job = job;
    file->foreign = job.output != own.output && !(own.checkpoint && job.checkpoint == own.checkpoint);
}

static void read_entries(struct listing *listing, const struct output_config *config, bool between_runs)
{
    auto_free char *path = mem_format(LEDGER, config->dir);
    auto_buf struct buf bytes = {0};
    struct err none_yet;
    if (fs_read(path, MOST_BYTES, &bytes, &none_yet) < 0)
        return;
    struct wire in = {.at = bytes.data, .left = bytes.length};
    if (wire_u8(&in) != VERSION)
        return;

    const struct job_urls own = own_job(config), last_run = read_job(&in);
    bool was_killed = between_runs && !in.bad && ledger_is_open(config);
    for (size_t i = 0; was_killed && i < listing->count; i++)
        set_job(&listing->files[i], last_run, own);
    while (in.left && !in.bad) {
        struct output_file *file = listing_find(listing, wire_text(&in));
        uint64_t size = wire_u64(&in);
        int64_t mtime_ns = (int64_t)wire_u64(&in), ctime_ns = (int64_t)wire_u64(&in);
        struct job_urls job = read_job(&in);
        enum origin origin = wire_enum(&in, ORIGIN_DISPUTED);
        const char *sent_as = wire_text(&in);
        int64_t sent_wall_ms = (int64_t)wire_u64(&in);

        if (in.bad || !file || file->size != size || file->mtime_ns != mtime_ns)
            continue;
        if (between_runs || file->ctime_ns == ctime_ns) {
            file->origin = origin;
            set_job(file, job, own);
        }
        if (job.output == own.output && file->ctime_ns == ctime_ns && *sent_as && !file->sent_as) {
            file->sent_as = mem_strdup(sent_as);
            file->sent_wall_ms = sent_wall_ms;
        }
    }
}

void ledger_read(struct listing *listing, const struct output_config *config, bool between_runs)
{
    auto_free char *mark = mem_format(FAILURE_MARK, config->dir);
    struct stat failure;
    read_entries(listing, config, between_runs);
    if (between_runs || lstat(mark, &failure) < 0)
        return;
    for (struct output_file *file = listing->files; file < listing->files + listing->count; file++)
        if (file->origin == ORIGIN_NEW && file->ctime_ns < clock_ns_of(failure.st_ctim))
            file->origin = ORIGIN_INTERRUPTED;
}

/* Not the directory itself, which its trainer may have just removed. A failure shows in the write that follows. */
static void make_own_dir(const struct output_config *config)
{
    auto_free char *own = mem_format("%s/" OWN_DIR, config->dir);
    mkdir(own, 0777);
}

bool ledger_write(const struct listing *listing, const struct output_config *config)
{
    auto_free char *path = mem_format(LEDGER, config->dir);
    auto_buf struct buf out = {0};
    struct err err;

    const struct job_urls own = own_job(config);
    wire_put_u8(&out, VERSION);
    put_job(&out, own);
    for (const struct output_file *file = listing->files; file < listing->files + listing->count; file++) {
        wire_put_text(&out, file->path);
        wire_put_u64(&out, file->size);
        wire_put_u64(&out, (uint64_t)file->mtime_ns);
        wire_put_u64(&out, (uint64_t)file->ctime_ns);
        put_job(&out, file->foreign ? file->job : own);
        wire_put_u8(&out, (uint8_t)file->origin);
        wire_put_text(&out, file->sent_as);
        wire_put_u64(&out, (uint64_t)file->sent_wall_ms);
    }
    make_own_dir(config);
    if (fs_replace(path, out.data, out.length, 0644, &err) == 0)
        return true;
    if (listing->count)
        log_warn("cannot note which files of the output are whole: %s", err.text);
    return false;
}

void ledger_note_failure(const struct output_config *config)
{
    auto_free char *path = mem_format(FAILURE_MARK, config->dir);
    clock_sleep_ms(FILE_CLOCK_TICK_MS); /* so that the last write is older than the mark */
    auto_close int fd = open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666);
    if (fd >= 0)
        futimens(fd, NULL);
}

void ledger_forget_failure(const struct output_config *config)
{
    auto_free char *path = mem_format(FAILURE_MARK, config->dir);
    unlink(path);
}

bool ledger_is_open(const struct output_config *config)
{
    auto_free char *path = mem_format(OPEN_MARK, config->dir);
    return access(path, F_OK) == 0;
}

void ledger_open(const struct output_config *config)
{
    auto_free char *path = mem_format(OPEN_MARK, config->dir);
    make_own_dir(config);
    fd_close(&(int){open(path, O_RDONLY | O_CREAT | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC, 0666)});
}

static int open_mark(const struct output_config *config)
{
    auto_free char *path = mem_format(OPEN_MARK, config->dir);
    return open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
}

void ledger_lead(const struct output_config *config, int *held)
{
    fd_close(held);
    if (!config->task && (*held = open_mark(config)) >= 0)
        fcntl(*held, F_OFD_SETLK, &(struct flock){.l_type = F_RDLCK});
}

void ledger_close(const struct output_config *config)
{
    auto_free char *path = mem_format(OPEN_MARK, config->dir);
    unlink(path);
}

bool ledger_has_leader(const struct output_config *config)
{
    auto_close int fd = open_mark(config);
    struct flock lock = {.l_type = F_WRLCK};
    return fd >= 0 && fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
