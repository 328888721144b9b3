/* Deletes files side by side, and then the directories that they leave empty. Nothing is deleted recursively. */
#include <stdlib.h>
#include <string.h>

#include "../parallel.h"
#include "webhdfs.h"

struct deletion {
    struct webhdfs_request request;
    const char *key;
    bool looking; /* at what may be an empty directory */
};

static enum http_verdict review_file(struct webhdfs_request *request, enum http_verdict verdict, struct err *err)
{
    (void)err;
    return webhdfs_is_absent(request) ? HTTP_DONE : verdict;
}

/* One operation deletes both kinds, and a file may have the name. A directory that has filled since is refused. */
static enum http_verdict review_directory(struct webhdfs_request *request, enum http_verdict verdict, struct err *err)
{
    struct deletion *deletion = (struct deletion *)request;
    const cJSON *status = json_member(request->reply, "FileStatus");
    uint64_t children;
    (void)err;
    if (verdict != HTTP_DONE || !deletion->looking)
        return verdict == HTTP_FAIL && *request->exception ? HTTP_DONE : verdict;
    if (strcmp(json_text(status, "type"), "DIRECTORY") != 0 ||
        (webhdfs_number(status, "childrenNum", &children) && children))
        return HTTP_DONE;
    deletion->looking = false;
    webhdfs_ask_delete(request, deletion->key);
    return HTTP_AGAIN;
}

static struct http_call *file_deletion_new(struct store *store, const char *key)
{
    struct deletion *deletion = mem_alloc(1, sizeof *deletion);
    *deletion = (struct deletion){webhdfs_request_of(store->state), key, false};
    deletion->request.review = review_file;
    webhdfs_ask_delete(&deletion->request, key);
    return &deletion->request.call;
}

static struct http_call *directory_deletion_new(struct store *store, const char *key)
{
    struct deletion *deletion = mem_alloc(1, sizeof *deletion);
    *deletion = (struct deletion){webhdfs_request_of(store->state), key, true};
    deletion->request.review = review_directory;
    webhdfs_ask(&deletion->request, "GET", "GETFILESTATUS", key);
    return &deletion->request.call;
}

static void deletion_free(struct http_call *call)
{
    webhdfs_request_done((struct webhdfs_request *)call);
    free(call);
}

/* The directories, `depth` levels below the store's own, that hold any of the keys. */
static void find_directories(const struct strlist *sorted_keys, size_t depth, struct strlist *directories)
{
    for (size_t i = 0; i < sorted_keys->count; i++) {
        const char *key = sorted_keys->items[i], *slash = strchr(key, '/');
        for (size_t level = 1; slash && level < depth; level++)
            slash = strchr(slash + 1, '/');
        if (slash && (!i || strncmp(key, sorted_keys->items[i - 1], (size_t)(slash + 1 - key)) != 0))
            strlist_add_owned(directories, mem_strndup(key, (size_t)(slash - key)));
    }
}

static size_t depth_of(const char *key)
{
    size_t depth = 0;
    for (; *key; key++)
        depth += *key == '/';
    return depth;
}

/* No writer can lose its directory to this, since HDFS makes a file and its parents in one step. */
int webhdfs_delete(struct store *store, const struct strlist *keys, struct err *err)
{
    auto_strlist struct strlist possible = {0};
    size_t deepest = 0;
    for (size_t i = 0; i < keys->count; i++) {
        struct err never_stored;
        if (webhdfs_check_name(keys->items[i], &never_stored) == 0)
            strlist_add(&possible, keys->items[i]);
        if (depth_of(keys->items[i]) > deepest)
            deepest = depth_of(keys->items[i]);
    }
    if (!possible.count)
        return 0;
    if (parallel_each_key(store, &possible, file_deletion_new, deletion_free, err) < 0)
        return -1;

    strlist_sort(&possible);
    for (size_t depth = deepest; depth; depth--) {
        auto_strlist struct strlist directories = {0};
        find_directories(&possible, depth, &directories);
        if (parallel_each_key(store, &directories, directory_deletion_new, deletion_free, err) < 0)
            return -1;
    }
    return 0;
}
