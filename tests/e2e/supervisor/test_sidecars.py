"""--sidecar and --tensorboard."""

import os
import re
import signal
from pathlib import Path

import pytest

from harness.process import BASE_ENV, wait_until
from harness.puppet import LISTEN, STORE, committed, descendants, find, hide_proc, is_active, proc_status, state

IDLE = "echo side is up; exec sleep 600"
# It ignores SIGTERM, and has an orphan in a session of its own that does so too.
STUBBORN = "trap '' TERM; (setsid sh -c 'echo side is up; exec sleep 600' &); exec sleep 600"
UNTIL_FINISH = ("--", "sh", "-c", "until [ -e finish ]; do sleep 0.05; done")


def environment(pid):
    return dict(entry.split("=", 1) for entry in Path(f"/proc/{pid}/environ").read_text().split("\0") if entry)


def test_a_sidecar_is_like_the_trainer_and_holds_nothing_of_ours(tfsup, workdir):
    reader, writer = os.pipe()
    task = tfsup.start(
        *("--user", "1234:4321", "--keep-caps", "IPC_LOCK", "--checkpoint-dir", "it's $(id)", *STORE[2:]),
        *("--sidecar", "echo side of %role% has %checkpoint_path%; exec sleep 600", "--", "tail", "-f", "/dev/null"),
        env={"TFSUP_TOKEN": "secret"},
        stdin=reader,
        pass_fds=[writer],
    )
    os.close(reader), os.close(writer)
    task.wait_for_log(f"side of worker has {workdir}/it's $(id)\n")
    side, trainer = find(task, "sleep"), find(task, "tail")
    # An exec changes the name first, and the credentials and the environment later.
    wait_until(lambda: environment(side) and environment(trainer), what="both to be loaded")

    fields = ("Uid", "Gid", "Groups", "CapEff", "CapBnd", "NoNewPrivs", "Seccomp_filters", "SigBlk", "SigIgn")
    assert [proc_status(side)[name] for name in fields] == [proc_status(trainer)[name] for name in fields]
    assert proc_status(side)["Uid"].split()[0] == "1234"
    assert dict(environment(trainer).items() - environment(side).items()).keys() == {"TFSUP_STEP_FILE", "PYTHONPATH"}
    assert "secret" not in environment(side).values()
    assert Path(f"/proc/{side}/cwd").resolve() == workdir
    wait_until(lambda: sorted(os.listdir(f"/proc/{side}/fd")) == ["0", "1", "2"], what="only standard descriptors")
    assert os.readlink(f"/proc/{side}/fd/0") == "/dev/null"


def test_a_failing_sidecar_is_restarted_ever_more_slowly_and_does_not_decide(tfsup, workdir):
    task = tfsup.start("--sidecar", "sleep 600 & exit 9", *UNTIL_FINISH)
    task.wait_for_log("again in 2s")
    assert re.findall(r"the sidecar exited 9; starting it again in (\w+)", task.stderr)[:2] == ["1s", "2s"]
    (workdir / "finish").touch()
    assert (task.wait(), task.family()) == (0, [])


@pytest.mark.parametrize("nested", [False, True], ids=["pid 1", "nested"])
@pytest.mark.parametrize("prepare", [None, hide_proc], ids=["proc", "no proc"])
def test_a_sidecar_is_no_leftover_of_the_trainer(puppet, workdir, nested, prepare):
    side = "trap '' TERM; (sh -c 'echo side is up; exec sleep 600' &); exec sleep 600"
    script = "say ready gate finish write ckpt/weights saved"
    task = puppet(script, *STORE, "--grace", "1h", "--sidecar", side, nested=nested, preexec_fn=prepare)
    task.wait_for_log("side is up")
    (workdir / "finish").touch()
    assert (task.wait(), committed(workdir)) == (0, {"weights": "saved"})
    assert "more of its processes" not in task.stderr


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 143), (signal.SIGKILL, -9)])
def test_no_process_of_a_sidecar_outlives_tfsup(tfsup, number, code):
    task = tfsup.start("--grace", "1h", "--sidecar", STUBBORN, "--", "sleep", "600")
    task.wait_for_log("side is up")
    task.signal(number)
    assert task.wait() == code
    if number == signal.SIGKILL:
        wait_until(lambda: not task.family(), what="the sidecar to end")
    assert task.family() == []


