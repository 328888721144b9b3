"""What the benchmarks share: timing side by side, and a table that holds figures against their targets."""

import json
import os
import platform
import random
import re
import resource
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
from collections import namedtuple
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BINARY = ROOT / "build/tfsup"
ENV = {
    "PATH": "/usr/sbin:/usr/bin:/sbin:/bin",
    "HOME": "/root",
    # No client may ask a cloud's metadata address.
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
    "GCE_METADATA_HOST": "127.0.0.1:9",
    "AZURE_POD_IDENTITY_AUTHORITY_HOST": "http://127.0.0.1:9",
}
URGENT = ["chrt", "--fifo", "1"]  # or a busy machine's queue for a core is what gets measured

sys.path.append(str(ROOT / "tests/e2e"))  # for the harness

Cost = namedtuple("Cost", "wall cpu rss")


def interleave(contenders, rounds):
    """Each contender's median. A contender is a function that returns a list of samples.

    All take turns in a shuffled order, so that a change in the machine's load falls on all alike.
    """
    samples = {name: [] for name in contenders}
    shuffler = random.Random(0)
    for _ in range(rounds):
        for name in shuffler.sample(list(contenders), len(contenders)):
            samples[name] += contenders[name]()
    return {name: statistics.median(values) for name, values in samples.items()}


def command(argv, runs=1, warmup=0, env=None):
    """A contender that gives the seconds from spawn to exit. hyperfine times it, since Python's own spawn is slow."""

    def sample():
        with tempfile.NamedTemporaryFile() as report:
            options = ["--shell=none", "--style=none", f"--runs={runs}", f"--warmup={warmup}"]
            line = shlex.join(map(str, argv))
            timer = [*URGENT, "hyperfine", *options, f"--export-json={report.name}", line]
            result = subprocess.run(timer, env={**ENV, **(env or {})}, capture_output=True, text=True)
            if result.returncode != 0:
                raise SystemExit(f"{line}: {result.stderr}")
            return json.load(report)["results"][0]["times"]

    return sample


def cost_of(argv, env=None):
    """Seconds, and the peak RSS of its largest process in MiB.

    GNU time is the parent, since a child of Python would inherit Python's peak RSS. Its own times are too coarse.
    """

    def children_cpu():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    with tempfile.NamedTemporaryFile() as report:
        timed = ["time", "-o", report.name, "-f", "%M", *argv]
        began, cpu = time.monotonic(), children_cpu()
        result = subprocess.run(timed, env={**ENV, **(env or {})}, capture_output=True)
        if result.returncode != 0:
            raise SystemExit(f"{str(argv)[:1000]}: {result.stderr.decode()}")
        return Cost(time.monotonic() - began, children_cpu() - cpu, int(report.read()) / 1024)


def children(pid):
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    return [int(child) for listed in lists for child in listed.read_text().split()]


def family(pid):
    return [pid, *(each for child in children(pid) for each in family(child))]


def pss_and_rss(pids):
    """Their sums, in MiB."""
    text = "".join(Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return [sum(map(int, re.findall(rf"^{kind}:\s+(\d+)", text, re.M))) / 1024 for kind in ("Pss", "Rss")]


class Table:
    """Prints Markdown. `met` tells whether every row kept to its target."""

    def __init__(self, title, *columns):
        self._title, self._rows = title, [[*columns, "Target"]]
        self.met = True

    def add(self, *cells, target="", met=True):
        self.met &= met
        self._rows.append([*map(str, cells), f"{target}: {'met' if met else 'MISSED'}" if target else ""])

    def print(self):
        widths = [max(map(len, column)) for column in zip(*self._rows, strict=True)]
        print(f"\n{self._title} ({os.cpu_count()} cores, {platform.machine()}, load {os.getloadavg()[0]:.1f})\n")
        for row in [self._rows[0], ["-" * width for width in widths], *self._rows[1:]]:
            print("|", " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)), "|", flush=True)
