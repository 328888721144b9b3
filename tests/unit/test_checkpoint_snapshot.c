/* Which files make a commit, at exit and while the trainer runs. */
#include "checkpoint_rig.h"

#include <sys/wait.h>

#include "tfsup/base/crc32c.h"

/* The smallest that passes for a zip file: a first header, and the record that ends it. */
static const char zip[] = "PK\3\4PK\5\6\0\0\0\0\0\0\0\0\0\0\0\0\4\0\0\0\0\0";

TEST(a_save_that_was_cut_short_is_left_out)
{
    put_bundle("a/chief/ckpt-2", "old");
    put_bundle("a/chief/ckpt-9", "named");
    put_bundle("a/chief/best", "written without a state file");
    put_state("a/chief", "ckpt-9");
    put_bundle("a/chief/ckpt-10", "not named yet");
    put("a/chief/ckpt-1.data-00000-of-00001", "half deleted");
    put("a/chief/ckpt-10_temp/part-00000-of-00001.index", "x");
    put("a/chief/checkpoint.tmp0a1b", "x");
    put("a/chief/x.tempstate123", "x");
    put("a/workertemp_1/checkpoint", "x");
    put("a/low_temp/results", "the user's");
    put("a/vectors.index", "the user's");
    put_bundle("a/export/variables/variables", "no saved_model.pb yet");
    commit(task("a"));
    fetch();
    assert_int_equal(count("fresh/chief/*"), 7);
    assert_int_equal(count("fresh/chief/ckpt-1*"), 0);
    assert_int_equal(count("fresh/*"), 3);
    assert_int_equal(count("fresh/low_temp/results") + count("fresh/vectors.index"), 2);
    assert_contains(content("log"), "ckpt-10.index belongs to a save");
}

TEST(a_torn_checkpoint_voids_the_commit)
{
    const char *const files[] = {"a/ckpt-1.index", "a/checkpoint", "a/m.keras",
                                 "a/m.weights.h5", "a/m.pt",       "a/training_metadata.json"};
    struct checkpoint *a = task("a");
    for (size_t i = 2; i < COUNT_OF(files); i++)
        put_bytes(files[i], zip, sizeof zip - 1);
    assert_int_equal(commit(a), 1);
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        put_bundle("a/ckpt-1", "x");
        put_state("a", "ckpt-1");
        put(files[i], "");
        FAILS(checkpoint_commit(a, &got, &err), ERR_CHANGED, files[i] + 2);
        assert_contains(err.hint, "the last generation stands");
        unlink(files[i]);
    }
    put_bytes("a/m.keras", zip, sizeof zip - 2);
    FAILS(checkpoint_commit(a, &got, &err), ERR_CHANGED, "m.keras is incomplete");
    assert_int_equal(commit_live(a), 0);
    put_bytes("a/m.keras", zip, sizeof zip - 1);
    put_state("a", "ckpt-2");
    FAILS(checkpoint_commit(a, &got, &err), ERR_CHANGED, "names ckpt-2");
    assert_int_equal(count("store/commits/*") + count("store/data/*"), 2);
    put_state("a", "ckpt-1");
    assert_int_equal(commit(a), 2);
}

static void put_model(const char *path, bool whole)
{
    put_bytes(path, zip, sizeof zip - (whole ? 1 : 2));
}

TEST(a_new_torn_file_is_left_out_with_its_set)
{
    const char *const whole[] = {"a/epoch-3.keras",           "a/optim-3.pt",         "a/optim-4.pt",
                                 "a/checkpoint-5/model.pt",   "a/checkpoint-5/state", "a/big/m-1-of-2.safetensors",
                                 "a/backup/latest.weights.h5"};
    const char *const torn[] = {"a/epoch-4.keras", "a/checkpoint-5/optimizer.pt", "a/big/m-2-of-2.safetensors",
                                "a/backup/training_metadata.json"};
    for (size_t i = 0; i < COUNT_OF(whole); i++)
        put_model(whole[i], true);
    for (size_t i = 0; i < COUNT_OF(torn); i++)
        put(torn[i], "");
    FAILS(checkpoint_commit(task("a"), &got, &err), ERR_CHANGED, "epoch-4.keras is incomplete");
    assert_contains(err.hint, "the rest is committed");
    assert_int_equal(got.number, 1);
    assert_int_equal(restart("a"), 1);
    assert_int_equal(count("a/*"), 2);
    assert_int_equal(count("a/*-3.*"), 2);

    /* Its set cannot be left out if that would drop a stored file. */
    put_model("a/optim-3.pt", true);
    utimensat(AT_FDCWD, "a/optim-3.pt", (struct timespec[]){{0}, {1000, 0}}, 0);
    put_model("a/extra-3.pt", false);
    FAILS(checkpoint_commit(task("a"), &got, &err), ERR_CHANGED, "extra-3.pt is incomplete");
    assert_int_equal(got.number, 0);
}

