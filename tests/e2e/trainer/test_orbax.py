"""The Python hook tells of an Orbax saver that cannot work. Two real JAX processes, on their own disks."""

import pytest

from harness.disks import start_on_own_disks
from harness.process import CACHE, ROOT

pytestmark = [pytest.mark.jax, pytest.mark.timeout(600)]

DEADLINE = 300
WARNING = "tfsup hook: Orbax will hang"


@pytest.fixture
def start(tfsup, workdir):
    def start_job(kind, directory):
        trainer = (CACHE / "jax/bin/python", ROOT / "tests/programs/orbax_saver.py", kind, workdir / directory)
        options = ("--checkpoint-url", "store", "--export", "torch", "--max-restarts", 0)
        return start_on_own_disks(tfsup, workdir, 2, *options, "--", *trainer, env={"TMPDIR": workdir})

    return start_job


def test_a_manager_is_told_once_as_it_is_made(start, workdir):
    tasks = start("manager", "ckpt")
    for task in tasks:
        task.wait_for_log("made", DEADLINE)
    assert [task.stderr.count("tfsup hook:") for task in tasks] == [1, 0]
    assert f"{WARNING} when it saves to {workdir}/ckpt, since JAX process 1" in tasks[0].stderr
    assert "the first process on each disk its primary_host" in tasks[0].stderr
    assert not list(workdir.glob("disk-*/.tfsup-*.tmp"))


@pytest.mark.rare
def test_a_checkpointer_is_told_at_its_first_save(start):
    leader, _ = start("checkpointer", "ckpt/not-yet-made")
    leader.wait_for_log(WARNING, DEADLINE)


@pytest.mark.rare
@pytest.mark.parametrize("kind", ["every-host", "each-its-own"])
def test_two_primary_hosts_in_one_directory_are_told_of(start, workdir, kind):
    tasks = start(kind, "shared")
    assert [task.wait(DEADLINE) for task in tasks] == [0, 0]
    assert [task.stderr.count("tfsup hook:") for task in tasks] == [1, 0]
    assert f"saves to {workdir}/shared will collide, since JAX processes 0 and 1" in tasks[0].stderr


@pytest.mark.parametrize(
    ("kind", "directory"),
    [
        ("manager", "shared"),
        pytest.param("checkpointer", "shared", marks=pytest.mark.rare),
        pytest.param("every-host", "ckpt", marks=pytest.mark.rare),
        pytest.param("each-its-own", "ckpt", marks=pytest.mark.rare),
    ],
)
def test_a_saver_that_can_work_is_left_alone(start, workdir, kind, directory):
    tasks = start(kind, directory)
    assert [task.wait(DEADLINE) for task in tasks] == [0, 0]
    assert not any("tfsup hook:" in task.stderr for task in tasks)
    assert (workdir / "shared/1").exists() == (directory == "shared")
    assert not list(workdir.rglob(".tfsup-*.tmp"))
