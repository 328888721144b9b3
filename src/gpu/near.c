#include "near.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tfsup/base/fs.h"

enum { LIST_BYTES_MAX = 8192 };

void gpu_find_near(const char *bus, size_t size, cpu_set_t *cores)
{
    auto_free char *address = mem_strndup(bus, size);
    auto_buf struct buf list = {0};
    struct err unknown;
    for (char *at = address; *at; at++)
        *at = (char)tolower((unsigned char)*at);
    auto_free char *path = mem_format("/sys/bus/pci/devices/%s/local_cpulist", address);
    if (fs_read(path, LIST_BYTES_MAX, &list, &unknown) < 0)
        return;
    /* Like "0-15,32-47". */
    for (char *at = list.data; at && isdigit((unsigned char)*at); at += *at == ',') {
        unsigned long first = strtoul(at, &at, 10), last = *at == '-' ? strtoul(at + 1, &at, 10) : first;
        for (unsigned long core = first; core <= last && core < CPU_SETSIZE; core++)
            CPU_SET(core, cores);
    }
}
