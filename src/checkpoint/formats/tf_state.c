#include "tf_state.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "../directory/names.h"
#include "tfsup/base/text.h"

static bool is_octal(char c)
{
    return c >= '0' && c <= '7';
}

/* Reads a path in protobuf's escapes, and finds its last part. Returns its closing quote, or NULL if it is no path. */
static const char *unquote(const char *at, struct buf *out, const char **name)
{
    for (; *at != '"'; at++) {
        bool escaped = *at == '\\';
        at += escaped;
        if (!*at || *at == '\n')
            return NULL;
        char c = *at;
        if (escaped && is_octal(at[0]) && is_octal(at[1]) && is_octal(at[2])) {
            c = (char)((at[0] - '0') << 6 | (at[1] - '0') << 3 | (at[2] - '0'));
            at += 2;
        }
        if (!c)
            return NULL;
        if (c == '/')
            *name = at + 1;
        buf_add_char(out, c);
    }
    return at;
}

/* Also true for a directory that was moved here, whose paths now lead nowhere. */
static bool points_into(const char *path, int dir)
{
    const char *name = name_of(path);
    auto_free char *parent = mem_strndup(path, (size_t)(name - path));
    auto_free char *index = mem_format("%s.index", name);
    struct stat here, there;
    if (stat(parent, &there) < 0)
        return fstatat(dir, index, &here, AT_SYMLINK_NOFOLLOW) == 0;
    return fstat(dir, &here) == 0 && here.st_dev == there.st_dev && here.st_ino == there.st_ino;
}

/* Copies a line up to the end of its path. Returns where that is, or NULL if the path is cut off. */
static const char *copy_path(const char *line, const char *value, bool latest, int dir, struct tf_state *state)
{
    auto_buf struct buf path = {0};
    const char *name = value, *end = unquote(value, &path, &name);
    if (!end)
        return NULL;
    const char *prefix = buf_text(&path);

    buf_add(&state->text, line, (size_t)(value - line));
    if (*prefix == '/' && points_into(prefix, dir)) {
        value = name;
        prefix = name_of(prefix);
        state->rewritten = true;
    }
    buf_add(&state->text, value, (size_t)(end - value));
    if (latest) {
        const char *bare = text_after(prefix, "./");
        free(state->latest);
        state->latest = mem_strdup(bare ? bare : prefix);
    }
    return end;
}

bool tf_state_parse(const char *text, int dir, struct tf_state *state)
{
    while (*text) {
        const char *latest = text_after(text, "model_checkpoint_path: \"");
        const char *value = latest ? latest : text_after(text, "all_model_checkpoint_paths: \"");
        if (value && !(text = copy_path(text, value, latest, dir, state)))
            return false;
        size_t rest = strcspn(text, "\n");
        rest += text[rest] == '\n';
        buf_add(&state->text, text, rest);
        text += rest;
    }
    return state->latest && *state->latest;
}

void tf_state_done(struct tf_state *state)
{
    free(state->latest);
    buf_done(&state->text);
    *state = (struct tf_state){0};
}
