"""What the small trainers share. Each follows its framework's tutorial, and takes its directory as argument.

They print where they start, each save that has ended, and a digest of their last weights. With PAUSE_AFTER=N they
wait to be killed once they have taken N steps.
"""

import hashlib
import os
import sys
import time
from collections.abc import Iterable
from typing import Any

DIRECTORY = sys.argv[1]
RANK = int(os.environ.get("RANK") or os.environ["JAX_PROCESS_ID"])
STEPS = 16
SAVE_EVERY = 4

_first_step = 0


def say(*words: object) -> None:
    sys.stdout.write(" ".join(map(str, words)) + "\n")
    sys.stdout.flush()


def started(step: int) -> None:
    global _first_step
    _first_step = step
    say("from step", step)


def stepped(step: int) -> None:
    if os.environ.get("PAUSE_AFTER") == str(step - _first_step):
        say("paused")
        time.sleep(3600)


def saved(step: int) -> None:
    say("saved step", step)


def finished(tensors: Iterable[Any]) -> None:
    say("weights", hashlib.sha256(repr([tensor.tolist() for tensor in tensors]).encode()).hexdigest())
