/*
 * Carries the output of several trainers to one of ours, byte for byte, so that no line holds text of two.
 *
 * An unfinished line, such as a progress bar, goes out at once, and its writer then owns the output. The others wait
 * for its end. If that does not come soon, we end the line.
 */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pty.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "parts.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/log.h"

enum { READ_BYTES = 64 << 10, HELD_BYTES_MAX = 1 << 20, PATIENCE_MS = 1000 };

bool outlets_are_one(void)
{
    struct stat out, error;
    return fstat(STDOUT_FILENO, &out) == 0 && fstat(STDERR_FILENO, &error) == 0 && out.st_dev == error.st_dev &&
           out.st_ino == error.st_ino;
}

/* Ours turns a newline into two characters, so this one must not. */
static bool open_terminal(int ours, int ends[2])
{
    struct termios mode;
    struct winsize size = {0};
    if (tcgetattr(ours, &mode) < 0)
        return false;
    mode.c_oflag &= ~(tcflag_t)OPOST;
    ioctl(ours, TIOCGWINSZ, &size);
    if (openpty(&ends[0], &ends[1], NULL, &mode, &size) < 0)
        return false;
    fcntl(ends[0], F_SETFD, FD_CLOEXEC);
    fcntl(ends[1], F_SETFD, FD_CLOEXEC);
    return true;
}

int outlet_open(struct outlet *outlet, uint32_t count, struct err *err)
{
    for (size_t used = 2 * (size_t)outlet->count; outlet->count < count; outlet->count++) {
        int ends[2];
        if (!open_terminal(outlet->fd, ends) && pipe2(ends, O_CLOEXEC) < 0) {
            err_sys(err, "make the pipes for the output of %u trainers", count);
            return err_hint(err, "each takes four descriptors: raise `ulimit -n`");
        }
        fcntl(ends[0], F_SETFL, O_NONBLOCK);
        *ARRAY_ADD(outlet->ends, used) = ends[0];
        *ARRAY_ADD(outlet->ends, used) = ends[1];
    }
    return 0;
}

void outlet_break(struct outlet *outlet)
{
    outlet->broken = true;
    for (size_t i = 0; i < outlet->count; i++)
        fd_close(&outlet->ends[2 * i]);
}

void outlet_done(struct outlet *outlet)
{
    for (size_t i = 0; i < 2 * (size_t)outlet->count; i++)
        fd_close(&outlet->ends[i]);
    free(take_pointer(&outlet->ends));
    outlet->count = 0;
}

struct source {
    struct buf held;
    int64_t since_ms; /* when the oldest of that came */
};

struct merge {
    int fd;
    bool broken;
    struct source *sources, *owner;
    uint32_t count;
};

/* Whoever shares our output may have made it non-blocking. */
static void put(struct merge *merge, const char *bytes, size_t length)
{
    while (length) {
        ssize_t written = write(merge->fd, bytes, length);
        if (written < 0 && errno == EAGAIN) {
            poll(&(struct pollfd){.fd = merge->fd, .events = POLLOUT}, 1, -1);
        } else if (written < 0) {
            if (errno != EPIPE && !merge->broken)
                log_error("cannot write the trainers' output: %s", strerror(errno));
            merge->broken = true;
            return;
        } else {
            bytes += written;
            length -= (size_t)written;
        }
    }
}

static void pass_on(struct merge *merge, struct source *source, size_t length)
{
    put(merge, source->held.data, length);
    merge->owner = source->held.data[length - 1] == '\n' ? NULL : source;
    buf_drop_front(&source->held, length);
    source->since_ms = clock_now_ms();
}

static size_t whole_lines(const struct source *source)
{
    const char *last = source->held.length ? memrchr(source->held.data, '\n', source->held.length) : NULL;
    return last ? (size_t)(last - source->held.data) + 1 : 0;
}

static struct source *longest_waiting(const struct merge *merge)
{
    struct source *found = NULL;
    for (struct source *source = merge->sources; source < merge->sources + merge->count; source++)
        if (source->held.length && (!found || source->since_ms < found->since_ms))
            found = source;
    return found;
}

/* Returns when it must be called again. */
static int64_t merge_step(struct merge *merge, bool patient)
{
    struct source *owner = merge->owner;
    if (owner && owner->held.length)
        pass_on(merge, owner, whole_lines(owner) ? whole_lines(owner) : owner->held.length);
    struct source *next = longest_waiting(merge);
    if (merge->owner && next && (!patient || clock_now_ms() >= next->since_ms + PATIENCE_MS)) {
        put(merge, "\n", 1);
        merge->owner = NULL;
    }
    if (!merge->owner) {
        for (struct source *source = merge->sources; source < merge->sources + merge->count; source++)
            if (whole_lines(source))
                pass_on(merge, source, whole_lines(source));
        if ((next = longest_waiting(merge)))
            pass_on(merge, next, next->held.length);
    }
    next = longest_waiting(merge);
    return next ? next->since_ms + PATIENCE_MS : CLOCK_NEVER;
}

static bool take(struct source *source, int fd)
{
    ssize_t length = read(fd, buf_reserve(&source->held, READ_BYTES), READ_BYTES);
    if (length <= 0)
        return false;
    if (!source->held.length)
        source->since_ms = clock_now_ms();
    buf_grew(&source->held, (size_t)length);
    return true;
}

/* The terminal may tell only the trainers of a new size, so this is done whenever they write. */
static void pass_on_size(const struct outlet *outlet, struct winsize *known)
{
    struct winsize size;
    if (ioctl(outlet->fd, TIOCGWINSZ, &size) < 0 || memcmp(&size, known, sizeof size) == 0)
        return;
    *known = size;
    for (size_t i = 0; i < outlet->count; i++)
        ioctl(outlet->ends[2 * i], TIOCSWINSZ, &size);
}

bool outlet_serve(const struct outlet *outlet, int owner)
{
    uint32_t count = outlet->count;
    auto_free struct pollfd *polled = mem_alloc(count + 1, sizeof *polled);
    auto_free struct source *sources = mem_alloc(count, sizeof *sources);
    struct merge merge = {.fd = outlet->fd, .sources = sources, .count = count};
    polled[count] = (struct pollfd){.fd = owner, .events = POLLIN};

    struct winsize size = {0};
    bool ending = false, took = true;
    for (int64_t due_ms = CLOCK_NEVER; !merge.broken && (!ending || took || due_ms != CLOCK_NEVER);) {
        for (size_t i = 0; i < count; i++)
            polled[i] =
                (struct pollfd){sources[i].held.length < HELD_BYTES_MAX ? outlet->ends[2 * i] : -1, .events = POLLIN};
        poll(polled, count + 1, ending ? 0 : clock_timeout(due_ms));
        ending = polled[count].revents;
        took = false;
        bool owner_wrote = false;
        for (size_t i = 0; i < count; i++) {
            bool came = polled[i].fd >= 0 && (polled[i].revents || ending) && take(&sources[i], polled[i].fd);
            owner_wrote |= came && merge.owner == &sources[i];
            took |= came;
        }
        pass_on_size(outlet, &size);
        due_ms = merge_step(&merge, !ending || owner_wrote);
    }
    /* Our summary is a line of its own too. */
    if (merge.owner && (outlet->fd == STDERR_FILENO || outlets_are_one()))
        put(&merge, "\n", 1);
    for (size_t i = 0; i < count; i++)
        buf_done(&sources[i].held);
    return !merge.broken;
}
