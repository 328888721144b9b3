#include "web.h"

#include <string.h>
#include <strings.h>

#include "tfsup/http.h"

enum { MOST_REDIRECTS = 10, PATIENCE_MS = 60000 };

struct download {
    struct http_call call;
    const struct store_sink *sink;
    char *url;
    unsigned redirects;
};

char *web_shown(const char *url, struct err *err)
{
    const char *start = strstr(url, "://") + 3, *at = memrchr(start, '@', strcspn(start, "/?#"));
    const char *host = at ? at + 1 : start;
    auto_free char *shown = mem_format("%.*s%.*s", (int)(start - url), url, (int)strcspn(host, "?#"), host);
    /* An "@" may stand in a path, though not in a server's address. */
    auto_free char *server = mem_strndup(shown, (size_t)(start - url) + strcspn(host, "/?#"));
    auto_done(http_endpoint_done) struct http_endpoint endpoint = {0};

    for (const char *c = url; *c; c++) {
        if ((unsigned char)*c <= ' ') {
            err_set(err, "the URL holds a space or a control character");
            err_hint(err, "write a space as %%20");
            return NULL;
        }
    }
    return http_endpoint_parse(server, &endpoint, err) < 0 ? NULL : take_pointer(&shown);
}

static int write_body(struct http_call *call, const void *bytes, size_t length, uint64_t offset, struct err *err)
{
    const struct store_sink *sink = ((struct download *)call)->sink;
    return store_sink_put(sink, bytes, length, offset, http_reply_length(call), err);
}

static int prepare(struct http_call *call, struct err *err)
{
    buf_add_text(&call->url, ((struct download *)call)->url);
    return write_body(call, "", 0, 0, err);
}

static bool is_secure(const char *url)
{
    return strncasecmp(url, "https:", 6) == 0;
}

/* A password in the URL survives only a relative redirect, so it stays with its host. */
static enum http_verdict follow(struct download *download, struct err *err)
{
    auto_free char *target = http_redirect_target(&download->call);
    if (!target) {
        err_set(err, "the server answered HTTP %d with no web address to go to", download->call.status);
    } else if (is_secure(download->url) && !is_secure(target)) {
        err_set(err, "the server redirects from https to http, where anyone on the way could change the code");
    } else if (++download->redirects > MOST_REDIRECTS) {
        err_set(err, "the server redirects more than %d times", MOST_REDIRECTS);
    } else {
        mem_free_at(&download->url);
        download->url = take_pointer(&target);
        return HTTP_AGAIN;
    }
    return HTTP_FAIL;
}

static enum http_verdict judge(struct http_call *call, struct err *err)
{
    if (call->status == 200)
        return HTTP_DONE;
    if (call->status / 100 == 3)
        return follow((struct download *)call, err);
    err_set(err, "the server answered HTTP %d", call->status);
    if (http_status_may_pass(call->status))
        return HTTP_RETRY;
    err_hint(err,
             "check the URL; a private file needs a signed URL that has not expired, or a user and password in it");
    return HTTP_FAIL;
}

int web_download(const struct code_config *config, const struct store_sink *sink, struct err *err)
{
    const struct http_config http = {
        .patience_ms = PATIENCE_MS, .on_activity = config->on_activity, .context = config->context};
    struct download download = {
        .call = {.method = "GET", .prepare = prepare, .write = write_body, .judge = judge},
        .sink = sink,
        .url = mem_strdup(config->url),
    };
    int result = http_run_alone(&http, &download.call, err);
    http_call_done(&download.call);
    mem_free_at(&download.url);
    return result;
}
