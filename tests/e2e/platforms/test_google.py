"""The Cloud Batch and Vertex AI definitions of docs/deploy, run by real supervisors with what Google documents."""

import json
import shlex
import signal

import pytest

from harness import schemas
from harness.deploy import definition
from harness.gcs import BUCKET, Gcs
from harness.kubernetes import POD_ENV, manifests
from harness.notices import Relay
from harness.tls import make_certificates

SAVE = 'echo "step 7" >"$TFSUP_CHECKPOINT_DIR/step"'
SHOW = 'echo "found $(cat "$TFSUP_CHECKPOINT_DIR/step")"'
PLAN = ["tfsup", "plan", "--json"]
AS_IMAGE_USER = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]
HOSTS_FILE = "/etc/cloudbatch-taskgroup-hosts"
VM_DOMAIN = "us-central1-a.c.project.internal"
VERTEX_RETRIES = {134, 139}


def plan_of(container):
    assert container.wait() == 0, container.stderr
    return json.loads(container.stdout)


class Cloud:
    """A bucket that takes only the tokens of the machines' metadata server."""

    def __init__(self, gcs, env):
        self._gcs, self._env = gcs, {**gcs.env, **env, "SSL_CERT_FILE": None}
        self.image = {"/etc/ssl/certs/ca-certificates.crt": gcs.certificates.ca.read_text()}

    def variables(self, own):
        """The definition's, with the bucket filled in and the services' addresses added."""
        assert own["TFSUP_CHECKPOINT_URL"].startswith("gs://YOUR_BUCKET/")
        return {**{name: value.replace("YOUR_BUCKET", BUCKET) for name, value in own.items()}, **self._env}

    def jobs(self):
        return sorted({key.partition("/")[0] for key in self._gcs.objects})


@pytest.fixture
def cloud(tmp_path, workdir, hosts, oauth, metadata):
    """The metadata server listens on loopback, so the machines reach it through a relay."""
    env = oauth.env("google-metadata")

    def choose(request):
        return metadata.address if request.path.endswith("/preempted") else env["GCE_METADATA_HOST"]

    class Bucket(Gcs):
        address = hosts.gateway

    certificates = make_certificates(workdir, f"IP:{hosts.gateway}")
    with Relay(hosts, choose) as relay, Bucket(tmp_path / "gcs", certificates, oauth.accepts) as gcs:
        yield Cloud(gcs, {**env, "GCE_METADATA_HOST": relay.host})


class Batch:
    def __init__(self, containers, hosts, cloud):
        (self.group,) = definition("gcp-batch.json")["taskGroups"]
        self.spec = self.group["taskSpec"]
        self.container = self.spec["runnables"][-1]["container"]
        self._containers, self._cloud = containers, cloud
        containers.serve_dns({f"vm-{n}.{VM_DOMAIN}": hosts.address(n) for n in range(1, 5)})

    def start(self, index, vms, *, machine=None, argv=None, env=None):
        """Task `index`, on a VM whose hosts file lists the machines numbered `vms`."""
        assert "--network host" in self.container["options"]
        assert self.group["requireHostsFile"]
        machine = machine or vms[index]
        nodes = min(self.group["parallelism"], self.group["taskCount"]) // self.group["taskCountPerNode"]
        given = {
            "BATCH_JOB_UID": "train-5f0c",
            "BATCH_TASK_INDEX": index,
            "BATCH_TASK_COUNT": self.group["taskCount"],
            "BATCH_NODE_INDEX": index,
            "BATCH_NODE_COUNT": nodes,
            "BATCH_HOSTS_FILE": HOSTS_FILE,
        }
        inside = dict(volume.split(":")[:2] for volume in self.container["volumes"])
        return self._containers.start(
            machine,
            [*AS_IMAGE_USER, *(argv or [self.container["entrypoint"], *self.container["commands"]])],
            env={**self._cloud.variables(self.spec["environment"]["variables"]), **given, **(env or {})},
            hostname=f"vm-{machine}",
            files=self._cloud.image | {inside[HOSTS_FILE]: "".join(f"vm-{n}\n" for n in vms)},
            resolv=f"search {VM_DOMAIN} c.project.internal google.internal",
        )

    def retries(self, code):
        (policy,) = self.spec["lifecyclePolicies"]
        listed = code in policy["actionCondition"]["exitCodes"]
        return self.spec["maxRetryCount"] > 0 and listed == (policy["action"] == "RETRY_TASK")


@pytest.fixture
def batch(containers, hosts, cloud):
    return Batch(containers, hosts, cloud)


