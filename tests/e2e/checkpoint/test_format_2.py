"""The fixture of format 2 keeps opening. Format 1's is in test_runs.py and test_hashes.py."""

import json
import shutil

import pytest

from harness.process import ROOT
from harness.trees import read_links, read_tree

FIXTURE = ROOT / "tests/fixtures/format-2"
SHARED = {"empty": b"", "notes/naïve name.txt": b"kept from generation 1\n", "run": b"#!/bin/sh\necho runs\n"}


@pytest.mark.parametrize(("number", "mtime"), [(1, 1700000001), (2, 1700000002.5)])
def test_every_generation_opens_whole(tfsup, workdir, number, mtime):
    assert tfsup.run("checkpoint", "verify", f"{FIXTURE}#{number}").returncode == 0
    assert tfsup.run("checkpoint", "pull", f"{FIXTURE}#{number}", "ckpt").returncode == 0
    ckpt = workdir / "ckpt"
    assert read_tree(ckpt) == SHARED | {f"step-{number}/state": b"\x80\2K%c." % number}
    assert read_links(ckpt) == {"last": f"step-{number}"}
    assert list((ckpt / "samples").iterdir()) == []
    assert (ckpt / "last/state").stat().st_mtime == mtime
    assert (ckpt / "run").stat().st_mode & 0o777 == 0o755


def test_a_job_goes_on_from_it_in_the_next_epoch(tfsup, workdir):
    store = shutil.copytree(FIXTURE, workdir / "store")
    task = tfsup.run("--checkpoint-dir=ckpt", "--checkpoint-url=store", "--", "sh", "-c", "ckpt/run >ckpt/said")
    assert task.returncode == 0
    assert "committed generation 3: sent 1 of 5 files" in task.stderr
    before, after = (json.loads((store / f"commits/{number:010}.json").read_text()) for number in (2, 3))
    assert after["epoch"] == 3
    assert [file for file in after["files"] if file["path"] != "said"] == before["files"]
    assert (after["links"], after["directories"]) == (before["links"], before["directories"])
