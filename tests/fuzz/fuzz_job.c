/* The smaller parsers of what describes a job. The first letter picks one. */
#include <string.h>
#include <unistd.h>

#include "../../src/sandbox/caps.h"
#include "../../src/sandbox/rules.h"
#include "../../src/trainer/placeholders.h"
#include "rig.h"
#include "tfsup/base/clock.h"
#include "tfsup/base/limits.h"
#include "tfsup/code.h"
#include "tfsup/health.h"
#include "tfsup/http.h"
#include "tfsup/platform.h"

static const char *host_name = "";

int STAND_IN(gethostname)(char *name, size_t size)
{
    text_copy(name, size, host_name);
    return 0;
}

/* A digit for --num-workers, the host's name, the variables, an empty word, and the platform's file. */
static void platform(struct input *in)
{
    struct discovery_config given = {.counts = {-1, input_byte(in) - '1', -1, -1}, .role = -1, .index = -1, .rank = -1};
    auto_done(platform_report_done) struct platform_report report = {0};
    auto_strlist struct strlist hosts = {0};
    struct err err = {0};
    int rank = -1;

    host_name = input_text(in);
    input_environment(in);
    if (accepted(platform_detect("auto", &given, &report, &err) == 0, &err)) {
        REQUIRE(report.rank >= -1 && report.local_rank >= -1 && report.port <= UINT16_MAX);
        REQUIRE(!platform_has_peers(&report) || report.count < 0 || report.rank < report.count);
        if (report.list && rig_file(report.hosts, *in) >= 0 &&
            accepted(report.list(report.hosts, &hosts, &rank, &err) == DISCOVERY_FOUND, &err))
            REQUIRE(rank >= 0 && (size_t)rank < hosts.count);
    }
    host_name = "";
}

static void check_same_task(const struct cluster *cluster, const char *tf_config)
{
    auto_cluster struct cluster again = {0};
    struct err err;

    REQUIRE(tf_config && cluster_from_tf_config(tf_config, &again, &err) == 0);
    REQUIRE(again.count == cluster->count && again.self == cluster->self);
    for (uint32_t rank = 0; rank < again.count; rank++)
        REQUIRE(strcmp(again.tasks[rank].host, cluster->tasks[rank].host) == 0);
}

/* It, and the variables. */
static void inherited_tf_config(struct input *in)
{
    auto_cluster struct cluster cluster = {0};
    auto_strlist struct strlist given = {0}, env = {0};
    struct err err = {0};
    const char *text = input_text(in);

    if (!accepted(cluster_from_tf_config(text, &cluster, &err) == 0, &err) || !cluster.count)
        return;
    REQUIRE(cluster.self < cluster.count && cluster.count <= LIMIT_TASKS);
    for (char **entry = input_words(in); *entry; entry++)
        strlist_add(&given, *entry);
    accepted(cluster_environment(&cluster, &given, &env, &err) == 0, &err);
    accepted(cluster_export(&cluster, EXPORT_TONY | EXPORT_TORCH | EXPORT_JAX, &env, &err) == 0, &err);
    auto_free char *estimator = cluster_to_estimator_config(&cluster, text, &err);
    accepted(estimator, &err);
    if (!cluster.sparse) {
        auto_free char *written = cluster_to_tf_config(&cluster, &err);
        check_same_task(&cluster, written);
    }
}

/* No value may enter a shell's text, so that text is the same whatever they are. */
static void script(struct input *in)
{
    static const char *const values[] = {
        "TFSUP_CHECKPOINT_DIR=/c,TFSUP_TASK_ROLE=ps,TFSUP_TASK_INDEX=0",
        "TFSUP_CHECKPOINT_DIR=$(a) '\"%role%,TFSUP_TASK_ROLE=`b`,TFSUP_TASK_INDEX=1",
    };
    const char *text = input_text(in);
    auto_buf struct buf plain = {0}, hostile = {0}, word = {0};
    auto_strlist struct strlist first = {0}, second = {0};
    struct err err = {0};

    strlist_split(&first, values[0], ",");
    strlist_split(&second, values[1], ",");
    bool ok = accepted(launch_expand_script(text, &first, &plain, &err) == 0, &err);
    REQUIRE(ok == (launch_expand_script(text, &second, &hostile, &err) == 0));
    REQUIRE(strcmp(buf_text(&plain), buf_text(&hostile)) == 0);
    if (accepted(launch_expand_word(text, &second, &word, &err) == 0, &err) && strchr(buf_text(&word), '`'))
        REQUIRE(strchr(text, '`') || launch_needs_quoting(text, &second));
}

/* Values that options pass on as text, or that several parsers share. */
static void value(struct input *in)
{
    char *text = input_text(in);
    struct err err = {0};
    struct endpoint at, again;
    int64_t ms;

    accepted(caps_parse(text, &(uint64_t){0}, &err) == 0, &err);
    accepted(rules_check_denied(text, &err) == 0, &err);
    accepted(cluster_parse_exports(text, &(unsigned){0}, &err) == 0, &err);
    accepted(code_check(&(struct code_config){.url = text}, &err) == 0, &err);
    auto_free char *url = health_status_url(text, &err);
    REQUIRE(!accepted(url, &err) || (http_is_url(url) && text_ends_with(url, "/status")));
    if (duration_parse(text, &ms))
        REQUIRE(ms >= 0 && duration_parse(duration_phrase(ms).text, &ms));
    if (accepted(endpoint_parse(text, &at, &err) == 0, &err) && at.port)
        REQUIRE(endpoint_parse(endpoint_format(at.host, at.port).text, &again, &err) == 0 &&
                strcmp(at.host, again.host) == 0 && at.port == again.port);

    auto_buf struct buf encoded = {0}, printable = {0};
    buf_add_printable(&printable, text);
    REQUIRE(!strpbrk(buf_text(&printable), "\n\r\x1b"));
    http_encode(&encoded, text, "");
    REQUIRE(!*text || (http_decode(encoded.data) && strcmp(encoded.data, text) == 0));
    http_decode(text);
}

void fuzz(struct input *in)
{
    static const struct parser parsers[] = {{'p', platform}, {'t', inherited_tf_config}, {'s', script}, {'v', value}};
    rig_choose(in, parsers, COUNT_OF(parsers));
}
