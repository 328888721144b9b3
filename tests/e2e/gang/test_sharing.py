"""A gang reads the store once, and takes the rest from its own disks."""

import contextlib
import os
import random
import shutil
import signal
import socket
import ssl
import threading

import pytest

from harness.faults import after, fail
from harness.process import wait_until
from harness.puppet import find
from harness.trees import read_tree, write_tree

MIB = 1 << 20
OWN_DIRS = ("--checkpoint-dir", "{name}.ckpt")


@pytest.fixture
def saved(tfsup, workdir, bucket):
    """One generation: a file of three blocks, some small ones and an empty one."""
    rng = random.Random(1)
    files = {"weights": rng.randbytes(33 * MIB + 5), "empty": b""}
    files |= {f"parts/{number}": rng.randbytes(1000 + number) for number in range(8)}
    write_tree(workdir / "source", files)
    os.utime(workdir / "source/weights", (1e9, 1e9))  # the times of a file that is under 2 s old prove nothing
    assert tfsup.run("checkpoint", "push", "source", bucket.url(), env=bucket.env).returncode == 0
    return files


def bytes_read(faults, saved):
    total = 0
    for request in faults.requests("GetObject"):
        if "/data/" in request.target and "-probe" not in request.target:
            first, _, last = request.headers.get("range", "").removeprefix("bytes=").partition("-")
            total += int(last) - int(first) + 1 if last else len(saved[request.target.split("/", 5)[5]])
    return total


def give(tfsup, bucket, name):
    assert tfsup.run("checkpoint", "pull", bucket.url(), f"{name}.ckpt", env=bucket.env).returncode == 0


def assert_all_hold(job, workdir, saved):
    job.wait_for_attempt(0)
    for name in job.names:
        assert read_tree(workdir / f"{name}.ckpt") == saved
    assert "fall back" not in job["worker-0"].stderr


def test_eight_tasks_read_the_store_once(gang, workdir, bucket, faults, saved):
    job = gang(*OWN_DIRS, "--checkpoint-url", bucket.url(), workers=8, env=faults.env).start_all()
    assert_all_hold(job, workdir, saved)
    assert bytes_read(faults, saved) == sum(map(len, saved.values()))
    assert all("came from other tasks" in task.stderr for task in job.tasks.values())
    assert not any("warning" in task.stderr for task in job.tasks.values())


def test_blocks_pass_between_tasks_while_the_store_gives_others(tfsup, gang, workdir, bucket, faults):
    """Each task fetches one file in a round. The store gives those of the first, and holds back all others."""
    names = [f"{number}-{'late' if number % 4 else 'early'}" for number in range(8)]
    files = {name: name.encode() for name in names}
    write_tree(workdir / "source", files)
    assert tfsup.run("checkpoint", "push", "source", bucket.url(), env=bucket.env).returncode == 0
    held = threading.Event()
    rule = faults.on("GetObject", after(held), times=None, key="-late")
    job = gang(*OWN_DIRS, "--checkpoint-url", bucket.url(), env=faults.env)
    for name in job.names:
        job.start(name)
    wait_until(lambda: rule.hits == 2)

    # One has been to its peer already, and the other went to the store first.
    staged = [[path.read_bytes() for path in workdir.glob(f"{name}.ckpt/.tfsup/stage/*")] for name in job.names]
    assert sorted(sum(content.endswith(b"early") for content in stage) for stage in staged) == [1, 2]
    held.set()
    assert_all_hold(job, workdir, files)
    assert bytes_read(faults, files) == sum(map(len, files.values()))


@pytest.mark.parametrize("holders", [["worker-0"], ["worker-2"], ["worker-1", "worker-2"]])
@pytest.mark.parametrize("env", [{}, {"TFSUP_TOKEN": "a token in the place of the secret"}], ids=["secret", "token"])
def test_what_any_task_holds_is_not_fetched(tfsup, gang, workdir, bucket, faults, saved, holders, env):
    for name in holders:
        give(tfsup, bucket, name)
    job = gang(*OWN_DIRS, "--checkpoint-url", bucket.url(), workers=3, env=faults.env | env).start_all()
    assert_all_hold(job, workdir, saved)
    assert bytes_read(faults, saved) == 0


def test_a_restart_in_place_reads_no_file_and_the_members_no_store(gang, workdir, bucket, faults, saved):
    job = gang(*OWN_DIRS, "--checkpoint-url", bucket.url(), "--max-restarts", "2")
    job.start("worker-0", env=bucket.env)
    job.start("worker-1", env=faults.env)
    job.wait_for_attempt(0)

    def read_so_far():
        return [int(open_io(find(task, "tfsup-store"))["rchar"]) for task in job.tasks.values()]

    def open_io(pid):
        with open(f"/proc/{pid}/io") as counters:
            return dict(line.split(": ") for line in counters)

    before, requests = read_so_far(), len(faults.requests("GetObject"))
    job.tell("worker-1", "exit 1")
    job.wait_for_attempt(1)
    assert all(now - then < MIB for now, then in zip(read_so_far(), before, strict=True))
    assert len(faults.requests("GetObject")) == requests