TEST(content_makes_a_model_file_whatever_it_is_called)
{
    const char *const names[] = {"a/model.bin", "a/last.pth.tar", "a/model.out", "a/checkpoint.old"};
    for (size_t i = 0; i < COUNT_OF(names); i++)
        put_model(names[i], true);
    put("a/errors", "of no known kind");
    assert_int_equal(commit(task("a")), 1);
    put("a/step", "2");
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        for (size_t length = 0; length < sizeof zip - 1; length += length < 5 ? 1 : 10) {
            end_tasks(); /* so that only the manifest can tell what the file was */
            put_bytes(names[i], zip, length);
            FAILS(checkpoint_commit(task("a"), &got, &err), ERR_CHANGED, names[i] + 2);
            assert_int_equal(got.number, 0);
        }
        assert_int_equal(commit_live(task("a")), 0);
        put_model(names[i], true);
    }
    put("a/errors", "");
    put("a/model.bin", "now of another kind");
    assert_int_equal(commit(task("a")), 2);
    put("a/model.bin", "");
    assert_int_equal(commit(task("a")), 3);
}

TEST(an_unchanged_file_of_format_1_is_looked_at_once)
{
    put_model("a/model.bin", true);
    assert_int_equal(commit(task("a")), 1);
    char *manifest = (char *)content(only("store/commits/*"));
    strstr(manifest, "\"format\":2")[strlen("\"format\":")] = '1';
    strstr(manifest, "structured")[0] = 'x';
    put(only("store/commits/*"), manifest);
    end_tasks();

    struct checkpoint *a = task("a");
    assert_int_equal(commit_live(a), 0);
    put("a/model.bin", "");
    FAILS(checkpoint_commit(a, &got, &err), ERR_CHANGED, "model.bin is incomplete");
}

static uint64_t reads_so_far(void)
{
    return strtoull(strstr(content("/proc/self/io"), "syscr: ") + strlen("syscr: "), NULL, 10);
}

TEST(an_unchanged_file_is_not_read_again)
{
    enum { FILES = 200 };
    for (int i = 0; i < FILES; i++) {
        const char *path = kept(mem_format("a/%d.bin", i));
        i % 2 ? put_model(path, true) : put(path, "plain");
        utimensat(AT_FDCWD, path, (struct timespec[]){{0}, {1000, 0}}, 0);
    }
    assert_int_equal(commit(task("a")), 1);
    end_tasks();
    uint64_t before = reads_so_far();
    assert_int_equal(commit_live(task("a")), 0);
    assert_true(reads_so_far() - before < FILES / 4);
}

TEST(a_whole_file_that_is_kept_open_holds_commits_back_only_for_a_while)
{
    struct checkpoint *a = task_with("a", (struct checkpoint_config){.quiet_ms = 30, .log_interval_ms = 1});
    put("a/history", "\x80\2K\1.");
    assert_int_equal(commit_live(a), 1);
    auto_close int held = open("a/history", O_WRONLY | O_APPEND);
    assert_int_equal(write(held, "\x80\2K", 3), 3);
    put("a/step", "2");
    for (int i = 0; i < 2; i++)
        assert_int_equal(commit_live(a), 0);
    assert_int_equal(write(held, "\2.", 2), 2);
    assert_int_equal(commit_live(a), 2);
    fetch();
    assert_string_equal(content("fresh/history"), "\x80\2K\1.");
    put("a/step", "3");
    assert_int_equal(commit_live(a), 3);

    /* Once it has rested, its next writer is waited for again. */
    fd_close(&held);
    assert_int_equal(commit_live(a), 4);
    held = open("a/history", O_WRONLY | O_APPEND);
    assert_int_equal(write(held, "\x80\2K\3.", 5), 5);
    put("a/step", "4");
    assert_int_equal(commit_live(a), 0);
}

