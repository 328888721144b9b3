"""Real TensorFlow with two parameter servers, each task on its own disk: what the Python hook is for."""

import json
import re
import shutil

import pytest

from harness.process import ROOT, free_port, wait_until
from harness.trainers import PYTHON, TRAINER_ENV

pytestmark = [pytest.mark.tensorflow, pytest.mark.timeout(900)]

DEADLINE = 300
MOVED = "tfsup hook: the parameter servers do not share"
ON_OWN_DISK = ("unshare", "--mount", "sh", "-c", 'mount --bind "$0" disk && exec "$@"')
LOAD = """
import hashlib, sys, tensorflow as tf
model = tf.saved_model.load(sys.argv[1])
print(hashlib.sha256(b"".join(each.numpy().tobytes() for each in model.variables)).hexdigest()[:16])
"""


@pytest.fixture
def start(tfsup, workdir):
    """Starts a job on empty disks, and gives its tasks, the leader first. Each sees disks/ROLE-INDEX as disk/."""

    def start_job(kind, *options, halt=-1, output="disk/out"):
        counts = {"worker": 1, "ps": 2} if kind in ("session", "graph_cases") else {"chief": 1, "worker": 1, "ps": 2}
        ports = {role: [free_port() for _ in range(count)] for role, count in counts.items()}
        flags = {"chief": "--chief", "worker": "--workers", "ps": "--ps"}
        peers = [f"{flags[role]}={','.join(f'127.0.0.1:{port}' for port in ports[role])}" for role in ports]
        shutil.rmtree(workdir / "disks", ignore_errors=True)
        (workdir / "disk").mkdir(exist_ok=True)
        tasks = []
        for role in ports:
            for index, port in enumerate(ports[role]):
                disk = workdir / f"disks/{role}-{index}"
                disk.mkdir(parents=True)
                task = tfsup.start(
                    *(*peers, "--role", role, "--index", index, "--port", port, "--health", "off", "--linger", "0s"),
                    *("--checkpoint-dir", "disk/ckpt", "--checkpoint-url", "store", "--sync-interval", "1s", *options),
                    *("--", PYTHON, ROOT / "tests/programs/ps_trainers.py", kind, "%checkpoint_path%"),
                    *(workdir / output, halt),
                    env=TRAINER_ENV | {"TMPDIR": workdir},  # a killed task cannot remove its hook
                    wrapper=(*ON_OWN_DISK, disk),
                    pid1=True,
                )
                tasks.append(task)
        return tasks

    return start_job


def reports(task, what):
    return {int(step): digest for step, digest in re.findall(rf"{what} step (\d+) with (\w+)", task.stdout)}


def newest_in(directory):
    return [re.match(r'.*["/](.+)"', state.read_text())[1] for state in directory.rglob("checkpoint")]


def names_on(workdir, task):
    return {path.name for path in (workdir / "disks" / task).rglob("*")}


@pytest.mark.parametrize(
    ("kind", "leader"),
    [("manager", "chief-0"), ("session", "worker-0"), pytest.param("fit", "chief-0", marks=pytest.mark.rare)],
)
def test_a_job_that_loses_every_disk_resumes_its_exact_saved_values(start, tfsup, programs, workdir, kind, leader):
    def stored():
        tfsup.run("checkpoint", "pull", "store", "pulled")
        return newest_in(workdir / "pulled")

    first = start(kind, halt=8)
    first[0].wait_for_log("saved step 8", DEADLINE)
    (newest,) = newest_in(workdir / "disks" / leader / "ckpt")
    wait_until(lambda: stored() == [newest], what="the commit", interval=0.5)
    for task in first:
        task.kill()

    second = start(kind)
    assert [task.wait(DEADLINE) for task in second] == [0] * len(second)
    assert reports(second[0], "starting at") == {8: reports(first[0], "saved")[8]}
    assert max(reports(second[0], "saved")) == 12
    assert [task.stderr.count("tfsup hook:") for task in second] == [1] + [0] * (len(second) - 1)
    assert MOVED in second[0].stderr
    assert not list((workdir / "disks").rglob(".tfsup-*"))

    if kind == "manager":
        assert reports(second[0], "loaded") == reports(second[0], "exported")
    if kind != "session":
        alone = programs.run(PYTHON, "-c", LOAD, workdir / "disks/chief-0/out", env=TRAINER_ENV, timeout=DEADLINE)
        assert alone.stdout.strip() == reports(second[0], "exported")[12]


@pytest.mark.rare
@pytest.mark.parametrize("kind", ["manager", "session"])
def test_without_the_hook_the_first_save_fails(start, kind):
    leader, *_ = start(kind, "--python-hook", "off", "--max-restarts", 0)
    assert leader.wait(DEADLINE) == 1
    assert re.search(r"_temp/part-\S+ did not exist", leader.stderr)
    assert "tfsup hook:" not in leader.stderr
    assert not reports(leader, "saved")


@pytest.mark.rare
@pytest.mark.parametrize("kind", ["eager_cases", "graph_cases"])
def test_only_saves_that_need_it_are_moved_and_a_chosen_device_stands(start, workdir, kind):
    (workdir / "shared").mkdir()
    leader, *_ = start(kind, output="shared")
    leader.wait_for_log("results:", DEADLINE)
    results = json.loads(re.search("results: (.*)", leader.stdout)[1])
    assert len(results) > 5
    assert set(results.values()) == {"ok"}, results
    assert leader.stderr.count("tfsup hook:") == 1
    assert leader.stderr.index("shared cases done") < leader.stderr.index(MOVED)
    assert {name for name in names_on(workdir, "ps-0") | names_on(workdir, "ps-1") if name.endswith(".index")} == {
        "chosen.index"
    }
    assert "chosen.index" in names_on(workdir, "ps-1")
