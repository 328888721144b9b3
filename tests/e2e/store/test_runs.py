"""Every option and command that takes a store's URL, on every back end."""

import hashlib
import json
import signal

from harness.store import THREE_PARTS
from harness.trees import read_tree, write_tree

TRAINER = b"""#!/bin/sh
step=$(($(cat "$TFSUP_CHECKPOINT_DIR/step") + 1))
printf $step > "$TFSUP_CHECKPOINT_DIR/step"
printf "model $step" > "$TFSUP_OUTPUT_DIR/saved model"
"""


def test_a_job_takes_its_code_and_state_from_the_store_and_leaves_its_results_there(tfsup, workdir, any_backend):
    url, env = any_backend.url, any_backend.env
    any_backend.write("code/train me.sh", TRAINER)
    write_tree(workdir / "seed", {"step": b"10", "sub/weights": b"weights"})
    assert tfsup.run("checkpoint", "push", "seed", url("base"), env=env).returncode == 0
    base = any_backend.keys("base/")

    for machine, step in [("first", b"11"), ("second", b"12")]:
        code = ["--code", url("code/train me.sh"), "--code-sha256", hashlib.sha256(TRAINER).hexdigest()]
        state = ["--checkpoint-dir", f"{machine}/ckpt", "--checkpoint-url", url("job"), "--restore-from", url("base")]
        output = ["--output-dir", f"{machine}/out", "--output-url", url("results")]
        assert tfsup.run("--health", "off", *code, *state, *output, "--", "sh", "train me.sh", env=env).returncode == 0
        assert read_tree(workdir / machine / "ckpt") == {"step": step, "sub/weights": b"weights"}
        assert any_backend.read("results/saved model") == b"model " + step
    assert (any_backend.keys("base/"), any_backend.unfinished()) == (base, [])


def test_a_stopped_trainers_last_save_is_committed(tfsup, workdir, backend):
    script = "trap 'printf last > ckpt/step; exit 143' TERM; echo training; while :; do sleep 0.05; done"
    options = ["--health", "off", "--grace", "60s", "--checkpoint-dir", "ckpt", "--checkpoint-url", backend.url()]
    task = tfsup.start(*options, "--", "sh", "-c", script, env=backend.env, pid1=True)
    task.wait_for_log("training\n")
    task.signal(signal.SIGTERM)
    assert task.wait() == 143
    assert tfsup.run("checkpoint", "pull", backend.url(), "back", env=backend.env).returncode == 0
    assert read_tree(workdir / "back") == {"step": b"last"}


def test_push_list_verify_and_pull(tfsup, workdir, any_backend):
    url = any_backend.url()

    def checkpoint(*words):
        return tfsup.run("checkpoint", *words, env=any_backend.env)

    states = [{"step": b"%d" % step, "a b/large": bytes(THREE_PARTS)} for step in (1, 2, 3)]
    write_tree(workdir / "ckpt", states[0])
    for state in states:
        write_tree(workdir / "ckpt", {"step": state["step"]})
        assert checkpoint("push", "ckpt", url, "--checkpoint-keep", "2").returncode == 0
    listed = json.loads(checkpoint("list", url, "--json").stdout)["generations"]
    assert [generation["generation"] for generation in listed] == [2, 3]
    assert len(any_backend.keys("job/data/")) == 3
    assert "verified generation 3: 2 files" in checkpoint("verify", url).stderr

    files = json.loads(any_backend.read("job/commits/0000000003.json"))["files"]
    (key,) = (file["key"] for file in files if file["key"].endswith("/step"))
    any_backend.write(f"job/{key}", b"4")
    verify = checkpoint("verify", url)
    assert (verify.returncode != 0, "damaged" in verify.stderr) == (True, True)
    assert checkpoint("pull", url, "back").returncode == 0
    assert read_tree(workdir / "back") == states[1]


def test_absent_code_is_named(tfsup, backend):
    task = tfsup.run("--health", "off", "--code", backend.url("code/train.sh"), "--", "true", env=backend.env)
    assert task.returncode != 0
    assert "train.sh" in task.stderr
    assert "does not exist" in task.stderr or "No such file" in task.stderr
