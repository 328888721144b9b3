"""Real TensorFlow under tfsup, as local processes."""

import signal
import time

import pytest

from harness.process import BINARY, ROOT, free_port
from harness.trainers import EXAMPLES, PYTHON, TRAINER_ENV, final_weights, first_step, last_saved_step

pytestmark = [pytest.mark.tensorflow, pytest.mark.timeout(900)]

DEADLINE = 300


def test_demo_resumes_to_the_weights_of_an_unbroken_run(programs, workdir):
    demo = programs.run(PYTHON, ROOT / "images/tensorflow/demo.py", BINARY, workdir, timeout=800)
    assert demo.returncode == 0
    resumed, unbroken = ((workdir / run / "job.log").read_text() for run in ("resumed", "unbroken"))
    assert first_step(resumed) > first_step(unbroken) == 0
    assert final_weights(resumed) == final_weights(unbroken)


def test_keras_fit_swallows_sigterm_is_killed_in_time_to_upload_and_resumes(tfsup, bucket, workdir):
    steps, stop_timeout = 300, 2

    def start(disk, pause):
        ports = [free_port(), free_port()]
        return [
            tfsup.start(
                *("--workers", ",".join(f"127.0.0.1:{each}" for each in ports), "--index", index, "--port", port),
                *("--checkpoint-dir", workdir / f"{disk}-{index}", "--checkpoint-url", bucket.url()),
                *("--health", "off", "--grace", "30s", "--stop-timeout", stop_timeout),
                *("--", PYTHON, EXAMPLES / "keras_fit.py", "%checkpoint_path%", "--steps", steps, "--pause", pause),
                env=bucket.env | TRAINER_ENV,
                pid1=True,
            )
            for index, port in enumerate(ports)
        ]

    workers = start("first", pause=0.1)
    workers[0].wait_for_log("saved step 50", DEADLINE)
    stopped_at = time.monotonic()
    for worker in workers:
        worker.signal(signal.SIGTERM)
    assert workers[0].wait() != 0
    assert time.monotonic() - stopped_at >= stop_timeout, "TensorFlow was expected to outlive SIGTERM"
    assert workers[1].wait() != 0
    assert 128 + signal.SIGKILL in [worker.returncode for worker in workers]
    assert bucket.keys("job/commits/")
    saved = last_saved_step(workers[0].stdout)

    workers = start("second", pause=0)
    assert [worker.wait(DEADLINE) for worker in workers] == [0, 0]
    (resumed_at,) = {first_step(worker.stdout) for worker in workers}
    assert saved <= resumed_at < steps
    assert last_saved_step(workers[0].stdout) == steps
    assert final_weights(workers[0].stdout) == final_weights(workers[1].stdout)
