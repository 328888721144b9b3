/* The ways in which trainers write, and what the watch makes of each. */
#include "gang_rig.h"

#include <linux/capability.h>
#include <sys/mman.h>
#include <sys/statvfs.h>

static bool disk_is_full;

/* Takes the place of the C library's. */
int fstatvfs(int fd, struct statvfs *space) // NOLINT(readability-inconsistent-declaration-parameter-name)
{
    (void)fd;
    *space = (struct statvfs){.f_bsize = 4096, .f_frsize = 4096, .f_blocks = 1 << 28};
    space->f_bfree = space->f_bavail = disk_is_full ? 0 : space->f_blocks;
    return 0;
}

TEST(a_directory_that_is_deleted_and_made_anew_is_watched_again)
{
    struct run *run = start_gang(1);
    for (uint64_t save = 1; save <= 4; save++) {
        wipe("a");
        if (save % 2)
            pass(run, 5000);
        put(kept(mem_format("a/sub/model-%d", (int)save)), "m");
        assert_int_equal(step(run), save);
        assert_string_equal(stored_for(""), kept(mem_format("sub/model-%d=m", (int)save)));
    }
}

TEST(a_directory_that_another_takes_the_place_of_is_watched_again)
{
    struct run *run = start_gang(1);
    put("a/model", "1");
    assert_int_equal(step(run), 1);
    put("next/model", "2");
    OK(rename("a", "old") | rename("next", "a"));
    assert_int_equal(step(run), 2);
    put("old/model", "elsewhere");
    assert_int_equal(step(run), 0);
    put("a/model", "3");
    assert_int_equal(step(run), 3);
    assert_string_equal(stored_for(""), "model=3");
}

TEST(a_folder_is_followed_through_its_renames)
{
    struct run *run = start_gang(1);
    put("a/tmp-checkpoint-1/sub/model", "1");
    assert_int_equal(pass(run, 20000), 0);
    OK(rename("a/tmp-checkpoint-1", "a/last"));
    assert_int_equal(step(run), 1);
    assert_string_equal(stored_for(""), "last/sub/model=1");

    OK(rename("a/last", "a/before"));
    put("a/last/sub/model", "2");
    assert_int_equal(step(run), 2);
    assert_string_equal(stored_for(""), "before/sub/model=1 last/sub/model=2");

    put("a/before/sub/model", "3");
    OK(rename("a/last", "outside"));
    put("outside/sub/more", "x");
    assert_int_equal(step(run), 3);
    assert_string_equal(stored_for(""), "before/sub/model=3");
}

TEST(a_hard_link_is_a_whole_file_though_nothing_closes_it)
{
    struct run *run = start_gang(1);
    put("a/model-1", "1");
    OK(link("a/model-1", "a/best"));
    assert_int_equal(step(run), 1);
    assert_string_equal(stored_for(""), "best=1 model-1=1");

    put("a/model-2", "2");
    OK(unlink("a/best") | link("a/model-2", "a/best") | unlink("a/model-1"));
    assert_int_equal(step(run), 2);
    assert_string_equal(stored_for(""), "best=2 model-2=2");
}

TEST(a_file_that_is_linked_into_place_from_a_temporary_name_is_whole)
{
    struct run *run = start_gang(1);
    put("a/model.tmp", "1");
    OK(link("a/model.tmp", "a/model") | unlink("a/model.tmp"));
    assert_int_equal(step(run) + pass(run, 12000) + step(run), 1);
    assert_string_equal(stored_for(""), "model=1");
}

TEST(a_write_through_one_name_reaches_the_store_under_both)
{
    struct run *run = start_gang(1);
    put("a/model", "1");
    OK(link("a/model", "a/alias"));
    assert_int_equal(step(run), 1);
    next_file_time_ms();
    put("a/model", "2");
    finish(run, 0);
    assert_string_equal(stored_for(""), "alias=2 model=2");
}

