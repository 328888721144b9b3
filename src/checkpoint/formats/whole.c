#include "whole.h"

#include <string.h>

#include "../directory/tree.h"
#include "little_endian.h"
#include "tfsup/base/crc32c.h"
#include "tfsup/base/text.h"
#include "tfsup/json.h"

#define HDF5_SIGNATURE "\x89HDF\r\n\x1a\n"
#define JSON_BYTES_MAX ((uint64_t)16 << 20)

/* The record that ends a zip file is written last. It says where the list of members starts. */
static bool zip_is_whole(int fd, uint64_t size, uint64_t *list)
{
    enum { END = 22, LOCATOR = 20, COMMENT_MAX = 65535 };
    unsigned char tail[LOCATOR + END + COMMENT_MAX];
    size_t length = size < sizeof tail ? (size_t)size : sizeof tail;
    if (length < END || tree_read(fd, size - length, tail, length) < 0)
        return false;

    for (size_t at = length - END + 1; at--;) {
        const unsigned char *end = tail + at;
        if (memcmp(end, "PK\5\6", 4) != 0 || at + END + little_endian(end + 20, 2) != length)
            continue;
        bool zip64 = at >= LOCATOR && memcmp(end - LOCATOR, "PK\6\7", 4) == 0;
        unsigned char start[8];
        *list = little_endian(end + 16, 4);
        if (zip64 && tree_read(fd, little_endian(end - LOCATOR + 8, 8) + 48, start, sizeof start) == 0)
            *list = little_endian(start, 8);
        return zip64 || little_endian(end + 12, 4) + little_endian(end + 16, 4) == size - length + at;
    }
    return false;
}

bool whole_zip_digest(int fd, uint64_t size, uint32_t *digest)
{
    unsigned char entry[46];
    uint64_t at;
    bool any = false;
    if (!zip_is_whole(fd, size, &at))
        return false;
    for (*digest = 0; tree_read(fd, at, entry, sizeof entry) == 0 && memcmp(entry, "PK\1\2", 4) == 0;) {
        size_t length = (size_t)little_endian(entry + 28, 2);
        auto_free char *name = mem_alloc(length + 1, 1);
        if (tree_read(fd, at + sizeof entry, name, length) < 0)
            return false;
        /* The first holds a date, the second the addresses of Python objects. */
        if (strcmp(name, "metadata.json") != 0 && strcmp(name, "config.json") != 0) {
            *digest = crc32c_add(crc32c_add(*digest, name, length), entry + 16, 4);
            any = true;
        }
        at += sizeof entry + length + little_endian(entry + 30, 2) + little_endian(entry + 32, 2);
    }
    return any;
}

/* The superblock learns the file's length when the file is flushed or closed. */
static bool superblock_is_final(const unsigned char *block, uint64_t size)
{
    size_t version = block[8];
    size_t width = version < 2 ? block[13] : block[9];
    size_t addresses = version == 0 ? 24 : version == 1 ? 28 : 12;
    if (version > 3 || width > 8)
        return true; /* a layout that we cannot judge */
    if (version == 3 && (block[11] & 1))
        return false; /* still marked as open for writing */
    uint64_t end = little_endian(block + addresses + 2 * width, (unsigned)width);
    uint64_t root = little_endian(block + addresses + (version < 2 ? 5 : 3) * width, (unsigned)width);
    return end == size && root < size;
}

static bool hdf5_is_whole(int fd, uint64_t size)
{
    unsigned char block[96];
    /* A block of the user's may come first. */
    for (uint64_t at = 0; tree_read(fd, at, block, sizeof block) == 0; at = at ? 2 * at : 512)
        if (memcmp(block, HDF5_SIGNATURE, 8) == 0)
            return superblock_is_final(block, size);
    return false;
}

static cJSON *read_json(int fd, uint64_t offset, uint64_t length)
{
    auto_free char *text = mem_alloc((size_t)length + 1, 1);
    return tree_read(fd, offset, text, (size_t)length) < 0 ? NULL : cJSON_Parse(text);
}

static bool json_is_whole(int fd, uint64_t size)
{
    cJSON *json = read_json(fd, 0, size);
    bool whole = json;
    cJSON_Delete(json);
    return whole;
}

/* A length, that much JSON with each tensor's offsets, then the tensors. */
static enum wholeness check_safetensors(int fd, uint64_t size, const unsigned char *head)
{
    uint64_t header = little_endian(head, 8);
    if (head[8] != '{' || header > JSON_BYTES_MAX)
        return WHOLE_UNKNOWN;
    cJSON *json = read_json(fd, 8, header);
    bool whole = json;
    for (const cJSON *tensor = json ? json->child : NULL; tensor; tensor = tensor->next) {
        const cJSON *end = cJSON_GetArrayItem(json_member(tensor, "data_offsets"), 1);
        whole &= !cJSON_IsNumber(end) || end->valuedouble <= (double)(size - 8 - header);
    }
    cJSON_Delete(json);
    return whole ? WHOLE_YES : WHOLE_NO;
}

enum wholeness whole_check(int fd, const char *name, uint64_t size)
{
    unsigned char head[9] = {0};
    if (!size || tree_read(fd, 0, head, size < sizeof head ? (size_t)size : sizeof head) < 0)
        return WHOLE_NO;
    if (memcmp(head, "PK\3\4", 4) == 0)
        return zip_is_whole(fd, size, &(uint64_t){0}) ? WHOLE_YES : WHOLE_NO;
    /* Before Keras 3, a .keras file could be HDF5. */
    if (memcmp(head, HDF5_SIGNATURE, 8) == 0 || text_ends_with(name, ".keras") || text_ends_with(name, ".h5") ||
        text_ends_with(name, ".h5.bkp") || text_ends_with(name, ".hdf5"))
        return hdf5_is_whole(fd, size) ? WHOLE_YES : WHOLE_NO;
    if (text_ends_with(name, ".json") && size <= JSON_BYTES_MAX)
        return json_is_whole(fd, size) ? WHOLE_YES : WHOLE_NO;
    if (text_ends_with(name, ".safetensors"))
        return check_safetensors(fd, size, head);
    if (memcmp(head, "\x93NUMPY", 6) == 0)
        return whole_check_npy(fd, size);
    return head[0] == 0x80 && head[1] >= 2 && head[1] <= 5 ? whole_check_pickle(fd, size) : WHOLE_UNKNOWN;
}
