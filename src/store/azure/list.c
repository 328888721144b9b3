/* The listing, page by page. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "azure.h"
#include "tfsup/base/text.h"

static enum http_verdict review_page(struct bucket_request *request, enum http_verdict verdict, struct err *err)
{
    if (verdict != HTTP_DONE || (xml_is(request->reply, "EnumerationResults") && xml_child(request->reply, "Blobs")))
        return verdict;
    err_set(err, "the server's reply is not a whole listing");
    return HTTP_RETRY;
}

/* A hierarchical namespace lists its directories. In a flat one, Hadoop and blobfuse stand empty blobs in for them. */
static bool is_directory(struct azure *azure, const struct xml *blob)
{
    const char *type = xml_text(xml_child(blob, "Properties"), "ResourceType");
    if (strcmp(type, "directory") == 0)
        return azure->has_directories = true;
    return strcasecmp(xml_text(xml_child(blob, "Metadata"), "hdi_isfolder"), "true") == 0;
}

struct listing {
    struct store *store;
    const char *prefix;
    const struct store_visitor *visitor;
    bool with_uncommitted;
    char *marker; /* NULL for the first page */
};

static int visit_blob(const struct listing *listing, const struct xml *blob, struct err *err)
{
    const struct xml *properties = xml_child(blob, "Properties");
    auto_free char *key = azure_key_of(listing->store->state, xml_text(blob, "Name"));
    if (is_directory(listing->store->state, blob) || !key || !text_after(key, listing->prefix))
        return 0;

    struct store_entry entry = {.key = key};
    bool sized = text_to_number(xml_text(properties, "Content-Length"), INT64_MAX, &entry.size);
    bool dated = http_parse_date(xml_text(properties, "Last-Modified"), &entry.modified_ms);
    if (!listing->with_uncommitted && (!sized || !dated))
        return err_set(err, "the server's listing gives no size or time for %s", key);
    return listing->visitor->visit(listing->visitor->context, &entry, err);
}

/* Returns 1 if another page follows. A short or empty page is not the end. */
static int list_page(struct listing *listing, struct err *err)
{
    auto_request struct bucket_request *request = bucket_request_new(listing->store, "GET", NULL);
    auto_free char *name_prefix = azure_name_of(listing->store->state, listing->prefix);
    request->review = review_page;
    request->call.slow = true;
    buf_add_text(&request->query, "restype=container&comp=list&maxresults=2000");
    http_add_parameter(&request->query, "include",
                       listing->with_uncommitted ? "metadata,uncommittedblobs" : "metadata");
    if (*name_prefix)
        http_add_parameter(&request->query, "prefix", name_prefix);
    if (listing->marker)
        http_add_parameter(&request->query, "marker", listing->marker);
    if (bucket_run(request, err) < 0)
        return -1;

    const char *next = xml_text(request->reply, "NextMarker");
    if (listing->marker && strcmp(next, listing->marker) == 0)
        return err_set(err, "the server's listing does not move on from one page");
    for (const struct xml *blob = xml_child(request->reply, "Blobs")->first_child; blob; blob = blob->next)
        if (xml_is(blob, "Blob") && visit_blob(listing, blob, err) < 0)
            return -1;
    free(listing->marker);
    listing->marker = mem_strdup(next);
    return *next != '\0';
}

static int list_all(struct listing listing, struct err *err)
{
    int more = 1;
    while (more > 0)
        more = list_page(&listing, err);
    free(listing.marker);
    return more;
}

int azure_list(struct store *store, const char *prefix, const struct store_visitor *visitor, struct err *err)
{
    return list_all((struct listing){.store = store, .prefix = prefix, .visitor = visitor}, err);
}

int azure_list_with_uncommitted(struct store *store, const char *prefix, const struct store_visitor *visitor,
                                struct err *err)
{
    return list_all((struct listing){.store = store, .prefix = prefix, .visitor = visitor, .with_uncommitted = true},
                    err);
}
