"""Jobs of two tasks, each on its own disk, that run the trainers that follow a framework's tutorial."""

import re
import shutil

from harness.disks import start_on_own_disks
from harness.process import CACHE, ROOT

SLOW = 240
SHIPPED = ROOT / "images/frameworks/examples"
# The part of the cache that has the framework, the script, and its arguments after the directory.
# A bare name is a script of tests/programs/tutorials.
TUTORIALS = {
    "accelerate": ("torch", "with_accelerate.py"),
    "dcp": ("torch", SHIPPED / "torch_fsdp.py"),
    "dcp-async": ("torch", SHIPPED / "torch_fsdp.py", "async"),
    "deepspeed": ("deepspeed", "with_deepspeed.py"),
    "hugging-face": ("torch", SHIPPED / "hugging_face.py"),
    "keras-backup": ("venv", "with_keras_backup.py"),
    "lightning": ("torch", SHIPPED / "torch_lightning.py"),
    "orbax": ("jax", "with_orbax.py"),
    "plain-keras": ("venv", "plain_keras.py"),
    "plain-torch": ("torch", "plain_torch.py"),
    "tf-chief": ("venv", "with_tf_data.py", "chief"),
    "tf-data": ("venv", "with_tf_data.py"),
}
ENV = {
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_OFFLINE": "1",
    "OMP_NUM_THREADS": "1",
    "PYTHONPATH": SHIPPED,
    "TF_CPP_MIN_LOG_LEVEL": "2",
}


def wipe_disks(workdir):
    for disk in workdir.glob("disk-*"):
        shutil.rmtree(disk)


def start_tutorial(tfsup, workdir, name, *options, under="", env=None):
    """`under` is shell text that goes before the trainer's command."""
    part, script, *arguments = TUTORIALS[name]
    return start_on_own_disks(
        *(tfsup, workdir, 2, "--export=torch", *options, "--", "sh", "-c", f'exec {under} "$@"', "sh"),
        *(CACHE / part / "bin/python", ROOT / "tests/programs/tutorials" / script, workdir / "ckpt", *arguments),
        env={**ENV, "HOME": workdir, **(env or {})},
    )


def finish_tutorial(tasks):
    """Returns the step that the job started from, and each task's last weights."""
    assert [task.wait(SLOW) for task in tasks] == [0, 0], "\n".join(task.report() for task in tasks)
    (step,) = {int(re.search(r"^from step (\d+)$", task.stdout, re.MULTILINE)[1]) for task in tasks}
    return step, [re.search(r"^weights (\w+)$", task.stdout, re.MULTILINE)[1] for task in tasks]