class Vertex:
    """`counts` replaces the definition's pools with that many replicas in each."""

    def __init__(self, containers, hosts, cloud, counts=None):
        self.pools = manifests("vertex.yaml")[0]["workerPoolSpecs"]
        if counts:
            self.pools = [{**self.pools[0], "replicaCount": count} for count in counts]
        self.replicas = [(pool, index) for pool, spec in enumerate(self.pools) for index in range(spec["replicaCount"])]
        self._containers, self._cloud = containers, cloud
        containers.serve_dns({self.name(*each): hosts.address(n) for n, each in enumerate(self.replicas, 1)})

    def name(self, pool, index):
        return f"cmle-training-workerpool{pool}-ab-{index}"

    def _config(self, names, listed, pool, index, **task):
        cluster = {}
        for each in (each for each in self.replicas if each[0] < listed):
            cluster.setdefault(names[each[0]], []).append(f"{self.name(*each)}:2222")
        task = {"type": names[pool], "index": index, **task}
        return json.dumps({"cluster": cluster, "environment": "cloud", "task": task, "job": {}})

    def variables(self, pool, index, primary="chief", **task):
        spec = self._config([f"workerpool{n}" for n in range(4)], 4, pool, index, **task)
        # TF_CONFIG never lists the evaluators, and a lone replica gets none.
        tf_config = self._config([primary, "worker", "ps", "evaluator"], 3, pool, index, **task)
        alone = len(self.replicas) == 1
        return {**POD_ENV, "CLOUD_ML_JOB_ID": "4711", "CLUSTER_SPEC": spec, "TF_CONFIG": None if alone else tf_config}

    def start(self, pool, index, *, argv=None, env=None, **keywords):
        spec = self.pools[pool]["containerSpec"]
        own = {entry["name"]: entry["value"] for entry in spec["env"]}
        return self._containers.start(
            self.replicas.index((pool, index)) + 1,
            [*AS_IMAGE_USER, *(argv or spec["command"] + spec["args"])],
            env={**self._cloud.variables(own), **self.variables(pool, index, **keywords), **(env or {})},
            files=self._cloud.image,
            hostname=self.name(pool, index),
        )

    def start_all(self, **keywords):
        return [self.start(*replica, **keywords) for replica in self.replicas]


@pytest.fixture
def vertex(containers, hosts, cloud):
    return lambda *counts: Vertex(containers, hosts, cloud, counts)


@pytest.mark.parametrize(
    ("api", "model", "load"),
    [
        ("batch.v1", "Job", lambda: definition("gcp-batch.json")),
        ("aiplatform.v1", "GoogleCloudAiplatformV1CustomJobSpec", lambda: manifests("vertex.yaml")[0]),
    ],
)
def test_the_definitions_fit_googles_models_and_a_mistyped_key_does_not(api, model, load):
    assert schemas.google_errors(api, model, load()) == []
    for path, wrong in schemas.mistyped(load(), free=["variables"]):
        assert f"{path}x: unknown key" in schemas.google_errors(api, model, wrong)


def test_googles_models_refuse_a_wrong_value():
    job = definition("gcp-batch.json", {'"SPOT"': '"SPOTS"', '"requireHostsFile": true': '"requireHostsFile": 1'})
    assert schemas.google_errors("batch.v1", "Job", job) == [
        "taskGroups.0.requireHostsFile: not of type boolean",
        "allocationPolicy.instances.0.policy.provisioningModel: unknown value",
    ]


def test_batch_retries_all_tasks_after_a_preemption_and_they_resume_on_a_new_vm(batch, cloud):
    options = shlex.split(batch.container["options"])
    assert batch.spec["environment"]["variables"]["TFSUP_GRACE"] == options[options.index("--stop-timeout") + 1] + "s"
    tasks = [batch.start(index, [2, 1]) for index in range(2)]
    cluster = {"worker": ["vm-2:2222", "vm-1:2222"]}
    for index, task in enumerate(tasks):
        assert task.tf_config() == {"cluster": cluster, "task": {"type": "worker", "index": index}}
    assert tasks[1].execute("tfsup", "health").returncode == 0
    tasks[0].tell(SAVE)
    tasks[1].signal(signal.SIGKILL)
    assert tasks[0].wait() == 122
    assert batch.retries(122)
    assert batch.retries(50001)
    assert cloud.jobs() == ["train-5f0c"]

    tasks = [batch.start(index, [2, 3]) for index in range(2)]
    for task in tasks:
        assert task.tf_config()["cluster"] == {"worker": ["vm-2:2222", "vm-3:2222"]}
        task.tell(SHOW)
        assert "found step 7" in task.stdout
    for task in tasks:
        task.tell("exit 0")
    assert [task.wait() for task in tasks] == [0, 0]


