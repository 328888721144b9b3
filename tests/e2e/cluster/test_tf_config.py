"""What the trainer is told about its cluster."""

import json

import pytest

from harness.process import free_port
from harness.trainers import PYTHON, TRAINER_ENV

KUBEFLOW = {
    "cluster": {"ps": ["job-ps-0.ns.svc:2222"], "worker": ["job-worker-0.ns.svc:2222", "job-worker-1.ns.svc:2222"]},
    "task": {"type": "worker", "index": 1},
    "environment": "cloud",
}

ALL_REDUCE = """
import os
import tensorflow as tf
strategy = tf.distribute.MultiWorkerMirroredStrategy()
own = strategy.run(lambda: tf.constant(1.0 + int(os.environ["TFSUP_TASK_RANK"])))
print("sum", float(strategy.reduce("SUM", own, axis=None)), "chief", int(strategy.extended.should_checkpoint),
      os.environ["TFSUP_TASK_IS_CHIEF"])
"""


def trainer_env(tfsup, *options, **keywords):
    task = tfsup.run("--health", "off", *options, "--", "env", "-0", **keywords)
    assert task.returncode == 0
    return dict(entry.split("=", 1) for entry in task.stdout.split("\0") if entry)


def task_variables(env):
    names = ("ROLE", "INDEX", "RANK", "LOCAL_RANK", "COUNT", "IS_CHIEF")
    return " ".join(env[f"TFSUP_TASK_{name}"] for name in names)


def test_one_task_gets_tf_config_in_place_of_an_inherited_one(tfsup):
    env = trainer_env(tfsup, env={"TFSUP_WORKERS": "localhost", "TF_CONFIG": "stale"})
    assert env["TF_CONFIG"] == '{"cluster":{"worker":["localhost:2222"]},"task":{"type":"worker","index":0}}'
    assert task_variables(env) == "worker 0 0 0 1 1"


@pytest.mark.parametrize("inherited", [None, ""])
def test_without_a_source_there_is_no_tf_config(tfsup, inherited):
    assert "TF_CONFIG" not in trainer_env(tfsup, env={"TF_CONFIG": inherited})


@pytest.mark.parametrize(
    ("options", "variables"),
    [
        ("--rank 0", "worker 0 0 0 4 1"),
        ("--rank 0 --num-chiefs 1", "chief 0 0 0 4 1"),
        ("--rank 1 --num-chiefs 1", "worker 0 1 0 4 0"),
        ("--rank 3 --num-ps 2", "ps 1 3 2 4 0"),
    ],
)
def test_task_variables(plan, options, variables):
    assert task_variables(plan(f"--hosts 10.0.0.1:1,10.0.0.2:1,10.0.0.1:[2-3] {options}")["env"]) == variables


@pytest.mark.parametrize("options", ["--ps , --num-chiefs 0", "--ps srv:x --num-ps 0", "--ps p{index} --num-ps 0"])
def test_a_role_without_tasks_is_left_out(plan, options):
    assert plan.cluster(f"--workers 127.0.0.1 {options}") == {"worker": ["127.0.0.1:2222"]}


def test_the_largest_job_fits(plan):
    found = plan("--workers 10.0.[0-15].[0-255] --index 4095")
    assert len(found["tf_config"]["cluster"]["worker"]) == 4096


def test_peers_are_added_to_no_proxy_only_behind_a_proxy(plan, tfsup):
    assert "no_proxy" not in plan("--workers 10.0.0.1,[::1]")["env"]
    proxy = {"https_proxy": "http://127.0.0.1:1", "NO_PROXY": ".corp"}
    assert plan("--workers 10.0.0.1:[1-2],[::1]", env=proxy)["env"]["no_proxy"] == ".corp,10.0.0.1,::1"
    assert trainer_env(tfsup, "--workers", "localhost", env=proxy)["no_proxy"] == ".corp,localhost"


@pytest.mark.parametrize(
    ("config", "variables"),
    [
        (
            {"cluster": {"master": ["localhost:7"], "ps": []}, "task": {"type": "master", "index": "0"}},
            "chief 0 0 0 1 1",
        ),
        (
            {
                "sparseCluster": {"worker": {"3": "w.test:7"}, "ps": ["p.test:7"]},
                "task": {"type": "worker", "index": 3},
            },
            "worker 3 0 0 2 0",
        ),
    ],
    ids=["estimator", "sparse"],
)
def test_an_inherited_tf_config_reaches_the_trainer_unchanged(tfsup, config, variables):
    text = json.dumps(config, indent=1)
    env = trainer_env(tfsup, env={"TF_CONFIG": text})
    assert env["TF_CONFIG"] == text
    assert task_variables(env) == variables


def test_an_inherited_tf_config_without_tasks_is_passed_on(tfsup):
    assert trainer_env(tfsup, env={"TF_CONFIG": "{}"})["TF_CONFIG"] == "{}"


def test_the_names_of_an_inherited_tf_config_are_waited_for(plan, dns):
    env = {"TF_CONFIG": json.dumps(KUBEFLOW), "http_proxy": "http://127.0.0.1:1"}
    task = plan.start(
        "--role worker --index 1 --port 2222 --num-ps 1", env=env, wrapper=dns.machine(resolv="search test")
    )
    task.wait_for_log("ps-0 (job-ps-0.ns.svc)")
    names = ["job-worker-0.ns.svc", "job-worker-1.ns.svc", "job-ps-0.ns.svc"]
    dns.serve(hosts={f"{name}.test": f"10.0.0.{n}" for n, name in enumerate(names)})
    found = plan.result(task)
    assert task_variables(found["env"]) == "worker 1 1 0 3 0"
    assert found["env"]["no_proxy"] == ",".join(names)


def test_a_broken_inherited_tf_config_is_refused(plan):
    crashing = KUBEFLOW | {"cluster": KUBEFLOW["cluster"] | {"ps": []}}
    assert "TF_CONFIG: the role ps is empty" in plan.failure("", env={"TF_CONFIG": json.dumps(crashing)})
    assert "TF_CONFIG: it is not JSON" in plan.failure("", env={"TF_CONFIG": str(KUBEFLOW)})
    assert "--index would change" in plan.failure("--index 0", env={"TF_CONFIG": json.dumps(KUBEFLOW)})


@pytest.mark.tensorflow
@pytest.mark.timeout(400)
def test_tensorflow_agrees_on_a_chief_and_an_ipv6_worker_behind_a_dead_proxy(tfsup):
    ports = [free_port(), free_port()]
    env = TRAINER_ENV | {"http_proxy": f"http://127.0.0.1:{free_port()}"}
    tasks = [
        tfsup.start(
            *("--hosts", f"localhost:{ports[0]},[::1]:{ports[1]}", "--num-chiefs", 1, "--port", port),
            *("--health", "off", "--", PYTHON, "-c", ALL_REDUCE),
            env=env,
        )
        for port in ports
    ]
    assert [task.wait(300) for task in tasks] == [0, 0]
    assert [task.stdout.splitlines()[-1] for task in tasks] == ["sum 3.0 chief 1 1", "sum 3.0 chief 0 0"]
