#include "oom.h"

#include <stdlib.h>
#include <string.h>

#include "tfsup/base/fs.h"
#include "tfsup/base/text.h"

enum { FILE_BYTES = 64 << 10 };

static long read_count(const char *mount, const char *group, int group_length, const char *file)
{
    auto_free char *path = mem_format("%s%.*s/%s", mount, group_length, group, file);
    auto_buf struct buf text = {0};
    struct err ignored;
    const char *line = fs_read(path, FILE_BYTES, &text, &ignored) < 0 ? NULL : strstr(buf_text(&text), "\noom_kill ");
    return line ? strtol(strchr(line, ' '), NULL, 10) : -1;
}

long oom_kill_count(void)
{
    auto_buf struct buf groups = {0};
    struct err ignored;
    if (fs_read("/proc/self/cgroup", FILE_BYTES, &groups, &ignored) < 0)
        return -1;

    const char *v1 = strstr(buf_text(&groups), ":memory:"), *line = v1 ? v1 : strstr(buf_text(&groups), "::");
    if (!line)
        return -1;
    const char *group = strchr(line + 1, ':') + 1;
    const char *mount = v1 ? "/sys/fs/cgroup/memory" : "/sys/fs/cgroup";
    const char *file = v1 ? "memory.oom_control" : "memory.events";

    /* In a container the mount's root is often our own group, whatever path the kernel reports. */
    long count = read_count(mount, group, (int)strcspn(group, "\n"), file);
    return count >= 0 ? count : read_count(mount, "", 0, file);
}
