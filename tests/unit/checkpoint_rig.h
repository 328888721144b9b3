/* A scratch directory for each test, in which "a", "b", ... are tasks' directories and "store" is their store. */
#pragma once

#include "unit.h"

#include <fcntl.h>
#include <ftw.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tfsup/base/clock.h"
#include "tfsup/base/fs.h"
#include "tfsup/base/log.h"
#include "tfsup/checkpoint.h"

#define RIG_TEST(name) cmocka_unit_test_setup_teardown(name, rig_setup, rig_teardown)
#define OK(call)                                                                                                       \
    do {                                                                                                               \
        if ((call) < 0)                                                                                                \
            fail_msg("%s: %s", #call, err.text);                                                                       \
    } while (0)
#define FAILS(call, expected_kind, part)                                                                               \
    do {                                                                                                               \
        assert_int_equal((call), -1);                                                                                  \
        assert_contains(err.text, part);                                                                               \
        assert_int_equal(err.kind, expected_kind);                                                                     \
    } while (0)

static struct err err;
static struct generation got;
static struct {
    char root[64];
    struct strlist texts; /* freed after the test */
    struct checkpoint *open[32];
    size_t open_count;
    int saved_stderr;
} rig;

static inline const char *kept(char *text)
{
    strlist_add_owned(&rig.texts, text);
    return text;
}

static inline int remove_entry(const char *path, const struct stat *info, int type, struct FTW *place)
{
    (void)info, (void)type, (void)place;
    return remove(path);
}

static inline void wipe(const char *path)
{
    assert_int_equal(nftw(path, remove_entry, 16, FTW_DEPTH | FTW_PHYS), 0);
}

/* Closes every task, as the end of their processes would. */
static inline void end_tasks(void)
{
    while (rig.open_count)
        checkpoint_close(rig.open[--rig.open_count]);
}

static inline int rig_setup(void **state)
{
    (void)state;
    text_copy(rig.root, sizeof rig.root, "/tmp/tfsup-unit-XXXXXX");
    assert_non_null(mkdtemp(rig.root));
    assert_int_equal(chdir(rig.root), 0);
    rig.saved_stderr = dup(STDERR_FILENO);
    auto_close int fd = open("log", O_WRONLY | O_CREAT | O_APPEND, 0666);
    return dup2(fd, STDERR_FILENO) < 0;
}

static inline int rig_teardown(void **state)
{
    (void)state;
    end_tasks();
    dup2(rig.saved_stderr, STDERR_FILENO);
    fd_close(&rig.saved_stderr);
    strlist_done(&rig.texts);
    wipe(rig.root);
    return 0;
}

static inline const char *absolute(const char *path)
{
    return kept(mem_format("%s/%s", rig.root, path));
}

static inline struct checkpoint *task_with(const char *dir, struct checkpoint_config config)
{
    config.dir = absolute(dir);
    config.url = absolute(config.url ? config.url : "store");
    struct checkpoint *checkpoint = checkpoint_open(&config, &err);
    if (!checkpoint)
        fail_msg("%s", err.text);
    assert_true(rig.open_count < COUNT_OF(rig.open));
    return rig.open[rig.open_count++] = checkpoint;
}

static inline struct checkpoint *task(const char *dir)
{
    return task_with(dir, (struct checkpoint_config){.quiet_ms = 30});
}

static inline void put_bytes(const char *path, const void *bytes, size_t length)
{
    auto_free char *parent = mem_strndup(path, (size_t)(strrchr(path, '/') - path));
    OK(fs_make_dirs(parent, (uid_t)-1, (gid_t)-1, &err));
    auto_close int fd = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0644);
    assert_int_equal(fs_write_all(fd, bytes, length), 0);
}

static inline void put(const char *path, const char *text)
{
    put_bytes(path, text, strlen(text));
}

static inline const char *content(const char *path)
{
    struct buf text = {0};
    OK(fs_read(path, 1 << 24, &text, &err));
    return kept(buf_take(&text));
}

static inline size_t count(const char *pattern)
{
    glob_t found = {0};
    size_t number = glob(pattern, 0, NULL, &found) == 0 ? found.gl_pathc : 0;
    globfree(&found);
    return number;
}

static inline const char *only(const char *pattern)
{
    glob_t found = {0};
    if (glob(pattern, 0, NULL, &found) != 0 || found.gl_pathc != 1)
        fail_msg("%zu paths match %s", found.gl_pathc, pattern);
    const char *path = kept(mem_strdup(found.gl_pathv[0]));
    globfree(&found);
    return path;
}

/* These return the generation's number. */
static inline uint64_t commit(struct checkpoint *checkpoint)
{
    OK(checkpoint_commit(checkpoint, &got, &err));
    return got.number;
}

static inline uint64_t commit_step(struct checkpoint *checkpoint, const char *path, const char *step)
{
    put(path, step);
    return commit(checkpoint);
}

static inline uint64_t commit_live(struct checkpoint *checkpoint)
{
    OK(checkpoint_commit_live(checkpoint, &got, &err));
    return got.number;
}

/* A leader that starts after all other tasks have ended. */
static inline uint64_t restart(const char *dir)
{
    end_tasks();
    OK(checkpoint_resume(task(dir), true, &got, &err));
    return got.number;
}

static inline uint64_t resume(struct checkpoint *checkpoint, bool leader)
{
    OK(checkpoint_resume(checkpoint, leader, &got, &err));
    return got.number;
}

/* Restores the newest generation into an empty "fresh". */
static inline uint64_t fetch(void)
{
    if (count("fresh"))
        wipe("fresh");
    return resume(task("fresh"), false);
}

/* Stand-ins for TensorFlow's files. The end-to-end tests use real ones. */
static inline void put_bundle(const char *prefix, const char *text)
{
    put(kept(mem_format("%s.data-00000-of-00001", prefix)), text);
    put(kept(mem_format("%s.index", prefix)), "index");
}

static inline void put_state(const char *dir, const char *latest)
{
    const char *text =
        kept(mem_format("model_checkpoint_path: \"%s\"\nall_model_checkpoint_paths: \"%s\"\n", latest, latest));
    OK(fs_replace(kept(mem_format("%s/checkpoint", dir)), text, strlen(text), 0644, &err));
}
