"""Jobs with parameter servers or an evaluator."""

import signal

import pytest

from harness.gang import STALL_PROOF, SWALLOW_TERM
from harness.puppet import find, wait_until_asleep


def test_a_finished_job_ends_its_servers_last_and_with_0(gang, workdir):
    env = {"ON_TERM": "[ $me = ps-0 ] || sleep 0.5; echo $me >>order; exit 143"}
    job = gang(chief=1, workers=1, ps=1, evaluator=1, env=env)
    for name in job.names:
        job.start(name, *(["--linger", "200ms"] if name == "worker-0" else []))
    job.wait_for_attempt(0)
    job.finish("chief-0")
    job.wait_for_peer("worker-0", "stopped")
    assert [job.status(name)["state"] for name in ("evaluator-0", "ps-0")] == ["running", "running"]
    job.tell("evaluator-0", "echo $me >>order; exit 0")
    assert set(job.codes().values()) == {0}
    assert (workdir / "order").read_text().split() == ["worker-0", "evaluator-0", "ps-0"]


def test_without_a_chief_all_workers_must_finish(gang):
    job = gang("--stop-timeout", "200ms", workers=2, ps=1, env=SWALLOW_TERM).start_all()
    job.finish("worker-0")
    job.wait_for_peer("worker-0", "finished")
    assert job.status("ps-0")["state"] == "running"
    job.finish("worker-1")
    assert set(job.codes().values()) == {0}


@pytest.mark.parametrize(("name", "ps"), [("worker-1", 1), ("evaluator-0", 0)])
def test_a_dispensable_task_restarts_alone_and_then_has_failed(gang, name, ps):
    job = gang("--max-restarts", "1", "--linger", "0", chief=1, workers=2, ps=ps, evaluator=1 - ps).start_all()
    job.tell(name, "exit 5")
    job.wait_for_attempt(1, [name])
    job.tell(name, "exit 6")
    job.wait_for_peer(name, "failed")
    assert all("got TERM" not in task.stdout for task in job.tasks.values())
    job.finish(*(["chief-0"] if ps else ["chief-0", "worker-0", "worker-1"]))
    assert job.codes() == {each: 6 if each == name else 0 for each in job.names}


@pytest.mark.parametrize(("chief", "failing"), [(1, ["worker-0", "worker-1"]), (0, ["worker-1"])])
def test_failed_workers_end_the_job_with_no_chief_or_none_left(gang, chief, failing):
    job = gang(chief=chief, workers=2, ps=1).start_all()
    for name in failing:
        job.tell(name, "exit 5")
    assert set(job.codes().values()) == {5}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_a_replacement_gets_into_the_running_attempt(gang, workdir, number):
    job = gang("--linger", "0", "--checkpoint-dir", "shared", "--checkpoint-url", "store", chief=1, workers=1, ps=1)
    job.start_all()
    job.tell("chief-0", "echo live >shared/step; echo saved")
    job["chief-0"].wait_for_log("saved\n")
    job["worker-0"].signal(number)
    job["worker-0"].wait()
    job.wait_for_peer("worker-0", "missing")
    job.start("worker-0").wait_for_log("attempt 0 runs")
    assert (workdir / "shared/step").read_text() == "live\n", "it restores nothing"
    assert "got TERM" not in job["chief-0"].stdout
    job.finish("chief-0")
    assert set(job.codes().values()) == {0}


def test_the_last_worker_has_failed_once_it_stays_away(gang):
    job = gang("--join-timeout", STALL_PROOF, chief=1, workers=1, ps=1).start_all()
    job["worker-0"].kill()
    assert job.codes("chief-0", "ps-0") == {"chief-0": 122, "ps-0": 122}
    assert "worker-0 was lost, and no replacement joined" in job.last_line("ps-0")


def test_a_lost_evaluator_never_ends_the_job(gang):
    job = gang("--join-timeout", STALL_PROOF, workers=2, evaluator=1).start_all()
    job["evaluator-0"].kill()
    job.wait_for_peer("evaluator-0", "failed")
    job.finish("worker-0", "worker-1")
    assert job.codes("worker-0", "worker-1") == {"worker-0": 0, "worker-1": 0}


def test_a_failed_server_restarts_the_whole_job(gang):
    job = gang("--max-restarts", "1", chief=1, workers=1, ps=1).start_all()
    job.tell("ps-0", "exit 3")
    job.wait_for_attempt(1)
    job["ps-0"].signal(signal.SIGTERM)
    assert set(job.codes().values()) == {143}


def test_an_early_server_and_a_late_failure_are_named_though_they_decide_nothing(gang):
    job = gang(workers=1, ps=1, evaluator=1).start_all()
    job.finish("ps-0")
    job["worker-0"].wait_for_log("the trainer of ps-0 exited 0 before the job was done")
    job.finish("worker-0")
    job.wait_for_peer("worker-0", "finished")
    # The news that the job is done is on its way, and nothing shows its arrival but that nobody has work left.
    wait_until_asleep(find(job["evaluator-0"], "tfsup-peers"))
    wait_until_asleep(job["evaluator-0"].pid)
    job.tell("evaluator-0", "exit 3")
    assert set(job.codes().values()) == {0}
    assert "the trainer exited 3" in job["evaluator-0"].stderr
