#include "local_state.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <unistd.h>

#include "tfsup/base/fs.h"

#define STATE_NAME "state"
enum { STATE_VERSION = 1, STATE_BYTES_MAX = 8 << 20 };
enum { STATE_OF_LEADER = 1 };

static bool is_possible(const struct local_state *state)
{
    return state->at.starting_point || !state->at.number ? !state->head : state->head >= state->at.number;
}

struct local_state local_state_at(const struct generation *generation)
{
    return (struct local_state){.at = *generation, .head = generation->starting_point ? 0 : generation->number};
}

/* Returns what follows the local state, which is bad if there is none. */
static struct wire read_state(const struct workspace *workspace, struct buf *bytes, struct local_state *state)
{
    struct stat info;
    auto_close int fd = workspace->own < 0 ? -1 : tree_open_file(workspace->own, STATE_NAME, &info);
    size_t size = fd >= 0 && info.st_size <= STATE_BYTES_MAX ? (size_t)info.st_size : 0;
    char *data = buf_reserve(bytes, size);
    struct wire in = {.at = data, .left = size, .bad = tree_read(fd, 0, data, size) < 0};

    in.bad |= wire_u8(&in) != STATE_VERSION;
    generation_decode(&in, &state->at);
    state->head = wire_u64(&in);
    text_copy(state->committer, sizeof state->committer, wire_text(&in));
    state->of_leader = wire_u8(&in) & STATE_OF_LEADER;
    in.bad |= !is_possible(state);
    return in;
}

void local_state_load(const struct workspace *workspace, struct local_state *state)
{
    auto_buf struct buf bytes = {0};
    struct local_state saved = {0};
    if (!read_state(workspace, &bytes, &saved).bad)
        *state = saved;
}

int64_t local_state_saved_ns(const struct workspace *workspace)
{
    struct stat info;
    return fstatat(workspace->own, STATE_NAME, &info, AT_SYMLINK_NOFOLLOW) < 0 ? 0 : stamp_of(&info).mtime_ns;
}

void local_state_load_stamps(const struct workspace *workspace, struct manifest *manifest)
{
    auto_buf struct buf bytes = {0};
    struct local_state saved = {0};
    struct wire in = read_state(workspace, &bytes, &saved);
    if (in.bad || !generation_equal(&saved.at, &manifest->generation) || wire_u32(&in) != manifest->count)
        return;
    for (size_t i = 0; i < manifest->count; i++) {
        struct stamp stamp = {.inode = wire_u64(&in)};
        stamp.size = wire_u64(&in);
        stamp.mtime_ns = (int64_t)wire_u64(&in);
        stamp.ctime_ns = (int64_t)wire_u64(&in);
        /* A stamp for a format 1 file may rest on its CRC32C alone. */
        if (wire_u32(&in) == manifest->files[i].crc32c && !in.bad && manifest->files[i].hashes)
            manifest->files[i].stamp = stamp;
    }
}

int local_state_save(const struct workspace *workspace, const struct local_state *state, const struct manifest *stamps,
                     struct err *err)
{
    assert(is_possible(state));
    auto_buf struct buf out = {0};
    wire_put_u8(&out, STATE_VERSION);
    generation_encode(&state->at, &out);
    wire_put_u64(&out, state->head);
    wire_put_text(&out, state->committer);
    wire_put_u8(&out, state->of_leader ? STATE_OF_LEADER : 0);
    wire_put_u32(&out, (uint32_t)stamps->count);
    for (size_t i = 0; i < stamps->count; i++) {
        const struct manifest_file *file = &stamps->files[i];
        wire_put_u64(&out, file->stamp.inode);
        wire_put_u64(&out, file->stamp.size);
        wire_put_u64(&out, (uint64_t)file->stamp.mtime_ns);
        wire_put_u64(&out, (uint64_t)file->stamp.ctime_ns);
        wire_put_u32(&out, file->crc32c);
    }
    auto_close int fd = workspace_open_own(workspace, STATE_NAME ".new", O_WRONLY | O_CREAT | O_TRUNC);
    if (fd < 0 || fs_write_all(fd, out.data, out.length) < 0 || fsync(fd) < 0 ||
        renameat(workspace->own, STATE_NAME ".new", workspace->own, STATE_NAME) < 0 ||
        (fsync(workspace->own) < 0 && errno != EINVAL))
        return err_sys(err, "write " OWN_DIR "/" STATE_NAME);
    return 0;
}