TEST(a_copy_keeps_the_time_and_mode_that_it_gets_after_its_close)
{
    struct run *run = start_gang(1);
    for (uint64_t save = 1; save <= 4; save++) {
        struct stat info;
        const char *name = save <= 2 ? "best" : kept(mem_format("model-%d", (int)save));
        const char *path = kept(mem_format("a/%s", name));
        put(path, text_of_number(save).text);
        if (save % 2)
            settle(run);
        OK(utimensat(AT_FDCWD, path, (struct timespec[]){{0}, {1000, 0}}, 0) | chmod(path, 0600));
        assert_int_equal(step(run), save);
        assert_int_equal(pass(run, 30000), 0);
        assert_contains(stored_for(""), kept(mem_format("%s=%d", name, (int)save)));
        OK(stat(kept(mem_format("fresh/%s", name)), &info));
        assert_int_equal(info.st_mtim.tv_sec, 1000);
        assert_int_equal(info.st_mode & 0777, 0600);
    }
}

static char *map(const char *path)
{
    auto_close int fd = open(path, O_RDWR);
    char *bytes = mmap(NULL, 1, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    assert_ptr_not_equal(bytes, MAP_FAILED);
    next_file_time_ms();
    return bytes;
}

TEST(writes_through_a_mapping_count_once_it_is_gone)
{
    struct run *run = start_gang(1);
    put("a/weights", "1");
    assert_int_equal(step(run), 1);
    char *bytes = map("a/weights");
    *bytes = '2';
    OK(munmap(bytes, 1));
    assert_int_equal(step(run), 2);
    assert_string_equal(stored_for(""), "weights=2");
}

/* The kernel merges an event only with the one before it, so two files take turns. */
static void overflow_inotify(void)
{
    auto_close int first = create("a/first.log"), second = create("a/second.log");
    for (long left = strtol(content("/proc/sys/fs/inotify/max_queued_events"), NULL, 10); left >= 0; left--)
        assert_int_equal(pwrite(left % 2 ? first : second, "l", 1, 0), 1);
}

TEST(a_save_whose_events_were_lost_is_found_and_half_of_one_is_not_committed)
{
    struct run *run = start_gang(1);
    for (uint64_t save = 1; save <= 2; save++) {
        put(kept(mem_format("a/step-%d/model", (int)save)), "m");
        put(kept(mem_format("a/step-%d/optimizer", (int)save)), "o");
        assert_int_equal(step(run), save);
    }
    overflow_inotify();
    wipe("a/step-1");
    put("a/step-3/model", "m");
    assert_int_equal(pass(run, 5000), 0);
    put("a/step-3/optimizer", "o");
    assert_int_equal(step(run) + pass(run, 11000), 3);
    assert_string_equal(stored_for(""), "first.log=l second.log=l step-2/model=m step-2/optimizer=o step-3/model=m "
                                        "step-3/optimizer=o");
}

TEST(a_step_that_follows_lost_events_does_not_vouch_for_the_files_before_them)
{
    struct run *run = start_gang(1);
    put("a/model", "1");
    put("a/optimizer", "1");
    assert_int_equal(step(run), 1);
    next_file_time_ms();
    put("a/model", "2");
    overflow_inotify();
    put("a/optimizer", "2");
    for (int i = 0; i < 30; i++) {
        step(run);
        pass(run, 900);
        const char *stored = stored_for("");
        assert_int_equal(!strstr(stored, "model=2"), !strstr(stored, "optimizer=2"));
    }
    assert_contains(stored_for(""), "model=2");
}

static void begin_next_save(void *context, uint64_t done, uint64_t total)
{
    (void)done, (void)total;
    if (take_pointer((const char **)context))
        OK(truncate("a/model", 0));
}

TEST(a_full_disk_gets_no_copy_and_no_torn_commit)
{
    for (int full = 0; full < 2; full++) {
        const char *once = NULL;
        struct run *run =
            start_gang_with(1, (struct checkpoint_config){.on_progress = begin_next_save, .context = (void *)&once});
        once = "";
        disk_is_full = full;
        put("a/model", "first\n");
        assert_int_equal(step(run), full ? 0 : 1);
        if (!full)
            assert_string_equal(stored_for(""), "model=first\n");
        put("a/model", "second\n");
        assert_int_equal(step(run), full ? 1 : 2);
        /* A trainer that catches the error goes on, so only the full disk shows that this may be cut. */
        put("a/model", "thi");
        assert_int_equal(step(run), full ? 0 : 3);
        disk_is_full = false;
        assert_string_equal(stored_for(""), full ? "model=second\n" : "model=thi");
        end_tasks();
        wipe("a");
        wipe("store");
    }
}

static size_t deleted_but_held(void)
{
    glob_t found = {0};
    size_t held = 0;
    glob("/proc/self/fd/*", 0, NULL, &found);
    for (size_t i = 0; i < found.gl_pathc; i++) {
        char target[256] = "";
        held += readlink(found.gl_pathv[i], target, sizeof target - 1) > 0 && text_after(target, scratch.root) &&
                text_ends_with(target, " (deleted)");
    }
    globfree(&found);
    return held;
}

TEST(only_the_newest_whole_save_is_held_and_on_a_full_disk_none)
{
    restart("a");
    struct run *run = open_run(rig.open, 1, (struct live_config){.interval_ms = 3600000});
    for (int save = 1; save <= 5; save++) {
        const char *path = kept(mem_format("a/model-%d", save));
        disk_is_full = save == 5;
        put(path, "some bytes\n");
        step(run);
        OK(unlink(path));
        pass(run, 2000);
        assert_int_equal(deleted_but_held(), save < 5);
    }
    disk_is_full = false;
}

/* Root reads any file. The threads that begin later inherit this. */
static void obey_modes(bool obeys)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[2];
    OK(syscall(SYS_capget, &header, sets));
    sets[0].effective = obeys ? 0 : sets[0].permitted;
    OK(syscall(SYS_capset, &header, sets));
}

