"""Only tasks of one store, and of one job of the platform's, make a gang."""

import contextlib
import shutil
import signal
import socket
from pathlib import Path

import pytest

from harness.faults import fail
from harness.process import ROOT
from harness.puppet import committed
from harness.trees import read_tree, write_tree

OWN_DIRS = ("--checkpoint-dir", "{name}.ckpt")
TOKEN = {"TFSUP_TOKEN": "6c1f0e9b7a52d8433b0aa41c97de5f60"}
ONE_STORE = "only one of it and this task has a --checkpoint-url"


def store(url):
    return "--checkpoint-url", url


def make_store(tfsup, url):
    assert tfsup.run("--checkpoint-dir", f"{url}.filler", *store(url), "true").returncode == 0


def assert_goes_on_without(job, stranger, *options, name="worker-1", env=None):
    """The stranger has not trained, and the job takes its own task in that place."""
    stranger.kill()
    assert stranger.stdout == job["worker-0"].stdout == ""
    job.start(name, *options, env=env)
    job.wait_for_attempt(0)
    job.finish()
    assert set(job.codes().values()) == {0}


@pytest.mark.parametrize(
    ("env", "complaint"),
    [({}, "it has another store than this task (--checkpoint-url)"), (TOKEN, "tasks of two stores met")],
    ids=["secret", "token"],
)
def test_a_task_of_another_store_stays_out(tfsup, gang, env, complaint):
    make_store(tfsup, "theirs")
    job = gang(*OWN_DIRS, env=env)
    leader, stranger = job.start("worker-0", *store("ours")), job.start("worker-1", *store("theirs"))
    for task in leader, stranger:
        task.wait_for_log(complaint)
    assert_goes_on_without(job, stranger, *store("ours"))


@pytest.mark.parametrize("env", [{}, TOKEN], ids=["secret", "token"])
def test_a_task_whose_store_no_leader_has_written_to_waits_and_writes_nothing(gang, workdir, env):
    job = gang(*OWN_DIRS, env=env)
    job.start("worker-0", *store("ours"))
    stranger = job.start("worker-1", *store("theirs"), "--join-timeout", "2s")
    assert stranger.wait() == 124
    assert "its --checkpoint-url is another store or none" in job.last_line("worker-1")
    assert not (workdir / "theirs").exists()
    assert_goes_on_without(job, stranger, *store("ours"))


def test_tasks_of_another_store_get_no_rank_by_join(tfsup):
    def start(url, *options):
        joining = ("--join", "127.0.0.1:2345", "--num-workers", "2", "--port", "auto", "--health", "off")
        return tfsup.start(*joining, *options, *store(url), "echo", "trained")

    make_store(tfsup, "theirs")
    leader = start("ours", "--checkpoint-dir", "a")
    leader.wait_for_log("1 of 2 tasks have joined")
    stranger = start("theirs", "--checkpoint-dir", "b")
    stranger.wait_for_log("it has another store than this task")
    member = start("ours", "--checkpoint-dir", "c")
    assert [(task.wait(), task.stdout) for task in (leader, member)] == [(0, "trained\n")] * 2
    assert stranger.stdout == ""


def test_one_store_at_two_paths_is_one_job(gang, workdir):
    for name in "store", "elsewhere":
        (workdir / name).mkdir()
    bound = ["unshare", "--mount", "sh", "-c", 'mount --bind store elsewhere && exec "$@"', "sh"]
    job = gang(*OWN_DIRS)
    job.start("worker-1", *store("elsewhere"), wrapper=bound).wait_for_log("the store has no secret yet")
    job.start("worker-0", *store("store"))
    job.wait_for_attempt(0)
    for name in job.names:
        job.tell(name, f"echo 1 >$TFSUP_CHECKPOINT_DIR/{name}; exit 0")
    assert set(job.codes().values()) == {0}
    assert committed(workdir) == {"worker-0": "1\n", "worker-1": "1\n"}


@pytest.mark.parametrize(("name", "counts"), [("worker-1", {}), ("ps-0", {"workers": 1, "ps": 1})])
def test_a_task_without_the_store_is_told_so_and_ends_no_job(gang, name, counts):
    job = gang(*OWN_DIRS, **counts)
    leader, stranger = job.start("worker-0", *store("store")), job.start(name)
    for task in leader, stranger:
        task.wait_for_log(ONE_STORE)
    stranger.kill()
    job.start(name, *store("store"))
    job.wait_for_attempt(0)


def test_with_a_token_a_ps_and_an_evaluator_need_no_store(gang):
    job = gang(workers=1, ps=1, evaluator=1, env=TOKEN)
    job.start("worker-0", *OWN_DIRS, *store("store"))
    job.start("ps-0")
    job.start("evaluator-0")
    job.wait_for_attempt(0)


