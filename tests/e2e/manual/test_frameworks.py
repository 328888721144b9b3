"""docs/frameworks.md: its Python is that of the shipped programs, and its commands run them through real losses."""

import re
import uuid

import pytest

from harness.compose import Container, docker, image
from harness.process import wait_until
from harness.recipes import kill_rank, recipes, script_of
from harness.trainers import final_weights, first_step
from harness.tutorials import SLOW

pytestmark = pytest.mark.timeout(1200)
torch, rare = pytest.mark.torch, pytest.mark.rare

OTHERS = [pytest.param(name, marks=rare) for name in ("torch_fsdp.py", "hugging_face.py", "torch_lightning.py")]


@pytest.mark.parametrize("program", recipes(), ids=lambda path: path.name)
def test_the_page_quotes_the_program(program):
    _, code = recipes()[program]
    source = (line.strip() for line in program.read_text().splitlines())
    for line in code.lines():
        assert line == "..." or line in source, f"{program.name} lacks this line, or has it earlier: {line}"


def starts(tasks):
    """The step at which each process of each attempt began."""
    return sorted(int(step) for task in tasks for step in re.findall(r"from step (\d+)$", task.stdout, re.MULTILINE))


def finish(tasks, processes):
    """Returns the first step and the last weights, on which all processes must agree."""
    assert [task.wait(SLOW) for task in tasks] == [0, 0]
    weights = [digest for task in tasks for digest in re.findall(r"weights (\w+)$", task.stdout, re.MULTILINE)]
    assert (starts(tasks), weights) == (starts(tasks)[:1] * processes, weights[:1] * processes)
    return starts(tasks)[0], weights[0]


def wait_for_pauses(tasks, count):
    for task in tasks:
        task.wait_for_log("paused\n", SLOW, count)


def lose_all_machines(job, tasks):
    wait_until(job.is_stored, what="a commit of the last save")
    for task in tasks:
        task.kill()


@torch
@pytest.mark.parametrize("name", ["torch_ddp.py", *OTHERS])
def test_a_job_loses_a_rank_then_all_machines_and_ends_as_an_unbroken_one(recipe, name):
    job = recipe(name, "torch")
    first, weights = finish(job.start("unbroken"), 4)
    assert first == 0

    tasks = job.start("store", PAUSE_AFTER=6, TFSUP_MAX_RESTARTS=3)
    wait_for_pauses(tasks, 2)
    kill_rank(tasks[1], 3)
    wait_for_pauses(tasks, 4)
    assert starts(tasks) == [0] * 4 + [4] * 4
    assert all("worker-1, rank 3" in task.stderr for task in tasks)
    lose_all_machines(job, tasks)

    assert finish(job.start("store"), 4) == (8, weights)


@torch
@rare
@pytest.mark.parametrize("name", ["torch_ddp.py", *OTHERS])
def test_with_no_restarts_each_last_line_names_the_rank_and_its_save_is_kept(recipe, name):
    job = recipe(name, "torch")
    tasks = job.start("store", PAUSE_AFTER=6, TFSUP_SYNC_INTERVAL="off")
    wait_for_pauses(tasks, 2)
    kill_rank(tasks[1], 3)
    assert [task.wait(SLOW) for task in tasks] == [137, 137]
    for task in tasks:
        assert "first cause: worker-1, rank 3" in task.stderr.splitlines()[-1]
    assert finish(job.start("store"), 4)[0] == 4


@torch
@rare
@pytest.mark.parametrize("name", ["torch_ddp.py", *OTHERS])
def test_export_torch_is_enough_for_one_process_on_each_machine(recipe, name):
    def alone(script):
        return script.replace("--nproc-per-node 2", "--export torch")

    job = recipe(name, "torch")
    _, weights = finish(job.start("unbroken", alone), 2)
    tasks = job.start("store", alone, PAUSE_AFTER=6)
    wait_for_pauses(tasks, 1)
    lose_all_machines(job, tasks)
    assert finish(job.start("store", alone), 2) == (4, weights)


@pytest.mark.tensorflow
@rare
def test_tensorflow_resumes_at_an_epoch_after_the_loss_of_all_machines(recipe, workdir):
    job = recipe("keras_fit.py", "venv")
    tasks = job.start("store", lambda script: f"{script} --pause 0.1")
    wait_until(lambda: any(workdir.glob("store/commits/[0-9]*.json")), SLOW, "a commit")
    for task in tasks:
        task.kill()

    tasks = job.start("store")
    assert [task.wait(SLOW) for task in tasks] == [0, 0]
    assert first_step(tasks[0].stdout) == first_step(tasks[1].stdout) in range(50, 600, 50)
    assert final_weights(tasks[0].stdout) == final_weights(tasks[1].stdout)


@pytest.mark.docker
@rare
@pytest.mark.parametrize("name", [path.name for path in recipes() if path.parts[-3] == "frameworks"])
def test_the_image_runs_the_recipe(name):
    """As `tfsup local`, in one container that has no network."""
    script = script_of(name, "/checkpoints/job", "/checkpoints/store")
    script = script.replace("tfsup --workers node01,node02", "exec tfsup local --num-workers 2")
    container = Container(f"tfsup-test-{uuid.uuid4().hex[:8]}")
    options = "--network=none", "--hostname=localhost", "--entrypoint=sh", f"--name={container.name}"
    docker("run", "--detach", *options, image("tfsup-frameworks"), "-c", script)
    try:
        assert container.wait() == 0, container.logs()
        weights = re.findall(r"weights (\w+)", container.logs())
        assert weights == weights[:1] * 4 != []
        assert re.search(r"summary: finished.* last generation \d", container.logs())
    finally:
        docker("rm", "--force", container.name)