def test_a_sidecar_serves_until_the_trainer_has_saved_and_ends_before_the_commit(puppet, workdir):
    side = "trap 'echo bye >ckpt/side; exit' TERM; echo side is up; sleep 600 & wait"
    task = puppet(LISTEN + " write ckpt/weights saved", *STORE, "--grace", "1h", "--sidecar", side)
    task.wait_for_log("side is up")
    sleeper = find(task, "sleep")
    task.signal(signal.SIGTERM)
    task.wait_for_log("trainer got 15")
    assert is_active(sleeper)
    (workdir / "finish").touch()
    assert (task.wait(), committed(workdir)) == (143, {"weights": "saved", "side": "bye\n"})


def test_a_frozen_keeper_holds_up_neither_the_commit_nor_the_exit(puppet, workdir):
    task = puppet("say ready gate finish write ckpt/weights saved", *STORE, "--sidecar", IDLE)
    task.wait_for_log("side is up")
    os.kill(find(task, "tfsup-sidecar"), signal.SIGSTOP)
    (workdir / "finish").touch()
    assert (task.wait(), committed(workdir)) == (0, {"weights": "saved"})


def test_a_killed_keeper_is_replaced(tfsup, workdir):
    task = tfsup.start("--sidecar", "tail -f /dev/null & echo side is in $PWD; wait", *UNTIL_FINISH)
    first = find(task, "tail")
    task.wait_for_log(f"side is in {workdir}\n")
    keeper = find(task, "tfsup-sidecar")
    wait_until(lambda: state(keeper) == "S", what="the keeper to have reported the sidecar's group")
    os.kill(keeper, signal.SIGKILL)
    task.wait_for_log(f"side is in {workdir}\n", count=2)
    wait_until(lambda: not state(first), what="the first sidecar to end")
    (workdir / "finish").touch()
    assert (task.wait(), task.family()) == (0, [])


def test_only_the_leader_has_a_sidecar_and_each_attempt_its_own(gang):
    side = "echo side of %role% in $TFSUP_TASK_ATTEMPT; exec tail -f /dev/null"
    job = gang("--max-restarts", "1", "--sidecar", side, chief=1, workers=1).start_all()
    job["chief-0"].wait_for_log("side of chief in 0")
    job.tell("worker-0", "exit 7")
    job.wait_for_attempt(1)
    job["chief-0"].wait_for_log("side of chief in 1")
    assert len(descendants(job["chief-0"].pid, "tfsup-sidecar")) == 1
    job.finish("worker-0", "chief-0")
    assert job.codes() == {"chief-0": 0, "worker-0": 0}
    assert "side of" not in job["worker-0"].stdout


@pytest.mark.parametrize(("options", "shown"), [((), "ckpt"), (("--output-dir", "my out"), "my out")])
def test_tensorboard_shows_the_output_else_the_checkpoints(tfsup, workdir, options, shown):
    program = workdir / "tensorboard"
    program.write_text('#!/bin/sh\necho "$(printf "[%s]" "$@" "$CUDA_VISIBLE_DEVICES")"; exec sleep 600\n')
    program.chmod(0o755)
    env = {"PATH": f"{workdir}:{BASE_ENV['PATH']}", "CUDA_VISIBLE_DEVICES": "0"}
    task = tfsup.start("--tensorboard", "--sidecar", IDLE, *STORE[:2], *options, *UNTIL_FINISH, env=env)
    task.wait_for_log(f"[--port=6006][--bind_all][--load_fast=false][--logdir={workdir / shown}][]\n")
    task.wait_for_log("side is up")


def test_a_missing_tensorboard_is_a_warning(tfsup, workdir):
    task = tfsup.start("--tensorboard", *STORE[:2], *UNTIL_FINISH)
    task.wait_for_log("TensorBoard is not installed; training goes on without it")
    (workdir / "finish").touch()
    assert task.wait() == 0
    assert "pip install tensorboard" in task.stderr
    assert "again" not in task.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [(["--tensorboard"], "--tensorboard has no directory"), (["--sidecar", "ls %checkpoint_path%"], "--sidecar")],
)
def test_a_sidecar_that_cannot_work_is_refused(tfsup, options, cause):
    task = tfsup.run(*options, "--", "echo", "trained")
    assert (task.returncode, task.stdout) == (125, "")
    assert cause in task.stderr


def test_init_only_starts_no_sidecar(tfsup):
    task = tfsup.start("--init-only", "--tensorboard", "--sidecar", IDLE, "--", "tail", "-f", "/dev/null")
    find(task, "tail")
    task.signal(signal.SIGTERM)
    assert (task.wait(), task.stdout) == (143, "")
    assert "no sidecar is started" in task.stderr
