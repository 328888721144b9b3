"""Faults that seldom happen, and that could lose a checkpoint or leave a job waiting."""

import fcntl
import json
import os
import signal

import pytest

from harness.process import wait_until
from harness.puppet import STORE, committed, descendants, find

OLD = {"a": "old a", "b": "old b", "d/c": "old c"}
NEW = {"a": "the new a", "b": "the new b", "d/c": "the new c"}
SHOW = ("--", "cat", "ckpt/a")


def write(directory, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_text(text)


def read(directory):
    return {name: (directory / name).read_text() for name in OLD}


@pytest.fixture
def push(tfsup, workdir):
    def commit(files):
        write(workdir / "source", files)
        assert tfsup.run("checkpoint", "push", "source", workdir / "store").returncode == 0

    return commit


def failing(calls, nth):
    return ["strace", "-f", "-o", "trace", f"--trace={calls}", f"--inject={calls}:error=EIO:when={nth}"]


def each_failure(workdir, calls):
    """Wrappers that fail the first of these calls, then the second, and so on until a run has made too few."""
    for nth in range(1, 40):
        yield nth, failing(calls, nth)
        if "INJECTED" not in (workdir / "trace").read_text():
            assert nth > 3
            return
    pytest.fail("the calls do not end")


def test_whichever_move_of_a_restore_fails_no_trainer_sees_a_mixture(tfsup, workdir, push):
    job = (*STORE, "cat", *(f"ckpt/{name}" for name in NEW))
    for _, wrapper in each_failure(workdir, "/^rename"):
        push(OLD)
        assert tfsup.run(*job).stdout == "".join(OLD.values())
        push(NEW)
        task = tfsup.run(*job, wrapper=wrapper)
        assert (task.returncode, task.stdout) in [(123, ""), (0, "".join(NEW.values()))]
        assert tfsup.run(*job).returncode == 0
        assert read(workdir / "ckpt") == committed(workdir) == NEW


@pytest.mark.parametrize("calls", ["/^rename", "fsync"])
def test_whichever_write_to_the_store_fails_it_holds_a_whole_generation(tfsup, workdir, push, calls):
    before = OLD
    push(before)
    for nth, wrapper in each_failure(workdir, calls):
        files = {name: text + "." * nth for name, text in NEW.items()}
        write(workdir / "source", files)
        task = tfsup.run("checkpoint", "push", "source", workdir / "store", wrapper=wrapper)
        assert committed(workdir) in ([files] if task.returncode == 0 else [before, files])
        assert task.returncode == 0 or "Input/output error" in task.stderr
        before = committed(workdir)


def damage_the_newest(workdir):
    manifest = json.loads(max((workdir / "store/commits").glob("[0-9]*.json")).read_text())
    path = workdir / "store" / manifest["files"][0]["key"]
    path.write_text(path.read_text().upper())


def test_restore_from_alone_passes_over_a_damaged_generation(tfsup, workdir, push):
    push(OLD)
    push(NEW)
    damage_the_newest(workdir)
    task = tfsup.run("--checkpoint-dir", "ckpt", "--restore-from", workdir / "store", *SHOW)
    assert (task.returncode, read(workdir / "ckpt")) == (0, OLD)
    assert "passing over a damaged generation" in task.stderr


def test_restore_from_alone_takes_no_other_generation_than_the_one_named(tfsup, workdir, push):
    push(OLD)
    push(NEW)
    damage_the_newest(workdir)
    task = tfsup.run("--checkpoint-dir", "ckpt", "--restore-from", f"{workdir}/store#2", *SHOW)
    assert (task.returncode, task.stdout) == (123, "")
    assert "generation 2, which --restore-from names, is damaged" in task.stderr


@pytest.mark.parametrize("stopped", [False, True], ids=["released", "stopped"])
def test_a_wait_for_the_directorys_lock_is_announced_and_ends(tfsup, workdir, push, stopped):
    push(OLD)
    (workdir / "ckpt/.tfsup").mkdir(parents=True)
    with (workdir / "ckpt/.tfsup/lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        task = tfsup.start(*STORE, *SHOW)
        task.wait_for_log("waiting for another task that restores or commits")
        assert not (workdir / "ckpt/a").exists()
        if stopped:
            task.signal(signal.SIGTERM)
            task.wait()
    assert (task.wait(), task.stdout) == ((143, "") if stopped else (0, OLD["a"]))


def test_a_store_works_where_the_directory_has_no_locks(tfsup, workdir, push):
    push(OLD)
    no_locks = ["strace", "-f", "-o", "trace", "--trace=flock", "--inject=flock:error=ENOLCK"]
    task = tfsup.run(*STORE, "--", "sh", "-c", "printf ', and more' >>ckpt/a", wrapper=no_locks)
    assert (task.returncode, committed(workdir)) == (0, {**OLD, "a": "old a, and more"})
    assert "has no file locks" in task.stderr


def test_a_killed_gpu_helper_fails_the_check(tfsup, fake_gpus):
    task = tfsup.start("--gpus", 1, "--gpu-timeout", "1h", "echo", "ran", env=fake_gpus(fault="hang"))
    os.kill(find(task, "tfsup-gpu"), signal.SIGKILL)
    assert (task.wait(), task.stdout) == (125, "")
    assert "the GPU helper died of SIGKILL" in task.stderr
    wait_until(lambda: not task.family(), what="the probe to be gone")


def test_a_killed_watch_helper_is_replaced(puppet):
    task = puppet("catch say ready until 15", *STORE, "--hang-timeout", "1h")
    first = find(task, "tfsup-watch")
    os.kill(first, signal.SIGKILL)
    task.wait_for_log("the watch helper died of SIGKILL")
    wait_until(lambda: set(descendants(task.pid, "tfsup-watch")) - {first}, what="another watch helper")
    assert task.returncode is None


def test_of_two_leaders_the_one_at_another_tasks_address_leaves(gang):
    job = gang("--peer-timeout", "3s", workers=2)
    leader = job.start("worker-0")
    twin = job.start("worker-0", "--advertise", f"127.0.0.1:{job.ports['worker-0']}", "--port", job.ports["worker-1"])
    assert twin.wait() == 125
    assert "worker-0 is claimed twice: the task at worker-1's address claims it too" in twin.stderr
    job.tasks["worker-0"] = leader
    job.start("worker-1")
    job.wait_for_attempt(0)
