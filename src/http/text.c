/* The text of URLs and headers. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include <curl/curl.h>

#include "tfsup/base/text.h"
#include "tfsup/http.h"

void http_add_header(struct http_call *call, const char *name, const char *value)
{
    strlist_add_owned(&call->headers, mem_format("%s: %s", name, value));
}

const char *http_reply_header_at(const struct http_call *call, const char *name, size_t index)
{
    struct curl_header *header;
    bool found = call->easy && curl_easy_header(call->easy, name, index, CURLH_HEADER, -1, &header) == CURLHE_OK;
    return found ? header->value : NULL;
}

const char *http_reply_header(const struct http_call *call, const char *name)
{
    return http_reply_header_at(call, name, 0);
}

bool http_reply_date(const struct http_call *call, int64_t *wall_ms)
{
    const char *date = http_reply_header(call, "date");
    return date && http_parse_date(date, wall_ms);
}

uint64_t http_reply_length(const struct http_call *call)
{
    const char *stated = http_reply_header(call, "content-length");
    uint64_t length;
    return stated && text_to_number(stated, UINT64_MAX, &length) ? length : 0;
}

void http_encode(struct buf *out, const char *text, const char *keep)
{
    for (; *text; text++) {
        if (isalnum((unsigned char)*text) || strchr("-._~", *text) || strchr(keep, *text))
            buf_add_char(out, *text);
        else
            buf_format(out, "%%%02X", (unsigned char)*text);
    }
}

void http_add_parameter(struct buf *query, const char *name, const char *value)
{
    buf_add_text(query, query->length ? "&" : "");
    http_encode(query, name, "");
    buf_add_text(query, value ? "=" : "");
    http_encode(query, value ? value : "", "");
}

bool http_decode(char *text)
{
    char *to = text;
    for (const char *at = text; *at; at++, to++) {
        if (*at != '%') {
            *to = (char)(*at == '+' ? ' ' : *at);
            continue;
        }
        if (!isxdigit((unsigned char)at[1]) || !isxdigit((unsigned char)at[2]))
            return false;
        *to = (char)strtol((char[]){at[1], at[2], '\0'}, NULL, 16);
        if (!*to)
            return false;
        at += 2;
    }
    *to = '\0';
    return true;
}

bool http_parse_date(const char *text, int64_t *wall_ms)
{
    time_t seconds = curl_getdate(text, NULL);
    if (seconds <= 0 || seconds > INT64_C(253402300799)) /* the end of the year 9999 */
        return false;
    *wall_ms = (int64_t)seconds * 1000;
    return true;
}

bool http_is_url(const char *text)
{
    return strncasecmp(text, "https://", 8) == 0 || strncasecmp(text, "http://", 7) == 0;
}

/* NULL where the URL has no such part. */
static char *url_part(CURLU *url, CURLUPart which)
{
    char *part = NULL;
    if (curl_url_get(url, which, &part, CURLU_NO_DEFAULT_PORT) != CURLUE_OK)
        return NULL;
    char *copy = mem_strdup(part);
    curl_free(part);
    return copy;
}

char *http_redirect_target(const struct http_call *call)
{
    const char *location = http_reply_header(call, "location");
    CURLU *url = curl_url();
    bool parsed = location && curl_url_set(url, CURLUPART_URL, buf_text(&call->url), 0) == CURLUE_OK &&
                  curl_url_set(url, CURLUPART_URL, location, 0) == CURLUE_OK;
    auto_free char *target = parsed ? url_part(url, CURLUPART_URL) : NULL;
    curl_url_cleanup(url);
    return target && http_is_url(target) ? take_pointer(&target) : NULL;
}

static int fill_endpoint(CURLU *url, const char *text, struct http_endpoint *endpoint, struct err *err)
{
    endpoint->secure = strncasecmp(text, "https://", 8) == 0;
    if (!http_is_url(text))
        return err_set(err, "the address must start with https:// or http://");
    if (strpbrk(text, "@?#"))
        return err_set(err, "the address must hold no user name, password or query");
    CURLUcode parsed = curl_url_set(url, CURLUPART_URL, text, 0);
    if (parsed != CURLUE_OK)
        return err_set(err, "the address is not valid: %s", curl_url_strerror(parsed));

    auto_free char *host = url_part(url, CURLUPART_HOST);
    auto_free char *port = url_part(url, CURLUPART_PORT);
    endpoint->path = url_part(url, CURLUPART_PATH);
    if (!host || !endpoint->path)
        return err_set(err, "the address has no host");
    endpoint->host = port ? mem_format("%s:%s", host, port) : take_pointer(&host);
    for (size_t length = strlen(endpoint->path); length && endpoint->path[length - 1] == '/';)
        endpoint->path[--length] = '\0';
    return 0;
}

int http_endpoint_parse(const char *text, struct http_endpoint *endpoint, struct err *err)
{
    CURLU *url = curl_url();
    *endpoint = (struct http_endpoint){0};
    int result = fill_endpoint(url, text, endpoint, err);
    curl_url_cleanup(url);
    if (result < 0)
        http_endpoint_done(endpoint);
    return result;
}

void http_endpoint_done(struct http_endpoint *endpoint)
{
    free(endpoint->host);
    free(endpoint->path);
    *endpoint = (struct http_endpoint){0};
}
