/*
 * Each file of a transfer goes through these states. Only an upload in several parts may begin and finish.
 *
 *   CLOSED     not yet opened, or done with.
 *   BEGINNING  its one request asks the service for a session.
 *   MOVING     its parts start in order, as the load allows, and end in any order.
 *   FINISHING  all parts have moved, and its one request joins them.
 *
 * The first failure ends all requests. Then each file that has a session is ABORTING, and last all are CLOSED.
 * Each `open` of the caller's gets one `close`. A request belongs to a file that is not CLOSED, and a file has no more
 * parts done than started. A new part starts only while the load is below MOST_LOAD, so there is room for its request.
 */
#include "parallel.h"

#include <assert.h>
#include <stdlib.h>

#include "tfsup/base/crc32c.h"
#include "tfsup/base/log.h"

/* Small objects wait on round trips, so many go at once. Half as many large ones fill what one thread can encrypt. */
#define MOST_LOAD 32
#define LARGE_LOAD 2
#define MIB (UINT64_C(1) << 20)
#define MOST_OPEN_FILES 32
#define CLEAN_UP_PATIENCE_MS 3000

enum file_state { FILE_CLOSED, FILE_BEGINNING, FILE_MOVING, FILE_FINISHING, FILE_ABORTING };

struct open_file {
    struct parallel_file shared;
    enum file_state state;
    size_t index;
    size_t parts_started, parts_done;
    struct block_hash *hashes;
};

struct request {
    struct http_call *call; /* NULL while this is unused */
    struct open_file *file;
    struct parallel_step step;
};

struct mover {
    struct store *store;
    const struct parallel_method *method;
    const struct store_transfer *transfer;
    size_t next_index;
    unsigned load;
    struct open_file files[MOST_OPEN_FILES];
    struct request requests[MOST_LOAD];
};

static uint64_t divide_up(uint64_t amount, uint64_t by)
{
    return amount / by + (amount % by != 0);
}

static uint64_t clamp(uint64_t value, uint64_t least, uint64_t most)
{
    return value < least ? least : value > most ? most : value;
}

/*
 * Parts are equal, as R2 demands. They are small enough to keep all connections busy and to be sent again cheaply, and
 * then grow to stay within the 1,000 that some servers allow. Past 250 GiB they keep only to the usual 10,000.
 */
uint64_t part_size_for_upload(uint64_t file_size)
{
    uint64_t mebibytes = divide_up(file_size, MIB);
    if (mebibytes <= 16)
        return 16 * MIB;
    uint64_t size = clamp(divide_up(mebibytes, 32), 8, 32);
    size = clamp(divide_up(mebibytes, 1000), size, 256);
    return clamp(divide_up(mebibytes, 10000), size, UINT64_MAX) * MIB;
}

static unsigned load_of(const struct parallel_step *step)
{
    return step->length >= MIB ? LARGE_LOAD : 1;
}

static uint64_t part_length(const struct parallel_file *file, size_t part)
{
    uint64_t left = file->file->size - part * file->part_size;
    return left < file->part_size ? left : file->part_size;
}

uint32_t parallel_crc32c(const struct parallel_file *file)
{
    uint32_t crc32c = file->parts[0].crc32c;
    for (size_t i = 1; i < file->part_count; i++)
        crc32c = crc32c_join(crc32c, file->parts[i].crc32c, part_length(file, i));
    return crc32c;
}

static bool needs_session(const struct mover *mover, const struct open_file *file)
{
    return mover->method->uploads && file->shared.part_count > 1;
}

static struct request *request_of(struct mover *mover, const struct http_call *call)
{
    struct request *request = mover->requests;
    while (request->call != call) {
        request++;
        assert(request < mover->requests + MOST_LOAD);
    }
    return request;
}

