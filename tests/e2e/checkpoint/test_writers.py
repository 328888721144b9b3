"""Real frameworks save every 50 ms under the supervisor, and then load every generation that it committed."""

import json
from collections import defaultdict

import pytest

from harness.process import CACHE, ROOT, wait_until
from harness.trainers import PYTHON

WRITERS = ROOT / "tests/programs/live_writers.py"
ENV = {"TF_CPP_MIN_LOG_LEVEL": "2"}
SLOW = 300

# How many saves of each kind must be committed while it goes on saving.
TENSORFLOW = {"manager": 20, "keras": 4, "h5": 2, "backup": 2, "legacy-backup": 5, "saved-model": 2}
TORCH = {"torch": 3}


def versions(store):
    """For each folder of the checkpoint directory, the generations in which it changed."""
    found = defaultdict(dict)
    for path in sorted(store.glob("commits/[0-9]*.json")):
        manifest, keys = json.loads(path.read_text()), defaultdict(list)
        for file in manifest["files"]:
            keys[file["path"].split("/")[0]].append(file["key"])
        for folder, its_keys in keys.items():
            found[folder].setdefault(tuple(its_keys), manifest["generation"])
    return defaultdict(list, {folder: list(generations.values()) for folder, generations in found.items()})


def train(tfsup, workdir, python, wanted, logs):
    options = ["--checkpoint-dir=ckpt", "--checkpoint-url=store", "--sync-interval=50ms", "--checkpoint-keep=1000"]
    task = tfsup.start(*options, "--", python, WRITERS, "save", "ckpt", *wanted, *logs, env=ENV, pid1=True)
    for kind, count in wanted.items():

        def committed(kind=kind, count=count):
            assert task.returncode is None
            return len(versions(workdir / "store")[kind]) >= count

        wait_until(committed, SLOW, f"{count} commits of {kind}", interval=0.2)
        (workdir / f"{kind}.stop").touch()
    assert task.wait() == 0
    assert "warning" not in "".join(line for line in task.stderr.splitlines() if line.startswith("tfsup"))


@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    ("python", "wanted", "logs"),
    [
        pytest.param(PYTHON, TENSORFLOW, ["events"], id="tensorflow", marks=pytest.mark.tensorflow),
        pytest.param(CACHE / "torch/bin/python", TORCH, [], id="torch", marks=pytest.mark.torch),
    ],
)
def test_every_generation_loads_with_the_values_of_one_step(tfsup, programs, workdir, python, wanted, logs):
    train(tfsup, workdir, python, wanted, logs)
    changes = versions(workdir / "store")
    generations = sorted(int(path.stem) for path in workdir.glob("store/commits/[0-9]*.json"))
    for number in generations:
        assert tfsup.run("checkpoint", "pull", f"store#{number}", number).returncode == 0

    # A folder with the keys of an earlier generation has its bytes too, so it is loaded once.
    paths = [f"{number}/{kind}" for kind in [*wanted, *logs] for number in changes[kind]]
    loader = programs.run(python, WRITERS, "load", *paths, env=ENV, timeout=SLOW)
    assert loader.returncode == 0
    loaded = dict(line.split() for line in loader.stdout.splitlines())

    whole_log = (workdir / "ckpt/train.log").read_text()
    last_steps = dict(line.split() for line in whole_log.splitlines()) | {"events": whole_log.count("\n")}
    for kind in [*wanted, *logs]:
        steps = [int(loaded[f"{number}/{kind}"]) for number in changes[kind]]
        print(f"{kind}: steps {steps}")
        assert steps == sorted(steps)
        assert steps[0] < steps[-1] == int(last_steps[kind])

    copies = [(workdir / f"{number}/train.log").read_text() for number in generations]
    assert all(whole_log.startswith(copy) for copy in copies)
    assert copies[-1] == whole_log
    assert len(set(copies)) > 2, "the open log was not committed as it grew"
