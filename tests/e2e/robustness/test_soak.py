"""Memory and descriptors over many restarts and commits. `make soak` runs this at full length."""

import contextlib
import itertools
import os
import re
import time
from pathlib import Path

import pytest

from harness.gang import Job
from harness.process import ROOT, Runner

RESTARTS = int(os.environ.get("SOAK_RESTARTS", 240))
# By then the timeline is full, and the allocator has settled.
WARM_UP = min(200, RESTARTS // 2)
SAMPLE_EVERY = max(40, RESTARTS // 12)
PAGE_KIB, MOST_GROWTH_KIB = 4, 1024
PROCESSES = ["tfsup", "tfsup-health", "tfsup-peers", "tfsup-store", "tfsup-watch"]

# The leader saves, and the tasks take turns to fail. At each sample they stay up, for a commit while they run.
ATTEMPT = f"""
n=$TFSUP_TASK_ATTEMPT
[ $n = 0 ] || {{ read -r saved <"$TFSUP_CHECKPOINT_DIR/step" && [ $saved = $((n - 1)) ]; }} || echo "stale state"
if [ $TFSUP_TASK_INDEX = 0 ]; then
    echo $n >"$TFSUP_CHECKPOINT_DIR/step"
    [ $((n % {SAMPLE_EVERY})) = 0 ] || {{ [ $((n % 2)) = 0 ] && exit 7; echo >turn; }}
elif [ $((n % 2)) = 1 ]; then
    read -r _ <turn; exit 7
fi
[ $((n % {SAMPLE_EVERY})) = 0 ] || exec sleep 600
"""


def usage(pid):
    """Anonymous memory in KiB, and open descriptors."""
    memory = re.search(r"(?m)^Anonymous: +(\d+)", Path(f"/proc/{pid}/smaps_rollup").read_text())[1]
    return int(memory), len(os.listdir(f"/proc/{pid}/fd"))


def sample(job):
    """The least of several readings, since a helper may be in the middle of a request."""
    readings = {}
    for name in job.names:
        assert [job.get(name, path)[0] for path in ("/status", "/metrics", "/")] == [200] * 3
        for _ in range(5):
            for pid in job[name].family():
                with contextlib.suppress(FileNotFoundError, ProcessLookupError, TypeError):
                    process = Path(f"/proc/{pid}/comm").read_text().strip()
                    if process in PROCESSES:
                        readings.setdefault((name, process), []).append(usage(pid))
            time.sleep(0.03)
    return {key: tuple(map(min, zip(*values, strict=True))) for key, values in readings.items()}


@pytest.mark.timeout(180 + RESTARTS)
@pytest.mark.soak
@pytest.mark.static
def test_memory_and_descriptors_stay_flat(tmp_path, workdir, bucket):
    os.mkfifo(workdir / "turn")
    options = [f"--max-restarts={RESTARTS}", "--checkpoint-dir={name}", f"--checkpoint-url={bucket.url()}"]
    options += ["--sync-interval=1s", "--hang-timeout=10m", "--peer-timeout=2m"]
    env = {**bucket.env, "TFSUP_TOKEN": "the-secret-of-this-soak", "AT_START": ATTEMPT}
    samples = {}
    with Runner(tmp_path, workdir, [ROOT / "build/soak/tfsup"]) as runner:
        job = Job(runner, workdir, *options, env=env).start_all()
        for attempt in range(0, RESTARTS + 1, SAMPLE_EVERY):
            job["worker-0"].wait_for_log(f"committed generation {attempt + 1}:", timeout=300)
            job.wait_for_attempt(attempt)
            if attempt >= WARM_UP:
                samples[attempt] = sample(job)
            if attempt < RESTARTS:
                job.tell("worker-1", "exit 7")
        job.finish()
        assert set(job.codes().values()) == {0}
        assert f"{RESTARTS + 1} attempts" in job.last_line("worker-0")
        assert not any("stale state" in job[name].stdout for name in job.names)

    series = {(name, process): [] for name in job.names for process in PROCESSES}
    for key, values in series.items():
        values += [each[key] for each in samples.values()]
        print(*key, "(KiB, descriptors):", *values)
    for key, values in series.items():
        memory, descriptors = zip(*values, strict=True)
        half = len(values) // 2
        assert min(descriptors[half:]) <= max(descriptors[:half]), key
        # A leak grows all the time. A busy moment may raise the heap once.
        growth = sorted(later - earlier for earlier, later in itertools.pairwise(memory))
        assert growth[len(growth) // 4] <= PAGE_KIB and sum(growth) <= MOST_GROWTH_KIB, key
