"""--join and --port auto: a job with no list."""

import json
import signal
import socket
import urllib.request

import pytest

from harness.gang import STALL_PROOF
from harness.process import free_port, port_is_open, wait_until

# Unlike the rest of the reminder, this shows that the task holds the leader's port.
LEADS = "tasks have joined"


def port_of(entry):
    return int(entry.rsplit(":", 1)[1])


def test_the_task_at_the_address_leads_though_it_starts_last(printers, hosts):
    options = f"--join {hosts.address(3)} --num-workers 3"
    tasks = [printers.start(options, wrapper=hosts.wrapper(n)) for n in (1, 2)]
    for task in tasks:
        task.wait_for_log("the leader, is missing at 10.77.0.3:2222")
        assert task.stdout == ""
    tasks.append(printers.start(options, wrapper=hosts.wrapper(3)))

    workers = printers.cluster(tasks)["worker"]
    assert workers[0] == "10.77.0.3:2222"
    assert [workers[printers.config(task)["task"]["index"]] for task in tasks] == [
        f"10.77.0.{n}:2222" for n in (1, 2, 3)
    ]
    printers.finish(tasks)


def test_tasks_of_one_host_keep_their_ranks_and_free_ports_across_restarts(printers):
    port = free_port()
    tasks = [printers.start(f"--join 127.0.0.1:{port} --num-workers 5 --port auto --max-restarts 3") for _ in range(5)]
    cluster, names = printers.cluster(tasks), printers.names(tasks)
    ports = [port_of(entry) for entry in cluster["worker"]]
    assert ports[0] == port and len(set(ports)) == 5
    assert not any(port_is_open(each) for each in ports)

    for attempt, rank in enumerate([0, 3, 0]):
        printers.end(attempt, 1, rank)
        assert (printers.cluster(tasks, attempt + 1), printers.names(tasks, attempt + 1)) == (cluster, names)
    printers.finish(tasks, 3)


def test_a_free_port_that_was_taken_meanwhile_is_given_up(printers):
    tasks = [
        printers.start(f"--join 127.0.0.1:{port} --num-workers 2 --port auto --max-restarts 1")
        for port in [free_port()] * 2
    ]
    leader, old = printers.cluster(tasks)["worker"]
    with socket.create_server(("", port_of(old))):
        printers.end(0, 1, rank=1)
        workers = printers.cluster(tasks, 1)["worker"]
    assert workers[0] == leader and workers[1] != old


def test_roles_and_indexes_are_kept_and_the_rest_is_handed_out(printers):
    options = f"--join localhost:{free_port()} --num-chiefs 1 --num-workers 3 --num-ps 1 --port auto"
    picks = ["--role chief", "", "--role worker", "--role worker --index 0", "--rank 4"]
    tasks = []
    for pick in picks:
        tasks.append(printers.start(f"{options} {pick}"))
        if len(tasks) < len(picks):
            tasks[0].wait_for_log(LEADS)
    names = printers.names(tasks)
    assert (names[0], sorted(names[1:3]), *names[3:]) == ("chief-0", ["worker-1", "worker-2"], "worker-0", "ps-0")
    assert [len(printers.cluster(tasks)[role]) for role in ("chief", "worker", "ps")] == [1, 3, 1]
    printers.finish(tasks)


def test_a_ps_that_starts_first_on_the_leaders_host_does_not_lead(printers):
    port = free_port()
    options = f"--join 127.0.0.1:{port} --num-workers 2 --num-ps 1 --port auto"
    ps = printers.start(f"{options} --role ps")
    ps.wait_for_log("worker-0, the leader, is missing")
    tasks = [ps, *(printers.start(f"{options} --role worker") for _ in range(2))]
    assert printers.cluster(tasks)["worker"][0] == f"127.0.0.1:{port}"
    assert printers.names([ps]) == ["ps-0"]
    for rank in (0, 1):
        printers.end(0, 0, rank)
    assert [task.wait() for task in tasks] == [0, 0, 0]


