/* The three places that credentials come from: a file, a variable, and a service. */
#include <arpa/inet.h>
#include <string.h>
#include <strings.h>

#include "provider.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/net.h"
#include "tfsup/base/read_text.h"
#include "tfsup/base/text.h"

#define LONGEST_REPLY ((size_t)1 << 20)
#define LONGEST_FILE ((size_t)1 << 20)
#define LONGEST_LIKELY_PATH 400
#define SPACE " \t\r\n"

char *fetch_file(const char *path, const char *binary_hint, struct err *err)
{
    auto_buf struct buf content = {0};
    if (fs_read(path, LONGEST_FILE, &content, err) < 0) {
        if (strpbrk(path, "{\"\n") || text_after(path, "eyJ") || strlen(path) > LONGEST_LIKELY_PATH) {
            err_set(err, "the variable names no file, and seems to hold the secret itself");
            err_hint(err, "save the secret in a file, and set the variable to that file's path");
        } else {
            err_hint(err, "check that the file is mounted in the container, and that tfsup's user may read it; in a "
                          "pod, set fsGroup");
        }
        return NULL;
    }
    if (read_text_in_place(&content, err) < 0) {
        err_wrap(err, "%s", path);
        if (binary_hint)
            err_hint(err, "%s", binary_hint);
        return NULL;
    }
    auto_free char *text = text_trimmed(buf_text(&content), SPACE);
    if (*text)
        return take_pointer(&text);
    err_set(err, "%s is empty", path);
    return NULL;
}

char *fetch_variable(const char *name)
{
    const char *value = env_own(name);
    auto_free char *text = text_trimmed(value ? value : "", SPACE);
    return *text ? take_pointer(&text) : NULL;
}

int fetch_ask(const struct fetch *fetch, const struct fetch_request *request, struct http_call *call, struct err *err)
{
    struct http_config config = fetch->http;
    config.direct = request->direct;
    config.quiet = request->brief_ms != 0;
    call->patience_ms = request->brief_ms;
    call->once = fetch->early;
    call->max_reply = LONGEST_REPLY;
    call->method = request->method;
    buf_add_text(&call->url, request->url);
    if (request->header)
        strlist_add(&call->headers, request->header);
    if (request->form) {
        http_add_header(call, "Content-Type", "application/x-www-form-urlencoded");
        call->body = request->form;
        call->body_length = strlen(request->form);
    }
    return http_run_alone(&config, call, err);
}

bool host_is_loopback(const char *host_and_port)
{
    struct endpoint endpoint;
    struct in_addr address;
    struct err ignored;
    if (endpoint_parse(host_and_port, &endpoint, &ignored) < 0)
        return false;
    return strcasecmp(endpoint.host, "localhost") == 0 || strcmp(endpoint.host, "::1") == 0 ||
           (inet_pton(AF_INET, endpoint.host, &address) == 1 && ntohl(address.s_addr) >> 24 == IN_LOOPBACKNET);
}

bool credentials_may_go_to(const struct http_endpoint *endpoint)
{
    return endpoint->secure || host_is_loopback(endpoint->host);
}
