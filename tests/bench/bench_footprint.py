"""The memory of an idle leader with a gang and S3, and the size of the stripped binary, beside tini and torchrun."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from measure import BINARY, ENV, ROOT, Table, family, pss_and_rss
from rig import MIB, scratch_and_bucket, write_random

MOST_PSS_MIB, MOST_MB = 16, 12
TINI, TORCHRUN = "tini-static", ROOT / ".cache/torch/bin/torchrun"
TRAINER = ["sh", "-c", "echo up; exec sleep 600"]
WORKERS = "127.0.0.1:2222,127.0.0.1:2223,127.0.0.1:2224"


@contextlib.contextmanager
def running(*argv, env=None):
    quiet = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([*argv, *TRAINER], env={**ENV, **(env or {})}, **quiet) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)


def await_trainer(process):
    if not process.stdout.readline():
        raise SystemExit(f"{process.args[0]} did not start its command")


def memory(process):
    """The count of its processes without the trainer, and the sums of their PSS and RSS in MiB."""
    time.sleep(3)
    pids = [pid for pid in family(process.pid) if Path(f"/proc/{pid}/comm").read_text() != "sleep\n"]
    return len(pids), *pss_and_rss(pids)


def launcher(*argv):
    with running(*argv) as process:
        await_trainer(process)
        return memory(process)


def leader(home, bucket):
    """It runs its own copy of the binary, as on a machine of its own: shared pages would lower its PSS."""
    own = shutil.copy(BINARY, home / "tfsup")
    job = ["--workers", WORKERS, "--checkpoint-url", bucket.url(), "--sync-interval=1s"]
    env = {**bucket.env, "TFSUP_TOKEN": os.urandom(16).hex()}
    with contextlib.ExitStack() as stack:
        tasks = []
        for index, binary in enumerate([own, BINARY, BINARY]):
            task = [f"--index={index}", f"--health=:{8222 + index}", "--checkpoint-dir", home / f"task-{index}"]
            tasks.append(stack.enter_context(running(binary, *job, *task, "--", env=env)))
        await_trainer(tasks[0])
        write_random(home / "weights", 256 * MIB)
        (home / "weights").rename(home / "task-0/weights")
        deadline = time.monotonic() + 120
        while not bucket.keys("job/commits/"):
            if time.monotonic() > deadline:
                raise SystemExit("the leader made no commit")
            time.sleep(0.5)
        subprocess.run([BINARY, "health"], env=ENV, check=True, stdout=subprocess.DEVNULL)
        return memory(tasks[0])


def idle_memory(home, bucket):
    table = Table("Idle memory", "Launcher", "Processes", "PSS", "RSS")

    def add(name, processes, pss, rss, most=None):
        verdict = {"target": f"at most {most} MiB PSS", "met": pss <= most} if most else {}
        table.add(name, processes, f"{pss:.1f} MiB", f"{rss:.1f} MiB", **verdict)

    add(TINI, *launcher(TINI, "-s", "--"))
    add("tfsup with no options", *launcher(shutil.copy(BINARY, home / "plain"), "--"))
    add("tfsup's leader, with gang and S3", *leader(home, bucket), most=MOST_PSS_MIB)
    add("torchrun", *launcher(TORCHRUN, "--nnodes=1", "--master-addr=127.0.0.1", "--no-python"))
    return table


def size(home, _):
    table = Table("Stripped size", "Binary", "Size")
    for binary in shutil.which(TINI), BINARY:
        subprocess.run(["strip", "-o", home / "stripped", binary], check=True)
        megabytes = (home / "stripped").stat().st_size / 1e6
        verdict = {"target": f"at most {MOST_MB} MB", "met": megabytes <= MOST_MB} if binary == BINARY else {}
        table.add(Path(binary).name, f"{megabytes:.2f} MB", **verdict)
    return table


def main():
    met = True
    with scratch_and_bucket() as (home, bucket):
        for benchmark in (size, idle_memory):
            table = benchmark(home, bucket)
            table.print()
            met &= table.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
