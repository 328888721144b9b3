/*
 * checkpoint_driver live DIR URL    commits again and again, and prints each new generation
 * checkpoint_driver pull DIR URL#N  restores that generation
 * checkpoint_driver fingerprint DIR  prints it
 */
#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"
#include "tfsup/base/text.h"
#include "tfsup/checkpoint.h"

static int commit_forever(struct checkpoint *checkpoint, struct err *err)
{
    struct generation made;
    while (checkpoint_commit_live(checkpoint, &made, err) == 0) {
        if (made.number)
            printf("made %" PRIu64 "\n", made.number);
        fflush(stdout);
        clock_sleep_ms(20);
    }
    return -1;
}

static int pull(struct checkpoint *checkpoint, uint64_t number, struct err *err)
{
    struct generation found;
    return checkpoint_find(checkpoint, number, &found, err) < 0 ? -1 : checkpoint_restore(checkpoint, &found, err);
}

static int print_fingerprint(const char *dir)
{
    struct err err;
    struct fingerprint fingerprint;
    int result = checkpoint_fingerprint(&(struct checkpoint_config){.dir = dir}, &fingerprint, NULL, &err);
    bool failed = result < 0 || text_after(fingerprint.text, "torn-");
    puts(failed ? err.text : fingerprint.text);
    return failed;
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], "fingerprint") == 0)
        return print_fingerprint(argv[2]);
    if (argc != 4)
        return 2;
    struct err err;
    uint64_t number;
    log_configure(LOG_LEVEL_DEBUG, LOG_FORMAT_TEXT);
    auto_free char *url = checkpoint_url_split(argv[3], &number, &err);
    struct checkpoint_config config = {.dir = argv[2], .url = url, .keep = 1000, .quiet_ms = 200};
    struct checkpoint *checkpoint = url ? checkpoint_open(&config, &err) : NULL;
    int result = -1;
    if (checkpoint)
        result = strcmp(argv[1], "live") == 0 ? commit_forever(checkpoint, &err) : pull(checkpoint, number, &err);
    if (result < 0)
        log_err(LOG_LEVEL_ERROR, &err);
    checkpoint_close(checkpoint);
    return result < 0;
}
