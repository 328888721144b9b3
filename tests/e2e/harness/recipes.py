"""The recipes of docs/frameworks.md, run as the page has them on two machines that share nothing but the store.

def test_ddp(recipe):
    tasks = recipe("torch_ddp.py", "torch").start("store", PAUSE_AFTER=6)
"""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import pytest

from harness import manual
from harness.process import CACHE, ROOT

MACHINES = "node01", "node02"


def recipes():
    """Each program's path, with its block of commands and its block of Python."""

    def program(commands):
        (path,) = ROOT.glob("images/*/examples/" + re.search(r"python (\w+\.py)", commands.text)[1])
        return path

    blocks = [block for block in manual.blocks() if block.page == ROOT / "docs/frameworks.md"]
    return {program(commands): (commands, code) for commands, code in zip(blocks[::2], blocks[1::2], strict=True)}


def script_of(name, directory, url):
    """The page's commands for that program, with another checkpoint directory and store."""
    (commands,) = [commands for path, (commands, _) in recipes().items() if path.name == name]
    return "\n".join(commands.lines()).replace(" /ckpt ", f" {directory} ").replace("s3://bucket/run-1", str(url))


class Recipe:
    """`part` is the part of the cache that has the framework."""

    def __init__(self, programs, nodes, workdir, name, part):
        self._programs, self._nodes, self._workdir, self._name = programs, nodes, workdir, name
        (self._folder,) = [path.parent for path in recipes() if path.name == name]
        self._env = nodes.env | {"PATH": f"{CACHE / part}/bin:{nodes.env['PATH']}", "TFSUP_SYNC_INTERVAL": "100ms"}

    def start(self, store, edit=str, **env):
        """On empty disks, and returns the tasks. `edit` changes the commands."""
        self._store = self._workdir / store
        script = edit(script_of(self._name, "$TMPDIR/ckpt", self._store))
        for name in MACHINES:
            shutil.rmtree(self._nodes.disk(name))
            self._nodes.disk(name).mkdir()
        options = {"env": self._env | env, "cwd": self._folder}
        return [self._programs.start("sh", "-c", script, wrapper=self._nodes.wrapper(at), **options) for at in MACHINES]

    def is_stored(self):
        """Whether the newest generation has the leader's files as they are now."""
        newest = max(self._store.glob("commits/[0-9]*.json"), default=None)
        files = json.loads(newest.read_text())["files"] if newest else []
        stored = {file["path"]: pytest.approx(file["mtime"], abs=1e-5) for file in files}
        directory = self._nodes.disk(MACHINES[0]) / "ckpt"
        paths = (path for path in directory.rglob("*") if path.is_file() and not path.is_symlink())
        held = {str(path.relative_to(directory)): path for path in paths if ".tfsup" not in path.parts}
        return stored and all(stored.get(name) == path.stat().st_mtime for name, path in held.items())


def kill_rank(task, rank):
    (pid,) = [pid for pid in task.family() if f"RANK={rank}" in Path(f"/proc/{pid}/environ").read_text().split("\0")]
    os.kill(pid, signal.SIGKILL)


@pytest.fixture
def recipe(programs, nodes, workdir):
    """Makes a Recipe."""
    return lambda name, part: Recipe(programs, nodes, workdir, name, part)
