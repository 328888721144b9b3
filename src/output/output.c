#include "tfsup/output.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"
#include "tfsup/checkpoint_files.h"
#include "tfsup/store.h"

enum { MOST_ROUNDS = 3, MOST_WARNINGS = 10 };

/* What one look at the directory found. */
struct listing {
    struct strlist keys; /* owns those of the files */
    struct store_file *files;
    size_t count;
    uint64_t bytes, sent;
    size_t unreadable;
    struct err first_unreadable;
};

struct copy {
    const struct output_config *config;
    int root;
    char *prefix; /* of every key: "" or "worker-2/" */
    char *inside; /* where the store lies in the directory, ending in a slash or "" for all of it; else NULL */
    struct store *store;
    struct listing listing;
    struct strlist warned;
};

static void listing_done(struct listing *listing)
{
    strlist_done(&listing->keys);
    free(listing->files);
    *listing = (struct listing){0};
}

static void copy_done(struct copy *copy)
{
    listing_done(&copy->listing);
    strlist_done(&copy->warned);
    store_close(copy->store);
    fd_close(&copy->root);
    free(copy->prefix);
    free(copy->inside);
}

static void report(void *context, uint64_t done, uint64_t total)
{
    const struct copy *copy = context;
    if (copy->config->on_progress)
        copy->config->on_progress(copy->config->context, done, total);
}

static void note_moved(void *context, uint64_t bytes)
{
    struct listing *listing = &((struct copy *)context)->listing;
    /* Parts that are sent again count too, so the sum can pass the total. */
    listing->sent = bytes < listing->bytes - listing->sent ? listing->sent + bytes : listing->bytes;
    report(context, listing->sent, listing->bytes);
}

/* A store inside the directory would be copied into itself, one level deeper at every exit. */
static char *store_inside(const char *dir, const char *url)
{
    auto_free char *outer = realpath(dir, NULL);
    auto_free char *inner = store_url_directory(url) ? realpath(store_url_directory(url), NULL) : NULL;
    const char *rest = outer && inner ? text_after(inner, strcmp(outer, "/") == 0 ? "" : outer) : NULL;
    if (!rest || (*rest && *rest != '/'))
        return NULL;
    return *rest ? mem_format("%s/", rest + 1) : mem_strdup("");
}

static bool is_in_store(const struct copy *copy, const char *path)
{
    return copy->inside && text_after(path, copy->inside);
}

static void add_file(void *context, const char *path, const struct stat *info)
{
    struct copy *copy = context;
    struct listing *listing = &copy->listing;
    if (is_in_store(copy, path))
        return;
    char *key = mem_format("%s%s", copy->prefix, path);
    *ARRAY_ADD(listing->files, listing->count) = (struct store_file){.key = key, .size = (uint64_t)info->st_size};
    strlist_add_owned(&listing->keys, key);
    listing->bytes += (uint64_t)info->st_size;
}

static void warn_unfit(void *context, const char *path, const char *why)
{
    struct copy *copy = context;
    if (copy->warned.count > MOST_WARNINGS || is_in_store(copy, path) || strlist_has(&copy->warned, path))
        return;
    strlist_add(&copy->warned, path);
    if (copy->warned.count <= MOST_WARNINGS)
        log_warn("%s/%s %s, and is left out of the output", copy->config->dir, path, why);
    else
        log_warn("more is left out of the output than these %d", MOST_WARNINGS);
}

static void note_unreadable(void *context, const char *path, int error_number)
{
    struct copy *copy = context;
    if (!is_in_store(copy, path) && !copy->listing.unreadable++)
        err_set(&copy->listing.first_unreadable, "read %s/%s: %s", copy->config->dir, path, strerror(error_number));
}

static int open_file(void *context, size_t index, struct err *err)
{
    const struct copy *copy = context;
    const char *path = copy->listing.files[index].key + strlen(copy->prefix);
    struct stat info;
    int fd = checkpoint_files_open(copy->root, path, &info);
    if (fd < 0) {
        err_sys(err, "read %s", path);
        err->kind = ERR_CHANGED; /* it could be opened a moment ago */
    }
    return fd;
}

static int close_file(void *context, size_t index, int fd, bool whole, struct err *err)
{
    (void)context, (void)index, (void)whole, (void)err;
    close(fd);
    return 0;
}

static int list_and_send(struct copy *copy, struct err *err)
{
    const struct file_visitor visitor = {add_file, warn_unfit, note_unreadable, report, copy, NULL};
    const struct store_config store = {.url = copy->config->url, .on_activity = note_moved, .context = copy};

    listing_done(&copy->listing);
    if (checkpoint_files_visit(copy->root, &visitor, err) < 0)
        return -1;
    if (!copy->listing.count)
        return 0;
    if (!copy->store && !(copy->store = store_open(&store, err)))
        return -1;
    const struct store_transfer transfer = {copy->listing.files, copy->listing.count, open_file, close_file, copy};
    int result = store_upload(copy->store, &transfer, err);
    report(copy, 0, 0);
    return result;
}

static int fail_unreadable(const struct listing *listing, struct err *err)
{
    *err = listing->first_unreadable;
    if (listing->unreadable > 1)
        err_wrap(err, "the first of %zu", listing->unreadable);
    err_wrap(err, "the output is incomplete");
    return err_hint(err, "tfsup runs as user %u here: check the owner and mode of what the trainer writes", geteuid());
}

static void log_nothing(const struct output_config *config, const char *why)
{
    log_write(config->task ? LOG_LEVEL_DEBUG : LOG_LEVEL_INFO, "no output to copy: %s %s", config->dir, why);
}

int output_copy(const struct output_config *config, struct err *err)
{
    int64_t started_ms = clock_now_ms();
    auto_free char *url = store_url_normalize(config->url, err);
    if (!url)
        return err_wrap(err, "copy the output");
    auto_done(copy_done) struct copy copy = {.config = config,
                                             .root = open(config->dir, O_RDONLY | O_DIRECTORY | O_CLOEXEC)};
    if (copy.root < 0 && errno != ENOENT)
        return err_sys(err, "open the output directory %s", config->dir);
    copy.prefix = config->task ? mem_format("%s/", config->task) : mem_strdup("");
    copy.inside = store_inside(config->dir, url);
    if (copy.root < 0 || (copy.inside && !*copy.inside)) {
        log_nothing(config, copy.root < 0 ? "does not exist" : "is the store itself");
        return 0;
    }

    /* A sidecar, or a task that shares the directory, may still remove or cut a file. */
    for (int round = 1; list_and_send(&copy, err) < 0; round++)
        if (err->kind != ERR_CHANGED || round == MOST_ROUNDS)
            return err_wrap(err, "copy the output in %s", config->dir);

    const struct listing *listing = &copy.listing;
    if (listing->count)
        log_info("copied the output to %s/%s: %zu file%s, %s, in %s", url, copy.prefix, listing->count,
                 listing->count == 1 ? "" : "s", text_of_bytes(listing->bytes).text,
                 duration_phrase(clock_now_ms() - started_ms).text);
    else if (!listing->unreadable)
        log_nothing(config, "holds no file");
    return listing->unreadable ? fail_unreadable(listing, err) : 0;
}
