"""Orbax's saves from two processes on one disk. Each has a folder, with another number of data files in each save."""

import json

SAVER = """
import os, sys, time
for step, count in enumerate([2, 1, 3, 1], 1):
    folder = f"ckpt/{step}.orbax-checkpoint-tmp"
    names = []
    for process, files in (("default/ocdbt.process_0", 4), ("default/ocdbt.process_1", count)):
        os.makedirs(f"{folder}/{process}/d")
        names += [*(f"{process}/d/{os.urandom(16).hex()}" for _ in range(files)), f"{process}/manifest.ocdbt"]
    for name in [*names, "default/_METADATA", "default/manifest.ocdbt", "_CHECKPOINT_METADATA"]:
        time.sleep(0.01)
        with open(f"{folder}/{name}", "w") as file:
            file.write(str(step))
    os.rename(folder, f"ckpt/{step}")
    while not os.path.exists(f"store/commits/{step:010}.json"):
        time.sleep(0.02)
    time.sleep(0.5)
"""


def test_each_is_committed_whole(tfsup, workdir):
    options = "--checkpoint-dir=ckpt", "--checkpoint-url=store", "--sync-interval=100ms", "--checkpoint-keep=100"
    assert tfsup.run(*options, "--health=off", "/usr/bin/python3", "-c", SAVER).returncode == 0
    manifests = (json.loads(path.read_text()) for path in sorted(workdir.glob("store/commits/[0-9]*.json")))
    assert [len(manifest["files"]) for manifest in manifests] == [11, 21, 33, 43]
