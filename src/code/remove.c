/* The code's folder is the trainer's working directory, so it may come to hold the only copy of a model. */
#include <fcntl.h>
#include <fts.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/mem.h"
#include "tfsup/code.h"

/* Some file systems count in whole seconds, or in twos. */
enum { LONGEST_TICK_MS = 2500 };

/* The file system's own clock, which may be a server's. */
static uint64_t touch(const char *dir)
{
    struct stat now;
    return utimensat(AT_FDCWD, dir, NULL, 0) == 0 && stat(dir, &now) == 0 ? (uint64_t)clock_ns_of(now.st_ctim) : 0;
}

uint64_t code_stamp(const char *dir)
{
    uint64_t stamp = touch(dir);
    for (int waited_ms = 0; stamp && waited_ms < LONGEST_TICK_MS && touch(dir) == stamp; waited_ms++)
        clock_sleep_ms(1);
    return stamp;
}

static FTS *open_walk(const char *dir)
{
    return fts_open((char *[]){(char *)dir, NULL}, FTS_PHYSICAL | FTS_XDEV, NULL);
}

char *code_find_written(const char *dir, uint64_t stamp)
{
    FTS *walk = open_walk(dir);
    char *found = NULL;
    if (!walk)
        return NULL;
    for (FTSENT *entry; !found && (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_D && strcmp(entry->fts_name, "__pycache__") == 0)
            fts_set(walk, entry, FTS_SKIP);
        else if (entry->fts_info == FTS_F && (uint64_t)clock_ns_of(entry->fts_statp->st_ctim) > stamp)
            found = mem_strdup(entry->fts_path);
    }
    fts_close(walk);
    return found;
}

void code_remove(const char *dir)
{
    FTS *walk = open_walk(dir);
    if (!walk)
        return;
    for (const FTSENT *entry; (entry = fts_read(walk));) {
        if (entry->fts_info == FTS_DP || entry->fts_info == FTS_DNR)
            rmdir(entry->fts_accpath);
        else if (entry->fts_info != FTS_D)
            unlink(entry->fts_accpath);
    }
    fts_close(walk);
}