TEST(an_open_file_that_looks_torn_blocks_commits_only_if_it_was_begun_again)
{
    struct checkpoint *a = task_with("a", (struct checkpoint_config){.quiet_ms = 30, .log_interval_ms = 1});
    put("a/history", "\x80\2K\1.");
    assert_int_equal(commit_live(a), 1);
    auto_close int held = open("a/history", O_WRONLY | O_APPEND);
    assert_int_equal(write(held, "\x80\2K", 3), 3);
    put("a/step", "2");
    for (int i = 0; i < 2; i++)
        assert_int_equal(commit_live(a), 0);
    assert_int_equal(commit_live(a), 2);
    fetch();
    assert_string_equal(content("fresh/history"), "\x80\2K\1.");
    assert_string_equal(content("fresh/step"), "2");

    OK(ftruncate(held, 3));
    put("a/step", "3");
    for (int i = 0; i < 6; i++)
        assert_int_equal(commit_live(a), 0);
}

TEST(the_last_model_file_stays_whatever_it_is_called)
{
    struct checkpoint *a = task("a");
    put_model("a/model-1.bin", true);
    put_model("a/backup.keras", true);
    put("a/config", "1");
    assert_int_equal(commit(a), 1);
    assert_int_equal(unlink("a/backup.keras"), 0);
    assert_int_equal(commit(a), 0);

    end_tasks();
    wipe("store");
    a = task("b");
    put_model("b/model-1.bin", true);
    put("b/config", "1");
    assert_int_equal(commit(a), 1);
    assert_int_equal(unlink("b/model-1.bin"), 0);
    assert_int_equal(commit(a), 0);
    put_model("b/model-2.bin", true);
    assert_int_equal(commit(a), 2);
    fetch();
    assert_string_equal(only("fresh/model-*"), "fresh/model-2.bin");
}

TEST(a_torn_file_goes_aside_when_the_store_is_empty)
{
    put_model("a/m.keras", false);
    FAILS(checkpoint_commit(task("a"), &got, &err), ERR_CHANGED, "m.keras is incomplete");
    assert_contains(err.hint, "the store is still empty");
    assert_int_equal(restart("a"), 0);
    assert_int_equal(count("a/*"), 0);
    assert_int_equal(count("a/.tfsup/aside/*/m.keras"), 1);
}

TEST(a_torn_model_does_not_hide_the_starting_point)
{
    put_model("a/m.keras", true);
    commit(task("a"));
    put_model("b/m.keras", false);
    put("b/config", "c");
    resume(task_with("b", (struct checkpoint_config){.url = "own", .restore_from = absolute("store")}), true);
    assert_true(got.starting_point);
}

TEST(one_new_file_holds_back_no_other_for_long)
{
    struct checkpoint *a = task_with("a", (struct checkpoint_config){.quiet_ms = 30, .log_interval_ms = 1});
    put_model("a/m.keras", true);
    put_model("a/state.pkl", true);
    put("a/cache.pkl", "");
    assert_int_equal(commit(a), 1);
    assert_contains(content("log"), "cache.pkl is empty");
    put_model("a/cut-1.keras", false);
    put("a/step", "2");
    assert_int_equal(commit_live(a), 2);

    put("a/replay.npy", "x");
    auto_close int held = open("a/replay.npy", O_WRONLY);
    assert_true(held >= 0);
    put("a/step", "3");
    assert_int_equal(commit_live(a) + commit_live(a), 0);
    assert_int_equal(commit_live(a), 3);
    fetch();
    assert_int_equal(count("fresh/*"), 3);
}

