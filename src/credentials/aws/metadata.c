/* Keys from a service beside us: the container agent of ECS or EKS, or EC2's instance metadata service. */
#include <string.h>
#include <strings.h>

#include "aws.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/json.h"
#include "tfsup/base/net.h"

#define RELATIVE_URI "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"
#define FULL_URI "AWS_CONTAINER_CREDENTIALS_FULL_URI"
#define ROLES_PATH "meta-data/iam/security-credentials/"
#define FIRST_CONTACT_MS 4000 /* off EC2 nothing is there */

/* No error holds the URL or the body: ECS's path is itself the secret. */
static int ask(const struct fetch *fetch, struct fetch_request request, struct http_call *answer, struct err *err)
{
    request.direct = true;
    answer->judge = http_accept_lasting;
    if (fetch_ask(fetch, &request, answer, err) < 0)
        return -1;
    if (answer->status == 200)
        return 0;
    return err_set(err, "it answered HTTP %d%s", answer->status,
                   answer->status / 100 == 3 ? ", and redirects are not followed" : "");
}

static int ask_for_keys(struct fetch *fetch, const char *url, const char *header, struct err *err)
{
    auto_done(http_call_done) struct http_call answer = {0};
    if (ask(fetch, (struct fetch_request){.method = "GET", .url = url, .header = header}, &answer, err) < 0)
        return -1;

    auto_json cJSON *json = cJSON_Parse(buf_text(&answer.reply));
    const char *code = cJSON_GetStringValue(json_member(json, "Code"));
    if (code && strcmp(code, "Success") != 0)
        return err_set(err, "it answered %.80s", code);
    return aws_take_keys(fetch, &answer, json_text(json, "AccessKeyId"), json_text(json, "SecretAccessKey"),
                         json_text(json, "Token"), json_text(json, "Expiration"), err);
}

bool aws_host_is_local(const char *host_and_port)
{
    static const char *const agents[] = {"169.254.170.2", "169.254.170.23", "fd00:ec2::23"};
    struct endpoint endpoint;
    struct err ignored;
    if (endpoint_parse(host_and_port, &endpoint, &ignored) < 0)
        return false;
    for (size_t i = 0; i < COUNT_OF(agents); i++)
        if (strcasecmp(endpoint.host, agents[i]) == 0)
            return true;
    return host_is_loopback(host_and_port);
}

bool aws_container_is_set_up(void)
{
    return env_own(RELATIVE_URI) || env_own(FULL_URI);
}

static int locate_container(struct buf *url, struct err *err)
{
    const char *relative = env_own(RELATIVE_URI), *full = env_own(FULL_URI);
    if (relative) {
        buf_format(url, "http://169.254.170.2%s", relative);
        return *relative == '/' ? 0 : err_set(err, RELATIVE_URI " must start with a slash");
    }

    auto_done(http_endpoint_done) struct http_endpoint endpoint = {0};
    auto_free char *without_query = mem_strndup(full, strcspn(full, "?"));
    buf_add_text(url, full);
    if (http_endpoint_parse(without_query, &endpoint, err) < 0)
        return err_wrap(err, FULL_URI);
    if (endpoint.secure || aws_host_is_local(endpoint.host))
        return 0;
    return err_set(err, FULL_URI " must use https://, unless it names loopback or the agent of ECS or EKS");
}

int aws_ask_container(struct fetch *fetch, struct err *err)
{
    const char *file = env_own("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE");
    const char *given = env_own("AWS_CONTAINER_AUTHORIZATION_TOKEN");
    auto_buf struct buf url = {0};
    auto_free char *from_file = NULL;

    if (locate_container(&url, err) < 0 || (file && !(from_file = fetch_file(file, NULL, err))))
        return -1;
    auto_free char *header = file || given ? mem_format("authorization: %s", file ? from_file : given) : NULL;
    return ask_for_keys(fetch, url.data, header, err) < 0 ? err_wrap(err, "the container's credentials endpoint") : 0;
}

bool aws_instance_is_disabled(void)
{
    const char *disabled = env_own("AWS_EC2_METADATA_DISABLED");
    return disabled && strcasecmp(disabled, "true") == 0;
}

static int locate_instance(const struct aws_files *files, struct buf *base, struct err *err)
{
    auto_done(http_endpoint_done) struct http_endpoint endpoint = {0};
    struct aws_setting url = aws_setting(files, "AWS_EC2_METADATA_SERVICE_ENDPOINT", "ec2_metadata_service_endpoint");
    struct aws_setting mode =
        aws_setting(files, "AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE", "ec2_metadata_service_endpoint_mode");
    bool ipv6 = mode.value && strcasecmp(mode.value, "ipv6") == 0;

    if (aws_instance_is_disabled())
        return err_set(err, "AWS_EC2_METADATA_DISABLED is set");
    if (mode.value && !ipv6 && strcasecmp(mode.value, "ipv4") != 0)
        return err_set(err, "%s must be IPv4 or IPv6", mode.source);
    if (!url.value)
        url.value = ipv6 ? "http://[fd00:ec2::254]" : "http://169.254.169.254";
    if (http_endpoint_parse(url.value, &endpoint, err) < 0)
        return err_wrap(err, "%s", url.source);
    buf_format(base, "%s://%s%s/latest/", endpoint.secure ? "https" : "http", endpoint.host, endpoint.path);
    return 0;
}

static int ask_instance(struct fetch *fetch, const struct aws_files *files, struct err *err)
{
    auto_done(http_call_done) struct http_call session = {0}, roles = {0};
    auto_buf struct buf url = {0};

    if (locate_instance(files, &url, err) < 0)
        return -1;
    auto_free char *session_url = mem_format("%sapi/token", url.data);
    const struct fetch_request open_session = {
        .method = "PUT",
        .url = session_url,
        .header = "x-aws-ec2-metadata-token-ttl-seconds: 21600",
        .brief_ms = fetch->first ? clock_earlier(fetch->http.patience_ms, FIRST_CONTACT_MS) : 0,
    };
    if (ask(fetch, open_session, &session, err) < 0)
        return -1;

    auto_free char *header = mem_format("x-aws-ec2-metadata-token: %s", buf_text(&session.reply));
    buf_add_text(&url, ROLES_PATH);
    if (ask(fetch, (struct fetch_request){.method = "GET", .url = url.data, .header = header}, &roles, err) < 0)
        return roles.status == 404 ? err_set(err, "the instance has no role") : -1;
    auto_free char *role = mem_strndup(buf_text(&roles.reply), strcspn(buf_text(&roles.reply), "\r\n"));
    http_encode(&url, role, "+=,@");
    return ask_for_keys(fetch, url.data, header, err);
}

int aws_ask_instance(struct fetch *fetch, const struct aws_files *files, struct err *err)
{
    return ask_instance(fetch, files, err) < 0 ? err_wrap(err, "the instance metadata service") : 0;
}