def test_batch_commits_the_save_that_a_spot_notice_brings(batch, metadata):
    tasks = [batch.start(index, [1, 2]) for index in range(2)]
    for task in tasks:
        task.trainer_env()
    tasks[0].tell(f"ON_TERM='{SAVE}; exit 143'")
    metadata.give_notice()
    for task in tasks:
        assert batch.retries(task.wait())
        assert "Compute Engine's preemption notice" in task.stderr

    metadata.preempted.clear()
    for task in [batch.start(index, [3, 4]) for index in range(2)]:
        task.trainer_env()
        task.tell(SHOW)
        assert "found step 7" in task.stdout


@pytest.mark.parametrize(("code", "retried"), [(1, False), (42, True)])
def test_batch_retries_a_save_but_not_a_trainers_own_failure(batch, code, retried):
    tasks = [batch.start(index, [1, 2]) for index in range(2)]
    for task in tasks:
        task.trainer_env()
    tasks[1].tell(f"exit {code}")
    assert [batch.retries(task.wait()) for task in tasks] == [retried, retried]
    assert not any(map(batch.retries, (125, 126, 127)))


def test_a_short_hosts_file_is_read_until_it_is_whole(batch):
    task = batch.start(0, [1], argv=PLAN)
    task.wait_for_log("waiting for peers")
    with task.path(HOSTS_FILE).open("a") as file:
        file.write("vm-2\n")
    plan = plan_of(task)
    assert plan["tf_config"]["cluster"] == {"worker": ["vm-1:2222", "vm-2:2222"]}
    assert (plan["platform"], plan["platform_from"]) == ("gcp-batch", "BATCH_HOSTS_FILE")


def test_a_hosts_file_that_was_not_mounted_is_named(batch):
    env = {"BATCH_HOSTS_FILE": "/etc/elsewhere"}
    patient = batch.start(0, [1, 2], env=env)
    # This one's time can run out before it has looked for the file.
    assert batch.start(1, [1, 2], env=env | {"TFSUP_JOIN_TIMEOUT": "1s"}).wait() == 124
    patient.wait_for_log("/etc/elsewhere")


def test_the_task_variables_suffice_and_the_files_order_beats_them(batch):
    env = {"BATCH_NODE_INDEX": None, "BATCH_NODE_COUNT": None, "TFSUP_NUM_PS": "1"}
    config = plan_of(batch.start(0, [1, 2], machine=2, argv=PLAN, env=env))["tf_config"]
    assert config == {"cluster": {"worker": ["vm-1:2222"], "ps": ["vm-2:2222"]}, "task": {"type": "ps", "index": 0}}


def test_the_tasks_of_an_array_run_alone_each_with_a_store_of_its_own(batch, cloud):
    env = {"BATCH_HOSTS_FILE": None, "BATCH_TASK_COUNT": "100000", "BATCH_TASK_INDEX": "99999"}
    task = batch.start(0, [1], env=env)
    assert "TF_CONFIG" not in task.trainer_env()
    task.tell(f"{SAVE}; exit 0")
    assert task.wait() == 0
    assert "requireHostsFile" in task.stderr
    assert cloud.jobs() == ["train-5f0c-99999"]


def test_vertex_passes_its_tf_config_on_and_waits_for_a_restarted_replica(vertex, cloud):
    job = vertex()
    tasks = job.start_all()
    for replica, task in zip(job.replicas, tasks, strict=True):
        assert task.trainer_env()["TF_CONFIG"] == job.variables(*replica)["TF_CONFIG"]
    tasks[0].tell(SAVE)
    tasks[2].signal(signal.SIGTERM)
    assert tasks[2].wait() in VERTEX_RETRIES

    tasks[2] = job.start(*job.replicas[2])
    for task in tasks:
        task.trainer_env(attempt=1)
        task.tell(SHOW)
        assert "found step 7" in task.stdout
    for task in tasks:
        task.tell("exit 0")
    assert [task.wait() for task in tasks] == [0, 0, 0]
    assert cloud.jobs() == ["4711"]