TEST(half_of_a_second_export_voids_the_commit)
{
    struct checkpoint *a = task("a");
    put_bundle("a/export/variables/variables", "one");
    put("a/export/saved_model.pb", "graph");
    put("a/export/variables/variables.index", "");
    FAILS(checkpoint_commit(a, &got, &err), ERR_CHANGED, "variables.index is incomplete");
    put_bundle("a/export/variables/variables", "one");
    assert_int_equal(commit(a), 1);
    clock_sleep_ms(20);
    put_bundle("a/export/variables/variables", "two");
    FAILS(checkpoint_commit(a, &got, &err), ERR_CHANGED, "saved_model.pb is older");
    put("a/export/saved_model.pb", "graph");
    assert_int_equal(commit(a), 2);
}

TEST(variables_wait_for_a_graph_that_has_not_rested)
{
    struct checkpoint *a = task_with("a", (struct checkpoint_config){.quiet_ms = 100});
    put_bundle("a/export/variables/variables", "one");
    put("a/export/saved_model.pbtxt", "graph");
    pid_t toucher = fork();
    if (toucher == 0) {
        for (int i = 0; i < 120 && utimensat(AT_FDCWD, "a/export/saved_model.pbtxt", NULL, 0) == 0; i++)
            clock_sleep_ms(5);
        _exit(0);
    }
    commit_live(a);
    assert_int_equal(waitpid(toucher, NULL, 0), toucher);
    /* A generation without the graph would have made this one the second. */
    commit_live(a);
    assert_int_equal(restart("b"), 1);
    assert_string_equal(content("b/export/saved_model.pbtxt"), "graph");
}

TEST(absolute_paths_are_stored_as_relative_ones)
{
    put_bundle("a/sub/model-5", "x");
    put_state("a/sub", absolute("a/sub/model-5"));
    assert_int_equal(commit(task("a")), 1);
    assert_int_equal(commit(task("a")), 0);
    fetch();
    assert_string_equal(content("fresh/sub/checkpoint"),
                        "model_checkpoint_path: \"model-5\"\nall_model_checkpoint_paths: \"model-5\"\n");
}

TEST(what_cannot_be_stored_is_named_and_what_is_excluded_is_not)
{
    auto_strlist struct strlist exclude = {0};
    strlist_split(&exclude, "*.bak cache/ sub/big", " ");
    const char *const skipped[] = {"a/bad\xff", "a/new\nline", "a/sub/x.bak", "a/sub/cache/x", "a/sub/big"};
    for (size_t i = 0; i < COUNT_OF(skipped); i++)
        put(skipped[i], "x");
    put("a/big", "x");
    put("outside/secret", "x");
    assert_int_equal(symlink("../outside", "a/link") | symlink("../outside/secret", "a/file") | mkfifo("a/pipe", 0600),
                     0);
    struct checkpoint *a = task_with("a", (struct checkpoint_config){.exclude = &exclude});
    assert_int_equal(resume(a, true), 1);

    assert_contains(only("store/data/*/*"), "/big");
    const char *log = content("log");
    assert_contains(log, "link is a symbolic link");
    assert_contains(log, "pipe is not a regular file");
    assert_contains(log, "is not UTF-8");
    assert_contains(log, "control character");
    assert_null(strstr(log, "x.bak"));
    assert_int_equal(count("a/.tfsup/aside"), 0);
}

TEST(an_open_file_keeps_its_earlier_version)
{
    struct checkpoint *a = task("a");
    put("a/notes", "first");
    assert_int_equal(commit_live(a), 1);
    put("a/notes", "second");
    put("a/step", "2");
    auto_close int held = open("a/notes", O_WRONLY);
    assert_int_equal(commit_live(a), 2);
    fetch();
    assert_string_equal(content("fresh/notes"), "first");

    put_bytes("a/m.keras", zip, sizeof zip - 1);
    fd_close(&held);
    held = open("a/m.keras", O_WRONLY);
    assert_int_equal(commit_live(a), 0);
    fd_close(&held);
    assert_int_equal(commit_live(a), 3);
}

