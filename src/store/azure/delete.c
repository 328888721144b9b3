/* Deleting blobs, the directories that they leave empty, and the blocks of unfinished uploads. */
#include <string.h>

#include "azure.h"
#include "tfsup/base/log.h"

static enum http_verdict review_deletion(struct bucket_request *request, enum http_verdict verdict, struct err *err)
{
    (void)err;
    bool gone = bucket_code_is(request, "BlobNotFound");
    bool spared = bucket_code_is(request, "DirectoryIsNotEmpty") || bucket_code_is(request, "ConditionNotMet");
    return gone || spared ? HTTP_DONE : verdict;
}

static struct http_call *deletion_new(struct store *store, const char *key)
{
    struct bucket_request *request = bucket_request_new(store, "DELETE", key);
    request->review = review_deletion;
    return &request->call;
}

static struct http_call *tidying_new(struct store *store, const char *key)
{
    struct http_call *call = deletion_new(store, key);
    call->once = true;
    return call;
}

/* The parents of the paths, each once, but for the top ones: those are in use, and may carry access rules. */
static struct strlist parents_of(const struct strlist *paths)
{
    auto_strlist struct strlist all = {0};
    struct strlist parents = {0};
    for (size_t i = 0; i < paths->count; i++) {
        const char *path = paths->items[i], *last_slash = strrchr(path, '/');
        if (last_slash != strchr(path, '/'))
            strlist_add_owned(&all, mem_strndup(path, (size_t)(last_slash - path)));
    }
    strlist_sort(&all);
    for (size_t i = 0; i < all.count; i++)
        if (!i || strcmp(all.items[i], all.items[i - 1]) != 0)
            strlist_add(&parents, all.items[i]);
    return parents;
}

/* Otherwise every generation would stay in the listings for ever. The service deletes only an empty directory. */
static void tidy_directories(struct store *store, const struct strlist *keys)
{
    auto_strlist struct strlist level = parents_of(keys);
    struct err err;
    while (level.count) {
        if (parallel_each_key(store, &level, tidying_new, bucket_request_free, &err) < 0) {
            log_debug("delete empty directories: %s", err.text);
            return;
        }
        struct strlist above = parents_of(&level);
        strlist_done(&level);
        level = above;
    }
}

int azure_delete(struct store *store, const struct strlist *keys, struct err *err)
{
    const struct azure *azure = store->state;
    if (parallel_each_key(store, keys, deletion_new, bucket_request_free, err) < 0)
        return -1;
    /* In a flat namespace a parent's name may be that of a blob. */
    if (azure->has_directories)
        tidy_directories(store, keys);
    return 0;
}

struct sweep {
    const struct store_judge *judge;
    struct strlist suspects;
};

static int note_suspect(void *context, const struct store_entry *entry, struct err *err)
{
    struct sweep *sweep = context;
    (void)err;
    if (!entry->size && sweep->judge->dead(sweep->judge->context, entry->key))
        strlist_add(&sweep->suspects, entry->key);
    return 0;
}

/*
 * No request discards blocks alone, and a plain delete could hit a blob that was committed since the listing. But a
 * create-only write discards them, and fails if there is a blob; what it leaves is then deleted by its ETag.
 */
static int discard_blocks(struct store *store, const char *key, struct err *err)
{
    auto_request struct bucket_request *creation = azure_creation_new(store, key, "", 0);
    if (bucket_run(creation, err) < 0)
        return err->kind == ERR_EXISTS ? 0 : -1;
    const char *etag = http_reply_header(&creation->call, "etag");
    if (!etag)
        return err_set(err, "the server's reply lacks an ETag");

    auto_request struct bucket_request *deletion = bucket_request_new(store, "DELETE", key);
    deletion->review = review_deletion;
    strlist_add_owned(&deletion->headers, mem_format("if-match: %s", etag));
    return bucket_run(deletion, err);
}

int azure_abort_uploads(struct store *store, const char *prefix, const struct store_judge *judge, struct err *err)
{
    const struct azure *azure = store->state;
    struct sweep sweep = {.judge = judge};
    int result = azure_list_with_uncommitted(store, prefix, &(struct store_visitor){note_suspect, &sweep}, err);
    for (size_t i = 0; result == 0 && i < sweep.suspects.count; i++)
        if (discard_blocks(store, sweep.suspects.items[i], err) < 0)
            result = err_wrap(err, "%.300s", sweep.suspects.items[i]);
    if (result == 0 && azure->has_directories)
        tidy_directories(store, &sweep.suspects);
    strlist_done(&sweep.suspects);
    return result;
}
