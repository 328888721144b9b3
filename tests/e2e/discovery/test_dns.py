"""Names, `srv:` and `dns:`, against dnsmasq."""

import contextlib
import json
import random
import re
import shutil
import socket
import socketserver
import threading

import pytest

from harness.gang import STALL_PROOF
from harness.process import BINARY, free_port

SERVICE = "_tf._tcp.job.test"


def serve_workers(dns, numbers):
    """w-N.job.test, none at an address of ours, in a seeded random order."""
    numbers = list(numbers)
    random.Random(1).shuffle(numbers)
    dns.serve(
        hosts={f"w-{n}.job.test": f"10.1.{n // 256}.{n % 256}" for n in numbers},
        srv={SERVICE: [(f"w-{n}.job.test", 2222) for n in numbers]},
    )


@contextlib.contextmanager
def relay(dns, *, tcp):
    """Stands before `dns` and hides that UDP answers were cut, as Consul does. Yields its ADDRESS:PORT."""

    class OverUdp(socketserver.BaseRequestHandler):
        def handle(self):
            question, listener = self.request
            with socket.socket(type=socket.SOCK_DGRAM) as upstream:
                upstream.settimeout(30)
                upstream.sendto(question, (dns.address, 53))
                answer = bytearray(upstream.recv(65535))
            answer[2] &= ~0x02
            listener.sendto(answer, self.client_address)

    class OverTcp(socketserver.StreamRequestHandler):
        def handle(self):
            with socket.create_connection((dns.address, 53), 30) as upstream, upstream.makefile("rb") as answers:
                while length := self.rfile.read(2):
                    upstream.sendall(length + self.rfile.read(int.from_bytes(length)))
                    length = answers.read(2)
                    self.wfile.write(length + answers.read(int.from_bytes(length)))

    address = ("127.0.0.1", free_port())
    with contextlib.ExitStack() as stack:
        for kind, handler in [(socketserver.UDPServer, OverUdp), (socketserver.TCPServer, OverTcp)][: 1 + tcp]:
            server = stack.enter_context(kind(address, handler))
            threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
            stack.callback(server.shutdown)
        yield "{}:{}".format(*address)


def test_300_records_give_every_task_one_order_and_its_own_entry(plan, dns):
    serve_workers(dns, range(300))
    for n in (0, 2, 10, 299):
        assert plan(f"--workers srv:{SERVICE} --num-workers 300", wrapper=dns.machine(f"w-{n}"))["tf_config"] == {
            "cluster": {"worker": [f"w-{each}.job.test:2222" for each in range(300)]},
            "task": {"type": "worker", "index": n},
        }


def test_tasks_on_one_host_are_ordered_and_told_apart_by_port(plan, dns):
    dns.serve(hosts={"h.test": "127.0.0.1"}, srv={SERVICE: [("h.test", port) for port in (10000, 900, 9000, 900)]})
    options = f"--hosts srv:{SERVICE} --num-workers 2 --num-ps 1 --dns-server {dns.address}"
    assert plan(f"{options} --port 9000")["tf_config"] == {
        "cluster": {"worker": ["127.0.0.1:900", "127.0.0.1:9000"], "ps": ["127.0.0.1:10000"]},
        "task": {"type": "worker", "index": 1},
    }
    assert "say which it is with --port" in plan.failure(options)


@pytest.mark.parametrize(("tcp", "count"), [(True, 100), (False, 3)], ids=["cut-udp", "no-tcp"])
def test_sets_are_asked_for_over_tcp_first(plan, dns, tcp, count):
    addresses = [f"10.1.0.{n}" for n in range(count)]
    dns.serve(
        hosts={"all.test": addresses} | {f"w-{n}.test": address for n, address in enumerate(addresses)},
        srv={SERVICE: [(f"w-{n}.test", 2222) for n in range(count)]},
    )
    with relay(dns, tcp=tcp) as server:
        for source in (f"srv:{SERVICE}", "dns:all.test"):
            options = f"--workers {source} --num-workers {count} --dns-server {server} --advertise 10.1.0.1"
            assert plan.cluster(f"{options} --join-timeout 30s") == {"worker": [f"{each}:2222" for each in addresses]}


def test_address_records_are_ordered_by_value_and_ipv4_wins(plan, dns):
    dns.serve(hosts={"both": ["127.0.0.1", "10.0.0.10", "fd00::1", "10.0.0.9"], "six": ["fd00::10", "::1", "fd00::9"]})
    machine = dns.machine(hosts="127.0.0.1 both")
    assert plan("--workers dns:both --num-workers 3", wrapper=machine)["tf_config"] == {
        "cluster": {"worker": ["10.0.0.9:2222", "10.0.0.10:2222", "127.0.0.1:2222"]},
        "task": {"type": "worker", "index": 2},
    }
    assert plan.cluster("--workers dns:six:7 --num-workers 3", wrapper=machine) == {
        "worker": ["[::1]:7", "[fd00::9]:7", "[fd00::10]:7"]
    }


def test_the_search_list_and_the_hosts_file_apply(plan, dns):
    dns.serve(
        hosts={"w-0.job.ns.svc.test": "10.0.0.1", "ps.ns.svc.test": "10.0.0.2"},
        srv={"_tf._tcp.ps.ns.svc.test": [("ps.ns.svc.test", 7)]},
    )
    machine = dns.machine(hosts="10.0.0.3 w-1", resolv="search other.test ns.svc.test\noptions ndots:5")
    assert plan.cluster("--workers w-0.job,w-1 --ps srv:_tf._tcp.ps --num-ps 1 --index 0", wrapper=machine) == {
        "worker": ["w-0.job:2222", "w-1:2222"],
        "ps": ["ps.ns.svc.test:7"],
    }


