"""The README's job, compose/srv, on Docker Engine."""

import pytest

from harness.compose import STEPS
from harness.trainers import first_step, last_saved_step

pytestmark = [pytest.mark.docker, pytest.mark.timeout(900)]

TRAINER_UID = 1000


@pytest.mark.tensorflow
def test_srv_job_resumes_on_empty_disks_to_the_weights_of_the_unbroken_env_list_job(compose, unbroken_weights):
    job = compose("srv", STEPS=STEPS, PAUSE=0.25)
    job.up()
    leader, _ = job.workers()
    leader.wait_for_log("saved step 50")
    for index, worker in enumerate(job.workers()):
        worker.wait_healthy()
        assert worker.status().items() >= {"state": "running", "role": "worker", "index": index}.items()
        assert [uid for command, uid in worker.uids() if command.startswith("python custom_loop")] == [TRAINER_UID]

    job.run("stop", "worker")
    saved = last_saved_step(leader.logs())
    assert saved < STEPS
    assert job.commits()
    for worker in job.workers():
        assert worker.wait() != 0, "a stopped job must not look finished"
        # Restarts are allowed, but tfsup ended by itself: Docker's SIGKILL would have left no last line.
        assert "was told to stop" in worker.logs().splitlines()[-1]
        assert worker.logs().count("starting at step") == 1

    job.run("rm", "--force", "--volumes", "worker")
    job.up(PAUSE=0)
    assert job.finish() == unbroken_weights
    (resumed_at,) = {first_step(worker.logs()) for worker in job.workers()}
    assert saved <= resumed_at < STEPS
