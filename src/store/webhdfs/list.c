/* Walks the directories under a prefix, for its objects or for what killed writers left among them. */
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/text.h"
#include "webhdfs.h"

struct walk {
    struct webhdfs_request request;
    const struct store_visitor *visitor; /* or else `judge` */
    const struct store_judge *judge;
    struct strlist prefixes, dead;
    const char *prefix; /* the one being read */
    char *after;        /* the last name of the previous page */
    const cJSON *entries;
    uint64_t remaining;
    bool paged;
};

static void walk_done(struct walk *walk)
{
    webhdfs_request_done(&walk->request);
    strlist_done(&walk->prefixes);
    strlist_done(&walk->dead);
    free(walk->after);
}

static int build_page(struct webhdfs_request *request, struct err *err)
{
    struct walk *walk = (struct walk *)request;
    auto_free char *key = mem_strndup(walk->prefix, strlen(walk->prefix) - (*walk->prefix != '\0'));
    (void)err;
    walk->paged = walk->after || !request->hdfs->lacks_pages;
    webhdfs_ask(request, "GET", walk->paged ? "LISTSTATUS_BATCH" : "LISTSTATUS", key);
    if (walk->after)
        http_add_parameter(&request->query, "startafter", walk->after);
    return 0;
}

static enum http_verdict review_page(struct webhdfs_request *request, enum http_verdict verdict, struct err *err)
{
    struct walk *walk = (struct walk *)request;
    walk->entries = NULL;
    walk->remaining = 0;
    if (webhdfs_is_absent(request))
        return HTTP_DONE;
    /* Before Hadoop 2.8, and on some gateways. */
    if (request->call.status == 400 && walk->paged && !walk->after) {
        request->hdfs->lacks_pages = true;
        return HTTP_AGAIN;
    }
    if (verdict != HTTP_DONE)
        return verdict;

    const cJSON *listing = json_member(request->reply, "DirectoryListing");
    const cJSON *page = walk->paged ? json_member(listing, "partialListing") : request->reply;
    walk->entries = json_member(json_member(page, "FileStatuses"), "FileStatus");
    if (!cJSON_IsArray(walk->entries) ||
        (walk->paged && !webhdfs_number(listing, "remainingEntries", &walk->remaining)))
        return webhdfs_strange_reply(request, err);
    return HTTP_DONE;
}

static void judge_leftover(struct walk *walk, const char *name, const char *leftover)
{
    auto_free char *key = mem_format("%s%s", walk->prefix, name);
    if (walk->judge && walk->judge->dead(walk->judge->context, key))
        strlist_add(&walk->dead, leftover);
}

static int look_at(struct walk *walk, const cJSON *status, struct err *err)
{
    const char *name = json_text(status, "pathSuffix"), *type = json_text(status, "type");
    auto_free char *key = mem_format("%s%s", walk->prefix, name);
    uint64_t size, modified_ms;

    if (!*name && strcmp(type, "FILE") == 0)
        return *walk->prefix ? 0 : err_set(err, "the store's path is a file, not a directory");
    if (!store_key_is_valid(name) || strchr(name, '/') || !*type || !webhdfs_number(status, "length", &size) ||
        !webhdfs_number(status, "modificationTime", &modified_ms))
        return err_set(err, "the server's listing has an entry that is not valid");

    if (strcmp(type, "DIRECTORY") == 0)
        strlist_add_owned(&walk->prefixes, mem_format("%s/", key));
    else if (temporary_stands_for(name))
        judge_leftover(walk, temporary_stands_for(name), key);
    else if (walk->visitor && strcmp(type, "FILE") == 0)
        return walk->visitor->visit(walk->visitor->context, &(struct store_entry){key, size, (int64_t)modified_ms},
                                    err);
    return 0;
}

/* An empty directory counts as the place of a dead upload. Deleting the absent file takes the directory along. */
static void judge_empty_directory(struct walk *walk)
{
    auto_free char *absent = mem_format("%s" TEMPORARY_PREFIX, walk->prefix);
    if (*walk->prefix)
        judge_leftover(walk, TEMPORARY_PREFIX, absent);
}

static int read_directory(struct walk *walk, struct err *err)
{
    free(take_pointer(&walk->after));
    do {
        const char *last = NULL;
        if (webhdfs_run(&walk->request, err) < 0)
            return -1;
        for (const cJSON *status = walk->entries ? walk->entries->child : NULL; status; status = status->next) {
            last = json_text(status, "pathSuffix");
            if (look_at(walk, status, err) < 0)
                return -1;
        }
        if (walk->remaining && (!last || (walk->after && strcmp(last, walk->after) == 0)))
            return err_set(err, "the server's listing does not advance");
        if (walk->entries && !last && !walk->after)
            judge_empty_directory(walk);
        free(walk->after);
        walk->after = last ? mem_strdup(last) : NULL;
    } while (walk->remaining);
    return 0;
}

static int walk_under(struct store *store, const char *prefix, struct walk *walk, struct err *err)
{
    walk->request = webhdfs_request_of(store->state);
    walk->request.build = build_page;
    walk->request.review = review_page;
    strlist_add(&walk->prefixes, prefix);
    for (size_t next = 0; next < walk->prefixes.count; next++) {
        walk->prefix = walk->prefixes.items[next];
        if (read_directory(walk, err) < 0)
            return -1;
    }
    return 0;
}

int webhdfs_list(struct store *store, const char *prefix, const struct store_visitor *visitor, struct err *err)
{
    auto_done(walk_done) struct walk walk = {.visitor = visitor};
    return walk_under(store, prefix, &walk, err);
}

int webhdfs_abort_uploads(struct store *store, const char *prefix, const struct store_judge *judge, struct err *err)
{
    auto_done(walk_done) struct walk walk = {.judge = judge};
    return walk_under(store, prefix, &walk, err) < 0 ? -1 : webhdfs_delete(store, &walk.dead, err);
}
