"""--export jax, through the Python hook. Most cases are about arguments, and need only JAX's signature."""

import json

import pytest

from harness.process import CACHE

PYTHON, JAX_PYTHON = "/usr/bin/python3", CACHE / "jax/bin/python"
STAND_IN = """
import json
def initialize(coordinator_address=None, num_processes=None, process_id=None, local_device_ids=None,
               cluster_detection_method=None):
    print(json.dumps([coordinator_address, num_processes, process_id, local_device_ids]))
"""
SUM = """
import jax
jax.distributed.initialize()
from jax.experimental import multihost_utils
visible = jax.config.values["jax_cuda_visible_devices"]
print("result", jax.process_index(), multihost_utils.process_allgather(jax.process_index()).sum(), visible)
"""
# As srun sets them for a task, which would be JAX's process 5 of 9, on GPU 3.
SLURM = "SLURM_JOB_ID=1 SLURM_STEP_NODELIST=127.0.0.1 SLURM_NTASKS=9 SLURM_PROCID=5 SLURM_LOCALID=3"
FILLS_IN = "tfsup hook: --export jax fills in"
WITHOUT = "without the Python hook, JAX does not learn its rank"


@pytest.fixture
def stand_in(workdir):
    (workdir / "jax").mkdir()
    (workdir / "jax/__init__.py").write_text("from jax import distributed")
    (workdir / "jax/distributed.py").write_text(STAND_IN)
    return lambda arguments="": (PYTHON, "-c", f"import jax; jax.distributed.initialize({arguments})")


@pytest.mark.parametrize(
    ("arguments", "result"),
    [
        ("", ["127.0.0.1:2222", 1, 0, []]),
        ("coordinator_address=None, num_processes=None, process_id=None", ["127.0.0.1:2222", 1, 0, []]),
        ("'own:1', 7, local_device_ids=0", ["own:1", 7, 0, 0]),
        ("process_id=3, cluster_detection_method='deactivate'", ["127.0.0.1:2222", 1, 3, []]),
        ("cluster_detection_method='mpi4py'", [None] * 4),
    ],
)
def test_a_lone_task_is_a_job_of_one_and_the_scripts_arguments_win(tfsup, workdir, stand_in, arguments, result):
    task = tfsup.run("--export=jax", "--health=off", *stand_in(arguments), env={"TMPDIR": workdir})
    assert (task.returncode, json.loads(task.stdout)) == (0, result)
    assert (FILLS_IN in task.stderr) == (result[2] == 0)
    assert not list(workdir.glob("tfsup-hook-*"))


def test_the_devices_come_from_their_variable(tfsup, stand_in):
    task = tfsup.run("--export=jax", "--health=off", "env", "JAX_LOCAL_DEVICE_IDS=2,3", *stand_in())
    assert json.loads(task.stdout)[3] == [2, 3]


def test_a_wrong_call_fails_in_jaxs_own_words(tfsup, stand_in):
    task = tfsup.run("--export=jax", "--health=off", *stand_in("rank=1"))
    assert "TypeError: initialize() got an unexpected keyword argument 'rank'" in task.stderr
    assert "During handling" not in task.stderr


def test_without_the_option_jax_is_left_alone(tfsup, stand_in):
    env = {"JAX_COORDINATOR_ADDRESS": "own:1", "JAX_NUM_PROCESSES": 2, "JAX_PROCESS_ID": 0}
    task = tfsup.run("--checkpoint-dir=ckpt", "--checkpoint-url=store", "--health=off", *stand_in(), env=env)
    assert json.loads(task.stdout) == [None] * 4


@pytest.mark.parametrize("words", [("--python-hook=off", PYTHON), (PYTHON, "-I")], ids=["off", "shut-out"])
def test_without_the_hook_a_task_says_once_what_to_write(tfsup, words):
    fail_once = "import os; exit(os.environ['TFSUP_TASK_ATTEMPT'] == '0')"
    task = tfsup.run("--export=jax", "--nproc-per-node=2", "--max-restarts=1", "--health=off", *words, "-c", fail_once)
    assert task.returncode == 0
    assert task.stderr.count("without the Python hook") == task.stderr.count(WITHOUT) == 1
    assert "from JAX_NUM_PROCESSES and JAX_PROCESS_ID, and cluster_detection_method='deactivate'" in task.stderr


@pytest.mark.jax
@pytest.mark.parametrize(
    ("tasks", "processes"),
    [(2, 2), *(pytest.param(*each, marks=pytest.mark.rare) for each in [(2, 1), (1, 1), (1, 2)])],
)
def test_a_bare_initialize_joins_the_job_and_does_not_ask_slurm(tfsup, tasks, processes):
    job = tfsup.run(
        *(("local", "--num-workers", tasks) if tasks > 1 else ()),
        *(("--nproc-per-node", processes) if processes > 1 else ()),
        *("--export=jax", "--health=off", "--", "env", *SLURM.split(), JAX_PYTHON, "-c", SUM),
        timeout=150,
    )
    assert job.returncode == 0, job.report()
    ranks = range(tasks * processes)
    results = [line.split("result ")[1] for line in job.stdout.splitlines() if "result " in line]
    assert sorted(results) == [f"{rank} {sum(ranks)} all" for rank in ranks]
    assert (job.stdout + job.stderr).count(FILLS_IN) == 1
