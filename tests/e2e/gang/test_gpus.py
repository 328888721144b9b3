"""--gpus in a job of several tasks."""

import json
import re

from harness.gpus import set_fault
from harness.process import CACHE, ROOT, free_port

SHOW = 'echo "$TFSUP_TASK_ROLE-$TFSUP_TASK_INDEX has [$CUDA_VISIBLE_DEVICES]"'


def shares(text):
    return dict(re.findall(r"(\S+) has \[(.*)\]", text))


def test_a_bad_gpu_fails_every_task_before_any_trainer_starts(gang, fake_gpus):
    job = gang("--gpus", 1, "--max-restarts", 3, "--join-timeout", "1h", workers=3, env=fake_gpus(count=3))
    job.start("worker-0")
    job.start("worker-1", env=fake_gpus(count=2, fault="ecc"))
    job.wait_for_peer("worker-1", "joined")
    job.start("worker-2")  # late, and it must hear the cause all the same
    assert set(job.codes().values()) == {125}
    for name in job.names:
        assert job[name].stdout == ""
        assert "first cause: worker-1 failed its GPU check: GPU 1 failed while reading memory" in job[name].stderr


def test_a_check_may_outlast_the_peer_timeout(gang, fake_gpus):
    job = gang("--gpus", 1, "--peer-timeout", "3s", env=fake_gpus())
    job.start("worker-0", "--gpu-timeout", "4s", env=fake_gpus(fault="hang"))
    job.start("worker-1")
    assert set(job.codes().values()) == {125}
    assert "first cause: worker-0 failed its GPU check: the NVIDIA driver hangs" in job["worker-1"].stderr


def test_the_gang_is_checked_again_before_a_restart(gang, fake_gpus):
    env = fake_gpus()
    job = gang("--gpus", 1, "--max-restarts", 3, env=env).start_all()
    set_fault(env, "corrupt")
    job.tell("worker-0", "exit 1")
    assert set(job.codes().values()) == {125}
    assert "attempt 1 runs" not in job["worker-0"].stdout
    assert "first cause: worker-1 failed its GPU check" in job["worker-0"].stderr


def test_so_is_a_worker_that_restarts_alone(gang, fake_gpus):
    env = fake_gpus(count=3)
    job = gang("--gpus", 1, "--max-restarts", 5, "--linger", 0, chief=1, workers=2, ps=1, env=env)
    for name in job.names:
        job.start(name, *(["--gpus", 0] if name == "ps-0" else []))
    job.wait_for_attempt(0)
    job.tell("worker-1", "exit 1")
    job.wait_for_attempt(1, ["worker-1"])
    set_fault(env, "ecc")
    job.tell("worker-1", "exit 1")
    job["chief-0"].wait_for_log("the job goes on with a failed task: worker-1 failed its GPU check: GPU 2 failed")
    job.finish("chief-0")
    assert job.codes() == {"chief-0": 0, "worker-0": 0, "worker-1": 125, "ps-0": 0}
    assert "attempt 2 runs" not in job["worker-1"].stdout


def test_a_replacement_with_a_bad_gpu_makes_way_for_another(gang, fake_gpus):
    job = gang("--gpus", 1, chief=1, workers=1, ps=1, env=fake_gpus(count=3)).start_all()
    job["worker-0"].kill()
    job.wait_for_peer("worker-0", "missing")
    bad = job.start("worker-0", env=fake_gpus(fault="no-driver"))
    assert (bad.wait(), bad.stdout) == (125, "")
    job["chief-0"].wait_for_log("worker-0 failed its GPU check: no NVIDIA driver")
    job.start("worker-0").wait_for_log("attempt 0 runs")


def test_tasks_that_join_choose_by_the_rank_that_they_are_given(tfsup, fake_gpus):
    port, env = free_port(), fake_gpus(count=4)
    job = ["--join", f"127.0.0.1:{port}", "--num-workers", 2, "--gpus", 2, "--health", "off"]
    tasks = [tfsup.start(*job, "--port", own, "--", "sh", "-c", SHOW, env=env) for own in (port, free_port())]
    assert [task.wait() for task in tasks] == [0, 0]
    assert shares("".join(task.stdout for task in tasks)) == {"worker-0": "0,1", "worker-1": "2,3"}


def test_local_gives_each_task_its_own_and_a_ps_none(tfsup, fake_gpus):
    counts = ["--num-workers", 2, "--num-ps", 1, "--num-evaluators", 1]
    trainer = f"{SHOW}; touch done.$TFSUP_TASK_RANK; until [ $(ls done.* | wc -l) = 4 ]; do sleep 0.05; done"
    task = tfsup.run("local", *counts, "--gpus", 1, "--", "sh", "-c", trainer, env=fake_gpus(count=3))
    assert task.returncode == 0
    assert shares(task.stdout) == {"worker-0": "0", "worker-1": "1", "ps-0": "", "evaluator-0": "2"}


def test_local_never_puts_two_tasks_on_one_gpu_unasked(tfsup, fake_gpus):
    env = {**fake_gpus(), "CUDA_VISIBLE_DEVICES": "1"}
    task = tfsup.run("local", "--num-workers", 2, "--gpus", 1, "--", "sh", "-c", SHOW, env=env)
    assert (task.returncode, task.stdout) == (125, "")
    assert "worker-1 failed its GPU check: too few GPUs" in task.stderr
    task = tfsup.run("local", "--num-workers", 2, "--gpus", "all", "--", "sh", "-c", SHOW, env=env)
    assert shares(task.stdout) == {"worker-0": "1", "worker-1": "1"}
    assert "the tasks share every GPU" in task.stderr


def test_the_compose_job_gives_each_worker_a_gpu_and_checks_it(programs):
    compose = (CACHE / "servers/bin/docker-compose", "--file", ROOT / "compose/gpu/compose.yaml")
    services = json.loads(programs.run(*compose, "config", "--format", "json").stdout)["services"]
    for index in ("0", "1"):
        worker = services[f"worker-{index}"]
        assert worker["image"] == "tfsup-tensorflow-cuda"
        assert worker["environment"].items() >= {"TFSUP_GPUS": "1", "TFSUP_WORKERS": "worker-0,worker-1"}.items()
        assert [each["device_ids"] for each in worker["deploy"]["resources"]["reservations"]["devices"]] == [[index]]
