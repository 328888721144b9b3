#include "service.h"

#include <string.h>

enum { LONGEST_ANSWER = 256 << 10 };

int service_ask(struct service *service, const char *method, const char *path, const char *header, int64_t wait_ms,
                struct err *err)
{
    http_call_done(&service->call);
    /* A slow call may be silent for half of its patience. */
    service->call = (struct http_call){.judge = http_accept_any,
                                       .max_reply = LONGEST_ANSWER,
                                       .patience_ms = 2 * wait_ms,
                                       .once = true,
                                       .slow = true,
                                       .method = method};
    buf_format(&service->call.url, "%s%s", service->address, path);
    if (header)
        strlist_add(&service->call.headers, header);
    return http_run(service->client, &service->call, err);
}

int service_expect_ok(const struct service *service, struct err *err)
{
    int status = service->call.status;
    return status == 200 ? 0 : err_set(err, "%s answered HTTP %d", service->address, status);
}

int service_garbled(const struct service *service, struct err *err)
{
    err_set(err, "the answer of %s is not what that cloud's metadata service sends", service->address);
    return err_hint(err, "check that the option names the cloud that this machine is in");
}

bool service_word(const struct service *service, char *word, size_t size)
{
    const char *text = buf_text(&service->call.reply);
    size_t length = 0;
    while (text[length] > ' ' && text[length] <= '~')
        length++;
    if (!length || length >= size || length + strspn(text + length, "\r\n") != service->call.reply.length)
        return false;
    text_copy(word, length + 1, text);
    return true;
}

int64_t service_time_until(const struct service *service, int64_t wall_ms)
{
    int64_t now_ms;
    return wall_ms - (http_reply_date(&service->call, &now_ms) ? now_ms : clock_wall_ms());
}
