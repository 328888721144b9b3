"""DistributedDataParallel, where rank 0 saves with torch.save. Usage: DIR"""

from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

import course
import torch_model

dist.init_process_group("gloo")
# Without this option DDP regroups the gradients after each start's first step, which changes how their sums round.
model = DistributedDataParallel(torch_model.build(), find_unused_parameters=True)
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

path, done = Path(course.DIRECTORY, "last.pt"), 0
if path.exists():
    state = torch.load(path)
    model.load_state_dict(state["model"])
    optimizer.load_state_dict(state["optimizer"])
    done = state["step"]
course.started(done)

for step in range(done + 1, course.STEPS + 1):
    # The batch and the dropout follow from the step, so no generator's state needs saving.
    torch.manual_seed(step * dist.get_world_size() + dist.get_rank())
    optimizer.zero_grad()
    torch_model.loss(model).backward()
    optimizer.step()
    course.stepped(step)
    if step % course.SAVE_EVERY == 0 and dist.get_rank() == 0:
        torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step}, path)
        course.saved(step)

course.finished(model.parameters())
dist.destroy_process_group()
