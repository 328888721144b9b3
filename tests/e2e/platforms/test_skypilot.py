"""docs/deploy/skypilot.yaml, with the variables that SkyPilot documents."""

import signal

import pytest
import yaml

from harness.deploy import DEPLOY
from harness.notices import Relay, pointing_at
from harness.process import BINARY, wait_until
from harness.trainers import EXAMPLES, PYTHON, TRAINER_ENV, final_weights, first_step, last_saved_step

JOB = yaml.safe_load((DEPLOY / "skypilot.yaml").read_text())
RECOVERED = JOB["resources"]["job_recovery"]["recover_on_exit_codes"]
TASK_ID = "sky-managed-2025-03-01-10-20-30-123456_train_7-0"


def node_env(addresses, rank, store):
    url = JOB["envs"]["TFSUP_CHECKPOINT_URL"].replace("s3://YOUR_BUCKET", str(store))
    return JOB["envs"] | {
        "TFSUP_CHECKPOINT_URL": url,
        "SKYPILOT_NODE_IPS": "\n".join(addresses),
        "SKYPILOT_NODE_RANK": rank,
        "SKYPILOT_NUM_NODES": JOB["num_nodes"],
        "SKYPILOT_TASK_ID": TASK_ID,
    }


@pytest.fixture
def ec2(hosts, metadata):
    """The variables that lead the nodes to the mock."""
    with Relay(hosts, lambda _: metadata.address) as relay:
        yield pointing_at(relay.host)


@pytest.fixture
def launch(containers, hosts, workdir, ec2):
    def on(*machines):
        addresses = [hosts.address(machine) for machine in machines]
        return [
            containers.start(
                machine,
                ["bash", "-c", JOB["run"]],
                env=node_env(addresses, rank, "/store") | ec2,
                mounts={"/store": workdir},
            )
            for rank, machine in enumerate(machines)
        ]

    return on


def test_a_lost_node_asks_for_recovery_and_the_next_cluster_resumes(launch, hosts, workdir):
    nodes = launch(2, 1)
    for rank, node in enumerate(nodes):
        assert node.tf_config() == {
            "cluster": {"worker": [f"{hosts.address(2)}:2222", f"{hosts.address(1)}:2222"]},
            "task": {"type": "worker", "index": rank},
        }
    (directory,) = nodes[0].trainer_arguments()[1:]
    nodes[0].tell(f"echo 7 >{directory}/step")
    nodes[1].kill()
    assert nodes[0].wait() == 122
    assert nodes[0].returncode in RECOVERED
    assert list((workdir / "jobs" / TASK_ID / "commits").iterdir())

    for node in launch(3, 4):
        node.trainer_env()
        assert node.path(f"{directory}/step").read_text() == "7\n"


def test_a_spot_notice_keeps_the_last_save_and_asks_for_recovery(launch, metadata, workdir):
    assert JOB["envs"]["TFSUP_WATCH_PREEMPTION"] == JOB["resources"]["infra"]
    nodes = launch(1, 2)
    for node in nodes:
        node.trainer_env()
    nodes[0].tell("ON_TERM='echo last >$TFSUP_CHECKPOINT_DIR/step; exit 143'")
    metadata.give_notice()
    for node in nodes:
        assert node.wait() in RECOVERED
        assert "EC2's spot notice" in node.stderr
    assert [path.read_text() for path in workdir.glob("jobs/*/data/*/step")] == ["last\n"]


def test_a_cancel_that_signals_every_process_keeps_the_last_save(launch, workdir):
    nodes = launch(1, 2)
    for node in nodes:
        node.trainer_env()
    nodes[0].tell("ON_TERM='trap \"\" TERM; echo last >$TFSUP_CHECKPOINT_DIR/step; exit 143'")
    for node in nodes:
        node.signal_family(signal.SIGTERM)
    assert [node.wait() for node in nodes] == [143, 143]
    assert [path.read_text() for path in workdir.glob("jobs/*/data/*/step")] == ["last\n"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"SKYPILOT_NODE_RANK": None}, "SKYPILOT_NODE_RANK is not set"),
        ({"SKYPILOT_NODE_IPS": None}, "SKYPILOT_NODE_IPS is not set"),
        ({"SKYPILOT_NODE_IPS": "10.0.0.1"}, "SKYPILOT_NODE_IPS lists 1, but SKYPILOT_NUM_NODES is 2"),
        ({"SKYPILOT_NODE_RANK": 2}, 'SKYPILOT_NODE_RANK is "2", and not a number from 0 to 1'),
    ],
)
def test_a_half_set_environment_is_explained(plan, workdir, change, message):
    assert message in plan.failure("", env=node_env(["10.0.0.1", "10.0.0.2"], 0, workdir) | change)


@pytest.mark.tensorflow
@pytest.mark.timeout(900)
def test_keras_fit_resumes_after_a_preemption(programs, hosts, workdir, ec2, fake_gpus):
    steps, deadline = 200, 300
    (workdir / "train.py").symlink_to(EXAMPLES / "keras_fit.py")

    def start(machines, pause):
        addresses = [hosts.address(machine) for machine in machines]
        return [
            programs.start(
                *("bash", "-c", f"{JOB['run']} --steps {steps} --pause {pause}"),
                wrapper=hosts.wrapper(machine),
                env=TRAINER_ENV
                | fake_gpus(count=1)
                | ec2
                | node_env(addresses, rank, workdir)
                | {
                    "PATH": f"{BINARY.parent}:{PYTHON.parent}:/usr/bin",
                    "TFSUP_CHECKPOINT_DIR": workdir / f"disk-{machine}",
                    "TFSUP_SYNC_INTERVAL": "500ms",
                    "TFSUP_STOP_TIMEOUT": "2s",
                },
            )
            for rank, machine in enumerate(machines)
        ]

    nodes = start([1, 2], pause=0.2)
    nodes[0].wait_for_log("saved step 50", deadline)
    wait_until(lambda: any(workdir.glob(f"jobs/{TASK_ID}/commits/[0-9]*.json")), what="a commit")
    nodes[1].kill()
    assert nodes[0].wait() != 0
    saved = last_saved_step(nodes[0].stdout)

    nodes = start([3, 4], pause=0)
    assert [node.wait(deadline) for node in nodes] == [0, 0]
    (resumed_at,) = {first_step(node.stdout) for node in nodes}
    assert 50 <= saved <= resumed_at < steps
    assert final_weights(nodes[0].stdout) == final_weights(nodes[1].stdout)