@pytest.mark.parametrize(("code", "retried"), [(1, False), (42, True)])
def test_vertex_retries_a_save_but_not_a_trainers_own_failure(vertex, code, retried):
    tasks = vertex().start_all(env={"TFSUP_MAX_RESTARTS": "0"}, primary="master")
    assert [task.trainer_env()["TFSUP_TASK_IS_CHIEF"] for task in tasks] == ["1", "0", "0"]
    tasks[1].tell(f"exit {code}")
    assert {task.wait() in VERTEX_RETRIES for task in tasks} == {retried}


def test_vertexs_evaluator_is_outside_the_gang_and_does_not_end_the_job(vertex):
    *training, evaluator = vertex(1, 1, 1, 1).start_all(env={"TFSUP_LINGER": "0", "TFSUP_MAX_RESTARTS": "0"})
    assert [task.trainer_env()["TFSUP_TASK_ROLE"] for task in training] == ["chief", "worker", "ps"]
    assert evaluator.trainer_env()["TFSUP_TASK_IS_CHIEF"] == "0"
    training[0].tell("exit 0")
    assert [task.wait() for task in training] == [0, 0, 0]
    assert evaluator.returncode is None


def test_without_tf_config_the_four_pools_are_the_four_roles(vertex):
    job = vertex(1, 2, 1, 1)
    plans = [plan_of(task) for task in job.start_all(argv=PLAN, env={"TF_CONFIG": ""})]
    tasks = ["{type}-{index}".format(**plan["tf_config"]["task"]) for plan in plans]
    assert tasks == ["chief-0", "worker-0", "worker-1", "ps-0", "evaluator-0"]
    assert plans[0]["tf_config"]["cluster"]["worker"] == [f"{job.name(1, index)}:2222" for index in range(2)]
    assert (plans[0]["platform"], plans[0]["platform_from"]) == ("vertex", "CLUSTER_SPEC")


def test_a_lone_replica_runs_alone_and_each_trial_has_its_own_job_id(vertex):
    job = vertex(1)
    older = json.dumps({"cluster": {"chief": ["localhost:1234"]}, "task": {"type": "chief", "index": 0}})
    cases = [({}, "4711"), ({"trial": "3"}, "4711-trial-3"), ({"env": {"CLOUD_ML_TRIAL_ID": "4"}}, "4711-trial-4")]
    for keywords, job_id in [*cases, ({"env": {"CLUSTER_SPEC": older}}, "4711")]:
        plan = plan_of(job.start(0, 0, argv=PLAN, **keywords))
        assert (plan["platform"], plan["tf_config"], plan["settings"]["job-id"]["value"]) == ("vertex", None, job_id)


def spec(task, cluster=None):
    cluster = cluster or {"workerpool0": ["a:2222"], "workerpool1": ["b:2222"]}
    return {"CLOUD_ML_JOB_ID": "1", "CLUSTER_SPEC": json.dumps({"cluster": cluster, "task": task})}


GANG = {"BATCH_HOSTS_FILE": HOSTS_FILE, "BATCH_NODE_INDEX": "0", "BATCH_NODE_COUNT": "2"}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ({"BATCH_HOSTS_FILE": HOSTS_FILE}, "BATCH_TASK_INDEX and BATCH_TASK_COUNT are not set"),
        ({"BATCH_TASK_INDEX": "0"}, "BATCH_TASK_COUNT is not set"),
        ({**GANG, "BATCH_NODE_COUNT": None}, "BATCH_NODE_COUNT is not set"),
        ({**GANG, "BATCH_HOSTS_FILE": None}, "BATCH_HOSTS_FILE is not set"),
        ({**GANG, "BATCH_TASK_COUNT": "4"}, "taskCountPerNode"),
        ({"BATCH_TASK_INDEX": "0", "BATCH_TASK_COUNT": "2", "TFSUP_NUM_WORKERS": "2"}, "requireHostsFile"),
        ({"CLOUD_ML_JOB_ID": "1"}, "CLUSTER_SPEC is not set"),
        ({"CLUSTER_SPEC": '{"cluster":{"workerpool0":['}, "CLUSTER_SPEC is not a JSON object"),
        (spec({"type": "workerpool1"}), "lacks task.type or task.index"),
        (spec({"type": "workerpool1", "index": 1}), "number 1 of workerpool1, which lists 1"),
        (spec({"type": "workerpool2", "index": 0}), "number 0 of workerpool2, which lists 0"),
        (spec({"type": "workerpool1", "index": 0}, {"workerpool1": ["a:1", "b:1"]}), "workerpool0 is missing"),
    ],
)
def test_a_half_set_environment_names_what_is_missing(plan, env, message):
    assert message in plan.failure("", env=env)