def test_loopback_never_reaches_the_config_of_another_machine(printers, hosts, dns):
    """A host's own name often resolves to loopback on that host."""
    options = "--num-workers 3 --port auto --join"
    here = [*hosts.wrapper(1), *dns.machine(hosts="127.0.1.1 first")]
    there = [*hosts.wrapper(2), *dns.machine(hosts="10.77.0.1 first")]
    for own, name in [("first", "first"), ("localhost", "10.77.0.1")]:
        tasks = [printers.start(f"{options} {own}", wrapper=here) for _ in range(2)]
        tasks.append(printers.start(f"{options} {name}", wrapper=there))
        workers = printers.config(tasks[2])["cluster"]["worker"]
        assert sorted(entry.split(":")[0] for entry in workers) == sorted([name, name, "10.77.0.2"])
        for task in tasks:
            task.kill()


def test_advertised_addresses_are_handed_out_and_the_own_entry_has_the_bound_port(printers):
    join, mapped = free_port(), free_port()
    options = f"--join 127.0.0.1:{join} --num-workers 2"
    leader = printers.start(f"{options} --advertise 127.0.0.8")
    member = printers.start(f"{options} --advertise 127.0.0.9:31000 --port {mapped}")
    assert printers.config(leader)["cluster"] == {"worker": [f"127.0.0.8:{join}", "127.0.0.9:31000"]}
    assert printers.config(member)["cluster"] == {"worker": [f"127.0.0.8:{join}", f"127.0.0.9:{mapped}"]}


def test_a_replaced_leader_finds_the_others_in_their_places(printers):
    options = f"--join 127.0.0.1:{free_port()} --num-workers 4 --port auto --max-restarts 1"
    tasks = [printers.start(options) for _ in range(4)]
    cluster, names = printers.cluster(tasks), printers.names(tasks)
    leader = names.index("worker-0")
    tasks[leader].kill()
    for task in tasks[:leader] + tasks[leader + 1 :]:
        task.wait_for_log("the leader, is missing")

    tasks[leader] = printers.start(options)
    assert (printers.cluster(tasks, 1), printers.names(tasks, 1)) == (cluster, names)
    printers.finish(tasks, 1)


def test_the_leaders_name_moves_to_its_replacement(printers, hosts, dns):
    dns.address = hosts.gateway
    dns.serve(hosts={"lead.test": hosts.address(1)})
    options = f"--join lead.test --dns-server {dns.address} --num-workers 2 --max-restarts 1"
    old, member = (printers.start(options, wrapper=hosts.wrapper(n)) for n in (1, 2))
    assert printers.cluster([old, member]) == {"worker": ["10.77.0.1:2222", "10.77.0.2:2222"]}
    old.kill()
    new = printers.start(options, wrapper=hosts.wrapper(3))
    new.wait_for_log("the leader, is missing at 10.77.0.1:2222")
    dns.serve(hosts={"lead.test": hosts.address(3)})
    assert printers.cluster([new, member], 1) == {"worker": ["10.77.0.3:2222", "10.77.0.2:2222"]}


def test_one_task_too_many_is_refused_and_the_job_goes_on(printers):
    options = f"--join 127.0.0.1:{free_port()} --num-workers 2 --num-ps 1 --port auto --peer-timeout 2s"
    workers = [printers.start(f"{options} --role worker") for _ in range(3)]
    extra = wait_until(lambda: next((task for task in workers if task.returncode is not None), None))
    assert (extra.returncode, extra.stdout) == (125, "")
    assert "more tasks want to join than the counts allow: worker-0 to worker-1" in extra.stderr
    workers.remove(extra)
    printers.cluster([*workers, printers.start(f"{options} --role ps")])


def test_other_counts_are_refused_until_the_timeout(printers):
    options = f"--join 127.0.0.1:{free_port()} --port auto"
    printers.start(f"{options} --num-workers 2 --index 0").wait_for_log("missing: worker-1")
    other = printers.start(f"{options} --num-workers 3 --index 1 --join-timeout {STALL_PROOF}")
    assert other.wait() == 124
    assert "(2 worker, by --join) and (3 worker, by --join)" in other.stderr.splitlines()[-1]


