/* The smaller parsers of what other programs say while a job runs. The first letter picks one. */
#include <dirent.h>
#include <limits.h>
#include <string.h>
#include <unistd.h>

#include "../../src/gpu/probe.h"
#include "../../src/health/routes.h"
#include "../../src/health/usage.h"
#include "../../src/preempt/service.h"
#include "../../src/trainer/oom.h"
#include "server.h"
#include "tfsup/health.h"

/* Nothing in it can move a terminal's cursor. */
static void check_printable(const char *text)
{
    for (size_t length; *text; text += length)
        REQUIRE((length = *text == '\n' ? 1 : text_printable_length(text)));
}

/* The answer to a request does not depend on how it is cut into packets. */
static void health_request(struct input *in)
{
    auto_done(health_reply_done) struct health_reply reply = {0};
    auto_buf struct buf start = {0}, out = {0};
    struct health_request request = {0}, early = {0};

    buf_add(&start, in->at, in->left / 2);
    enum health_parse first = health_request_parse(&start, &early, &reply);
    enum health_parse result = health_request_parse(input_rest(in), &request, &reply);
    REQUIRE(first == PARSE_INCOMPLETE || (first == result && strcmp(early.path, request.path) == 0));
    if (result == PARSE_REFUSED || (result == PARSE_DONE && !health_route_find(request.path, &reply))) {
        health_reply_encode(&reply, request.head_only, &out);
        REQUIRE(text_after(out.data, "HTTP/1.1 4"));
        check_printable(reply.body.data);
    }
}

/* From PID 1 to the health helper. Its texts come from users, stores and other tasks. */
static void task_status(struct input *in)
{
    auto_done(health_reply_done) struct health_reply json = {0}, metrics = {0};
    struct task_status status;

    if (!task_status_decode(&(struct wire){.at = in->at, .left = in->left}, &status))
        return;
    health_route_status(&status, &json);
    auto_json cJSON *parsed = cJSON_ParseWithOpts(buf_text(&json.body), NULL, true);
    REQUIRE(cJSON_IsObject(parsed));
    health_route_metrics(&status, &metrics);
    for (const char *line = buf_text(&metrics.body); *line; line = strchr(line, '\n') + 1)
        REQUIRE(text_after(line, "tfsup_") || text_after(line, "# "));
}

/* What `tfsup status` gets. */
static void status_answer(struct input *in)
{
    auto_buf struct buf table = {0};
    struct err err = {0};

    server_answer_from(in);
    auto_json cJSON *status = health_ask_status("http://h/status", &err);
    if (accepted(status, &err))
        health_show_table(status, &table);
    check_printable(buf_text(&table));
}

/* A digit for the cloud, and its metadata service's replies. */
static void spot_notice(struct input *in)
{
    static int (*const looks[])(struct service *, struct notice *, struct err *) = {preempt_look_aws, preempt_look_gcp,
                                                                                    preempt_look_azure};
    size_t cloud = input_byte(in) % COUNT_OF(looks);
    struct service service;
    struct notice notice = {0};
    struct err err = {0};

    memset(&service, 0, sizeof service);
    service.client = http_client_new(&(struct http_config){0});
    service.address = "http://h";
    service.lead_ms = SERVICE_LEAD_MS;
    server_answer_from(in);
    for (int found = 0; found <= 0 && in->left;) {
        found = looks[cloud](&service, &notice, &err);
        service.has_answered |= accepted(found >= 0, &err);
        REQUIRE(found <= 0 || (*notice.name.text && notice.left_ms <= SERVICE_LEAD_MS));
    }
    http_call_done(&service.call);
    http_client_free(service.client);
    strlist_done(&service.past_events);
}

/* No process starts: the probe's pipe, and each /proc/PID/stat, is this file. */
static int posing;

int STAND_IN(pipe2)(int ends[2])
{
    ends[0] = dup(posing);
    return 0;
}

pid_t STAND_IN(fork)(void)
{
    return INT_MAX;
}

pid_t STAND_IN(waitpid)(pid_t pid)
{
    return pid;
}

DIR *__real_opendir(const char *path);                    /* NOLINT: the linker chooses the name */
int __real_open64(const char *path, int flags, int mode); /* NOLINT */

DIR *STAND_IN(opendir)(const char *path)
{
    return __real_opendir(strcmp(path, "/proc") == 0 ? "/proc/self/task" : path);
}

int STAND_IN(open64)(const char *path, int flags, int mode)
{
    if (!text_after(path, "/proc/") || !text_ends_with(path, "/stat"))
        return __real_open64(path, flags, mode);
    lseek(posing, 0, SEEK_SET);
    return dup(posing);
}

/* A letter for the mode, CUDA_VISIBLE_DEVICES, and reports, each of which is repeated until it has the size of one. */
static void probe_reports(struct input *in)
{
    auto_buf struct buf reports = {0};
    bool samples = input_byte(in) == 's';
    const char *visible = input_option(in);
    auto_free char *variable = visible ? mem_format("CUDA_VISIBLE_DEVICES=%s", visible) : NULL;
    char *variables[] = {variable, NULL};
    struct err err = {0};

    for (struct input part; (part = input_until(in, NEXT_PART)).left && reports.length < 64 << 10;)
        for (size_t i = 0; i < sizeof(struct probe_report); i++)
            buf_add_char(&reports, part.at[i % part.left]);
    posing = rig_file("reports", (struct input){buf_text(&reports), reports.length});
    lseek(posing, 0, SEEK_SET);
    environ = variables;
    if (samples) {
        struct gpu_usage usage[GPU_LIMIT];
        int count = gpu_sample(visible, 1000, usage, &err);
        for (int i = 0; accepted(count >= 0, &err) && i < count; i++)
            REQUIRE(strlen(usage[i].name) < sizeof usage->name && strlen(usage[i].uuid) < sizeof usage->uuid);
    } else {
        struct gpu_grant grant;
        bool fine = gpu_check(&(struct gpu_request){.count = GPUS_ALL, .timeout_ms = 1000}, &grant, &err) == GPU_FINE;
        REQUIRE(accepted(fine, &err) == (*grant.visible != '\0'));
    }
}

/* /proc/PID/stat, /proc/self/cgroup, and the group's events. */
static void kernel_files(struct input *in)
{
    struct usage usage;
    struct err err;

    posing = rig_file("stat", input_until(in, NEXT_PART));
    rig_file("/proc/self/cgroup", input_until(in, NEXT_PART));
    rig_file("/sys/fs/cgroup/g/memory.events", *in);
    rig_file("/sys/fs/cgroup/memory/memory.oom_control", *in);
    REQUIRE(usage_measure(&(struct subject){&(struct task_status){0}, 1, 1000}, &usage, &err) == 0);
    REQUIRE(oom_kill_count() < 0 || memmem(in->at, in->left, "oom_kill", 8));
}

void fuzz(struct input *in)
{
    static const struct parser parsers[] = {{'h', health_request}, {'t', task_status},   {'s', status_answer},
                                            {'n', spot_notice},    {'p', probe_reports}, {'k', kernel_files}};
    rig_choose(in, parsers, COUNT_OF(parsers));
}
