/* `tfsup status` for people. It shows what the page does, by the same rules. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/json.h"
#include "tfsup/base/text.h"
#include "tfsup/health.h"

#define FACT "%-12s"
#define TASK_ROW "%-15s %-11s %-13s %s"

/* The troubled tasks come first, and then those that the others wait for. */
static const char *const first_states[] = {"failed", "hung", "missing", "silent", "stopping", "restoring"};

static bool has(const cJSON *object, const char *key)
{
    return cJSON_IsNumber(json_member(object, key));
}

/* Small enough for any conversion, and 0 if it is missing. */
static double number(const cJSON *object, const char *key)
{
    return has(object, key) ? fmin(fmax(json_member(object, key)->valuedouble, 0), 0x1p53) : 0;
}

static bool is(const cJSON *object, const char *key, const char *value)
{
    return strcmp(json_text(object, key), value) == 0;
}

/* Adds one line. Every text of the answer passes through here, so none can steer the terminal or forge a line. */
static void PRINTF_LIKE(2, 3) add_line(struct buf *out, const char *format, ...)
{
    auto_buf struct buf line = {0};
    va_list args;

    va_start(args, format);
    buf_vformat(&line, format, args);
    va_end(args);
    while (line.length && line.data[line.length - 1] == ' ')
        line.data[--line.length] = '\0';
    buf_add_printable(out, buf_text(&line));
    buf_add_char(out, '\n');
}

static struct phrase span(const cJSON *object, const char *key)
{
    double seconds = number(object, key);
    return duration_phrase(seconds < 10 ? llround(seconds * 10) * 100 : llround(seconds) * 1000);
}

static struct phrase name_of(const cJSON *task)
{
    struct phrase name = {"this task"};
    if (*json_text(task, "role"))
        snprintf(name.text, sizeof name.text, "%.24s-%.0f", json_text(task, "role"), number(task, "index"));
    return name;
}

static const char *cause_words(const char *cause)
{
    static const char *const words[][2] = {
        {"oom", "out of memory"}, {"saved", "saved and exited"}, {"loss", "lost task"}, {"stop", "stop request"}};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strcmp(cause, words[i][0]) == 0)
            return words[i][1];
    return cause;
}

static const char *comma(const struct buf *list)
{
    return list->length ? ", " : "";
}

static void add_attempt(const cJSON *status, struct buf *out)
{
    auto_buf struct buf causes = {0};
    const cJSON *restarts = json_member(status, "restarts");

    for (const cJSON *cause = cJSON_IsObject(restarts) ? restarts->child : NULL; cause; cause = cause->next)
        if (cause->valuedouble > 0)
            buf_format(&causes, "%s%s x%d", comma(&causes), cause_words(cause->string), cause->valueint);
    add_line(out, FACT "%.0f%s%s", "Attempt", number(status, "attempt"), causes.length ? ", after " : "",
             buf_text(&causes));
}

static void add_checkpoint(const cJSON *checkpoint, struct buf *out)
{
    auto_buf struct buf words = {0};

    if (has(checkpoint, "generation"))
        buf_format(&words, "generation %.0f, %s old", number(checkpoint, "generation"),
                   span(checkpoint, "age_seconds").text);
    else
        buf_add_text(&words, "none");
    if (number(checkpoint, "commits") > 0)
        buf_format(&words, ", %s in %s", text_of_bytes((uint64_t)number(checkpoint, "bytes")).text,
                   span(checkpoint, "duration_seconds").text);
    if (number(checkpoint, "failures") > 0)
        buf_format(&words, ", failed commits: %.0f", number(checkpoint, "failures"));
    add_line(out, FACT "%s", "Checkpoint", words.data);
    if (*json_text(checkpoint, "held"))
        add_line(out, FACT "%s", "Held back", json_text(checkpoint, "held"));
    if (*json_text(checkpoint, "error"))
        add_line(out, FACT "the last commit failed: %s", "Problem", json_text(checkpoint, "error"));
}

static void add_time(const cJSON *status, struct buf *out)
{
    static const char *const parts[][2] = {{"waiting", "waiting"},
                                           {"restoring", "restoring"},
                                           {"training", "training"},
                                           {"lost", "lost to restarts"},
                                           {"stopping", "stopping"}};
    auto_buf struct buf words = {0};
    const cJSON *time = json_member(status, "time");
    double total = number(status, "uptime_seconds");

    for (size_t i = 0; i < COUNT_OF(parts) && total > 0; i++)
        if (number(time, parts[i][0]) >= 0.05)
            buf_format(&words, "%s%s %s (%.0f%%)", comma(&words), parts[i][1], span(time, parts[i][0]).text,
                       100 * number(time, parts[i][0]) / total);
    if (has(status, "uptime_seconds"))
        add_line(out, FACT "%s%s%s", "Up for", span(status, "uptime_seconds").text, words.length ? ": " : "",
                 buf_text(&words));
}

static void add_facts(const cJSON *status, struct buf *out)
{
    if (*json_text(status, "job_id"))
        add_line(out, FACT "%s", "Job", json_text(status, "job_id"));
    if (*json_text(status, "role"))
        add_line(out, FACT "%s%s", "Task", name_of(status).text,
                 json_member(status, "peers") ? ", the leader" : " (only the leader of a gang lists every task)");
    add_line(out, FACT "%s", "State", cJSON_IsTrue(json_member(status, "hung")) ? "hung" : json_text(status, "state"));
    add_attempt(status, out);
    add_checkpoint(json_member(status, "checkpoint"), out);
    if (has(status, "progress_age_seconds"))
        add_line(out, FACT "%s ago", "Progress", span(status, "progress_age_seconds").text);
    add_time(status, out);
}

