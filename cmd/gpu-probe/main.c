/* The one dynamic program of the project, embedded in tfsup: it loads the image's own CUDA runtime, or NVML. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "probe.h"

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    report_fd = (int)strtol(argv[1], NULL, 10);
    begin_step(PROBE_LOAD);
    if (strcmp(argv[2], "sample") == 0)
        probe_nvml(argv + 3);
    else
        probe_cuda(argv + 3, strcmp(argv[2], "check") == 0);
    begin_step(PROBE_DONE);
    _exit(0); /* the libraries' exit handlers would only take time */
}
