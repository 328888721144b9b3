/* Deleting: a thousand keys to a request, or one by one where the server or the name allows no more. */
#include <string.h>

#include "s3.h"
#include "tfsup/base/log.h"

#define BATCH_KEYS 1000

static int delete_one(struct store *store, const char *key, struct err *err)
{
    auto_request struct bucket_request *request = bucket_request_new(store, "DELETE", key);
    return bucket_run(request, err) == 0 || bucket_code_is(request, "NoSuchKey") ? 0 : err_wrap(err, "%.300s", key);
}

/* A good reply still lists the keys that failed. */
static enum http_verdict review_batch(struct bucket_request *request, enum http_verdict verdict, struct err *err)
{
    if (verdict != HTTP_DONE)
        return verdict;
    for (const struct xml *entry = request->reply->first_child; entry && verdict != HTTP_FAIL; entry = entry->next) {
        const char *code = xml_text(entry, "Code");
        if (!xml_is(entry, "Error") || strcmp(code, "NoSuchKey") == 0)
            continue;
        err_set(err, "%.400s: the server answered %.80s: %s", xml_text(entry, "Key"), code, xml_text(entry, "Message"));
        if (strcmp(code, "AccessDenied") == 0)
            err_hint(err, "the keys need s3:DeleteObject");
        verdict = s3_code_may_pass(code) ? HTTP_RETRY : HTTP_FAIL;
    }
    return verdict;
}

static int delete_together(struct store *store, char *const *keys, size_t count, struct err *err)
{
    struct s3 *s3 = store->state;
    auto_request struct bucket_request *request = bucket_request_new(store, "POST", NULL);
    request->result = "DeleteResult";
    request->review = review_batch;
    request->call.slow = true;
    http_add_parameter(&request->query, "delete", NULL);

    buf_add_text(&request->body, "<Delete><Quiet>true</Quiet>");
    for (size_t i = 0; i < count; i++) {
        auto_free char *name = mem_format("%s%s", s3->bucket.prefix, keys[i]);
        buf_add_text(&request->body, "<Object>");
        xml_add_element(&request->body, "Key", name);
        buf_add_text(&request->body, "</Object>");
    }
    buf_add_text(&request->body, "</Delete>");
    struct digest_text md5 = digest_of(DIGEST_MD5, request->body.data, request->body.length);
    strlist_add_owned(&request->headers, mem_format("content-md5: %s", md5.text));

    if (bucket_run(request, err) == 0)
        return 0;
    s3->deletes_singly = s3_lacks_feature(request, "delete");
    return -1;
}

int s3_delete(struct store *store, const struct strlist *keys, struct err *err)
{
    struct s3 *s3 = store->state;
    for (size_t done = 0; done < keys->count;) {
        size_t count = 0;
        while (!s3->deletes_singly && count < BATCH_KEYS && done + count < keys->count &&
               xml_can_hold(keys->items[done + count]))
            count++;

        if (count < 2) {
            if (delete_one(store, keys->items[done++], err) < 0)
                return -1;
        } else if (delete_together(store, keys->items + done, count, err) == 0) {
            done += count;
        } else if (!s3->deletes_singly) {
            return -1;
        }
    }
    return 0;
}

int s3_abort_uploads(struct store *store, const char *prefix, const struct store_judge *judge, struct err *err)
{
    const struct s3 *s3 = store->state;
    int saw_any = bucket_abort_uploads(store, prefix, judge, false, err);
    if (saw_any < 0)
        return -1;

    /* MinIO finds uploads by a whole key or by no prefix at all. A policy may forbid the latter, which is no fault. */
    if (!saw_any && (*s3->bucket.prefix || *prefix) && s3->endpoint.host &&
        bucket_abort_uploads(store, prefix, judge, true, err) < 0)
        log_debug("look for unfinished uploads in the whole bucket: %s", err->text);
    return 0;
}