def test_a_token_overrides_the_secret(gang):
    job = gang(*OWN_DIRS, *store("store"))
    job.start("worker-0", env=TOKEN)
    reader = job.start("worker-1")
    reader.wait_for_log("or a token")
    assert_goes_on_without(job, reader, env=TOKEN)


def test_the_secret_is_shown_nowhere_and_clear_text_is_turned_away(gang, workdir):
    job = gang(*OWN_DIRS, *store("store"), "--log-level", "debug", env={"AT_START": "env"})
    job.start("worker-0").wait_for_log("1 of 2 tasks have joined")
    with socket.create_connection(("127.0.0.1", job.ports["worker-0"]), timeout=30) as connection:
        connection.sendall(b"tfsg\0\0\0\0")
        assert connection.recv(100) == b"tfsg\xff\xff\xff\xfe"
    job.start("worker-1")
    job.wait_for_attempt(0)

    secret = (workdir / "store/identity/secret").read_text().strip()
    shown = [job.get(name, path)[1] for name in job.names for path in ("/status", "/metrics")]
    for pid in (pid for task in job.tasks.values() for pid in task.family()):
        with contextlib.suppress(OSError):
            shown += [Path(f"/proc/{pid}/{name}").read_text(errors="replace") for name in ("cmdline", "environ")]
    job.save("echo 1 >$TFSUP_CHECKPOINT_DIR/step")
    job.finish()
    assert set(job.codes().values()) == {0}
    shown += [task.stdout + task.stderr for task in job.tasks.values()]
    shown += [path.read_text(errors="replace") for path in workdir.glob("*.ckpt/.tfsup/state")]
    assert len(secret) == 64
    assert not any(secret[:16] in text for text in shown)


def test_a_task_that_only_reads_joins_as_another_user(gang, workdir):
    (workdir / "store").mkdir(mode=0o755)
    (workdir / "store/.keep").touch()
    job = gang(*OWN_DIRS, *store("store"), "--checkpoint-from", "leader", env={"AT_START": "exit 0"})
    job.start("worker-1", "--user", "4321:4321").wait_for_log("the store has no secret yet")
    job.start("worker-0", umask=0o022)
    assert set(job.codes().values()) == {0}


def test_a_secret_that_cannot_be_read_is_named(tfsup, gang, workdir):
    make_store(tfsup, "store")
    (workdir / "store/identity/secret").chmod(0o600)
    job = gang(*OWN_DIRS, *store("store"))
    assert job.start("worker-1", "--user", "4321:4321").wait() == 123
    assert "identity/secret: open the object: Permission denied" in job.last_line("worker-1")


def test_a_task_with_wrong_keys_ends_alone(gang, bucket):
    job = gang(*OWN_DIRS, *store(bucket.url()), env=bucket.env)
    job.start("worker-0")
    stranger = job.start("worker-1", env={"AWS_SECRET_ACCESS_KEY": "wrong"})
    assert stranger.wait() == 123
    assert "cannot get the store's secret" in job.last_line("worker-1")
    assert_goes_on_without(job, stranger)


def test_a_gang_goes_on_from_a_store_of_format_1(gang, workdir):
    shutil.copytree(ROOT / "tests/fixtures/format-1", workdir / "store")
    gang(*OWN_DIRS, *store("store")).start_all()
    assert (workdir / "worker-1.ckpt/step.txt").read_text() == "2\n"


def test_a_task_keeps_the_secret_through_restarts(gang, bucket, faults):
    job = gang(*OWN_DIRS, *store(bucket.url()), "--max-restarts", "1")
    job.start("worker-0", env=bucket.env)
    job.start("worker-1", env=faults.env)
    job.wait_for_attempt(0)
    for operation in "ListObjects", "GetObject":
        faults.on(operation, fail(403, "AccessDenied"), times=None)
    job.tell("worker-1", "exit 1")
    job.wait_for_attempt(1)


def test_a_secret_that_has_expired_is_put_back_for_a_replacement(gang, bucket):
    job = gang(*OWN_DIRS, *store(bucket.url("job")), "--max-restarts", "1", env=bucket.env).start_all(pid1=True)
    bucket.client.delete_object(Bucket=bucket.name, Key="job/identity/secret")
    job["worker-1"].kill()
    job.start("worker-1")
    job.wait_for_attempt(1)


def test_a_reused_host_brings_nothing_into_a_new_gang(gang, workdir):
    job = gang(*OWN_DIRS, *store("old")).start_all()
    for name in job.names:
        job.tell(name, f"echo 1 | tee $TFSUP_CHECKPOINT_DIR/{name} >$TFSUP_CHECKPOINT_DIR/{name}.log; exit 0")
    assert set(job.codes().values()) == {0}
    job = gang(*OWN_DIRS, *store("new")).start_all()
    assert [read_tree(workdir / f"{name}.ckpt") for name in job.names] == [{}, {}]
    assert not (workdir / "new/commits").exists()


