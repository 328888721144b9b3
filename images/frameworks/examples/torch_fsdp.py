"""FSDP with torch.distributed.checkpoint. Usage: DIR [async]"""

import sys
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.checkpoint.stateful import Stateful
from torch.distributed.fsdp import fully_shard

import course
import torch_model


class AppState(Stateful):
    def state_dict(self) -> dict[str, Any]:
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optim": moments, f"rng-{course.RANK}": torch.get_rng_state()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        set_state_dict(model, optimizer, model_state_dict=state["model"], optim_state_dict=state["optim"])
        torch.set_rng_state(state[f"rng-{course.RANK}"])


dist.init_process_group("gloo")
# A save in the background must not share a group with the training.
savers = dist.new_group(backend="gloo")
model = fully_shard(torch_model.build())
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

done = max((int(path.name.removeprefix("step-")) for path in Path(course.DIRECTORY).glob("step-*")), default=0)
if done:
    dcp.load({"app": AppState()}, checkpoint_id=f"{course.DIRECTORY}/step-{done}")
course.started(done)

pending = None
for step in range(done + 1, course.STEPS + 1):
    optimizer.zero_grad()
    torch_model.loss(model).backward()
    optimizer.step()
    course.stepped(step)
    if step % course.SAVE_EVERY:
        continue
    folder = f"{course.DIRECTORY}/step-{step}"
    if sys.argv[2:] == ["async"]:
        if pending:
            pending.result()
            course.saved(step - course.SAVE_EVERY)
        pending = dcp.async_save({"app": AppState()}, checkpoint_id=folder, process_group=savers)
    else:
        dcp.save({"app": AppState()}, checkpoint_id=folder)
        course.saved(step)
if pending:
    pending.result()
    course.saved(course.STEPS)

course.finished(parameter.full_tensor() for parameter in model.parameters())
dist.destroy_process_group()
