/* A request's way: to a namenode that is active, and on to the datanode that it names. */
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "tfsup/base/text.h"
#include "webhdfs.h"

#define LONGEST_REPLY ((size_t)32 << 20)
#define WHOLE_NUMBER_MAX 9007199254740992.0 /* the last that a double holds exactly */

int webhdfs_check_name(const char *name, struct err *err)
{
    const char *end = name;
    while (*end && *end != ':' && text_utf8_length(end))
        end += text_utf8_length(end);
    if (!*end)
        return 0;
    err_set(err, "HDFS takes only names in UTF-8 and without a colon");
    return err_hint(err, "choose another name, or leave the file out");
}

bool webhdfs_number(const cJSON *object, const char *name, uint64_t *number)
{
    double value = cJSON_GetNumberValue(json_member(object, name));
    bool fits = value >= 0 && value <= WHOLE_NUMBER_MAX;
    *number = fits ? (uint64_t)value : 0;
    return fits;
}

void webhdfs_ask(struct webhdfs_request *request, const char *method, const char *operation, const char *key)
{
    request->call.method = method;
    request->operation = operation;
    buf_clear(&request->query);
    http_add_parameter(&request->query, "op", operation);
    buf_clear(&request->path);
    buf_format(&request->path, "%s%s%s", request->hdfs->root, *key || !*request->hdfs->root ? "/" : "", key);
}

void webhdfs_ask_delete(struct webhdfs_request *request, const char *key)
{
    webhdfs_ask(request, "DELETE", "DELETE", key);
    http_add_parameter(&request->query, "recursive", "false");
}

static bool asks(const struct webhdfs_request *request, const char *operation)
{
    return strcmp(request->operation, operation) == 0;
}

static bool needs_datanode(const struct webhdfs_request *request)
{
    return asks(request, "CREATE") || asks(request, "OPEN") || asks(request, "GETFILECHECKSUM");
}

/* The only place where the delegation token enters a request. */
static void address_namenode(struct webhdfs_request *request)
{
    const struct webhdfs *hdfs = request->hdfs;
    struct buf *url = &request->call.url;

    request->namenode = hdfs->active;
    buf_format(url, "%s://%s/webhdfs/v1", hdfs->secure ? "https" : "http", hdfs->namenodes.items[hdfs->active]);
    http_encode(url, request->path.data, "/");
    buf_format(url, "?%s", request->query.data);

    free(request->delegation_token);
    request->delegation_token =
        hdfs->credentials.delegation_token ? mem_strdup(hdfs->credentials.delegation_token) : NULL;
    if (hdfs->credentials.delegation_token)
        http_add_parameter(url, "delegation", hdfs->credentials.delegation_token);
    else if (hdfs->user)
        http_add_parameter(url, "user.name", hdfs->user);

    /*
     * For one attempt only, since it may be the only datanode that will do. Namenodes know one by its IP address, and
     * take what follows a colon for the port of data transfer, which no redirect tells.
     */
    if (request->datanode_failed && !strchr(request->call.dialled, ':'))
        text_copy(request->to_exclude, sizeof request->to_exclude, request->call.dialled);
    request->datanode_failed = false;
    request->excluding = *request->to_exclude && needs_datanode(request);
    if (request->excluding) {
        http_add_parameter(url, "excludedatanodes", request->to_exclude);
        *request->to_exclude = '\0';
    }
}

/* Namenodes leave a plus in the path as it is, and some datanodes read that as a space. */
static void address_datanode(struct webhdfs_request *request)
{
    auto_free char *location = take_pointer(&request->location);
    const char *query = location + strcspn(location, "?");
    for (const char *at = location; at < query; at++)
        buf_add(&request->call.url, *at == '+' ? "%2B" : at, *at == '+' ? 3 : 1);
    buf_add_text(&request->call.url, query);

    request->datanode_failed = true;
    if (asks(request, "CREATE")) {
        request->call.body_length = request->data_length;
        strlist_add(&request->call.headers, "content-type: application/octet-stream");
    }
}