@pytest.mark.parametrize("forgetful", [None, "worker-1"])
def test_a_gang_makes_no_store_under_a_bare_mount_point(gang, workdir, forgetful):
    write_tree(workdir / "worker-0.ckpt", {"step": b"1"})
    job = gang(*OWN_DIRS, *store("mnt/job"), "--join-timeout", "2s", env={"AT_START": "exit 0"})
    first = gang(*OWN_DIRS, *store("mnt/job")).start_all()
    first.finish()
    assert set(first.codes().values()) == {0}
    (workdir / "mnt/job").rename(workdir / "volume")
    if forgetful:
        shutil.rmtree(workdir / f"{forgetful}.ckpt")
    for name in job.names:
        job.start(name)
    assert job.codes() == {"worker-0": 123, "worker-1": 124 if forgetful else 123}
    assert not list((workdir / "mnt").iterdir())


@pytest.mark.parametrize("url", ["mnt", "mnt/team/job"])
@pytest.mark.parametrize(("end", "code"), [("timeout", 124), ("stop", 143)])
def test_nor_does_a_leader_on_a_new_disk_leave_one(gang, workdir, url, end, code):
    write_tree(workdir / "worker-0.ckpt", {"step": b"1"})
    job = gang(*OWN_DIRS, *store(url)).start_all()
    job.finish()
    assert set(job.codes().values()) == {0}
    (workdir / "mnt").rename(workdir / "volume")
    (workdir / "mnt").mkdir()
    shutil.rmtree(workdir / "worker-0.ckpt")

    job.start("worker-0", "--join-timeout", "3s" if end == "timeout" else "1m").wait_for_log("1 of 2 tasks have joined")
    assert job.start("worker-1").wait() == 123
    if end == "stop":
        job["worker-0"].signal(signal.SIGTERM)
    assert job["worker-0"].wait() == code
    assert "its volume is not mounted" in job["worker-0"].stderr
    assert not list((workdir / "mnt").iterdir())


def test_nor_one_that_only_some_have_joined(gang, workdir):
    job = gang(*OWN_DIRS, *store("mnt/job"), "--join-timeout", "3s", workers=3)
    job.start("worker-0")
    job.start("worker-1")
    assert set(job.codes("worker-0", "worker-1").values()) == {124}
    assert not (workdir / "mnt").exists()


def test_a_new_job_goes_on_when_its_leader_is_replaced_before_all_have_joined(gang):
    job = gang(*OWN_DIRS, *store("store"), "--max-restarts", "1", workers=3)
    for name in "worker-0", "worker-1":
        job.start(name)
    job.wait_for_peer("worker-1", "joined")
    job["worker-0"].signal(signal.SIGTERM)
    job["worker-0"].wait()
    for name in "worker-0", "worker-2":
        job.start(name)
    for name in job.names:
        job[name].wait_for_log(" runs\n")


def test_a_worker_whose_mount_is_gone_fails_the_job(gang, workdir):
    for name in "store", "mnt":
        (workdir / name).mkdir()
    bound = ["unshare", "--mount", "sh", "-c", 'mount --bind store mnt && exec "$@"', "sh"]
    job = gang(*OWN_DIRS, "--seccomp", "off")
    job.start("worker-0", *store("store"))
    job.start("worker-1", *store("mnt"), wrapper=bound)
    job.wait_for_attempt(0)
    job.tell("worker-1", "umount mnt; echo 1 >$TFSUP_CHECKPOINT_DIR/shard-1; exit 0")
    job.tell("worker-0", "echo 0 >$TFSUP_CHECKPOINT_DIR/shard-0; exit 0")
    assert set(job.codes().values()) == {123}
    assert "is no longer there" in job["worker-0"].stderr
    assert not list((workdir / "mnt").iterdir())
    assert not (workdir / "store/commits").exists()


def test_tasks_of_two_jobs_of_a_platform_do_not_join(gang):
    job = gang()
    leader = job.start("worker-0", env={"SLURM_JOB_ID": "41"})
    stranger = job.start("worker-1", env={"SLURM_JOB_ID": "42"})
    for task in leader, stranger:
        task.wait_for_log("tasks of two jobs met")
    assert_goes_on_without(job, stranger, env={"SLURM_JOB_ID": "41"})


def test_one_job_id_joins_several_jobs_of_a_platform(gang):
    job = gang("--job-id", "ours")
    for number, name in enumerate(job.names):
        job.start(name, env={"SLURM_JOB_ID": str(number)})
    job.wait_for_attempt(0)
