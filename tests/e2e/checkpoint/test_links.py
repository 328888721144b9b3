"""Gangs that resume through a link, each task on its own disk. tests/unit/test_checkpoint_links.c has the rules."""

import json
import shutil

import pytest

from harness.disks import start_on_own_disks
from harness.process import CACHE, wait_until
from harness.tutorials import SHIPPED, SLOW


def test_a_stale_link_sends_no_rank_to_another_step(tfsup, workdir):
    """Every task saves and links, but the worker gets one step further before the leader fails."""
    script = """cd ckpt; step=$(cat last.ckpt 2>/dev/null || echo 0); echo from $step; [ $step = 0 ] || exit 0
        save() { echo $1 >step-$1; ln -sf step-$1 last.ckpt; echo $(($1 + 1)) >$TFSUP_STEP_FILE; }
        save 4; until [ -e ../store/commits/0000000001.json ]; do sleep 0.02; done
        if [ $TFSUP_TASK_RANK = 1 ]; then save 8; touch ../ahead; exec sleep 60; fi
        mkdir checkpoint-8; until [ -e ../ahead ]; do sleep 0.02; done; exit 1"""
    options = ("--checkpoint-url=store", "--sync-interval=50ms", "--max-restarts=1")
    tasks = start_on_own_disks(tfsup, workdir, 2, *options, "sh", "-c", script)
    assert [(task.wait(), task.stdout) for task in tasks] == [(0, "from 0\nfrom 4\n")] * 2
    for disk in workdir.glob("disk-*"):
        assert sorted(path.name for path in disk.iterdir()) == [".tfsup", "last.ckpt", "step-4"]


@pytest.mark.torch
@pytest.mark.timeout(900)
def test_lightning_ends_with_the_weights_of_an_unbroken_run(tfsup, workdir):
    def start(store, **env):
        for disk in workdir.glob("disk-*"):
            shutil.rmtree(disk)
        return start_on_own_disks(
            *(tfsup, workdir, 2, "--checkpoint-url", store, "--sync-interval=100ms", "--export=torch"),
            *("--", CACHE / "torch/bin/python", SHIPPED / "torch_lightning.py", "%checkpoint_path%"),
            env={"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1", **env},
            pid1=True,
        )

    def finish(store):
        tasks = start(store)
        assert [task.wait(SLOW) for task in tasks] == [0, 0]
        assert tasks[0].stdout == tasks[1].stdout
        return tasks[0].stdout.splitlines()

    def is_stored():
        assert [task.returncode for task in tasks] == [None, None]
        newest = max(workdir.glob("store/commits/[0-9]*.json"), default=None)
        link = {"path": "last.ckpt", "target": "epoch=1-step=8.ckpt"}
        return newest and json.loads(newest.read_text()).get("links") == [link]

    first, weights = finish("unbroken")
    assert first == "from step 0"
    tasks = start("store", PAUSE_AFTER=10)
    wait_until(is_stored, SLOW, "a commit of the second epoch")
    for task in tasks:
        task.kill()
    assert finish("store") == ["from step 8", weights]
