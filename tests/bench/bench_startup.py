"""What tfsup costs as an init: the time to run /bin/true and to start Python, and wake-ups while the trainer runs."""

import contextlib
import os
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from measure import BINARY, ENV, Table, children, command, interleave

ROUNDS, RUNS = 100, 10
IDLE_SECONDS = 10
TINI = "tini-static"

# Name, the words before the command, and the most that it may take as a multiple of tini's time.
INITS = [
    (TINI, [TINI, "-s"], None),
    ("tfsup", [BINARY], 2.0),
    ("tfsup --health off", [BINARY, "--health", "off"], None),
    ("tfsup --health off --seccomp off", [BINARY, "--health", "off", "--seccomp", "off"], None),
    ("tfsup --user nobody", [BINARY, "--user", "nobody"], None),
]


def page_faults(init):
    """With those of /bin/true. A busy machine does not change them."""
    timed = ["time", "-f", "%R", *init, "--", "/bin/true"]
    counts = [subprocess.run(timed, env=ENV, check=True, capture_output=True).stderr.split()[-1] for _ in range(11)]
    return statistics.median(map(int, counts))


def start_up():
    contenders = {name: command([*init, "--", "/bin/true"], RUNS, warmup=2) for name, init, _ in INITS}
    medians = interleave(contenders, ROUNDS)
    table = Table(f"Running /bin/true, {ROUNDS * RUNS} runs each", "Init", "Median", "Against tini", "Page faults")
    for name, init, most in INITS:
        ratio = medians[name] / medians[TINI]
        verdict = {"target": f"at most {most}x", "met": ratio <= most} if most else {}
        table.add(name, f"{medians[name] * 1000:.2f} ms", f"{ratio:.2f}x", page_faults(init), **verdict)
    return table


def python_start():
    """Times Python with the folder that a real worker was given, while that worker runs."""
    with tempfile.TemporaryDirectory() as folder:
        job = ["--num-workers=1", "--num-ps=1", "--health=off", "--log-level=error", "--ps-cmd=sleep 600"]
        argv = [BINARY, "local", *job, "--worker-cmd=echo $PYTHONPATH; sleep 600"]
        with subprocess.Popen(argv, env=ENV, cwd=folder, stdout=subprocess.PIPE, text=True) as local:
            try:
                hook = local.stdout.readline().split()[-1]
                if not Path(hook, "sitecustomize.py").exists():
                    raise SystemExit("the worker got no hook")
                ways = {"Without": {}, "With": {"PYTHONPATH": hook}}
                python = ["/usr/bin/python3", "-c", "pass"]
                medians = interleave({way: command(python, RUNS, 2, env) for way, env in ways.items()}, 20)
            finally:
                local.terminate()
    added = (medians["With"] - medians["Without"]) * 1000
    table = Table(f"python3 -c pass, {20 * RUNS} runs each", "The Python hook", "Median")
    for way, median in medians.items():
        table.add(way, f"{median * 1000:.2f} ms")
    table.add("Added", f"{added:.2f} ms", target="at most 5 ms", met=added <= 5)
    return table


def switches(pid):
    """Every wake-up ends in a context switch."""
    return sum(map(int, re.findall(r"ctxt_switches:\s(\d+)", Path(f"/proc/{pid}/status").read_text())))


@contextlib.contextmanager
def idle_init(*init, probe=None):
    """Starts it as PID 1 over a sleeping trainer, and runs `probe`. Gives its id and those of its helpers."""
    trainer = ["sh", "-c", "echo up; exec sleep 600"]
    argv = ["unshare", "--pid", "--mount-proc", "--kill-child", *init, "--", *trainer]
    with subprocess.Popen(argv, env=ENV, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as outer:
        if not outer.stdout.readline():
            raise SystemExit(f"{init[0]} did not start its command")
        (pid,) = children(outer.pid)
        try:
            if probe:
                subprocess.run(probe, env=ENV, check=True, stdout=subprocess.DEVNULL)
            time.sleep(2)  # lets the start-up's last steps pass
            yield pid, [child for child in children(pid) if Path(f"/proc/{child}/comm").read_text() != "sleep\n"]
        finally:
            os.kill(pid, signal.SIGTERM)


def idle():
    with (
        idle_init(TINI) as (tini, _),
        idle_init(BINARY, "--log-level=warn", probe=[BINARY, "health"]) as (tfsup, helpers),
    ):
        before = {pid: switches(pid) for pid in [tini, tfsup, *helpers]}
        time.sleep(IDLE_SECONDS)
        woken = {pid: switches(pid) - count for pid, count in before.items()}
    table = Table(f"Idle for {IDLE_SECONDS} s", "Process", "Wake-ups")
    table.add(f"{TINI} as PID 1", woken[tini])
    table.add("tfsup as PID 1", woken[tfsup], target="none", met=woken[tfsup] == 0)
    table.add(f"tfsup's helpers ({len(helpers)})", sum(woken[pid] for pid in helpers))
    return table


def main():
    met = True
    for benchmark in (start_up, python_start, idle):
        table = benchmark()
        table.print()
        met &= table.met
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
