/*
 * Usage: credentials_driver google|azure STEP...
 * "get" prints the access token and any quota project, "refuse" reports the last one as refused, and a number sleeps
 * for that many milliseconds.
 */
#include <stdio.h>
#include <string.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/log.h"
#include "tfsup/credentials.h"

static int run(struct provider *provider, char **steps, struct err *err)
{
    struct lease_use use = {0};
    for (uint64_t ms; *steps; steps++) {
        if (text_to_number(*steps, INT32_MAX, &ms)) {
            clock_sleep_ms((int64_t)ms);
        } else if (strcmp(*steps, "refuse") == 0) {
            if (!provider_refused(provider, &use))
                return err_set(err, "not worth another try");
        } else {
            const struct credentials *got = provider_get(provider, &use, err);
            if (!got)
                return -1;
            const char *project = got->quota_project;
            printf("%s%s%s\n", got->access_token, project ? " " : "", project ? project : "");
        }
    }
    return 0;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    log_configure(LOG_LEVEL_DEBUG, LOG_FORMAT_TEXT);
    struct err err = {0};
    const struct http_config http = {.patience_ms = 30000};
    struct provider *provider = strcmp(argv[1], "google") == 0 ? provider_for_google(&http) : provider_for_azure(&http);
    int result = run(provider, argv + 2, &err);
    if (result < 0)
        log_err(LOG_LEVEL_ERROR, &err);
    provider_free(provider);
    log_flush(1000);
    return result < 0;
}
