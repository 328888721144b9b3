#include "oauth.h"

#include <string.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

#define BRIEF_PATIENCE_MS 4000
#define LAST_SECOND UINT64_C(253402300799) /* of the year 9999 */

struct asking {
    struct http_call call;
    const struct fetch *fetch;
    const struct oauth_request *request;
    const char *host;
};

const char *oauth_text(const cJSON *object, const char *name)
{
    const char *text = json_text(object, name);
    return *text ? text : NULL;
}

void oauth_note_secret(struct fetch *fetch, const char *value)
{
    struct buf encoded = {0};
    http_encode(&encoded, value, "");
    strlist_add_owned(&fetch->secrets, buf_take(&encoded));
    strlist_add(&fetch->secrets, value);
}

void oauth_add_secret(struct fetch *fetch, struct buf *form, const char *name, const char *value)
{
    oauth_note_secret(fetch, value);
    http_add_parameter(form, name, value);
}

static void add_reason(struct buf *reason, const char *text)
{
    if (text)
        buf_format(reason, ": %.*s", (int)strcspn(text, "\r\n"), text);
}

/* Only the members that explain, or a short plain line: the rest of a reply may hold a secret. */
static void describe_refusal(const struct asking *asking, struct err *err)
{
    const struct http_call *call = &asking->call;
    const char *body = buf_text(&call->reply);
    auto_json cJSON *reply = cJSON_Parse(body);
    auto_buf struct buf reason = {0};

    add_reason(&reason, oauth_text(reply, "error"));
    add_reason(&reason, oauth_text(reply, "error_description"));
    add_reason(&reason, oauth_text(reply, "message"));
    add_reason(&reason, oauth_text(json_member(reply, "error"), "message"));
    if (asking->request->local && *body && !strpbrk(body, "{<=") && call->status >= 400)
        add_reason(&reason, body);
    if (reason.length)
        blank_out_secrets(reason.data, &asking->fetch->secrets);
    err_set(err, "%s answered HTTP %d%s%.400s", asking->host, call->status,
            call->status / 100 == 3 ? ", a redirect, which credentials never follow" : "", buf_text(&reason));
}

static enum http_verdict judge(struct http_call *call, struct err *err)
{
    const struct asking *asking = (struct asking *)call;
    const struct oauth_request *request = asking->request;
    if (call->status == 200)
        return HTTP_DONE;
    describe_refusal(asking, err);
    if (request->may_pass ? request->may_pass(call->status) : http_status_may_pass(call->status))
        return HTTP_RETRY;
    if (call->status >= 400)
        err_hint(err, "%s", request->hint);
    return HTTP_FAIL;
}

static int run(const struct fetch *fetch, const struct oauth_request *request, bool probing, struct http_call *answer,
               struct err *err)
{
    auto_free char *address = mem_strndup(request->url, strcspn(request->url, "?"));
    auto_done(http_endpoint_done) struct http_endpoint endpoint = {0};
    if (http_endpoint_parse(address, &endpoint, err) < 0)
        return -1;
    if (!request->local && !credentials_may_go_to(&endpoint))
        return err_set(err, "the address of %s must start with https://, since secrets go there", endpoint.host);

    bool brief = probing || fetch->early;
    struct asking asking = {{.judge = probing ? http_accept_any : judge, .slow = brief}, fetch, request, endpoint.host};
    const struct fetch_request sent = {
        .method = request->form ? "POST" : "GET",
        .url = request->url,
        .header = request->header,
        .form = request->form,
        .direct = request->local || !endpoint.secure,
        .brief_ms = brief ? BRIEF_PATIENCE_MS : 0,
    };
    int result = fetch_ask(fetch, &sent, &asking.call, err);
    *answer = asking.call;
    return result;
}

int oauth_probe(const struct fetch *fetch, const char *url, const char *header, struct http_call *answer,
                struct err *err)
{
    return run(fetch, &(struct oauth_request){.url = url, .header = header, .local = true}, true, answer, err);
}

/* Azure's services write numbers as texts. */
static bool read_seconds(const cJSON *reply, const char *name, int64_t *ms)
{
    const cJSON *member = json_member(reply, name);
    uint64_t seconds = 0;
    if (cJSON_IsNumber(member) && member->valuedouble <= (double)LAST_SECOND)
        seconds = member->valuedouble > 0 ? (uint64_t)member->valuedouble : 0;
    else if (!cJSON_IsString(member) || !text_to_number(member->valuestring, LAST_SECOND, &seconds))
        return false;
    *ms = (int64_t)seconds * 1000;
    return true;
}

static int64_t read_lifetime(const cJSON *reply)
{
    int64_t lifetime_ms = CLOCK_NEVER, end_ms = 0;
    bool relative = read_seconds(reply, "expires_in", &lifetime_ms);
    if (!read_seconds(reply, "expires_on", &end_ms))
        return lifetime_ms;
    /* A reply from a cache may repeat its first lifetime. But an end that is past speaks of our clock. */
    int64_t left_ms = end_ms - clock_wall_ms();
    return relative && left_ms <= 0 ? lifetime_ms : clock_earlier(lifetime_ms, left_ms);
}

int oauth_ask(struct fetch *fetch, const struct oauth_request *request, struct err *err)
{
    auto_done(http_call_done) struct http_call answer = {0};
    if (run(fetch, request, false, &answer, err) < 0)
        return -1;
    auto_json cJSON *reply = cJSON_Parse(buf_text(&answer.reply));
    const char *access_token = oauth_text(reply, "access_token");
    if (!access_token)
        return err_set(err, "the reply is not JSON with an access_token");
    for (const char *at = access_token; *at; at++)
        if (*at <= ' ' || *at > '~')
            return err_set(err, "the reply's access_token holds characters that no header can carry");
    fetch->got.access_token = mem_strdup(access_token);
    fetch->lifetime_ms = read_lifetime(reply);
    return 0;
}

struct oauth_provider {
    struct provider provider;
    const struct oauth_vendor *vendor;
    /* Kept from the first success on, so that a file that vanishes does not make us someone else. */
    const struct oauth_source *source;
};

static int fetch_from_source(struct provider *provider, struct fetch *fetch, struct err *err)
{
    struct oauth_provider *oauth = (struct oauth_provider *)provider;
    const struct oauth_vendor *vendor = oauth->vendor;
    const struct oauth_source *source = oauth->source ? oauth->source : vendor->choose(err);
    if (!source)
        return -1;

    bool searching = fetch->first && source->probe;
    if ((searching && source->probe(fetch, err) < 0) || source->fetch(fetch, err) < 0) {
        if (!searching)
            return err_wrap(err, "get a token with %s", source->name);
        err_wrap(err, "found no %s credentials; tried %s, and %s", vendor->name, vendor->tried, source->name);
        return err_hint(err, "%s", vendor->hint);
    }
    log_debug("got a token with %s", source->name);
    oauth->source = source;
    provider->source = source->name;
    return 0;
}

struct provider *oauth_provider_new(const struct oauth_vendor *vendor, const struct http_config *http)
{
    struct oauth_provider *oauth = provider_new(sizeof *oauth, http);
    oauth->provider.fetch = fetch_from_source;
    oauth->vendor = vendor;
    return &oauth->provider;
}
