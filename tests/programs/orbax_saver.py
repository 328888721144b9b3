"""One of two JAX processes that save with Orbax. Usage: KIND DIR

The kinds `every-host` and `each-its-own`, in which both are primary hosts, only make their manager.
"""

import os
import sys

import jax
import numpy
import orbax.checkpoint as ocp

kind, directory = sys.argv[1:]
jax.distributed.initialize("{MASTER_ADDR}:{MASTER_PORT}".format(**os.environ), 2, int(os.environ["RANK"]))
everywhere = jax.NamedSharding(jax.sharding.Mesh(numpy.array(jax.devices()), "hosts"), jax.P())
state = {"weights": jax.jit(lambda: jax.numpy.ones(4), out_shardings=everywhere)()}

if kind == "manager":
    with ocp.CheckpointManager(directory) as manager:
        print("made", flush=True)
        manager.save(1, args=ocp.args.StandardSave(state))
elif kind == "checkpointer":
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(f"{directory}/1", state)
else:
    every_host = ocp.options.MultiprocessingOptions(primary_host=None if kind == "every-host" else jax.process_index())
    handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=every_host)
    options = ocp.CheckpointManagerOptions(multiprocessing_options=every_host)
    ocp.CheckpointManager(directory, options=options, item_handlers=handler).close()
