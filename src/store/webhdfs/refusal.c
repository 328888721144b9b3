/* What a refusal means. Hadoop answers nearly all of them with 403, so the exception's name decides. */
#include <string.h>

#include "tfsup/base/text.h"
#include "webhdfs.h"

#define MOST_REREADS 5
#define MESSAGE_BYTES 400
#define QUOTA_HINT "the quota is full: free some space, or have it raised; \"hdfs dfs -count -q\" shows it"

/* These do not pass, whichever server reports them. */
static const struct {
    const char *exception, *hint;
} lasting[] = {
    {"AccessControlException",
     "check the directory's owner and mode, and the user: HADOOP_USER_NAME, or the token's owner"},
    {"AuthorizationException", "check the user: HADOOP_USER_NAME, or the token's owner"},
    {"SecurityException", "set HADOOP_USER_NAME, or WEBHDFS_DELEGATION_TOKEN on a cluster with Kerberos"},
    {"DSQuotaExceededException", QUOTA_HINT},
    {"NSQuotaExceededException", QUOTA_HINT},
    {"QuotaByStorageTypeExceededException", QUOTA_HINT},
    {"ParentNotDirectoryException", "a file is in the place of a directory of this path"},
    {"PathComponentTooLongException", "use a shorter name"},
    {"MaxDirectoryItemsExceededException", "keep fewer files in one directory"},
    {"FileNotFoundException", ""},
    {"FileAlreadyExistsException", ""},
    {"InvalidPathException", ""},
    {"IllegalArgumentException", ""},
    {"HadoopIllegalArgumentException", ""},
    {"UnsupportedOperationException", ""},
};

bool webhdfs_threw(const struct webhdfs_request *request, const char *exception)
{
    return strcmp(request->exception, exception) == 0;
}

bool webhdfs_is_absent(const struct webhdfs_request *request)
{
    return webhdfs_threw(request, "FileNotFoundException");
}

/* A server may quote the request, whose delegation token may also be one that a namenode put in its redirect. */
static void add_without_secrets(struct buf *out, const char *text, const char *secret)
{
    while (*text && *text != '\n' && out->length < MESSAGE_BYTES) {
        const char *value = text_after(text, "delegation=");
        const char *after = value ? value + strcspn(value, "& \n") : secret ? text_after(text, secret) : NULL;
        if (after)
            buf_add_text(out, "(token)");
        else
            buf_add_char(out, *text);
        text = after ? after : text + 1;
    }
}

static void describe(const struct webhdfs_request *request, struct err *err)
{
    auto_buf struct buf said = {0};
    if (*request->exception) {
        add_without_secrets(&said, request->exception, request->delegation_token);
        buf_add_text(&said, ": ");
        add_without_secrets(&said, request->message, request->delegation_token);
    } else {
        buf_format(&said, "HTTP %d", request->call.status);
    }
    if (request->at_datanode)
        err_set(err, "a datanode answered %s", said.data);
    else
        err_set(err, "%s answered %s", request->hdfs->namenodes.items[request->namenode], said.data);
}

/* A failure to check a delegation token comes wrapped, with the cause in the message. */
static bool caused_by(const struct webhdfs_request *request, const char *exception)
{
    return webhdfs_threw(request, exception) ||
           ((webhdfs_threw(request, "SecurityException") || webhdfs_threw(request, "InvalidToken")) &&
            strstr(request->message, exception));
}

void webhdfs_fail_over(const struct webhdfs_request *request)
{
    struct webhdfs *hdfs = request->hdfs;
    if (hdfs->active == request->namenode)
        hdfs->active = (hdfs->active + 1) % hdfs->namenodes.count;
}

static enum http_verdict try_next_namenode(struct webhdfs_request *request)
{
    webhdfs_fail_over(request);
    if (!request->at_datanode && ++request->hops < request->hdfs->namenodes.count)
        return HTTP_AGAIN;
    request->hops = 0;
    return HTTP_RETRY;
}

