/* The two listings of S3's protocol: of objects, and of unfinished uploads. A short or empty page is not the end. */
#include <stdlib.h>
#include <string.h>

#include "bucket.h"
#include "tfsup/base/clock.h"

struct listing {
    struct store *store;
    const char *prefix;
    const struct store_visitor *visitor; /* for objects; or else, for uploads, `judge` */
    const struct store_judge *judge;
    bool whole_bucket;

    struct buf position; /* the parameters that lead to the next page */
    bool saw_any;
};

/* A name on a page, for the caller to free. NULL on failure. */
static char *listed_name(const struct xml *page, const struct xml *element, const char *field, struct err *err)
{
    /* Not every server encodes names when asked to, and Cloud Storage says so with a dash in some listings. */
    bool encoded =
        strcmp(xml_text(page, "EncodingType"), "url") == 0 || strcmp(xml_text(page, "Encoding-Type"), "url") == 0;
    auto_free char *name = mem_strdup(xml_text(element, field));
    if (!encoded || http_decode(name))
        return take_pointer(&name);
    err_set(err, "the server's listing holds a badly encoded name");
    return NULL;
}

static int visit_object(const struct listing *listing, const struct xml *object, const char *key, struct err *err)
{
    struct store_entry entry = {.key = key};
    if (!text_to_number(xml_text(object, "Size"), INT64_MAX, &entry.size) ||
        !clock_wall_parse(xml_text(object, "LastModified"), &entry.modified_ms))
        return err_set(err, "the server's listing gives no size or time for %s", key);
    return listing->visitor->visit(listing->visitor->context, &entry, err);
}

static int abort_if_dead(const struct listing *listing, const struct xml *upload, const char *key, struct err *err)
{
    const char *id = xml_text(upload, "UploadId");
    /* Without an id the request would delete the object. */
    if (!*id || !listing->judge->dead(listing->judge->context, key))
        return 0;

    auto_request struct bucket_request *request = bucket_request_new(listing->store, "DELETE", key);
    http_add_parameter(&request->query, "uploadId", id);
    return bucket_run(request, err) == 0 || bucket_code_is(request, "NoSuchUpload") ? 0 : err_wrap(err, "%.300s", key);
}

/* `last_name` is that of the page's last entry, or NULL. */
static int turn_page(struct listing *listing, const struct xml *page, const char *last_name, struct err *err)
{
    struct bucket *bucket = listing->store->state;
    const char *continuation = xml_text(page, "NextContinuationToken"), *id = xml_text(page, "NextUploadIdMarker");
    auto_free char *before = buf_take(&listing->position);
    auto_free char *marker = listed_name(page, page, listing->visitor ? "NextMarker" : "NextKeyMarker", err);
    if (!marker)
        return -1;

    if (!listing->visitor && (*marker || *id)) {
        http_add_parameter(&listing->position, "key-marker", marker);
        http_add_parameter(&listing->position, "upload-id-marker", id);
    } else if (listing->visitor && *continuation && !bucket->lists_by_marker) {
        http_add_parameter(&listing->position, "continuation-token", continuation);
    } else if (listing->visitor && bucket->service->refuses_new_listing && (*marker || last_name)) {
        /* A server that knows only the first version of the listing may just answer in that one. */
        bucket->lists_by_marker = true;
        http_add_parameter(&listing->position, "marker", *marker ? marker : last_name);
    }
    /* Stopping quietly here would hide objects, and going on would never end. */
    if (!listing->position.length || strcmp(before, listing->position.data) == 0)
        return err_set(err, "the server's listing is cut short and does not say how to go on");
    return 1;
}

/* Returns 1 if another page follows. */
static int read_page(struct listing *listing, struct err *err)
{
    struct bucket *bucket = listing->store->state;
    bool new_listing = listing->visitor && !bucket->lists_by_marker;
    auto_free char *name_prefix = mem_format("%s%s", bucket->prefix, listing->prefix);
    auto_request struct bucket_request *request = bucket_request_new(listing->store, "GET", NULL);
    request->result = listing->visitor ? "ListBucketResult" : "ListMultipartUploadsResult";
    request->call.slow = true;
    buf_add_text(&request->query, new_listing ? "list-type=2" : listing->visitor ? "" : "uploads");
    http_add_parameter(&request->query, "encoding-type", "url");
    if (*name_prefix && !listing->whole_bucket)
        http_add_parameter(&request->query, "prefix", name_prefix);
    if (listing->position.length)
        buf_format(&request->query, "&%s", listing->position.data);

    if (bucket_run(request, err) < 0) {
        if (!new_listing || listing->position.length || !bucket->service->refuses_new_listing ||
            !bucket->service->refuses_new_listing(request))
            return -1;
        bucket->lists_by_marker = true;
        return 1;
    }

    const struct xml *page = request->reply;
    auto_free char *name = NULL;
    for (const struct xml *element = page->first_child; element; element = element->next) {
        if (!xml_is(element, listing->visitor ? "Contents" : "Upload"))
            continue;
        free(name);
        if (!(name = listed_name(page, element, "Key", err)))
            return -1;
        listing->saw_any = true;
        /* What we never write, like a console's "folder/", has no key. */
        const char *key = text_after(name, name_prefix) ? name + strlen(bucket->prefix) : "";
        if (store_key_is_valid(key) &&
            (listing->visitor ? visit_object : abort_if_dead)(listing, element, key, err) < 0)
            return -1;
    }
    return strcmp(xml_text(page, "IsTruncated"), "true") == 0 ? turn_page(listing, page, name, err) : 0;
}

static int read_pages(struct listing *listing, struct err *err)
{
    int more = 1;
    while (more > 0)
        more = read_page(listing, err);
    buf_done(&listing->position);
    return more;
}

int bucket_list(struct store *store, const char *prefix, const struct store_visitor *visitor, struct err *err)
{
    return read_pages(&(struct listing){.store = store, .prefix = prefix, .visitor = visitor}, err);
}

int bucket_abort_uploads(struct store *store, const char *prefix, const struct store_judge *judge, bool whole_bucket,
                         struct err *err)
{
    struct listing listing = {.store = store, .prefix = prefix, .judge = judge, .whole_bucket = whole_bucket};
    return read_pages(&listing, err) < 0 ? -1 : listing.saw_any;
}