def test_a_second_task_on_the_leaders_port_is_told_of_port_auto(printers):
    options = f"--join 127.0.0.1 --port {free_port()} --num-workers 2 --peer-timeout 300ms"
    printers.start(options).wait_for_log(LEADS)
    second = printers.start(options)
    assert second.wait() == 125
    assert "the training port is taken" in second.stderr and "--port auto" in second.stderr


def test_status_says_joining_and_a_stop_ends_the_wait(tfsup):
    health = free_port()
    options = f"--join 127.0.0.1:{free_port()} --num-workers 2 --index 1 --port auto --health 127.0.0.1:{health}"
    task = tfsup.start(*options.split(), "true")
    task.wait_for_log("the leader, is missing")
    with urllib.request.urlopen(f"http://127.0.0.1:{health}/status", timeout=30) as reply:
        assert json.load(reply)["state"] == "joining"
    task.signal(signal.SIGTERM)
    assert task.wait() == 143


def test_a_job_of_one_starts_at_once(printers, plan):
    options = "--join localhost:2345 --num-workers 1 --port auto"
    expected = {"cluster": {"worker": ["localhost:2345"]}, "task": {"type": "worker", "index": 0}}
    task = printers.start(options)
    assert printers.config(task) == plan(options)["tf_config"] == expected
    printers.finish([task])


def test_plan_claims_nothing_that_only_joining_can_tell(plan, tfsup, dns):
    inherited = {"TF_CONFIG": '{"cluster":{"worker":["a:1"]},"task":{"type":"worker","index":0}}'}
    result = plan("--join later.test --num-workers 2 --port auto -- t %rank%", env=inherited, wrapper=dns.machine())
    assert (result["tf_config"], result["command"]) == (None, ["t", "%rank%"])
    assert result["env"] == {"TFSUP_TASK_ATTEMPT": "0"}
    assert result["settings"]["port"]["value"] == "auto"
    text = tfsup.run("plan", "--join", "10.0.0.1", "--num-workers", "2").stdout
    assert "TF_CONFIG: known only after joining" in text and "Task:" not in text


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("--join a --workers a,b", "--join and --workers exclude each other"),
        ("--join a --hosts a,b --num-workers 2", "--join and --hosts exclude each other"),
        ("--join a --num-workers 2 --gang off", "--join and --gang off exclude each other"),
        ("--join a --num-ps 1", "--join needs --num-workers"),
        ("--join a --num-workers 0 --num-ps 1", "neither a chief nor a worker"),
        ("--join a --num-workers 4096 --num-ps 1", "limit of 4096"),
        ("--join a --num-workers 2 --role ps", "add --num-ps"),
        ("--join a --num-workers 2 --index 2", "--index 2 is out of range"),
        ("--join a --num-workers 2 --rank 2", "--rank 2 is out of range"),
        ("--join a,b --num-workers 2", "--join: "),
        ("--join :2222 --num-workers 2", "--join: "),
        ("--join 0.0.0.0 --num-workers 2", "is no task's address"),
        ("--port auto", "--port auto needs --join"),
        ("--port auto --workers a,b", "--port auto needs --join"),
        ("--join a --num-workers 2 --port auto --advertise b:7", "--port auto and the port of --advertise"),
        ("--join localhost:7 --num-workers 2 --index 0 --port 8", "at port 7 (--join), but --port gives it another"),
        ("--join 10.0.0.1 --num-workers 2 --index 0", "add --advertise 10.0.0.1"),
        ("--join localhost --num-workers 1 --num-ps 1 --role ps", "would hold the leader's address, localhost:2222"),
    ],
)
def test_contradictions_are_refused_by_plan_and_by_a_run(plan, tfsup, options, complaint):
    assert complaint in plan.failure(options)
    run = tfsup.run(*options.split(), "echo", "started")
    assert (run.returncode, run.stdout) == (125, "") and complaint in run.stderr