TEST(a_deleted_file_stays_until_the_next_of_its_series_is_written)
{
    struct checkpoint *a = task("a");
    put("a/weights-9.bin", "9");
    put("a/scrap", "x");
    assert_int_equal(commit_live(a), 1);
    assert_int_equal(unlink("a/weights-9.bin") | unlink("a/scrap"), 0);
    put("a/config", "c");
    auto_close int held = open("a/weights-10.bin", O_WRONLY | O_CREAT, 0644);
    assert_int_equal(commit_live(a), 2);
    fetch();
    assert_string_equal(only("fresh/weights-*"), "fresh/weights-9.bin");
    assert_int_equal(count("fresh/scrap"), 0);

    fd_close(&held);
    assert_int_equal(commit_live(a), 3);
    fetch();
    assert_string_equal(only("fresh/weights-*"), "fresh/weights-10.bin");
}

TEST(a_save_waits_for_its_last_file_to_be_closed)
{
    struct checkpoint *a = task("a");
    put("a/checkpoint-90/model.msgpack", "90");
    put("a/checkpoint-90/state.json", "90");
    assert_int_equal(commit_live(a), 1);
    put("a/checkpoint-100/model.msgpack", "100");
    auto_close int held = open("a/checkpoint-100/state.json", O_WRONLY | O_CREAT, 0644);
    assert_int_equal(commit_live(a), 0);

    fd_close(&held);
    assert_int_equal(commit_live(a), 2);
    fetch();
    assert_int_equal(count("fresh/checkpoint-100/*"), 2);
}

TEST(a_file_that_every_save_keeps_open_holds_none_back)
{
    struct checkpoint *a = task("a");
    put("a/checkpoint-90/model.msgpack", "90");
    put("a/checkpoint-100/model.msgpack", "100");
    auto_close int older = open("a/checkpoint-90/notes", O_WRONLY | O_CREAT, 0644);
    auto_close int newer = open("a/checkpoint-100/notes", O_WRONLY | O_CREAT, 0644);
    assert_true(older >= 0 && newer >= 0);
    assert_int_equal(commit_live(a), 1);
    fetch();
    assert_int_equal(count("fresh/checkpoint-*/*"), 2);
}

TEST(a_model_must_rest_first)
{
    int64_t written_ms = clock_now_ms();
    put("a/m.pt", "a pickle, which cannot prove itself whole");
    assert_int_equal(commit_live(task_with("a", (struct checkpoint_config){.quiet_ms = 300})), 1);
    assert_true(clock_now_ms() - written_ms >= 250);
}

TEST(logs_ride_along_and_alone_wait_their_turn)
{
    struct checkpoint *a = task("a");
    put("a/events.out.tfevents.1.host", "1");
    auto_close int held = open("a/events.out.tfevents.1.host", O_WRONLY | O_APPEND);
    assert_int_equal(commit_live(a), 0);
    put("a/step", "1");
    assert_int_equal(commit_live(a), 1);
    assert_int_equal(write(held, "2", 1), 1);
    assert_int_equal(commit_live(a), 0);

    struct checkpoint *eager = task_with("a", (struct checkpoint_config){.log_interval_ms = 1});
    clock_sleep_ms(5);
    assert_int_equal(commit_live(eager), 2);
    fetch();
    assert_string_equal(content("fresh/events.out.tfevents.1.host"), "12");
}

/* Runs between the snapshot and the upload. */
static void meddle(void *context, uint64_t done, uint64_t total)
{
    void (**action)(void) = context;
    (void)done;
    if (total && *action) {
        (*action)();
        *action = NULL;
    }
}

static void delete_and_rewrite(void)
{
    unlink("a/ckpt-1.index");
    unlink("a/ckpt-1.data-00000-of-00001");
    put_bundle("a/ckpt-2", "two");
    put_state("a", "ckpt-2");
    put("a/notes", "");
    put("a/train.log", "one two");
}

TEST(pinned_files_outlive_the_next_save)
{
    void (*action)(void) = delete_and_rewrite;
    put_bundle("a/ckpt-1", "one");
    put_state("a", "ckpt-1");
    put("a/notes", "n");
    put("a/train.log", "one");
    assert_int_equal(commit_live(task_with(
                         "a", (struct checkpoint_config){.on_progress = meddle, .context = &action, .quiet_ms = 1})),
                     1);
    fetch();
    assert_string_equal(content("fresh/ckpt-1.data-00000-of-00001"), "one");
    assert_contains(content("fresh/checkpoint"), "ckpt-1");
    assert_string_equal(content("fresh/train.log"), "one");
    assert_int_equal(count("fresh/*"), 4);
}

