/* Safetensors, and the plain JSON that its header is made of. */
#include "formats.h"
#include "tfsup/base/json.h"

static cJSON *read_json(int fd, uint64_t offset, uint64_t length)
{
    auto_free char *text = mem_alloc((size_t)length + 1, 1);
    return tree_read(fd, offset, text, (size_t)length) < 0 ? NULL : cJSON_Parse(text);
}

enum wholeness json_check(int fd, uint64_t size)
{
    auto_json cJSON *json = read_json(fd, 0, size);
    return json ? WHOLE_YES : WHOLE_NO;
}

/* A length, that much JSON with each tensor's offsets, then the tensors. */
enum wholeness safetensors_check(int fd, uint64_t size, const unsigned char *head)
{
    uint64_t header = little_endian(head, 8);
    if (head[8] != '{' || header > JSON_BYTES_MAX)
        return WHOLE_UNKNOWN;
    auto_json cJSON *json = read_json(fd, 8, header);
    bool whole = json;
    for (const cJSON *tensor = json ? json->child : NULL; tensor; tensor = tensor->next) {
        const cJSON *end = cJSON_GetArrayItem(json_member(tensor, "data_offsets"), 1);
        whole &= !cJSON_IsNumber(end) || end->valuedouble <= (double)(size - 8 - header);
    }
    return whole ? WHOLE_YES : WHOLE_NO;
}
