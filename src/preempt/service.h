/* A cloud's metadata service, and what each cloud's part does with it. */
#pragma once

#include "tfsup/base/clock.h"
#include "tfsup/base/json.h"
#include "tfsup/http.h"
#include "tfsup/preempt.h"

#define SERVICE_DEFAULT_ADDRESS "http://169.254.169.254"

enum { SERVICE_ANSWER_MS = 5000, SERVICE_LEAD_MS = 120000 };

struct service {
    struct http_call call; /* holds the last answer */
    struct http_client *client;
    char *address;

    int64_t lead_ms;
    bool has_answered;          /* a look has succeeded */
    struct strlist past_events; /* the ids of those that were over before that */
    /* What a cloud's part keeps between looks. */
    union {
        struct {
            char session_token[512];
            int64_t session_due_ms;
            bool told_of_stale;
        } aws;
        struct {
            char etag[128];
        } gcp;
        struct {
            char machine[256];
            bool has_events;
        } azure;
    };
};

/* Fails if the service is silent for `wait_ms`. Any status is the caller's to judge. `header` may be NULL. */
int service_ask(struct service *service, const char *method, const char *path, const char *header, int64_t wait_ms,
                struct err *err);
/* Fails unless the last answer's status is 200. */
int service_expect_ok(const struct service *service, struct err *err);
/* Says that the last answer makes no sense, without quoting it. */
int service_garbled(const struct service *service, struct err *err);
/* Copies the last answer if it is one word of ASCII that fits. */
bool service_word(const struct service *service, char *word, size_t size);
/* By the service's own clock if the last answer shows it, since ours may be wrong. */
int64_t service_time_until(const struct service *service, int64_t wall_ms);

/* One look each: 1 with a notice, 0 with none, or -1. */
int preempt_look_aws(struct service *service, struct notice *notice, struct err *err);
int preempt_look_gcp(struct service *service, struct notice *notice, struct err *err);
int preempt_look_azure(struct service *service, struct notice *notice, struct err *err);
