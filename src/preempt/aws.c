/* EC2: spot/instance-action is missing until the instance is marked. */
#include <stdio.h>
#include <string.h>

#include "service.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"

enum {
    NOTICE_MS = 120000,
    /* An interruption that EC2 did not carry out can leave its notice behind, and would then stop every later job. */
    STALE_MS = 120000,
    /* Past the instance's hop limit the session token never arrives, while a request without one may still be answered.
     */
    SESSION_ANSWER_MS = 2000,
    SESSION_RETRY_MS = 60000,
    SESSION_SECONDS = 21600,
};

static void open_session(struct service *service)
{
    auto_free char *lifetime = mem_format("X-aws-ec2-metadata-token-ttl-seconds: %d", SESSION_SECONDS);
    struct err goes_without;
    bool got = service_ask(service, "PUT", "/latest/api/token", lifetime, SESSION_ANSWER_MS, &goes_without) == 0 &&
               service->call.status == 200 &&
               service_word(service, service->aws.session_token, sizeof service->aws.session_token);
    if (!got)
        *service->aws.session_token = '\0';
    service->aws.session_due_ms = clock_now_ms() + (got ? SESSION_SECONDS * 1000 / 2 : SESSION_RETRY_MS);
}

static int ask(struct service *service, struct err *err)
{
    auto_free char *header = mem_format("X-aws-ec2-metadata-token: %s", service->aws.session_token);
    return service_ask(service, "GET", "/latest/meta-data/spot/instance-action",
                       *service->aws.session_token ? header : NULL, SERVICE_ANSWER_MS, err);
}

static int ask_in_session(struct service *service, struct err *err)
{
    if (clock_now_ms() < service->aws.session_due_ms) {
        int result = ask(service, err);
        if (result < 0 || service->call.status != 401)
            return result;
    }
    open_session(service);
    if (ask(service, err) < 0)
        return -1;
    if (service->call.status != 401 || *service->aws.session_token)
        return 0;
    err_set(err, "%s demands a token, and gave none", service->address);
    return err_hint(err, "a container needs a hop limit of 2: aws ec2 modify-instance-metadata-options "
                         "--http-put-response-hop-limit 2");
}

/* Other clouds answer 404 at this address too. A session token shows that this is EC2, and so does an instance's id. */
static int check_it_is_ec2(struct service *service, struct err *err)
{
    if (*service->aws.session_token || service->has_answered)
        return 0;
    if (service_ask(service, "GET", "/latest/meta-data/instance-id", NULL, SERVICE_ANSWER_MS, err) < 0)
        return -1;
    return service->call.status == 200 ? 0 : service_garbled(service, err);
}

static bool parse_time(const char *text, int64_t *wall_ms)
{
    const char *rest = clock_wall_parse(text, wall_ms);
    return rest && text_ends_with(rest, "Z");
}

int preempt_look_aws(struct service *service, struct notice *notice, struct err *err)
{
    if (ask_in_session(service, err) < 0)
        return -1;
    if (service->call.status == 404)
        return check_it_is_ec2(service, err);
    if (service_expect_ok(service, err) < 0)
        return -1;

    auto_json cJSON *json = cJSON_Parse(buf_text(&service->call.reply));
    const char *action = json_text(json, "action");
    bool hibernates = strcmp(action, "hibernate") == 0;
    int64_t wall_ms;
    if (!(hibernates || strcmp(action, "stop") == 0 || strcmp(action, "terminate") == 0) ||
        !parse_time(json_text(json, "time"), &wall_ms))
        return service_garbled(service, err);

    int64_t left_ms = service_time_until(service, wall_ms);
    if (left_ms < -STALE_MS) {
        if (!service->aws.told_of_stale)
            log_info("ignoring EC2's spot notice for %s, which is long past", clock_wall_phrase(wall_ms).text);
        service->aws.told_of_stale = true;
        return 0;
    }
    snprintf(notice->name.text, sizeof notice->name.text, "EC2's spot notice (%s)", action);
    notice->left_ms = hibernates ? 0 : clock_earlier(left_ms, NOTICE_MS); /* hibernation begins at once */
    return 1;
}
