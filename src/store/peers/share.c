/* One task's side of a restore among peers: in each round it says what it has, and fetches what the plan gives it. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "peers.h"
#include "plan.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

/* At under 1 MB/s a peer is no better than the store. */
enum { BLOCK_PATIENCE_MS = 20000 };

static int note_wait(void *peers)
{
    store_note_activity(((struct peers *)peers)->activity, 0);
    return 0;
}

static void hang_up(struct peers *peers)
{
    if (peers->to_leader) {
        peers->to_leader->broken = true;
        pool_return(peers, take_pointer(&peers->to_leader));
    }
    meeting_drop(&peers->meeting, &peers->ticket);
    peers->joined = false;
}

static int ask_leader(struct peers *peers, enum request_kind kind, const struct buf *fields, struct buf *reply,
                      struct err *err)
{
    auto_buf struct buf request = {0};
    wire_put_u8(&request, (uint8_t)kind);
    buf_add(&request, buf_text(fields), fields->length);
    if (conn_ask(peers->to_leader, &request, reply, err) == 0)
        return 0;
    hang_up(peers);
    return err_wrap(err, "the leader");
}

int peers_join(struct peers *peers, struct store *store, const char *name, uint32_t attendance, struct buf *agenda,
               struct err *err)
{
    auto_buf struct buf fields = {0};
    peers->activity = store;
    peers->ticket = (struct ticket){.hold_on = note_wait, .context = peers};
    peers->joined = true;
    if (!peers->rank) {
        meeting_open(&peers->meeting, name, peers->tasks, attendance, agenda);
        return meeting_join(&peers->meeting, &peers->ticket, name, NULL, err);
    }
    wire_put_text(&fields, name);
    wire_put_u32(&fields, peers->rank);
    if ((peers->to_leader = pool_borrow(peers, 0, store, err)))
        return ask_leader(peers, REQUEST_JOIN, &fields, agenda, err);
    peers->joined = false;
    return err_wrap(err, "the leader");
}

void peers_excuse(struct peers *peers)
{
    struct err ignored;
    if (peers->to_leader)
        ask_leader(peers, REQUEST_EXCUSE, &(struct buf){0}, NULL, &ignored);
    else
        meeting_excuse(&peers->meeting, &peers->ticket);
}

void peers_leave(struct peers *peers, bool restored)
{
    struct err err;
    if (restored && peers->shelf && pool_link_next(peers, peers->activity, &err) < 0)
        log_warn("no peer can keep copies of this task's saves: %s", err.text);
    else if (restored && peers->shelf && !peers->rank && !peers->next)
        log_warn("no other task that saves has a checkpoint directory, so this task's saves are on its own disk only");
    if (restored && peers->shelf && !peers->rank)
        pool_link_all(peers, peers->activity);
    if (restored && peers->joined && peers->shelf && !peers->rank)
        meeting_leave(&peers->meeting, &peers->ticket);
    else if (restored && peers->joined && peers->shelf)
        ask_leader(peers, REQUEST_LEAVE, &(struct buf){0}, NULL, &err);
    hang_up(peers);
    pool_close_ports(peers);
}

struct share {
    struct peers *peers;
    struct store *store;
    struct peers_sharing *sharing;
    size_t *first; /* for each object and one more, the number of its first block */
    size_t blocks;
    uint8_t *states;   /* a holding_state for each block */
    uint16_t *sources; /* in this round */
    uint32_t relay;
    bool was_relayed;
    _Atomic bool *failed; /* by rank: it is asked no more */

    /* Of the transfer that runs. */
    enum read_source reads;
    uint8_t *marks;  /* a block_state for each block */
    size_t *objects; /* for each of its files */
};

static void share_done(struct share *share)
{
    free(share->first);
    free(share->states);
    free(share->sources);
    free(share->failed);
    free(share->marks);
    free(share->objects);
}

static int open_file(void *context, size_t index, struct err *err)
{
    const struct share *share = context;
    return share->sharing->open(share->sharing->context, share->objects[index], err);
}

static int close_file(void *context, size_t index, int fd, bool whole, struct err *err)
{
    (void)context, (void)index;
    return close(fd) < 0 && whole ? local_fail(err, "write the file") : 0;
}

static uint32_t source_of(const struct share *share, const struct parallel_step *step)
{
    return share->reads == READ_RELAYED ? share->relay
                                        : share->sources[share->first[share->objects[step->file->index]] + step->part];
}

static int read_from_peer(void *context, const struct parallel_step *step, struct err *err)
{
    const struct share *share = context;
    uint32_t rank = source_of(share, step);
    if (share->failed[rank])
        return err_set(err, "it has failed before");
    int64_t deadline_ms = share->reads == READ_RELAYED ? CLOCK_NEVER : clock_now_ms() + BLOCK_PATIENCE_MS;
    return pool_read(share->peers, rank, share->store, step, share->reads, deadline_ms, err);
}

static void on_failed_part(void *context, const struct parallel_step *step, const struct err *err)
{
    const struct share *share = context;
    uint32_t rank = source_of(share, step);
    if (!share->failed[rank] && share->reads != READ_RELAYED)
        log_warn("the task of rank %u did not give %s, so the store does: %s", rank, step->file->file->key, err->text);
    share->failed[rank] = true;
}

