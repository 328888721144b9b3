/* The store that is a prefix in a container of Azure Blob Storage. An account with a key or SAS needs no provider. */
#pragma once

#include "../bucket/bucket.h"

#define AZURE_LONGEST_NAME 1024
#define AZURE_LARGEST_BLOCK (UINT64_C(4000) << 20)

struct azure {
    struct bucket bucket;
    struct azure_account account;
    bool has_directories; /* a listing has shown that the account has a hierarchical namespace */
};

struct azure_request {
    struct bucket_request request;
    uint64_t crc64; /* of a PUT's body; `build` sets it if the call has a `read` */
    int64_t dated_ms;
};

/* names.c */
char *azure_normalize(const struct store_backend *backend, const char *rest, struct err *err);
/* The caller frees these two. A name has no key, and gives NULL, if we could not have written it. */
char *azure_name_of(const struct bucket *bucket, const char *key);
char *azure_key_of(const struct bucket *bucket, const char *name);
int azure_check_key(const struct bucket *bucket, const char *key, struct err *err);

/* request.c */
int azure_address(struct bucket_request *request, struct err *err);
int azure_check_sender(const struct http_call *call, struct err *err);
enum http_verdict azure_judge(struct bucket_request *request, struct err *err);

/* refusal.c */
enum http_verdict azure_judge_refusal(struct bucket_request *request, struct err *err);

/* list.c */
int azure_list(struct store *store, const char *prefix, const struct store_visitor *visitor, struct err *err);
/* Also visits, as empty, the names that have only uncommitted blocks. */
int azure_list_with_uncommitted(struct store *store, const char *prefix, const struct store_visitor *visitor,
                                struct err *err);

/* upload.c */
uint64_t azure_block_size(uint64_t file_size);
int azure_upload(struct store *store, const struct store_transfer *transfer, struct err *err);
int azure_create(struct store *store, const char *key, const void *bytes, size_t length, struct err *err);
/* The request behind azure_create(). */
struct bucket_request *azure_creation_new(struct store *store, const char *key, const void *bytes, size_t length);

/* delete.c */
int azure_delete(struct store *store, const struct strlist *keys, struct err *err);
int azure_abort_uploads(struct store *store, const char *prefix, const struct store_judge *judge, struct err *err);
