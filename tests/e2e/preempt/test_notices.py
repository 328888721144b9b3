"""--watch-preemption, against mocks of the clouds' metadata services."""

import contextlib
import os
import re
import signal
import socket
from pathlib import Path

import pytest

from harness.gang import STALL_PROOF
from harness.notices import VARIABLES, event, pointing_at
from harness.process import free_port, wait_until

NAMES = {
    "aws": "EC2's spot notice (terminate)",
    "gcp": "Compute Engine's preemption notice",
    "azure": "Azure's scheduled event (Preempt)",
}
WARNING = "sees no notices for now"


@pytest.fixture
def watch(tfsup, metadata):
    """Starts a lone task, and waits for its trainer."""

    def start(cloud, *options, script="", address=metadata.address, env=None):
        words = ("--watch-preemption", cloud, "--health", "off", *options)
        variables = {**pointing_at(address), **(env or {})}
        task = tfsup.start(*words, "sh", "-c", f"{script}\necho trains; exec sleep 600", env=variables)
        task.wait_for_log("trains")
        return task

    return start


def watching(metadata, cloud="aws"):
    return {"TFSUP_WATCH_PREEMPTION": cloud, **pointing_at(metadata.address)}


@pytest.mark.parametrize(("cloud", "share"), [("aws", "1m20s"), ("gcp", "20s"), ("azure", "1m20s")])
def test_a_notice_stops_the_trainer_with_its_own_time(watch, metadata, cloud, share):
    task = watch(cloud, "--grace", "3s", env={"http_proxy": f"http://127.0.0.1:{free_port()}"})
    wait_until(lambda: metadata.looks >= 2)
    assert task.returncode is None
    metadata.give_notice()
    assert task.wait() == 143
    assert f"stopping on {NAMES[cloud]}; the trainer has {share}\n" in task.stderr
    assert WARNING not in task.stderr
    assert "token-1" not in task.stderr
    if cloud == "gcp":
        assert "wait_for_change=true" in metadata.requests[-1]


def test_without_the_option_nothing_is_asked(watch, metadata):
    metadata.give_notice()
    task = watch("off")
    assert not helpers(task)
    assert not metadata.requests


@pytest.mark.parametrize(
    ("seconds", "action", "options", "share"),
    [
        (30, "stop", (), "20s"),
        (9000, "stop", (), "1m20s"),
        (-5, "terminate", (), "6s"),
        (120, "hibernate", (), "6s"),
        (120, "terminate", ("--stop-timeout", "8s"), "8s"),
        (6, "terminate", ("--stop-timeout", "8s"), "4s"),
        (120, "terminate", ("--rewrite", "TERM:0"), "1m20s"),
    ],
)
def test_how_long_the_trainer_has(watch, metadata, seconds, action, options, share):
    metadata.awake.clear()
    task = watch("aws", "--grace", "9s", *options)
    metadata.give_notice(seconds, action)
    metadata.awake.set()
    assert task.wait() == 143
    assert f"({action}); the trainer has {share}\n" in task.stderr


def test_the_platforms_signal_after_a_notice_brings_the_grace_back(watch, metadata):
    task = watch("aws", "--grace", "300ms", script="trap '' TERM")
    metadata.give_notice()
    task.wait_for_log("the trainer has 1m20s")
    task.signal(signal.SIGTERM)
    assert task.wait() == 137
    assert "after SIGTERM the trainer has only 200ms left" in task.stderr


def test_a_save_that_outlasts_the_grace_is_committed_and_the_replacement_resumes_from_it(gang, metadata):
    # Longer than --grace, and than the leader would wait for another task without the notice.
    save = "sleep 11; echo 7 >$TFSUP_CHECKPOINT_DIR/step; echo saved; exit 143"
    job = gang(
        *("--grace", "300ms", "--peer-timeout", STALL_PROOF, "--max-restarts", "1", "--sync-interval", "off"),
        *("--checkpoint-dir", "{name}.ckpt", "--checkpoint-url", "store"),
        workers=3,
        env={"ON_TERM": save, "AT_START": 'echo "resumes from $(cat $TFSUP_CHECKPOINT_DIR/step)"'},
    )
    for name in job.names:
        job.start(name, env=watching(metadata) if name == "worker-1" else None)
    job.wait_for_attempt(0)
    metadata.give_notice()

    cause = f"cause: worker-1 was told to stop by {NAMES['aws']}"
    assert job["worker-1"].wait() == 143
    assert cause in job.last_line("worker-1")
    for name in ("worker-0", "worker-2"):
        job[name].wait_for_log(f"restart 1 of 1; {cause}")
    for name in job.names:
        assert "saved" in job[name].stdout
        assert not re.search("SIGKILL|was lost", job[name].stderr)

    replacement = job.start("worker-1", "--checkpoint-dir", "fresh.ckpt")
    job.wait_for_attempt(1)
    assert "resumes from 7" in replacement.stdout
    job.finish()
    assert set(job.codes().values()) == {0}


