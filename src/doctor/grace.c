/* Whether the last commit and the output fit between the trainer's SIGKILL and the platform's. */
#include <inttypes.h>

#include "checks.h"
#include "tfsup/base/clock.h"

/* Besides its files, a commit lists the store and writes a manifest. */
enum { REQUESTS_OF_A_COMMIT = 3 };

uint64_t doctor_load_bytes(const struct doctor_load *load)
{
    return load->generation_bytes ? load->generation_bytes : load->local_bytes;
}

static int64_t upload_ms(const struct doctor_load *load)
{
    if (!load->bytes_per_second)
        return 0;
    double seconds = (double)doctor_load_bytes(load) / (double)load->bytes_per_second;
    return (int64_t)(seconds * 1000) + 1 + REQUESTS_OF_A_COMMIT * load->request_ms;
}

static void describe(struct buf *out, const char *what, const struct doctor_load *load)
{
    if (load->bytes_per_second)
        buf_format(out, "%s%s of %s at %s/s", out->length ? ", " : "", text_of_bytes(doctor_load_bytes(load)).text,
                   what, text_of_bytes(load->bytes_per_second).text);
}

void examine_grace(struct doctor *doctor)
{
    const struct lifecycle_config *config = &doctor->options->lifecycle;
    const struct doctor_load *checkpoint = &doctor->facts->checkpoint, *output = &doctor->facts->output;
    int64_t left_ms = config->grace_ms > config->stop_timeout_ms ? config->grace_ms - config->stop_timeout_ms : 0;
    int64_t needed_ms = upload_ms(checkpoint) + upload_ms(output);
    uint64_t speed = checkpoint->bytes_per_second ? checkpoint->bytes_per_second : output->bytes_per_second;
    auto_free char *left = mem_format("the %sgrace of %s leaves %s to upload", config->grace_guessed ? "assumed " : "",
                                      duration_phrase(config->grace_ms).text, duration_phrase(left_ms).text);
    auto_buf struct buf what = {0};
    struct err err;

    describe(&what, "checkpoint", checkpoint);
    describe(&what, "output", output);
    if (!speed) {
        err_set(&err, "%s, and no upload could be timed", left);
        err_hint(&err, "mend the store, and check again");
        doctor_note(doctor, DOCTOR_WARN, &err);
    } else if (needed_ms > left_ms) {
        /* Half as much again, since a speed varies; the trainer keeps the time that it has. */
        int64_t stop_seconds = (config->stop_timeout_ms + 999) / 1000;
        err_set(&err, "%s, and the upload takes about %s: %s", left, duration_phrase(needed_ms).text, buf_text(&what));
        err_hint(&err,
                 "raise the platform's grace period and say so with --grace %" PRId64 "s --stop-timeout %" PRId64
                 "s, or use a faster store",
                 stop_seconds + (needed_ms * 3 / 2 + 999) / 1000, stop_seconds);
        doctor_note(doctor, DOCTOR_FAIL, &err);
    } else if (!doctor_load_bytes(checkpoint) && !doctor_load_bytes(output)) {
        doctor_pass(doctor, "%s: about %s at %s/s; nothing is saved yet to compare", left,
                    text_of_bytes(speed / 1000 * (uint64_t)left_ms).text, text_of_bytes(speed).text);
    } else {
        doctor_pass(doctor, "%s, and the upload takes about %s: %s", left, duration_phrase(needed_ms).text,
                    buf_text(&what));
    }
}
