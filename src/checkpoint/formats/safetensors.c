/* Safetensors, and the plain JSON that its header is made of. */
#include "formats.h"
#include "tfsup/base/json.h"

/* Its own reader takes no more. */
enum { HEADER_BYTES_MAX = 100000000 };

static cJSON *read_json(struct span *file, uint64_t offset, uint64_t length)
{
    auto_free char *text = mem_alloc((size_t)length + 1, 1);
    return span_read(file, offset, text, (size_t)length) ? cJSON_Parse(text) : NULL;
}

enum wholeness json_check(struct span *file)
{
    auto_json cJSON *json = read_json(file, 0, file->size);
    return json ? WHOLE_YES : WHOLE_NO;
}

/* 0 if the file does not begin with a length and an object. */
static uint64_t header_length(struct span *file)
{
    unsigned char head[SIGNATURE_BYTES_MAX];
    bool opens = span_read(file, 0, head, sizeof head) && head[8] == '{' && head[9] == '"';
    return opens && little_endian(head, 8) <= HEADER_BYTES_MAX ? little_endian(head, 8) : 0;
}

/* Other formats begin with a length too, so a header that is all there must also end as one, before its padding. */
bool safetensors_shows(struct span *file)
{
    uint64_t header = header_length(file);
    return header && (header > file->size - 8 || SPAN_HAS(file, 6 + header, "}}") || SPAN_HAS(file, 6 + header, "} ") ||
                      SPAN_HAS(file, 6 + header, "  "));
}

/* A length, that much JSON with each tensor's offsets, then the tensors. */
enum wholeness safetensors_check(struct span *file)
{
    uint64_t header = header_length(file);
    if (header && header > file->size - 8)
        return WHOLE_NO;
    if (!header || header > JSON_BYTES_MAX)
        return WHOLE_UNKNOWN;
    auto_json cJSON *json = read_json(file, 8, header);
    bool whole = json;
    for (const cJSON *tensor = json ? json->child : NULL; tensor; tensor = tensor->next) {
        const cJSON *end = cJSON_GetArrayItem(json_member(tensor, "data_offsets"), 1);
        whole &= !cJSON_IsNumber(end) || end->valuedouble <= (double)(file->size - 8 - header);
    }
    return whole ? WHOLE_YES : WHOLE_NO;
}