def test_each_task_gets_its_own_version_of_a_file(gang, workdir):
    options = [*OWN_DIRS, "--checkpoint-url", "store"]
    job = gang(*options, workers=3).start_all()
    for name in job.names:
        job.tell(name, "cd $TFSUP_CHECKPOINT_DIR; echo $me >state; echo $me >$me.bin; exit 0")
    assert set(job.codes().values()) == {0}
    shutil.rmtree(workdir / "worker-1.ckpt")

    gang(*options, workers=3).start_all()
    shards = {f"{name}.bin": f"{name}\n".encode() for name in job.names}
    for name in job.names:
        assert read_tree(workdir / f"{name}.ckpt") == {"state": f"{name}\n".encode(), **shards}


@pytest.mark.parametrize("fault", ["lies", "dies", "freezes"])
def test_a_peer_that_fails_costs_only_time(tfsup, gang, workdir, bucket, faults, saved, fault):
    """Worker 1 has the weights. The others take theirs in the second round, which waits for a file that nobody has."""
    give(tfsup, bucket, "worker-1")
    (workdir / "worker-1.ckpt/parts/0").unlink()
    held = threading.Event()
    rule = faults.on("GetObject", after(held), times=None, key="parts/0")
    job = gang(*OWN_DIRS, "--checkpoint-url", bucket.url(), workers=4, env=faults.env)
    for name in job.names:
        job.start(name)
    wait_until(lambda: rule.hits)

    helper = find(job["worker-1"], "tfsup-store")
    if fault == "lies":
        with (workdir / "worker-1.ckpt/weights").open("r+b") as weights:
            weights.write(bytes(len(saved["weights"])))
    else:
        os.kill(helper, signal.SIGKILL if fault == "dies" else signal.SIGSTOP)
    held.set()
    if fault != "dies":
        wait_until(lambda: any("so the store does" in task.stderr for task in job.tasks.values()), timeout=60)
    if fault == "freezes":
        os.kill(helper, signal.SIGCONT)

    job.wait_for_attempt(0)
    for name in job.names:
        assert (read_tree(workdir / f"{name}.ckpt") == saved) == (fault != "lies" or name != "worker-1")
    assert "fall back" not in job["worker-0"].stderr


@pytest.mark.parametrize("stale", ["worker-0", "worker-1"])
def test_one_tasks_stale_view_sends_nobody_back(gang, workdir, bucket, faults, saved, stale):
    faults.on("GetObject", fail(404, "NoSuchKey"), times=None, key="data/")
    if stale != "worker-0":
        faults.on("GetObject", fail(404, "NoSuchKey"), times=None, key="commits/")
    job = gang(*OWN_DIRS, "--checkpoint-url", bucket.url())
    for name in job.names:
        job.start(name, env=faults.env if name == stale else bucket.env)
    assert_all_hold(job, workdir, saved)
    assert "could read it" in job[stale].stderr


def test_an_object_that_only_a_peer_has_left_is_stored_again(tfsup, gang, workdir, bucket, saved):
    give(tfsup, bucket, "worker-1")
    bucket.delete(next(key for key in bucket.keys("job/data/") if key.endswith("/weights")))
    job = gang(*OWN_DIRS, "--checkpoint-url", bucket.url(), env=bucket.env).start_all()
    assert_all_hold(job, workdir, saved)
    job.finish()
    assert set(job.codes().values()) == {0}
    assert tfsup.run("checkpoint", "verify", bucket.url(), env=bucket.env).returncode == 0


def test_tasks_that_share_a_directory_fetch_once_and_wait_for_nobody(gang, workdir, bucket, faults, saved):
    job = gang("--checkpoint-url", bucket.url(), workers=4, env=faults.env)
    for number, name in enumerate(job.names):
        job.start(name, "--checkpoint-dir", f"host-{number // 2}")
    job.wait_for_attempt(0)
    assert read_tree(workdir / "host-0") == read_tree(workdir / "host-1") == saved
    assert bytes_read(faults, saved) == sum(map(len, saved.values()))


def test_a_stranger_gets_no_block(tfsup, gang, workdir, bucket, faults, saved):
    give(tfsup, bucket, "worker-1")
    (workdir / "worker-1.ckpt/parts/0").unlink()
    held = threading.Event()
    rule = faults.on("GetObject", after(held), times=None, key="parts/0")
    job = gang(*OWN_DIRS, "--checkpoint-url", bucket.url(), env=faults.env)
    for name in job.names:
        job.start(name)
    wait_until(lambda: rule.hits)

    def knock():
        connection = socket.create_connection(("127.0.0.1", job.ports["worker-1"]), timeout=20)
        connection.sendall(b"tfsb")
        assert connection.recv(1) == b"y"
        return connection

    key = (
        next(key for key in bucket.keys("job/data/") if key.endswith("/weights")).removeprefix("job/").encode() + b"\0"
    )
    read = b"\x04" + len(key).to_bytes(4) + key + (0).to_bytes(8) + MIB.to_bytes(8) + b"\0"
    with knock() as clear, contextlib.suppress(ConnectionResetError):
        clear.sendall(len(read).to_bytes(4) + read)
        assert len(clear.recv(4096)) < 16
    tls = ssl.create_default_context()
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    with knock() as keyless, pytest.raises(OSError, match="SSL|reset"):
        tls.wrap_socket(keyless)
    with knock():
        held.set()
        assert_all_hold(job, workdir, saved)
