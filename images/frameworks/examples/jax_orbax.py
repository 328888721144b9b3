"""JAX with Orbax, where each machine has its own disk. Usage: DIR"""

import os
import sys
import zlib
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp
from jax.experimental import multihost_utils

import course

jax.distributed.initialize()  # --export jax fills in the rest
mesh = jax.sharding.Mesh(np.array(jax.devices()), "devices")
shardings = {"weights": jax.NamedSharding(mesh, jax.P()), "keys": jax.NamedSharding(mesh, jax.P("devices"))}


def first_state() -> dict[str, Any]:
    return {"weights": jax.numpy.zeros((4, 2)), "keys": jax.random.split(jax.random.PRNGKey(0), jax.device_count())}


def next_state(state: dict[str, Any]) -> dict[str, Any]:
    keys = jax.vmap(jax.random.split)(state["keys"])
    x = jax.vmap(lambda key: jax.random.normal(key, (8, 4)))(keys[:, 0])
    gradient = jax.grad(lambda weights: ((x @ weights - x[..., :2]) ** 2).mean())(state["weights"])
    return {"weights": state["weights"] - 0.1 * gradient, "keys": keys[:, 1]}


state = jax.jit(first_state, out_shardings=shardings)()
train_step = jax.jit(next_state, out_shardings=shardings)

# On each disk the first process makes and renames the folders, and every process writes all that it holds.
info = os.stat(course.DIRECTORY)
disk = zlib.crc32(f"{os.uname().nodename} {info.st_dev} {info.st_ino}".encode())
primary = multihost_utils.process_allgather(np.uint32(disk)).tolist().index(disk)
per_disk = ocp.options.MultiprocessingOptions(primary_host=primary)
arrays = ocp.type_handlers.ArrayHandler(primary_host=primary, replica_id=None, use_replica_parallel=False)
registry = ocp.type_handlers.create_type_handler_registry((jax.Array, arrays))
handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=per_disk, type_handler_registry=registry)
options = ocp.CheckpointManagerOptions(
    save_interval_steps=course.SAVE_EVERY,
    max_to_keep=2,
    multiprocessing_options=per_disk,
    # Else the writers would start as soon as any one disk has its folder.
    async_options=ocp.AsyncOptions(create_directories_asynchronously=False),
)

with ocp.CheckpointManager(course.DIRECTORY, options=options, item_handlers=handler) as manager:
    done = manager.latest_step() or 0
    if done:
        targets = ocp.checkpoint_utils.construct_restore_args(state)
        state = manager.restore(done, args=ocp.args.PyTreeRestore(state, restore_args=targets))
    course.started(done)

    for step in range(done + 1, course.STEPS + 1):
        state = jax.block_until_ready(train_step(state))
        course.stepped(step)
        manager.save(step, args=ocp.args.PyTreeSave(state))  # in the background; after a SIGTERM also out of turn
        if manager.reached_preemption(step):
            sys.exit(42)  # leaving the block waits for the save

course.finished([np.asarray(state["weights"])])
