"""TensorFlow's PreemptionCheckpointHandler in a gang, under Compose."""

import re

import pytest

from harness.trainers import first_step

pytestmark = [pytest.mark.docker, pytest.mark.tensorflow, pytest.mark.timeout(900)]


def test_it_saves_the_current_step_when_one_task_is_told_to_stop(compose):
    service = {
        "command": ["python", "preemptible.py", "%checkpoint_path%", "--steps=${STEPS}", "--pause=0.02"],
        "environment": {"TFSUP_GRACE": "4m", "TFSUP_STOP_TIMEOUT": "3m"},
    }
    job = compose("env-list", {"services": {"worker-0": service, "worker-1": service}}, STEPS=10**6, MAX_RESTARTS=0)
    job.up()
    leader, other = job.workers()
    leader.wait_for_log("saved step 100")
    other.kill("TERM")
    for task in (leader, other):
        assert task.wait() == 42
        assert "worker-1 was told to stop" in task.logs().splitlines()[-1]
    stopped_at = int(re.search(r"saved step (\d+) before stopping", leader.logs())[1])
    assert stopped_at > 100

    # On empty disks, so this step can only come from the store.
    job.replace("worker-0", "worker-1", STEPS=stopped_at + 20)
    job.finish()
    assert [first_step(task.logs()) for task in job.workers()] == [stopped_at, stopped_at]
