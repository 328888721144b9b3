"""--export and --tf-config-style: what trainers that were written for other launchers are told."""

import json

import pytest

from harness.process import free_port

A, B, C, D, E = (f"127.0.0.1:{port}" for port in range(1, 6))
JOB = f"--workers {A},{B} --ps {C} --evaluator {D}"
TONY = ("JOB_NAME", "TASK_INDEX", "TASK_NUM")
TORCH = ("MASTER_ADDR", "MASTER_PORT", "RANK", "WORLD_SIZE")
TORCHRUN = ("PET_MASTER_ADDR", "PET_MASTER_PORT", "PET_NODE_RANK", "PET_NNODES")


def values(env, names):
    return " ".join(env.get(name, "-") for name in names)


def inherit(cluster, role, index, **more):
    return {"TF_CONFIG": json.dumps({"cluster": cluster, "task": {"type": role, "index": index}, **more})}


@pytest.mark.parametrize(
    ("task", "tony", "torch"),
    [
        ("worker --index 1", "worker 1 3", "127.0.0.1 1 1 3"),
        ("ps --index 0", "ps 0 3", "127.0.0.1 1 2 3"),
        ("evaluator --index 0", "evaluator 0 3", "- - - -"),
    ],
)
def test_exports_describe_the_job(plan, task, tony, torch):
    env = plan(f"{JOB} --export tony --export torch --role {task}")["env"]
    assert json.loads(env["CLUSTER_SPEC"]) == {"worker": [A, B], "ps": [C], "evaluator": [D]}
    assert (values(env, TONY), values(env, TORCH), values(env, TORCHRUN)) == (tony, torch, torch)


@pytest.mark.parametrize(("export", "absent"), [("tony", TORCH), ("Torch", TONY), ("", TONY + TORCH)])
def test_only_what_was_asked_for_is_exported(plan, export, absent):
    assert not set(absent) & set(plan(f"{JOB} --role worker --index 0", env={"TFSUP_EXPORT": export})["env"])


def test_an_ipv6_leader_has_brackets_only_beside_a_port(plan):
    env = plan("--workers [::1]:7,[::1]:8 --index 1 --export torch")["env"]
    assert (env["MASTER_ADDR"], env["PET_RDZV_ENDPOINT"]) == ("::1", "[::1]:7")


def test_a_leader_behind_a_port_mapping_is_told_the_port_to_bind(plan):
    env = plan(f"--workers {A},{B} --advertise {A} --port 9 --export torch,tony")["env"]
    assert (env["MASTER_PORT"], json.loads(env["CLUSTER_SPEC"])) == ("9", {"worker": ["127.0.0.1:9", B]})


@pytest.mark.parametrize("inherited", [None, "{}"])
def test_a_task_alone_is_a_job_of_one(tfsup, inherited):
    script = "echo $CLUSTER_SPEC " + " ".join(f"${name}" for name in TONY + TORCH)
    task = tfsup.run("--export", "tony, torch", "sh", "-c", script, env={"RANK": 9, "TF_CONFIG": inherited})
    assert task.stdout == '{"worker":["127.0.0.1:2222"]} worker 0 1 127.0.0.1 2222 0 1\n'


def test_plan_exports_nothing_that_only_joining_can_tell(plan):
    assert not set(TONY + TORCH) & set(plan(f"--join {A} --port auto --num-workers 2 --export tony,torch")["env"])


@pytest.mark.parametrize("how", ["", "plan", "local", "--workers a.test,b.test"])
def test_a_bad_name_is_refused_at_once(tfsup, how):
    task = tfsup.run(*how.split(), "--export", "tony,KEY=hunter2", "true")
    assert (task.returncode, task.stderr.count('--export: "KEY" is not tony, torch or jax')) == (125, 1)
    assert "hunter2" not in task.stderr


@pytest.mark.parametrize(
    ("options", "cluster", "task"),
    [
        (f"--workers {A} --index 0", {"master": [A]}, ("master", 0)),
        (f"{JOB} --role worker --index 0", {"master": [A], "worker": [B], "ps": [C]}, ("master", 0)),
        (f"{JOB} --role worker --index 1", {"master": [A], "worker": [B], "ps": [C]}, ("worker", 0)),
        (f"{JOB} --role ps --index 0", {"master": [A], "worker": [B], "ps": [C]}, ("ps", 0)),
        (f"{JOB} --role evaluator --index 0", {"chief": [A], "worker": [B], "ps": [C]}, ("evaluator", 0)),
        (f"{JOB} --chief {E} --role chief --index 0", {"master": [E], "worker": [A, B], "ps": [C]}, ("master", 0)),
        (f"{JOB} --chief {E} --role worker --index 1", {"master": [E], "worker": [A, B], "ps": [C]}, ("worker", 1)),
    ],
)
def test_estimator_style(plan, options, cluster, task):
    expected = {"cluster": cluster, "task": {"type": task[0], "index": task[1]}, "environment": "cloud"}
    assert plan(f"{options} --tf-config-style estimator")["tf_config"] == expected


def test_estimator_style_rewrites_an_inherited_cluster_in_the_variable_and_the_file(tfsup, workdir):
    own = f"127.0.0.1:{free_port()}"
    task = tfsup.run(
        *("--gang", "off", "--health", "off", "--tf-config-style", "estimator", "--tf-config-file", "tf.json"),
        *("printenv", "TF_CONFIG"),
        env=inherit({"worker": [A, own]}, "worker", 1, model_dir="/m"),
    )
    assert task.stdout.strip() == (workdir / "tf.json").read_text()
    assert json.loads(task.stdout) == {
        "cluster": {"master": [A], "worker": [own]},
        "task": {"type": "worker", "index": 0},
        "environment": "cloud",
        "model_dir": "/m",
    }


def test_an_inherited_cluster_with_a_master_is_left_as_it_is(plan):
    env = inherit({"master": [A], "worker": [B], "ps": []}, "worker", 0)
    assert plan("--tf-config-style estimator", env=env)["tf_config"] == json.loads(env["TF_CONFIG"])


def test_an_evaluator_outside_an_inherited_cluster_sees_all_of_it(plan):
    shown = plan("--tf-config-style estimator --export tony", env=inherit({"worker": [A, B]}, "evaluator", 0))
    assert shown["tf_config"]["cluster"] == {"chief": [A], "worker": [B]}
    assert json.loads(shown["env"]["CLUSTER_SPEC"]) == {"worker": [A, B]}


@pytest.mark.parametrize("option", ["--export torch", "--export tony", "--tf-config-style estimator"])
def test_a_sparse_cluster_is_too_little_to_describe(plan, option):
    assert "lists only some" in plan.failure(option, env=inherit({"worker": {"3": A}, "ps": [B]}, "worker", 3))