static int rewriter = -1;

static void truncate_model(void)
{
    rewriter = open("a/m.keras", O_WRONLY | O_TRUNC);
}

TEST(a_model_that_changes_under_the_upload_leaves_nothing)
{
    void (*action)(void) = truncate_model;
    put("a/config", "c");
    put_bytes("a/m.keras", zip, sizeof zip - 1);
    assert_int_equal(commit_live(task_with(
                         "a", (struct checkpoint_config){.on_progress = meddle, .context = &action, .quiet_ms = 1})),
                     0);
    assert_null(action);
    fd_close(&rewriter);
    assert_int_equal(count("store/commits/*") + count("store/data/*/*"), 0);
}

static const char *fingerprint_of(const char *dir, struct strlist *files)
{
    struct fingerprint fingerprint;
    OK(checkpoint_fingerprint(&(struct checkpoint_config){.dir = absolute(dir)}, &fingerprint, files, &err));
    assert_null(text_after(fingerprint.text, "torn-"));
    return kept(mem_strdup(fingerprint.text));
}

TEST(fingerprints_follow_what_a_trainer_would_load)
{
    auto_strlist struct strlist files = {0};
    assert_string_equal(fingerprint_of("a", NULL), "none");
    put("a/train.log", "only here");
    assert_string_equal(fingerprint_of("a", NULL), "none");

    put_bundle("a/ckpt-1", "only here");
    put_bundle("a/ckpt-2", "two");
    put_state("a", "ckpt-2");
    put_bundle("b/ckpt-2", "two");
    put_state("b", absolute("b/ckpt-2"));
    assert_string_equal(fingerprint_of("a", &files), fingerprint_of("b", NULL));
    assert_int_equal(files.count, 2);
    assert_string_equal(fingerprint_of("a", NULL),
                        "dd7ecebbce9dba54"); /* tasks of other releases compare theirs with it */
    put_bundle("b/ckpt-2", "owt");
    assert_string_not_equal(fingerprint_of("a", NULL), fingerprint_of("b", NULL));
    assert_int_equal(count("a/.tfsup"), 0);
}

TEST(every_kind_of_file_counts_in_a_fingerprint_but_logs_and_descriptions)
{
    const char *const ignored[] = {"a/args.json",      "a/run/train_config.yaml", "a/hparams.yaml", "a/samples/9.png",
                                   "a/fingerprint.pb", "a/metrics.csv",           "a/ckpt-1.meta"};
    const char *const counted[] = {"model.bin", "step", "state.json", "config.bin", "targs.json", "other.meta"};
    put_bundle("a/ckpt-1", "one");
    put_bundle("b/ckpt-1", "one");
    for (size_t i = 0; i < COUNT_OF(ignored); i++)
        put(ignored[i], "only here");
    auto_close int output = open("a/console", O_WRONLY | O_CREAT, 0644);
    assert_true(output >= 0);
    assert_string_equal(fingerprint_of("a", NULL), fingerprint_of("b", NULL));
    assert_contains(content("log"), "such as args.json, are taken to hold no training state");

    for (size_t i = 0; i < COUNT_OF(counted); i++) {
        const char *ours = kept(mem_format("a/%s", counted[i])), *theirs = kept(mem_format("b/%s", counted[i]));
        put(ours, "1");
        assert_string_not_equal(fingerprint_of("a", NULL), fingerprint_of("b", NULL));
        put(theirs, "2");
        assert_string_not_equal(fingerprint_of("a", NULL), fingerprint_of("b", NULL));
        put(theirs, "1");
        assert_string_equal(fingerprint_of("a", NULL), fingerprint_of("b", NULL));
    }
    put_model("a/args.json", true);
    assert_string_not_equal(fingerprint_of("a", NULL), fingerprint_of("b", NULL));
}

