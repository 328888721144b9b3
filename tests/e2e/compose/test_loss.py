"""A whole cluster vanishes with no warning, and only the store's volume is left."""

import pytest

from harness.compose import STEPS, docker
from harness.trainers import first_step, last_saved_step

pytestmark = [pytest.mark.docker, pytest.mark.tensorflow, pytest.mark.timeout(900)]


def test_job_resumes_from_a_commit_made_while_training_after_every_container_is_killed(compose, unbroken_weights):
    override = {"services": {"worker": {"environment": {"TFSUP_SYNC_INTERVAL": "1s"}}}}
    job = compose("srv", override, STEPS=STEPS, PAUSE=0.1)
    job.up()
    leader, _ = job.workers()
    leader.wait_for_log("committed generation")

    containers = job.containers()
    docker("kill", *(container.name for container in containers))
    assert [container.wait() for container in containers] == [137] * 4, "two workers, DNS and MinIO"
    saved = last_saved_step(leader.logs())
    assert saved < STEPS
    job.run("rm", "--force", "--volumes")
    assert job.containers() == []

    job.up(PAUSE=0)
    assert job.finish() == unbroken_weights
    (resumed_at,) = {first_step(worker.logs()) for worker in job.workers()}
    assert 0 < resumed_at < STEPS