TEST(a_file_that_cannot_be_read_keeps_its_stored_version_and_fails_the_end)
{
    struct run *run = start_gang(1);
    put("a/secret", "1");
    put("a/model", "1");
    assert_int_equal(step(run), 1);
    put("a/secret", "2");
    put("a/model", "2");
    OK(chmod("a/secret", 0));
    obey_modes(true);
    int result = end_run(run, 0);
    obey_modes(false);
    FAILS(result, ERR_OTHER, "secret cannot be read");
    assert_string_equal(stored_for(""), "model=2 secret=1");
}

TEST(a_mapping_that_lasts_until_the_exit_is_stored_as_it_was_left)
{
    struct run *run = start_gang(1);
    put("a/weights", "1");
    assert_int_equal(step(run), 1);
    char *bytes = map("a/weights");
    *bytes = '2';
    step(run);
    pass(run, 30000);
    *bytes = '3'; /* its page is dirty already, so not even the file's time changes */
    OK(munmap(bytes, 1));
    finish(run, 0);
    assert_string_equal(stored_for(""), "weights=3");
}

TEST(after_lost_events_one_long_pause_does_not_end_the_commits)
{
    struct run *run = train(task("a"));
    uint64_t commits = 0;
    for (uint64_t save = 1; save <= 60; save++) {
        if (save == 4)
            overflow_inotify();
        put("a/model", kept(mem_format("%d\n", (int)save)));
        put("a/optimizer", kept(mem_format("%d\n", (int)save)));
        bool committed = pass(run, save == 5 ? 3000 : 1000);
        commits += committed && save > 50;
    }
    assert_int_equal(commits, 10);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_directory_that_is_deleted_and_made_anew_is_watched_again),
        RIG_TEST(a_directory_that_another_takes_the_place_of_is_watched_again),
        RIG_TEST(a_folder_is_followed_through_its_renames),
        RIG_TEST(a_hard_link_is_a_whole_file_though_nothing_closes_it),
        RIG_TEST(a_file_that_is_linked_into_place_from_a_temporary_name_is_whole),
        RIG_TEST(a_write_through_one_name_reaches_the_store_under_both),
        RIG_TEST(a_copy_keeps_the_time_and_mode_that_it_gets_after_its_close),
        RIG_TEST(writes_through_a_mapping_count_once_it_is_gone),
        RIG_TEST(a_save_whose_events_were_lost_is_found_and_half_of_one_is_not_committed),
        RIG_TEST(a_step_that_follows_lost_events_does_not_vouch_for_the_files_before_them),
        RIG_TEST(a_full_disk_gets_no_copy_and_no_torn_commit),
        RIG_TEST(only_the_newest_whole_save_is_held_and_on_a_full_disk_none),
        RIG_TEST(a_file_that_cannot_be_read_keeps_its_stored_version_and_fails_the_end),
        RIG_TEST(a_mapping_that_lasts_until_the_exit_is_stored_as_it_was_left),
        RIG_TEST(after_lost_events_one_long_pause_does_not_end_the_commits),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