/* Moves the wanted blocks that have a source from `least` to `most`. */
static int move_blocks(struct share *share, uint16_t least, uint16_t most, const struct parallel_method *from_peers,
                       struct err *err)
{
    struct peers_sharing *sharing = share->sharing;
    auto_free struct store_file *files = mem_alloc(sharing->count, sizeof *files);
    struct store_transfer transfer = {files, 0, open_file, close_file, share, .cached = sharing->cached};
    for (size_t object = 0; object < sharing->count; object++) {
        bool any = false;
        for (size_t block = share->first[object]; block < share->first[object + 1]; block++) {
            uint16_t source = share->sources[block];
            bool moves = share->states[block] == HOLDING_WANTS && source >= least && source <= most;
            share->marks[block] = moves ? BLOCK_WANTED : BLOCK_LEFT_OUT;
            any |= moves;
        }
        if (!any)
            continue;
        share->objects[transfer.count] = object;
        files[transfer.count] = sharing->objects[object];
        files[transfer.count++].blocks = share->marks + share->first[object];
    }
    if (!transfer.count)
        return 0;
    int result = from_peers ? parallel_transfer(share->store, from_peers, &transfer, err)
                            : store_download(share->store, &transfer, err);
    for (size_t object = 0; object < sharing->count; object++) {
        uint64_t left = sharing->objects[object].size;
        for (size_t block = share->first[object]; block < share->first[object + 1]; block++, left -= BLOCK_BYTES) {
            if (share->marks[block] != BLOCK_HELD)
                continue;
            share->states[block] = HOLDING_HAS;
            sharing->from_peers += !from_peers ? 0 : left < BLOCK_BYTES ? left : BLOCK_BYTES;
        }
    }
    return result;
}

static int move_from_peers(struct share *share, uint16_t least, uint16_t most, enum read_source reads, struct err *err)
{
    const struct parallel_method method = {.context = share, .move = read_from_peer, .on_failed_part = on_failed_part};
    share->reads = reads;
    return move_blocks(share, least, most, &method, err);
}

static int move_from_store(struct share *share, uint16_t least, uint16_t most, struct err *err)
{
    struct err ignored;
    if (move_blocks(share, least, most, NULL, err) == 0)
        return 0;
    /* What this task sees of the store may be stale, as through a mount's cache. */
    if (err->kind != ERR_DAMAGED || share->relay >= share->peers->tasks || share->peers->shelf ||
        move_from_peers(share, least, most, READ_RELAYED, &ignored) < 0 || share->failed[share->relay])
        return -1;
    if (!share->was_relayed)
        log_warn("%s; but the task of rank %u could read it", err->text, share->relay);
    share->was_relayed = true;
    return 0;
}

static int do_round(struct share *share, struct err *err)
{
    if (move_from_store(share, SOURCE_STORE_FIRST, SOURCE_STORE_FIRST, err) < 0 ||
        move_from_peers(share, 0, SOURCE_STORE_FIRST - 1, READ_OFFERED, err) < 0)
        return -1;
    /* With those that a peer did not give. */
    return move_from_store(share, 0, SOURCE_STORE, err);
}

/* Returns whether there is a round to do. */
static bool meet(struct share *share)
{
    struct peers *peers = share->peers;
    const struct buf states = {.data = (char *)share->states, .length = share->blocks};
    auto_buf struct buf reply = {0};
    struct err err;
    if (!peers->joined)
        return false;
    if ((peers->rank ? ask_leader(peers, REQUEST_MEET, &states, &reply, &err)
                     : meeting_meet(&peers->meeting, &peers->ticket, (struct wire){states.data, .left = states.length},
                                    &reply, &err)) < 0)
        log_warn("restoring without the other tasks: %s", err.text);

    struct wire plan = {.at = reply.data, .left = reply.length};
    share->relay = reply.length ? wire_u32(&plan) : SOURCE_NONE;
    for (size_t block = 0; block < share->blocks; block++) {
        uint16_t source = (uint16_t)(wire_u8(&plan) << 8);
        source |= wire_u8(&plan);
        share->sources[block] = source < peers->tasks || source >= SOURCE_STORE_FIRST ? source : SOURCE_STORE;
    }
    return wire_finished(&plan) && reply.length;
}

static void set_offer(struct peers *peers, const struct peers_sharing *sharing, const char *url)
{
    pthread_mutex_lock(&peers->lock);
    peers->offer.sharing = sharing;
    peers->offer.url = url;
    while (!sharing && peers->offer.readers)
        pthread_cond_wait(&peers->news, &peers->lock);
    pthread_mutex_unlock(&peers->lock);
}

int peers_share(struct peers *peers, struct store *store, struct peers_sharing *sharing, struct err *err)
{
    auto_done(share_done) struct share share = {peers, store, sharing, mem_alloc(sharing->count + 1, sizeof(size_t)),
                                                .relay = SOURCE_NONE};
    for (size_t object = 0; object < sharing->count; object++)
        share.first[object + 1] = share.blocks += blocks_in(sharing->objects[object].size);
    share.states = mem_alloc(share.blocks + 1, 1);
    share.marks = mem_alloc(share.blocks, 1);
    share.sources = mem_alloc(share.blocks, sizeof *share.sources);
    share.objects = mem_alloc(sharing->count, sizeof *share.objects);
    share.failed = mem_alloc(peers->tasks, sizeof *share.failed);
    for (size_t object = 0; object < sharing->count; object++)
        memset(share.states + share.first[object], sharing->states[object],
               share.first[object + 1] - share.first[object]);

    int result = 0;
    set_offer(peers, sharing, store->config.url);
    while (result == 0 && meet(&share))
        result = do_round(&share, err);
    if (result == 0)
        result = move_from_store(&share, 0, SOURCE_NONE, err);
    set_offer(peers, NULL, NULL);
    return result;
}