def test_a_chosen_server_comes_before_the_hosts_file_and_gives_addresses(plan, dns):
    dns.serve(hosts={"a.test": ["10.0.0.2", "10.0.0.1"], "b.test": "fd00::1"})
    machine = dns.machine("a", hosts="127.0.1.1 a.test\n10.0.0.7 c.test")
    assert plan.cluster(f"--workers a.test,b.test,c.test --dns-server {dns.address}:53", wrapper=machine) == {
        "worker": ["10.0.0.1:2222", "[fd00::1]:2222", "10.0.0.7:2222"]
    }


@pytest.mark.static
def test_dns_works_in_an_empty_root(programs, dns, workdir):
    serve_workers(dns, range(2))
    shutil.copy(BINARY, workdir)
    options = f"--workers srv:{SERVICE} --num-workers 2 --ps localhost --dns-server {dns.address}"
    task = programs.run("chroot", workdir, "/tfsup", "plan", "--json", *options.split())
    assert json.loads(task.stdout)["tf_config"] == {
        "cluster": {"worker": ["10.1.0.0:2222", "10.1.0.1:2222"], "ps": ["127.0.0.1:2222"]},
        "task": {"type": "ps", "index": 0},
    }


def test_late_names_are_waited_for_and_named(plan, dns):
    serve_workers(dns, [0])
    task = plan.start("--workers w-{index}.job.test --num-workers 3", wrapper=dns.machine("w-0"))
    task.wait_for_log("missing: worker-1 (w-1.job.test), worker-2 (w-2.job.test): no DNS record")
    assert re.search(r"waiting for peers \(1[45]m\w* left\)", task.stderr)
    serve_workers(dns, [0, 1])
    task.wait_for_log("2 of 3 tasks resolve; missing: worker-2 ")
    serve_workers(dns, [0, 1, 2])
    assert len(plan.result(task)["tf_config"]["cluster"]["worker"]) == 3


def test_fewer_or_more_records_than_the_count_are_waited_out(plan, dns):
    serve_workers(dns, [0, 1, 3])
    task = plan.start(f"--workers srv:{SERVICE} --num-workers 4", wrapper=dns.machine("w-1"))
    task.wait_for_log("found 3 of 4 tasks; missing: worker-2")
    serve_workers(dns, range(5))
    task.wait_for_log("found 5 tasks, more than the 4 expected: w-0.job.test:2222, ")
    serve_workers(dns, range(4))
    assert plan.result(task)["tf_config"]["task"]["index"] == 1


def test_a_replacement_waits_for_its_own_record(plan, dns):
    dns.serve(hosts={"all.test": ["10.0.0.1", "10.0.0.2"]})
    task = plan.start("--workers dns:all.test --num-workers 2", wrapper=dns.machine())
    task.wait_for_log("no entry of the job matches this task")
    dns.serve(hosts={"all.test": ["10.0.0.1", "127.0.0.1"]})
    assert plan.result(task)["tf_config"]["task"]["index"] == 1


def test_an_index_must_not_contradict_the_records(plan, dns):
    serve_workers(dns, range(3))
    options = f"--workers srv:{SERVICE} --num-workers 3 --index 2"
    assert plan.task(options, wrapper=dns.machine("w-2")) == "worker-2"
    assert plan.task(options, wrapper=dns.machine("elsewhere")) == "worker-2"
    assert "lists this machine as worker-0" in plan.failure(options, wrapper=dns.machine("w-0"))


def test_the_evaluator_is_listed_but_not_waited_for(plan, dns):
    cluster = plan.cluster("--workers localhost --evaluator late.test", wrapper=dns.machine())
    assert cluster["evaluator"] == ["late.test:2222"]


def test_a_timeout_is_124_with_a_short_log_and_no_trainer(tfsup, dns, workdir):
    options = ["--workers", "localhost,w-[1-999].test", "--join-timeout", STALL_PROOF]
    task = tfsup.run(*options, "touch", "started", wrapper=dns.machine())
    assert task.returncode == 124
    assert not (workdir / "started").exists()
    assert task.stderr.count("waiting, ") <= 2
    last = "\n".join(task.stderr.splitlines()[-2:])
    assert "worker-1 (w-1.test)" in last and "and 991 more" in last and "--join-timeout" in last


def test_every_short_source_is_named(plan, dns):
    log = plan.timeout(f"--workers srv:{SERVICE} --num-workers 2 --ps dns:p --num-ps 1", wrapper=dns.machine())
    assert f"--workers srv:{SERVICE}: found 0 of 2 tasks: no DNS record; --ps dns:p: found 0 of 1" in log


def test_a_dead_or_silent_server_is_named(plan, dns):
    dns.stop()
    options = f"--workers w-[0-999].test --dns-server {dns.address}"
    assert "the DNS server cannot be reached" in plan.timeout(options)
    with socket.socket(type=socket.SOCK_DGRAM) as silent:
        silent.bind((dns.address, 53))
        assert "the DNS server does not answer" in plan.timeout(options)
