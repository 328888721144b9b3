/* A role's keys from the Security Token Service, in exchange for a web identity token or for other keys. */
#include <stdlib.h>
#include <string.h>

#include "aws.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/digest.h"

#define LONGEST_REPLY ((size_t)1 << 20)

struct assumption {
    struct http_call call;
    struct fetch *fetch;
    const struct aws_role *role;
    struct http_endpoint endpoint;
    const char *region, *action;
    char *web_identity;
    struct buf body;
    int64_t clock_offset_ms;
    unsigned web_identity_refusals;
};

/* The web identity's file is read for each attempt, since the kubelet replaces it. */
static int write_body(struct assumption *assumption, struct err *err)
{
    const struct aws_role *role = assumption->role;
    free(take_pointer(&assumption->web_identity));
    if (role->web_identity_file && !(assumption->web_identity = fetch_file(role->web_identity_file, NULL, err)))
        return -1;

    const char *const parameters[][2] = {
        {"Action", assumption->action},
        {"DurationSeconds", role->duration_seconds},
        {"ExternalId", role->external_id},
        {"RoleArn", role->arn},
        {"RoleSessionName", role->session_name ? role->session_name : "tfsup"},
        {"Version", "2011-06-15"},
        {"WebIdentityToken", assumption->web_identity},
    };
    buf_clear(&assumption->body);
    for (size_t i = 0; i < COUNT_OF(parameters); i++)
        if (parameters[i][1])
            http_add_parameter(&assumption->body, parameters[i][0], parameters[i][1]);
    return 0;
}

static int prepare(struct http_call *call, struct err *err)
{
    struct assumption *assumption = (struct assumption *)call;
    const struct http_endpoint *endpoint = &assumption->endpoint;
    auto_free char *path = mem_format("%s/", endpoint->path ? endpoint->path : "");

    if (write_body(assumption, err) < 0)
        return -1;
    call->body = assumption->body.data;
    call->body_length = assumption->body.length;
    buf_format(&call->url, "%s://%s%s", endpoint->secure ? "https" : "http", endpoint->host, path);
    strlist_add(&call->headers, "content-type: application/x-www-form-urlencoded; charset=utf-8");
    if (assumption->role->web_identity_file)
        return 0;

    const struct digest_text hash = digest_of(DIGEST_SHA256, call->body, call->body_length);
    const struct sigv4_request signed_part = {
        .method = call->method,
        .host = endpoint->host,
        .path = path,
        .query = "",
        .payload_hash = hash.text,
        .region = assumption->region,
        .service = "sts",
        .wall_ms = clock_wall_ms() + assumption->clock_offset_ms,
    };
    sigv4_sign(&signed_part, &assumption->fetch->got, &call->headers);
    return 0;
}

static enum http_verdict judge_refusal(struct assumption *assumption, const struct xml *reply, struct err *err)
{
    const struct xml *error = xml_is(reply, "Error") ? reply : xml_child(reply, "Error");
    const char *code = xml_text(error, "Code"), *message = xml_text(error, "Message");
    int status = assumption->call.status;

    if (status == 403 && !assumption->role->web_identity_file && !assumption->clock_offset_ms) {
        assumption->clock_offset_ms = aws_clock_offset(&assumption->call);
        if (assumption->clock_offset_ms)
            return HTTP_AGAIN;
    }
    if (aws_quotes(message, assumption->web_identity) || aws_quotes(message, assumption->fetch->got.session_token))
        message = "";
    err_set(err, "%s answered %.80s%sHTTP %d%s%.300s", assumption->endpoint.host, code, *code ? ", " : "", status,
            *message ? ": " : "", message);
    err_hint(err, "%s",
             status / 100 == 3 ? "redirects are not followed: set AWS_ENDPOINT_URL_STS to the service itself"
                               : "check the role's ARN, and that its trust policy names this caller");
    /* STS also calls a web identity invalid when it could not fetch the issuer's keys. */
    bool may_pass = http_status_may_pass(status) || text_after(code, "Throttling") ||
                    strcmp(code, "IDPCommunicationError") == 0 ||
                    (strcmp(code, "InvalidIdentityToken") == 0 && ++assumption->web_identity_refusals < 4);
    return may_pass ? HTTP_RETRY : HTTP_FAIL;
}

static enum http_verdict judge(struct http_call *call, struct err *err)
{
    struct assumption *assumption = (struct assumption *)call;
    struct xml *reply = xml_parse(buf_text(&call->reply), call->reply.length);
    auto_free char *result = mem_format("%sResult", assumption->action);
    const struct xml *keys = xml_child(xml_child(reply, result), "Credentials");
    enum http_verdict verdict = HTTP_DONE;

    if (call->status != 200)
        verdict = judge_refusal(assumption, reply, err);
    else if (aws_take_keys(assumption->fetch, call, xml_text(keys, "AccessKeyId"), xml_text(keys, "SecretAccessKey"),
                           xml_text(keys, "SessionToken"), xml_text(keys, "Expiration"), err) < 0)
        verdict = HTTP_FAIL;
    xml_free(reply);
    return verdict;
}

int aws_assume_role(struct fetch *fetch, const struct aws_files *files, const char *region, const struct aws_role *role,
                    struct err *err)
{
    struct assumption assumption = {
        .call =
            {.prepare = prepare, .judge = judge, .method = "POST", .max_reply = LONGEST_REPLY, .once = fetch->early},
        .fetch = fetch,
        .role = role,
        .region = region,
        .action = role->web_identity_file ? "AssumeRoleWithWebIdentity" : "AssumeRole",
    };
    if (aws_read_endpoint(files, "sts", "AWS_ENDPOINT_URL_STS", &assumption.endpoint, err) < 0)
        return -1;
    if (!assumption.endpoint.host)
        assumption.endpoint.host = mem_format("sts.%s.%s", region, aws_domain(region));

    struct http_config config = fetch->http;
    config.direct = aws_host_is_local(assumption.endpoint.host);
    int result = http_run_alone(&config, &assumption.call, err);
    http_call_done(&assumption.call);
    http_endpoint_done(&assumption.endpoint);
    free(assumption.web_identity);
    buf_done(&assumption.body);
    return result < 0 ? err_wrap(err, "assume %.200s", role->arn) : 0;
}