static enum http_verdict judge_credentials(struct webhdfs_request *request, struct err *err)
{
    struct webhdfs *hdfs = request->hdfs;
    struct err unreadable;
    /* The file may be in the middle of being written again. */
    if (hadoop_credentials_read(&hdfs->credentials, &hdfs->namenodes, &unreadable) < 0 &&
        request->rereads++ < MOST_REREADS)
        return HTTP_RETRY;
    if (hdfs->credentials.delegation_token &&
        (!request->delegation_token || strcmp(hdfs->credentials.delegation_token, request->delegation_token) != 0) &&
        request->rereads++ < MOST_REREADS)
        return HTTP_AGAIN;

    const char *challenge = http_reply_header(&request->call, "www-authenticate");
    if (request->delegation_token) {
        err_wrap(err, "the delegation token from %s was refused", hdfs->credentials.variable);
        err_hint(err,
                 "it may have expired, or be another cluster's: renew it, or fetch a new one with \"hdfs fetchdt\"; "
                 "a token's file is read again after each refusal");
    } else if (challenge && strcasestr(challenge, "Negotiate")) {
        err_wrap(err, "the cluster demands Kerberos, which tfsup does not speak");
        err_hint(
            err,
            "use a delegation token: after kinit, run \"hdfs fetchdt --renewer USER FILE\" and name that file in "
            "HADOOP_TOKEN_FILE_LOCATION, or put the urlString of op=GETDELEGATIONTOKEN in WEBHDFS_DELEGATION_TOKEN");
    } else {
        err_hint(err, "set HADOOP_USER_NAME, or WEBHDFS_DELEGATION_TOKEN on a cluster with Kerberos");
    }
    return HTTP_FAIL;
}

/* The filter that checks delegation tokens answers with a page of the web server's, not with JSON. */
static bool refuses_credentials(const struct webhdfs_request *request)
{
    if (caused_by(request, "InvalidToken"))
        return true;
    return request->call.status == 401 ||
           (request->call.status == 403 && !*request->exception && request->delegation_token);
}

static enum http_verdict judge_without_exception(struct webhdfs_request *request, struct err *err)
{
    if (http_status_may_pass(request->call.status))
        return request->at_datanode ? HTTP_RETRY : try_next_namenode(request);
    if (request->call.status / 100 == 3)
        err_hint(err,
                 "tfsup follows only a namenode's redirect to a datanode; name the namenodes themselves in the URL");
    else if (strstr(buf_text(&request->call.reply), "Hadoop IPC port"))
        err_hint(err, "that is the namenode's RPC port; give its HTTP port, usually 9870, or 9871 with TLS");
    else
        err_hint(err, "check that the URL names the namenode's HTTP port, and that WebHDFS is switched on");
    return HTTP_FAIL;
}

enum http_verdict webhdfs_judge_refusal(struct webhdfs_request *request, struct err *err)
{
    const cJSON *remote = json_member(request->reply, "RemoteException");
    request->exception = json_text(remote, "exception");
    request->message = json_text(remote, "message");
    describe(request, err);

    if (caused_by(request, "StandbyException") || webhdfs_threw(request, "ObserverRetryOnActiveException") ||
        (!*request->exception && strstr(buf_text(&request->call.reply), "StandbyException"))) {
        err_hint(err, "name every namenode in the URL, like webhdfs://FIRST,SECOND/PATH, and check that one is active");
        return try_next_namenode(request);
    }
    if (caused_by(request, "RetriableException") || webhdfs_threw(request, "SafeModeException"))
        return try_next_namenode(request);
    if (refuses_credentials(request))
        return judge_credentials(request, err);
    if (!*request->exception)
        return judge_without_exception(request, err);

    for (size_t i = 0; i < COUNT_OF(lasting); i++) {
        if (webhdfs_threw(request, lasting[i].exception)) {
            err_hint(err, "%s", lasting[i].hint);
            return HTTP_FAIL;
        }
    }
    /* Another datanode may do better, and those that are missing may come back. */
    bool lacks_datanodes =
        text_after(request->message, "Failed to find datanode") || text_after(request->message, "No active nodes");
    return request->at_datanode || request->excluding || lacks_datanodes || http_status_may_pass(request->call.status)
               ? HTTP_RETRY
               : HTTP_FAIL;
}