static struct http_call *start_step(struct mover *mover, struct open_file *file, enum parallel_step_kind kind)
{
    struct request *request = request_of(mover, NULL);
    assert(file->state != FILE_CLOSED && (kind == PARALLEL_PART) == (file->state == FILE_MOVING));
    *request = (struct request){.file = file, .step = {.file = &file->shared, .kind = kind}};
    if (kind == PARALLEL_PART) {
        assert(mover->load < MOST_LOAD && file->parts_started < file->shared.part_count);
        request->step.part = file->parts_started++;
        request->step.offset = request->step.part * file->shared.part_size;
        request->step.length = part_length(&file->shared, request->step.part);
    }
    request->call = mover->method->call_new(mover->store, &request->step);
    mover->load += load_of(&request->step);
    http_start(mover->store->client, request->call);
    return request->call;
}

static void free_request(struct mover *mover, struct request *request)
{
    mover->method->call_free(take_pointer(&request->call));
    mover->load -= load_of(&request->step);
}

static int open_next(struct mover *mover, struct open_file *file, struct err *err)
{
    size_t index = mover->next_index++;
    const struct store_file *wanted = &mover->transfer->files[index];
    int fd = mover->transfer->open(mover->transfer->context, index, err);
    if (fd == -1)
        return -1;

    uint64_t part_size = mover->method->part_size(wanted->size);
    /* A block's bytes must be hashed in order, so one part has them all. */
    if (wanted->hashed)
        part_size = blocks_in(part_size) * BLOCK_BYTES;
    size_t part_count = wanted->size ? (wanted->size - 1) / part_size + 1 : 1;
    *file = (struct open_file){.index = index, .hashes = local_new_hashes(wanted)};
    file->shared = (struct parallel_file){.file = wanted, .fd = fd, .part_size = part_size, .part_count = part_count};
    file->shared.parts = mem_alloc(part_count, sizeof *file->shared.parts);
    for (size_t i = 0; i < part_count; i++)
        file->shared.parts[i].hasher = (struct block_hasher){.hashes = file->hashes, .size = wanted->size};
    if (needs_session(mover, file))
        arc4random_buf(&file->shared.mark, sizeof file->shared.mark);
    file->state = needs_session(mover, file) && !mover->method->begins_at_once ? FILE_BEGINNING : FILE_MOVING;
    start_step(mover, file, file->state == FILE_BEGINNING ? PARALLEL_BEGIN : PARALLEL_PART);
    return 0;
}

static int close_file(struct mover *mover, struct open_file *file, int result, struct err *err)
{
    assert(file->state != FILE_CLOSED);
    for (size_t i = 0; i < file->shared.part_count; i++) {
        free(file->shared.parts[i].receipt);
        block_hasher_done(&file->shared.parts[i].hasher);
    }
    free(file->hashes);
    free(file->shared.parts);
    free(file->shared.session);
    file->state = FILE_CLOSED;
    return local_close(mover->transfer, file->index, file->shared.fd, result, err);
}

static int finish_file(struct mover *mover, struct open_file *file, struct err *err)
{
    struct store_file *wanted = &mover->transfer->files[file->index];
    uint32_t crc32c = parallel_crc32c(&file->shared);

    if (mover->method->uploads)
        wanted->crc32c = crc32c;
    int result = local_check_sums(wanted, crc32c, file->hashes, err) < 0 ? err_wrap(err, "%.300s", wanted->key) : 0;
    return close_file(mover, file, result, err);
}

/* The earliest file with a part to start goes first, so that files end in order and few are open. */
static int start_requests(struct mover *mover, struct err *err)
{
    while (mover->load < MOST_LOAD) {
        struct open_file *ready = NULL, *unused = NULL;
        for (struct open_file *file = mover->files; file < mover->files + MOST_OPEN_FILES; file++) {
            if (file->state == FILE_CLOSED)
                unused = file;
            else if (file->state == FILE_MOVING && file->parts_started < file->shared.part_count &&
                     (!ready || file->index < ready->index))
                ready = file;
        }
        if (ready)
            start_step(mover, ready, PARALLEL_PART);
        else if (!unused || mover->next_index == mover->transfer->count)
            break;
        else if (open_next(mover, unused, err) < 0)
            return -1;
    }
    return 0;
}

