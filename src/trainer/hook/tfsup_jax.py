"""Gives jax.distributed.initialize the job that --export jax describes. JAX has no variable for its size or a rank."""

from __future__ import annotations

import contextlib
import functools
import inspect
import os
from typing import Any

from tfsup_say import say_once


def _complete(given: dict[str, Any]) -> None:
    """Leaves the arguments alone in a task that is no process of the job, such as the evaluator: that is a KeyError."""
    if given.get("cluster_detection_method") not in (None, "deactivate"):
        return
    ours = {
        "coordinator_address": os.environ["JAX_COORDINATOR_ADDRESS"],
        "num_processes": int(os.environ["JAX_NUM_PROCESSES"]),
        "process_id": int(os.environ["JAX_PROCESS_ID"]),
        # An empty list stands for all devices, as None does. But with any None, JAX would ask Slurm, Open MPI or
        # Kubernetes, which know of tasks and not of their processes, and keep each task to the first of its GPUs.
        "local_device_ids": [int(each) for each in os.environ.get("JAX_LOCAL_DEVICE_IDS", "").split(",") if each],
    }
    missing = {name: value for name, value in ours.items() if given.get(name) is None}
    given.update(missing)
    if missing and given["process_id"] == 0:
        job = "{num_processes}, with the coordinator at {coordinator_address}".format(**given)
        say_once("jax", f"--export jax fills in jax.distributed.initialize(): this is process 0 of {job}")


def install(distributed: Any) -> None:
    original = distributed.initialize
    signature = inspect.signature(original)

    @functools.wraps(original)
    def initialize(*args: Any, **kwargs: Any) -> Any:
        with contextlib.suppress(KeyError, TypeError, ValueError):  # JAX says what is wrong or missing
            call = signature.bind(*args, **kwargs)
            _complete(call.arguments)
            args, kwargs = call.args, call.kwargs
        return original(*args, **kwargs)

    distributed.initialize = initialize