TEST(files_that_end_in_their_own_checksum_have_different_fingerprints)
{
    uint32_t chunks[2][2] = {{1}, {2}};
    for (int i = 0; i < 2; i++) {
        chunks[i][1] = crc32c_add(0, chunks[i], 4);
        put_bytes(i ? "b/model.msgpack" : "a/model.msgpack", chunks[i], 8);
    }
    assert_int_equal(crc32c_add(0, chunks[0], 8), crc32c_add(0, chunks[1], 8));
    assert_string_not_equal(fingerprint_of("a", NULL), fingerprint_of("b", NULL));
}

TEST(a_torn_checkpoint_has_a_fingerprint_too)
{
    struct fingerprint fingerprint;
    put("a/model.keras", "PK\3\4 and no end");
    OK(checkpoint_fingerprint(&(struct checkpoint_config){.dir = absolute("a")}, &fingerprint, NULL, &err));
    assert_non_null(text_after(fingerprint.text, "torn-"));
    assert_non_null(strstr(err.text, "model.keras"));

    struct fingerprint with_more;
    put("a/step", "1");
    OK(checkpoint_fingerprint(&(struct checkpoint_config){.dir = absolute("a")}, &with_more, NULL, &err));
    assert_string_not_equal(fingerprint.text, with_more.text);
}

TEST(a_first_save_waits_for_its_state_file)
{
    struct checkpoint *a = task_with("a", (struct checkpoint_config){.quiet_ms = 20000});
    put_bundle("a/chief/ckpt-1", "whole, and not named yet");
    pid_t trainer = fork();
    if (trainer == 0) {
        usleep(200000);
        put_state("a/chief", "ckpt-1");
        _exit(0);
    }
    assert_int_equal(commit_live(a), 1);
    waitpid(trainer, NULL, 0);
    fetch();
    assert_int_equal(count("fresh/chief/checkpoint"), 1);

    put_bundle("b/best", "by a writer that makes no state file");
    assert_int_equal(commit_live(task_with("b", (struct checkpoint_config){.url = "other", .quiet_ms = 30})), 1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_save_that_was_cut_short_is_left_out),
        RIG_TEST(a_torn_checkpoint_voids_the_commit),
        RIG_TEST(a_new_torn_file_is_left_out_with_its_set),
        RIG_TEST(content_makes_a_model_file_whatever_it_is_called),
        RIG_TEST(an_unchanged_file_of_format_1_is_looked_at_once),
        RIG_TEST(an_unchanged_file_is_not_read_again),
        RIG_TEST(a_whole_file_that_is_kept_open_holds_commits_back_only_for_a_while),
        RIG_TEST(an_open_file_that_looks_torn_blocks_commits_only_if_it_was_begun_again),
        RIG_TEST(the_last_model_file_stays_whatever_it_is_called),
        RIG_TEST(a_torn_file_goes_aside_when_the_store_is_empty),
        RIG_TEST(a_torn_model_does_not_hide_the_starting_point),
        RIG_TEST(one_new_file_holds_back_no_other_for_long),
        RIG_TEST(half_of_a_second_export_voids_the_commit),
        RIG_TEST(variables_wait_for_a_graph_that_has_not_rested),
        RIG_TEST(absolute_paths_are_stored_as_relative_ones),
        RIG_TEST(what_cannot_be_stored_is_named_and_what_is_excluded_is_not),
        RIG_TEST(an_open_file_keeps_its_earlier_version),
        RIG_TEST(a_deleted_file_stays_until_the_next_of_its_series_is_written),
        RIG_TEST(every_kind_of_file_counts_in_a_fingerprint_but_logs_and_descriptions),
        RIG_TEST(files_that_end_in_their_own_checksum_have_different_fingerprints),
        RIG_TEST(a_torn_checkpoint_has_a_fingerprint_too),
        RIG_TEST(a_first_save_waits_for_its_state_file),
        RIG_TEST(a_save_waits_for_its_last_file_to_be_closed),
        RIG_TEST(a_file_that_every_save_keeps_open_holds_none_back),
        RIG_TEST(a_model_must_rest_first),
        RIG_TEST(logs_ride_along_and_alone_wait_their_turn),
        RIG_TEST(pinned_files_outlive_the_next_save),
        RIG_TEST(a_model_that_changes_under_the_upload_leaves_nothing),
        RIG_TEST(fingerprints_follow_what_a_trainer_would_load),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