static int follow_up(struct mover *mover, struct request *request, struct err *err)
{
    struct open_file *file = request->file;
    bool failed = request->call->failed;

    if (failed)
        *err = request->call->err;
    free_request(mover, request);
    if (failed)
        return err_wrap(err, "%.300s", file->shared.file->key);
    if (file->state == FILE_BEGINNING) {
        file->state = FILE_MOVING;
        return 0;
    }
    if (file->state == FILE_FINISHING)
        return finish_file(mover, file, err);

    assert(file->state == FILE_MOVING && file->parts_done < file->parts_started);
    if (++file->parts_done < file->shared.part_count)
        return 0;
    if (!needs_session(mover, file))
        return finish_file(mover, file, err);
    file->state = FILE_FINISHING;
    start_step(mover, file, PARALLEL_FINISH);
    return 0;
}

static void wait_for_all(struct mover *mover)
{
    for (struct http_call *call; (call = http_wait(mover->store->client));) {
        struct request *request = request_of(mover, call);
        if (call->failed && request->step.kind == PARALLEL_ABORT)
            log_warn("could not discard the unfinished upload of %s: %s", request->step.file->file->key,
                     call->err.text);
        free_request(mover, request);
    }
}

/* Parts left behind are billed, so their uploads are aborted. One that is just beginning must first tell its name. */
static void give_up(struct mover *mover, struct err *err)
{
    for (struct request *request = mover->requests; request < mover->requests + MOST_LOAD; request++) {
        if (request->call && request->step.kind == PARALLEL_BEGIN)
            request->call->patience_ms = CLEAN_UP_PATIENCE_MS;
        else if (request->call)
            free_request(mover, request);
    }
    wait_for_all(mover);

    for (struct open_file *file = mover->files; file < mover->files + MOST_OPEN_FILES; file++) {
        if (file->state == FILE_CLOSED || !file->shared.session)
            continue;
        file->state = FILE_ABORTING;
        start_step(mover, file, PARALLEL_ABORT)->patience_ms = CLEAN_UP_PATIENCE_MS;
    }
    wait_for_all(mover);
    assert(!mover->load);

    for (struct open_file *file = mover->files; file < mover->files + MOST_OPEN_FILES; file++)
        if (file->state != FILE_CLOSED)
            close_file(mover, file, -1, err);
}

int parallel_transfer(struct store *store, const struct parallel_method *method, const struct store_transfer *transfer,
                      struct err *err)
{
    _Static_assert(MOST_OPEN_FILES <= MOST_LOAD, "every open file needs a request to be aborted by");
    struct mover mover = {.store = store, .method = method, .transfer = transfer};

    while (start_requests(&mover, err) == 0) {
        const struct http_call *call = http_wait(store->client);
        assert(call || (!mover.load && mover.next_index == transfer->count));
        if (!call)
            return 0;
        if (follow_up(&mover, request_of(&mover, call), err) < 0)
            break;
    }
    give_up(&mover, err);
    return -1;
}

int parallel_each_key(struct store *store, const struct strlist *keys,
                      struct http_call *(*call_new)(struct store *store, const char *key),
                      void (*call_free)(struct http_call *call), struct err *err)
{
    struct http_call *calls[MOST_LOAD] = {0};
    const char *key_of[MOST_LOAD] = {0};
    size_t started = 0;
    int result = 0;

    while (result == 0) {
        for (size_t i = 0; i < MOST_LOAD && started < keys->count; i++) {
            if (calls[i])
                continue;
            key_of[i] = keys->items[started++];
            calls[i] = call_new(store, key_of[i]);
            http_start(store->client, calls[i]);
        }
        const struct http_call *ended = http_wait(store->client);
        if (!ended)
            break;
        size_t i = 0;
        while (calls[i] != ended)
            i++;
        if (ended->failed) {
            *err = ended->err;
            result = err_wrap(err, "%.300s", key_of[i]);
        }
        call_free(take_pointer(&calls[i]));
    }
    for (size_t i = 0; i < MOST_LOAD; i++)
        if (calls[i])
            call_free(calls[i]);
    return result;
}
