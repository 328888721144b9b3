"""Each fuzz target gets its seeds and past findings, and then explores for a moment. See docs/testing.md."""

import re
import sys

import pytest

from harness.process import ROOT

TARGETS = sorted(path.stem.removeprefix("fuzz_") for path in (ROOT / "tests/fuzz").glob("fuzz_*.c"))


@pytest.mark.parametrize("target", TARGETS)
def test_a_short_run_finds_nothing(programs, workdir, target):
    command = [sys.executable, "-B", ROOT / "tests/fuzz/run.py", "--seed=1", "--seconds=2"]
    run = programs.start(*command, ROOT / "build/instrumented/fuzz", workdir, target)
    assert run.wait(170) == 0
    executions, edges = re.search(r"([\d,]+) executions, (\d+) edges", run.stdout).groups()
    assert int(executions.replace(",", "")) > 200
    assert int(edges) > 100