static int prepare(struct http_call *call, struct err *err)
{
    struct webhdfs_request *request = (struct webhdfs_request *)call;
    if (request->unanswered && !request->at_datanode)
        webhdfs_fail_over(request);
    cJSON_Delete(take_pointer(&request->reply));
    request->exception = request->message = "";
    request->unanswered = true;
    call->body_length = 0;

    if (!request->location && request->build && request->build(request, err) < 0)
        return -1;
    request->at_datanode = request->location;
    if (request->at_datanode)
        address_datanode(request);
    else
        address_namenode(request);
    return 0;
}

/* A gateway has a path of its own in front. */
static bool leads_to_webhdfs(const char *location)
{
    const char *api = strstr(location, "/webhdfs/v1/");
    return api && api < location + strcspn(location, "?#");
}

/*
 * A datanode needs the delegation token, and the namenode puts it in the location. So that is taken from a namenode of
 * the URL alone, for one step, and with nothing added.
 */
static enum http_verdict follow(struct webhdfs_request *request, struct err *err)
{
    auto_free char *location = http_redirect_target(&request->call);
    if (!location || !leads_to_webhdfs(location)) {
        err_set(err, "the namenode's redirect names no datanode");
        err_hint(err, "check that the URL names the namenode's HTTP port, and not a login page or another service");
        return HTTP_FAIL;
    }
    if (request->hdfs->secure && strncasecmp(location, "https:", 6) != 0) {
        err_set(err, "the namenode redirects from https to http, which tfsup does not follow");
        err_hint(err, "set dfs.http.policy to HTTPS_ONLY on the cluster, or check the proxy in front of it");
        return HTTP_FAIL;
    }
    request->location = take_pointer(&location);
    request->hops = 0;
    return HTTP_AGAIN;
}

enum http_verdict webhdfs_strange_reply(const struct webhdfs_request *request, struct err *err)
{
    const char *type = http_reply_header(&request->call, "content-type");
    bool page = type && text_after(type, "text/html");
    err_set(err, "the server answered %s with %s", request->operation,
            page ? "a web page" : "something else than WebHDFS");
    err_hint(err, "check that the URL names the namenode's HTTP port, and not a login page or another service");
    return page ? HTTP_FAIL : HTTP_RETRY;
}

static enum http_verdict judge_success(struct webhdfs_request *request, struct err *err)
{
    const struct http_call *call = &request->call;
    const char *type = http_reply_header(call, "content-type");
    if ((type && text_after(type, "text/html")) ||
        (asks(request, "CREATE") && (!request->at_datanode || call->status != 201)) ||
        (asks(request, "DELETE") && !cJSON_IsBool(json_member(request->reply, "boolean"))))
        return webhdfs_strange_reply(request, err);
    request->datanode_failed = false;
    request->hops = request->rereads = 0;
    return HTTP_DONE;
}

static enum http_verdict judge(struct http_call *call, struct err *err)
{
    struct webhdfs_request *request = (struct webhdfs_request *)call;
    request->unanswered = false;
    if (call->status == 307 && !request->at_datanode && needs_datanode(request))
        return follow(request, err);

    request->reply = cJSON_ParseWithLength(buf_text(&call->reply), call->reply.length);
    enum http_verdict verdict =
        call->status / 100 == 2 ? judge_success(request, err) : webhdfs_judge_refusal(request, err);
    return request->review && verdict != HTTP_AGAIN ? request->review(request, verdict, err) : verdict;
}

struct webhdfs_request webhdfs_request_of(struct webhdfs *hdfs)
{
    return (struct webhdfs_request){
        .call = {.prepare = prepare, .judge = judge, .max_reply = LONGEST_REPLY},
        .hdfs = hdfs,
        .exception = "",
        .message = "",
    };
}

void webhdfs_request_done(struct webhdfs_request *request)
{
    http_call_done(&request->call);
    cJSON_Delete(request->reply);
    buf_done(&request->path);
    buf_done(&request->query);
    free(request->location);
    free(request->delegation_token);
}

int webhdfs_run(struct webhdfs_request *request, struct err *err)
{
    if (http_run(request->hdfs->client, &request->call, err) == 0)
        return 0;
    if (request->unanswered && strstr(err->text, "does not speak TLS"))
        err_hint(err, "check the port; a cluster without TLS needs webhdfs://");
    return -1;
}
