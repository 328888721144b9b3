/* Pickles and PyTorch's first format. They can be shown to be cut short, but not to be finished. */
#include <string.h>

#include "formats.h"

#define TORCH_MAGIC "\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"
enum { TORCH_PICKLES = 5, TORCH_HEAD_MAX = 8 << 20, TORCH_GUESSES_MAX = 64 };

enum wholeness pickle_check_end(int fd, uint64_t size)
{
    char last = 0;
    return tree_read(fd, size - 1, &last, 1) == 0 && last == '.' ? WHOLE_UNKNOWN : WHOLE_NO;
}

struct pickles {
    const unsigned char *bytes;
    size_t at, length;
    size_t strings; /* in the last pickle */
};

static void skip_line(struct pickles *in)
{
    while (in->at < in->length && in->bytes[in->at++] != '\n')
        continue;
}

/* Passes one pickle of protocol 2. WHOLE_NO if the bytes end first. */
static enum wholeness skip_pickle(struct pickles *in)
{
    for (in->strings = 0; in->at < in->length;) {
        int code = in->bytes[in->at++];
        if (code == '.')
            return WHOLE_YES;
        if (!code)
            return WHOLE_UNKNOWN;
        unsigned counted = strchr("XT\x8b", code) ? 4 : strchr("U\x8a", code) ? 1 : 0;
        if (counted) {
            in->strings++;
            in->at += counted + (in->at + counted <= in->length ? little_endian(in->bytes + in->at, counted) : 0);
        } else if (code == 'c') {
            skip_line(in);
            skip_line(in);
        } else if (strchr("\x80Kqh", code)) {
            in->at += 1;
        } else if (strchr("MJrjG", code)) {
            in->at += code == 'M' ? 2 : code == 'G' ? 8 : 4;
        } else if (!strchr("()]}012NQRabdelostu\x81\x85\x86\x87\x88\x89", code)) {
            return WHOLE_UNKNOWN;
        }
    }
    return WHOLE_NO;
}

/* The element sizes in use, as bits. A storage of a kind that is not listed makes it 0. */
static unsigned element_sizes(const struct pickles *in)
{
    static const struct {
        const char *name;
        unsigned size;
    } kinds[] = {{"\nFloat", 4}, {"\nDouble", 8}, {"\nHalf", 2}, {"\nBFloat16", 2}, {"\nLong", 8},
                 {"\nInt", 4},   {"\nShort", 2},  {"\nChar", 1}, {"\nByte", 1},     {"\nBool", 1}};
    unsigned sizes = 0;
    const unsigned char *end = in->bytes + in->at;
    for (const unsigned char *at = in->bytes; (at = memmem(at, (size_t)(end - at), "Storage\n", 8)); at++) {
        unsigned size = 0;
        for (size_t i = 0; i < COUNT_OF(kinds); i++)
            if (memcmp(at - strlen(kinds[i].name), kinds[i].name, strlen(kinds[i].name)) == 0)
                size = kinds[i].size;
        if (!size)
            return 0;
        sizes |= size;
    }
    return sizes;
}

/* Each storage is a count and its elements. Which one has which element size is not known, so all are tried. */
static enum wholeness check_storages(int fd, uint64_t size, const struct pickles *in)
{
    unsigned sizes = element_sizes(in);
    uint64_t ends[TORCH_GUESSES_MAX] = {in->at}, next[TORCH_GUESSES_MAX];
    size_t guesses = 1;
    for (size_t storage = 0; sizes && guesses && storage < in->strings; storage++) {
        size_t found = 0;
        for (size_t i = 0; i < guesses; i++) {
            unsigned char count[8];
            if (tree_read(fd, ends[i], count, sizeof count) < 0)
                continue;
            for (unsigned element = 1; element <= 8; element *= 2) {
                if (!(sizes & element) || little_endian(count, 8) > (size - ends[i] - 8) / element)
                    continue;
                if (found == TORCH_GUESSES_MAX)
                    return WHOLE_UNKNOWN;
                next[found++] = ends[i] + 8 + little_endian(count, 8) * element;
            }
        }
        memcpy(ends, next, found * sizeof *next);
        guesses = found;
    }
    for (size_t i = 0; i < guesses; i++)
        if (!sizes || ends[i] == size)
            return WHOLE_UNKNOWN;
    return WHOLE_NO;
}

/* Five pickles, of which the last lists the storages that follow. */
static enum wholeness check_torch(int fd, uint64_t size)
{
    size_t length = size < TORCH_HEAD_MAX ? (size_t)size : TORCH_HEAD_MAX;
    auto_free unsigned char *bytes = mem_alloc(length, 1);
    struct pickles in = {.bytes = bytes, .length = length};
    if (tree_read(fd, 0, bytes, length) < 0)
        return WHOLE_NO;
    for (int i = 0; i < TORCH_PICKLES; i++) {
        enum wholeness whole = skip_pickle(&in);
        if (whole != WHOLE_YES)
            return length == size ? whole : WHOLE_UNKNOWN;
    }
    return check_storages(fd, size, &in);
}

enum wholeness pickle_check(int fd, uint64_t size)
{
    unsigned char head[sizeof TORCH_MAGIC - 1];
    if (tree_read(fd, 0, head, sizeof head) < 0 || memcmp(head + 2, &TORCH_MAGIC[2], sizeof head - 2) != 0) {
        /* From protocol 4 on, a frame's length comes before PyTorch's number. */
        unsigned char framed[sizeof head - 2];
        bool torch =
            tree_read(fd, 11, framed, sizeof framed) == 0 && memcmp(framed, &TORCH_MAGIC[2], sizeof framed) == 0;
        return torch ? WHOLE_UNKNOWN : pickle_check_end(fd, size);
    }
    return check_torch(fd, size);
}
