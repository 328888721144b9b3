"""A seed of the simulation replays as a timeline."""

import re

from harness.process import ROOT


def test_a_seed_always_gives_the_same_readable_timeline(programs):
    first, again, other = (programs.run(ROOT / "build/sim/sim", "--seed", seed).stdout for seed in (71, 71, 72))
    assert first == again != other
    times = [float(time) for time in re.findall(r"^ *(\d+\.\d{3})s [a-z]+-\d+ \w", first, re.MULTILINE)]
    assert len(times) > 5
    assert times == sorted(times)