static const char *state_of(const cJSON *status, const cJSON *peer)
{
    double timeout = has(status, "peer_timeout_seconds") ? number(status, "peer_timeout_seconds") : 15;
    bool gone = is(peer, "state", "missing") || is(peer, "state", "failed") || is(peer, "state", "finished");

    if (cJSON_IsTrue(json_member(status, "hung")) && strcmp(name_of(peer).text, name_of(status).text) == 0)
        return "hung";
    return !gone && number(peer, "last_contact_seconds") > timeout / 2 ? "silent" : json_text(peer, "state");
}

static size_t rank_of(const char *state)
{
    size_t rank = 0;
    while (rank < COUNT_OF(first_states) && strcmp(first_states[rank], state) != 0)
        rank++;
    return rank;
}

static struct phrase contact_of(const cJSON *peer)
{
    struct phrase contact = {"now"};
    if (!has(peer, "last_contact_seconds"))
        text_copy(contact.text, sizeof contact.text, json_member(peer, "last_contact_seconds") ? "never" : "unknown");
    else if (number(peer, "last_contact_seconds") >= 1)
        snprintf(contact.text, sizeof contact.text, "%s ago", span(peer, "last_contact_seconds").text);
    return contact;
}

/* The tally comes last, where it stays on the screen however long the table is. */
static void add_tasks(const cJSON *status, const cJSON *peers, struct buf *out)
{
    struct {
        const char *state;
        int count;
    } tally[16] = {0};
    auto_buf struct buf words = {0};

    add_line(out, "%s", "");
    add_line(out, TASK_ROW, "TASK", "STATE", "LAST CONTACT", "ADDRESS");
    for (size_t rank = 0; rank <= COUNT_OF(first_states); rank++) {
        for (const cJSON *peer = peers->child; peer; peer = peer->next) {
            const char *state = state_of(status, peer);
            if (rank_of(state) != rank)
                continue;
            add_line(out, TASK_ROW, name_of(peer).text, state, contact_of(peer).text, json_text(peer, "address"));
            size_t at = 0;
            while (at + 1 < COUNT_OF(tally) && tally[at].count && strcmp(tally[at].state, state) != 0)
                at++;
            tally[at].state = state;
            tally[at].count++;
        }
    }
    for (size_t i = 0; i < COUNT_OF(tally) && tally[i].count; i++)
        buf_format(&words, "%s%d %s", comma(&words), tally[i].count, tally[i].state);
    add_line(out, "%s", buf_text(&words));
}

static void describe(const cJSON *first, const cJSON *last, struct buf *words)
{
    if (is(last, "event", "start"))
        buf_format(words, "attempt %.0f started", number(last, "attempt"));
    else if (is(last, "event", "restore") && !has(last, "generation"))
        buf_add_text(words, "nothing to restore");
    else if (is(last, "event", "restore"))
        buf_format(words, "restored generation %.0f", number(last, "generation"));
    else if (is(last, "event", "commit") && first != last)
        buf_format(words, "committed generations %.0f to %.0f", number(first, "generation"),
                   number(last, "generation"));
    else if (is(last, "event", "commit"))
        buf_format(words, "committed generation %.0f", number(last, "generation"));
    else if (is(last, "event", "commit_failed"))
        buf_add_text(words, "commit failed");
    else
        buf_add_text(words, is(last, "event", "end") ? "ended" : json_text(last, "event"));
    if (*json_text(last, "cause"))
        buf_format(words, " (%s)", cause_words(json_text(last, "cause")));
    if (*json_text(last, "text"))
        buf_format(words, ": %s", json_text(last, "text"));
}

static void add_timeline(const cJSON *status, const cJSON *timeline, struct buf *out)
{
    add_line(out, "%s", "");
    add_line(out, FACT "%s", "AFTER", "EVENT");
    if (number(status, "timeline_dropped") > 0)
        add_line(out, FACT "older events that are no longer kept: %.0f", "", number(status, "timeline_dropped"));
    for (const cJSON *last = timeline->child; last; last = last->next) {
        auto_buf struct buf words = {0};
        const cJSON *first = last;
        while (is(last, "event", "commit") && is(last->next, "event", "commit")) /* a run takes one row */
            last = last->next;
        describe(first, last, &words);
        add_line(out, "%-11s %s", span(last, "at_seconds").text, buf_text(&words));
    }
}

void health_show_table(const cJSON *status, struct buf *out)
{
    const cJSON *timeline = json_member(status, "timeline"), *peers = json_member(status, "peers");

    add_facts(status, out);
    if (cJSON_GetArraySize(timeline))
        add_timeline(status, timeline, out);
    if (cJSON_GetArraySize(peers))
        add_tasks(status, peers, out);
}

/* cJSON escapes the controls below a space. The others, and bytes that are not UTF-8, it would pass on. */
void health_show_json(const cJSON *status, struct buf *out)
{
    auto_free char *json = cJSON_Print(status);
    for (const char *at = json; at && *at;) {
        size_t length = text_utf8_length(at);
        if (*at == '\n' || *at == '\t' || text_printable_length(at))
            buf_add(out, at, length);
        else /* the last byte of such a control is its code point */
            buf_format(out, "\\u%04x", length ? (unsigned char)at[length - 1] : 0xfffdU);
        at += length ? length : 1;
    }
    buf_add_char(out, '\n');
}
