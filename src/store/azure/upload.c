/* Writing: a small blob in one request, a large one as blocks and then their list. Each request can be repeated. */
#include <endian.h>

#include "azure.h"
#include "tfsup/base/digest.h"

#define BLOCK_BLOB "x-ms-blob-type: BlockBlob"

uint64_t azure_block_size(uint64_t file_size)
{
    uint64_t size = part_size_for_upload(file_size);
    return size < AZURE_LARGEST_BLOCK ? size : AZURE_LARGEST_BLOCK;
}

/* All who write to a name share its blocks, and need ids of one length. The mark keeps another's out of our list. */
static struct digest_text block_id(const struct parallel_file *file, size_t part)
{
    const uint32_t words[] = {(uint32_t)(file->mark >> 32), (uint32_t)file->mark, htobe32((uint32_t)part)};
    return digest_base64(words, sizeof words);
}

static void add_to_crc64(void *crc64, const void *bytes, size_t length)
{
    *(uint64_t *)crc64 = digest_crc64_add(*(uint64_t *)crc64, bytes, length);
}

static int build_part(struct bucket_request *request, struct err *err)
{
    return request->summed ? 0 : bucket_sum_part(request, add_to_crc64, &((struct azure_request *)request)->crc64, err);
}

static struct http_call *step_new(struct store *store, const struct parallel_step *step)
{
    struct bucket_request *request = bucket_upload_request(store, "PUT", step);
    if (step->kind == PARALLEL_FINISH) {
        /* "Latest" also finds a block that is already committed, so after a lost reply the same list succeeds again. */
        buf_add_text(&request->body, "<?xml version=\"1.0\" encoding=\"utf-8\"?><BlockList>");
        for (size_t i = 0; i < step->file->part_count; i++)
            xml_add_element(&request->body, "Latest", block_id(step->file, i).text);
        buf_add_text(&request->body, "</BlockList>");
        http_add_parameter(&request->query, "comp", "blocklist");
        return &request->call;
    }

    request->build = build_part;
    if (step->file->part_count == 1) {
        strlist_add(&request->headers, BLOCK_BLOB);
    } else {
        http_add_parameter(&request->query, "comp", "block");
        http_add_parameter(&request->query, "blockid", block_id(step->file, step->part).text);
    }
    return &request->call;
}

int azure_upload(struct store *store, const struct store_transfer *transfer, struct err *err)
{
    static const struct parallel_method method = {.uploads = true,
                                                  .begins_at_once = true,
                                                  .part_size = azure_block_size,
                                                  .call_new = step_new,
                                                  .call_free = bucket_request_free};
    return bucket_upload(store, &method, transfer, err);
}

/* The status alone does not tell: a container that is being deleted is a 409 too. */
static enum http_verdict review_creation(struct bucket_request *request, enum http_verdict verdict, struct err *err)
{
    if (bucket_code_is(request, "BlobAlreadyExists") || bucket_code_is(request, "ConditionNotMet"))
        err_of_kind(err, ERR_EXISTS, "the object exists");
    return verdict;
}

struct bucket_request *azure_creation_new(struct store *store, const char *key, const void *bytes, size_t length)
{
    struct bucket_request *request = bucket_request_new(store, "PUT", key);
    strlist_add(&request->headers, BLOCK_BLOB);
    strlist_add(&request->headers, "if-none-match: *");
    request->review = review_creation;
    buf_add(&request->body, bytes, length);
    return request;
}

int azure_create(struct store *store, const char *key, const void *bytes, size_t length, struct err *err)
{
    auto_request struct bucket_request *request = azure_creation_new(store, key, bytes, length);
    return bucket_run(request, err);
}