def test_a_notice_while_waiting_for_peers(gang, metadata):
    task = gang().start("worker-0", env=watching(metadata, "gcp"))
    task.wait_for_log("missing: worker-1")
    metadata.give_notice()
    assert task.wait() == 143
    assert f"{NAMES['gcp']} came while joining: the trainer is not started" in task.stderr


def test_a_notice_while_restoring(tfsup, metadata):
    with socket.create_server(("127.0.0.1", 0)) as silent_store:
        keys = {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": "key", "AWS_REGION": "us-east-1"}
        env = {**watching(metadata), **keys, "AWS_ENDPOINT_URL": f"http://127.0.0.1:{silent_store.getsockname()[1]}"}
        store = ("--checkpoint-dir", "ckpt", "--checkpoint-url", "s3://bucket/run")
        task = tfsup.start(*store, "--health", "off", "echo", "trains", env=env)
        silent_store.settimeout(60)
        with silent_store.accept()[0]:
            metadata.give_notice()
            assert task.wait() == 143
    assert "came while restoring" in task.stderr
    assert not task.stdout


def test_ec2s_token_is_kept_and_renewed(watch, metadata):
    task = watch("aws")
    metadata.wait_for_looks()
    metadata.token = "token-2"
    metadata.wait_for_looks()
    metadata.give_notice()
    assert task.wait() == 143
    assert WARNING not in task.stderr
    assert metadata.requests.count("PUT /latest/api/token") == 2


def test_ec2_is_asked_without_a_token_if_it_gives_none(watch, metadata):
    metadata.gives_token = False
    task = watch("aws")
    task.wait_for_log("hop limit of 2")
    metadata.demands_token = False
    metadata.give_notice()
    assert task.wait() == 143


def test_ec2_without_tokens_is_no_reason_to_warn(watch, metadata):
    metadata.gives_token = metadata.demands_token = False
    task = watch("aws")
    metadata.wait_for_looks(3)
    assert WARNING not in task.stderr
    assert metadata.requests.count("GET /latest/meta-data/instance-id") == 1


@pytest.mark.parametrize(("cloud", "hint"), [("aws", "names the cloud"), ("gcp", "Workload Identity")])
def test_a_service_that_knows_no_notices_is_not_taken_for_a_calm_one(watch, metadata, cloud, hint):
    metadata.broken = (404, "Not Found")
    task = watch(cloud)
    task.wait_for_log(hint)
    assert WARNING in task.stderr
    assert task.returncode is None


def test_a_notice_that_ec2_left_behind_stops_nothing(watch, metadata):
    metadata.give_notice(-3600)
    task = watch("aws")
    metadata.wait_for_looks(3)
    assert task.returncode is None
    assert task.stderr.count("long past") == 1


def test_azure_events_that_do_not_end_this_machine_now(watch, metadata):
    harmless = [event("Freeze", 5), event("Freeze", None), event("Preempt", 30, "pool_10"), event("Reboot", None)]
    metadata.events = [*harmless, event("Redeploy", 600)]
    task = watch("azure")
    metadata.wait_for_looks(3)
    assert "scheduled event" not in task.stderr
    metadata.events = [*harmless, event("Redeploy", 90), event("Terminate", 100)]
    assert task.wait() == 143
    assert "(Redeploy); the trainer has 1m\n" in task.stderr


def test_no_restart_that_azure_has_behind_it_stops_the_job_but_the_next_does(watch, metadata):
    metadata.events = [event("Reboot", None), event("Redeploy", None)]
    task = watch("azure")
    metadata.wait_for_looks(3)
    assert "scheduled event" not in task.stderr
    metadata.events = [*metadata.events, event("Reboot", None) | {"EventId": "another"}]
    assert task.wait() == 143


def test_an_eviction_without_a_time_is_still_a_notice(watch, metadata):
    task = watch("azure")
    metadata.events = [event("Preempt", 30) | {"NotBefore": ""}]
    assert task.wait() == 143
    assert "(Preempt): this machine may go at any moment" in task.stderr


def test_an_azure_event_that_starts_early(watch, metadata):
    metadata.events = [event("Reboot", 900)]
    task = watch("azure")
    metadata.wait_for_looks()
    metadata.events = [event("Reboot", None)]
    assert task.wait() == 143
    assert "(Reboot): this machine may go at any moment" in task.stderr


def test_a_silent_service_is_asked_again_but_azures_first_answer_is_waited_for(watch, metadata):
    metadata.awake.clear()
    azure = watch("azure")
    wait_until(lambda: metadata.looks)
    others = [watch("aws"), watch("gcp")]
    for task in others:
        task.wait_for_log("was silent for")
    metadata.give_notice()
    metadata.awake.set()
    assert [task.wait() for task in (azure, *others)] == [143] * 3
    assert WARNING not in azure.stderr
    assert sum("scheduledevents" in request for request in metadata.requests) == 1


def test_a_broken_service_is_logged_once_and_outlasted(watch, metadata):
    answers = [
        (500, "TRUE"),
        (302, ""),
        (200, "<html><body>TRUE terminate Preempt</body></html>"),
        (200, "\0\x1b[2J\r\n"),
        (200, "TRUE" + " " * 2_000_000),
        (200, "[" * 100_000),
        (200, '{"action":"terminate","time":7,"Events":{"Resources":7}}'),
    ]
    metadata.broken = answers[0]
    tasks = [watch(cloud) for cloud in VARIABLES]
    for metadata.broken in answers:
        metadata.requests.clear()
        for prefix in ("GET /latest", "GET /computeMetadata", "GET /metadata"):
            wait_until(lambda prefix=prefix: any(request.startswith(prefix) for request in metadata.requests))
    assert [task.returncode for task in tasks] == [None] * 3

    metadata.broken = None
    for task in tasks:
        task.wait_for_log("answers now")
    metadata.give_notice()
    for task in tasks:
        assert task.wait() == 143
        assert task.stderr.count(WARNING) == 1
        assert "helper" not in task.stderr


@pytest.mark.parametrize("cloud", VARIABLES)
@pytest.mark.parametrize("user", ["", "me:secret@"])
def test_an_address_that_is_dead_or_wrong_is_named(watch, cloud, user):
    task = watch(cloud, address=f"{user}127.0.0.1:{free_port()}")
    task.wait_for_log(VARIABLES[cloud] if user else "refused")
    assert task.returncode is None
    assert "secret" not in task.stderr


def test_a_silent_service_does_not_hold_up_the_exit(tfsup, metadata, workdir):
    metadata.awake.clear()
    script = "until [ -e go ]; do sleep 0.05; done"
    task = tfsup.start("--health", "off", "sh", "-c", script, env=watching(metadata, "azure"))
    wait_until(lambda: metadata.looks)
    (workdir / "go").touch()
    assert task.wait() == 0
    wait_until(lambda: not task.family(), what="the helper to end")


def helpers(task):
    found = []
    for pid in task.family():
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "tfsup-preempt\n":
                found.append(pid)
    return found


def test_a_helper_that_dies_is_started_again(watch, metadata):
    task, killed = watch("aws"), set()
    for _ in range(2):
        pid = wait_until(lambda: set(helpers(task)) - killed, interval=0.2).pop()
        os.kill(pid, signal.SIGKILL)
        killed.add(pid)
    metadata.give_notice()
    assert task.wait() == 143
    assert task.stderr.count("died of SIGKILL") == 1
    assert NAMES["aws"] in task.stderr


def test_an_unknown_cloud_is_refused(tfsup, metadata):
    task = tfsup.run("--watch-preemption", "ec2", "true", env=pointing_at(metadata.address))
    assert task.returncode == 125
    assert "azure" in task.stderr
