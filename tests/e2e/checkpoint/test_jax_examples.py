"""The JAX trainers of images/frameworks/examples, on two tasks of two processes. Each task has its own disk."""

import json
import os
import re
import signal
from pathlib import Path

import pytest

from harness.disks import start_on_own_disks
from harness.process import CACHE, ROOT, wait_until
from harness.tutorials import wipe_disks

pytestmark = [pytest.mark.jax, pytest.mark.rare, pytest.mark.timeout(1500)]

SLOW = 400


@pytest.fixture
def start(tfsup, workdir):
    def on_empty_disks(name, store, *options, **env):
        wipe_disks(workdir)
        return start_on_own_disks(
            *(tfsup, workdir, 2, "--export=jax", "--nproc-per-node=2", "--checkpoint-url", store, *options),
            *("--sync-interval=100ms", "--", CACHE / "jax/bin/python", ROOT / "images/frameworks/examples" / name),
            "%checkpoint_path%",
            env={"HOME": workdir, "TMPDIR": workdir, **env},
        )

    return on_empty_disks


def printed(tasks, words):
    return [found for task in tasks for found in re.findall(rf"\b{words} (\w+)$", task.stdout, re.MULTILINE)]


def finish(tasks):
    """The step from which each process started, and its last weights."""
    assert [task.wait(SLOW) for task in tasks] == [0, 0], "\n".join(task.report() for task in tasks)
    assert not any("Orbax will hang" in task.stderr or "will collide" in task.stderr for task in tasks)
    return printed(tasks, "from step"), printed(tasks, "weights")


def await_pause_and_commit(tasks, workdir, pauses, orbax_step):
    def is_stored():
        newest = max(workdir.glob("store/commits/[0-9]*.json"), default=None)
        files = json.loads(newest.read_text())["files"] if newest else []
        stored = {file["path"]: pytest.approx(file["mtime"], abs=1e-5) for file in files}
        backup = workdir / "disk-0/backup-0/training_metadata.json"
        if backup.exists():
            return stored.get("backup-0/training_metadata.json") == backup.stat().st_mtime
        return f"{orbax_step}/_CHECKPOINT_METADATA" in stored

    for task in tasks:
        task.wait_for_log("paused", SLOW, count=2 * pauses)
    wait_until(is_stored, 60, what="a commit of the last save")


def kill_process(task, number):
    entry = f"JAX_PROCESS_ID={number}"
    (pid,) = [pid for pid in task.family() if entry in Path(f"/proc/{pid}/environ").read_text().split("\0")]
    os.kill(pid, signal.SIGKILL)


@pytest.mark.parametrize("name", ["jax_orbax.py", "keras_jax.py"])
def test_it_loses_a_process_then_all_machines_and_ends_as_an_unbroken_run(start, workdir, name):
    firsts, weights = finish(start(name, "unbroken"))
    assert (firsts, weights) == (["0"] * 4, weights[:1] * 4)

    tasks = start(name, "store", "--max-restarts=1", PAUSE_AFTER=6)
    await_pause_and_commit(tasks, workdir, 1, orbax_step=4)
    kill_process(tasks[1], 3)
    await_pause_and_commit(tasks, workdir, 2, orbax_step=8)
    assert sorted(printed(tasks, "from step")) == ["0"] * 4 + ["4"] * 4
    for task in tasks:
        task.kill()
    assert finish(start(name, "store")) == (["8"] * 4, weights)
