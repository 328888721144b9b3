/* What the probe tells tfsup: each step before it is taken, so that a crash or a hang has a name. */
#include <dlfcn.h>
#include <stdio.h>
#include <unistd.h>

#include "probe.h"

struct probe_report report;
int report_fd;

void begin_step(enum probe_step step)
{
    report.step = step;
    if (write(report_fd, &report, sizeof report) != sizeof report)
        _exit(1);
}

void fail(int error, const char *why)
{
    report.error = error;
    snprintf(report.why, sizeof report.why, "%s", why ? why : "");
    begin_step(report.step);
    _exit(1);
}

void *need_symbol(void *library, const char *name)
{
    void *symbol = dlsym(library, name);
    if (symbol)
        return symbol;
    report.step = PROBE_LOAD;
    fail(-1, dlerror());
}
