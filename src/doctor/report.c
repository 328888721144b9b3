/* The findings as lines, or as JSON. */
#include <cjson/cJSON.h>
#include <unistd.h>

#include "checks.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/text.h"

/* Paths and servers' words must not steer a terminal, or break the JSON's encoding. */
static char *printable(const char *text)
{
    auto_buf struct buf out = {0};
    buf_add_printable(&out, text);
    return buf_take(&out);
}

void report_add(struct doctor *doctor, enum doctor_result result, const struct err *finding)
{
    static const char *const names[] = {"ok", "warn", "fail"}, *const labels[] = {"ok", "warn", "FAIL"};
    auto_free char *text = printable(finding->text);
    auto_free char *fix = printable(result == DOCTOR_FAIL && !*finding->hint ? doctor->check->fix : finding->hint);

    doctor->failures += result == DOCTOR_FAIL;
    doctor->warnings += result == DOCTOR_WARN;
    if (doctor->options->json) {
        cJSON *entry = cJSON_CreateObject();
        cJSON_AddStringToObject(entry, "check", doctor->check->name);
        cJSON_AddStringToObject(entry, "result", names[result]);
        cJSON_AddStringToObject(entry, "message", text);
        cJSON_AddItemToObject(entry, "fix", *fix ? cJSON_CreateString(fix) : cJSON_CreateNull());
        cJSON_AddItemToArray(doctor->findings, entry);
        return;
    }
    auto_buf struct buf lines = {0};
    buf_format(&lines, "%-4s  %-14s  %s\n", labels[result], doctor->check->name, text);
    if (*fix)
        buf_format(&lines, "%22sfix: %s\n", "", fix);
    fs_write_all(STDOUT_FILENO, lines.data, lines.length); /* the last line's write reports a failure */
}

void doctor_conclude(const struct doctor *doctor, struct buf *out)
{
    if (!doctor->options->json) {
        buf_format(out, "%u failure%s, %u warning%s\n", doctor->failures, doctor->failures == 1 ? "" : "s",
                   doctor->warnings, doctor->warnings == 1 ? "" : "s");
        return;
    }
    cJSON *root = cJSON_CreateObject();
    cJSON_AddBoolToObject(root, "ok", !doctor->failures);
    cJSON_AddItemReferenceToObject(root, "findings", doctor->findings);
    auto_free char *text = cJSON_Print(root);
    buf_format(out, "%s\n", text);
    cJSON_Delete(root);
}
