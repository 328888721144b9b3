"""Written lists, pools and host files, and which entry a task takes for its own."""

import os
import subprocess
import time

import pytest

from harness.process import wait_until

FOUR = "10.0.0.[1-4]"


@pytest.fixture
def own_address():
    """An address, other than loopback's, that is on one of our interfaces."""
    address = "10.0.0.3"
    subprocess.run(["ip", "address", "add", f"{address}/32", "dev", "lo"], check=True)
    yield address
    subprocess.run(["ip", "address", "delete", f"{address}/32", "dev", "lo"], check=True)


def write_settled(path, content):
    """A file whose writer finished long ago."""
    path.write_bytes(content)
    os.utime(path, (0, 0))


def test_names_go_into_tf_config_as_written(plan, dns):
    dns.serve(hosts=dict.fromkeys(("b.test", "n09.test", "n10.test", "ps-0.test", "ps-1.test"), "10.0.0.1"))
    options = "--workers 'B.test.:1; n[09-10].test [::1]:2' --ps ps-{index}.test:7 --num-ps 2 --port 3000 --index 1"
    assert plan(options, wrapper=dns.machine())["tf_config"] == {
        "cluster": {
            "worker": ["B.test.:1", "n09.test:3000", "n10.test:3000", "[::1]:2"],
            "ps": ["ps-0.test:7", "ps-1.test:7"],
        },
        "task": {"type": "worker", "index": 1},
    }


def test_a_host_may_be_called_like_a_kind_of_source(plan, dns):
    machine = dns.machine(hosts="10.0.0.1 srv dns")
    assert plan.cluster("--workers srv:1,dns:2 --index 0", wrapper=machine) == {"worker": ["srv:1", "dns:2"]}


@pytest.mark.parametrize("source", ["10.0.0.[0-4]", "10.0.0.{index} --num-workers 2"])
def test_a_pool_is_cut_in_rank_order(plan, source):
    assert plan(f"--hosts {source} --num-chiefs 1 --num-ps 1 --num-evaluators 1 --rank 3")["tf_config"] == {
        "cluster": {
            "chief": ["10.0.0.0:2222"],
            "worker": ["10.0.0.1:2222", "10.0.0.2:2222"],
            "ps": ["10.0.0.3:2222"],
            "evaluator": ["10.0.0.4:2222"],
        },
        "task": {"type": "ps", "index": 0},
    }


@pytest.mark.parametrize(
    ("options", "task"),
    [
        (f"--hosts {FOUR} --num-ps 2 --role ps --index 1", "ps-1"),
        (f"--workers {FOUR} --chief 10.0.1.1 --role chief", "chief-0"),
        (f"--workers {FOUR} --chief 10.0.1.1 --rank 1", "worker-0"),
        ("--workers 10.0.0.1,localhost:7,10.0.0.2", "worker-1"),
        ("--workers 10.0.0.1,[::1]", "worker-1"),
        ("--workers localhost:[7000-7003] --port 7002", "worker-2"),
        ("--workers localhost:2223,localhost:2222", "worker-1"),
        ("--workers localhost:7 --ps localhost:8,10.0.0.1 --role ps", "ps-0"),
        ("--workers 10.0.0.1 --ps localhost:8 --port 3000", "ps-0"),
        ("--workers 127.0.0.[1-3] --advertise 127.0.0.2", "worker-1"),
        ("--workers 10.0.0.1,127.0.0.1 --advertise localhost", "worker-1"),
    ],
)
def test_which_task_this_is(plan, dns, options, task):
    assert plan.task(options, wrapper=dns.machine()) == task


def test_an_interface_address_finds_the_entry(plan, dns, own_address):
    dns.serve(hosts={"a.test": "10.0.0.1", "b.test": ["10.0.0.2", own_address]})
    assert plan.task(f"--workers {FOUR}") == "worker-2"
    assert plan.task("--workers a.test,b.test", wrapper=dns.machine()) == "worker-1"


@pytest.mark.parametrize("network", ["10.0.0", "127.0.0"])
@pytest.mark.parametrize("hostname", ["w-1", "W-1.test.example"])
def test_the_host_name_finds_the_entry(plan, dns, network, hostname):
    dns.serve(hosts={f"w-{n}.test": f"{network}.{n + 1}" for n in (0, 10, 1)})
    assert plan.task("--workers w-[0,10,1].test", wrapper=dns.machine(hostname)) == "worker-2"


def test_behind_a_port_mapping_the_own_entry_carries_the_bound_port(plan):
    options = "--workers 10.0.0.1:[31000-31001] --advertise 10.0.0.1:31001"
    assert plan.cluster(options) == {"worker": ["10.0.0.1:31000", "10.0.0.1:2222"]}
    assert plan.cluster(f"{options} --port 8000 --index 1") == {"worker": ["10.0.0.1:31000", "10.0.0.1:8000"]}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--hosts a --workers b", "--hosts and --workers exclude each other"),
        ("--index 0", "--index needs a list of tasks"),
        ("--num-workers 2", "--num-workers needs a list of tasks"),
        ("--dns-server 127.0.0.53", "--dns-server needs a list of tasks"),
        ("--workers ,", "--workers: it lists no host"),
        ("--workers /etc/hostfile", "write file:/etc/hostfile"),
        ("--workers a,b --index 2", "--index 2 is out of range"),
        ("--workers srv:x --num-workers 2 --index 2", "--index 2 is out of range"),
        ("--hosts a,b --rank 2", "--rank 2 is out of range"),
        ("--hosts a,b --rank 1 --index 1", "--rank and --index exclude each other"),
        ("--workers a --role ps", "--role ps: the job has no such task"),
        ("--workers a,b --num-workers 3", "--workers: it lists 2, but --num-workers is 3"),
        ("--hosts a,b --num-workers 2 --num-ps 1", "add up to 3"),
        ("--hosts a,b --num-ps 2", "--hosts: it lists 2, but the counts need at least 3"),
        ("--workers a --num-ps 1", "--num-ps needs --ps"),
        ("--workers srv:x", "needs --num-workers"),
        ("--hosts dns:x", "needs --num-workers"),
        ("--workers a --ps p-{index}", "needs --num-ps"),
        ("--workers w-{index},b --num-workers 2", "mixes a template"),
        ("--workers srv:x:1 --num-workers 1", "is not srv:NAME"),
        ("--workers dns: --num-workers 1", "is not dns:NAME"),
        ("--workers file:", "lacks a path"),
        ("--workers a,b,A:2222", "--workers: a:2222 is listed twice, as worker-0 and worker-2"),
        ("--workers a --ps a", "listed twice, as worker-0 and ps-0"),
        ("--chief a,b", "--chief: the job would have 2 chiefs"),
        ("--ps a", "neither a chief nor a worker"),
        ("--workers n[0-99999999999]", "--workers: more tasks than the limit of 4096"),
        ("--workers w[1-4000] --ps p[1-97]", "limit of 4096"),
        (f"--workers {'w' * 50}[1-3000]", "limit of 131061"),
        ("--workers a --dns-server ns.test", "--dns-server: "),
        ("--workers a --advertise :1", "--advertise: "),
        ("--workers a:1,b:1 --index 0 --port 2", "--port 2 is not where peers look for this task, worker-0 (a:1)"),
        (f"--workers {FOUR} --index 0 --advertise 10.0.0.2", "--advertise 10.0.0.2 is not where peers look"),
        (f"--workers {FOUR}", "no entry of the job matches this task"),
        ("--workers 127.0.0.1:[7-8] --port 9", "no entry of the job matches this task"),
        ("--workers 127.0.0.1:[7-8]", "both worker-0 (127.0.0.1:7) and worker-1 (127.0.0.1:8) match"),
    ],
    ids=lambda text: text[:50],
)
def test_contradictions_are_refused(plan, options, message):
    assert message in plan.failure(options)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_a_host_file_reads_in_any_encoding(plan, workdir, encoding):
    text = "10.0.0.2\tslots=8 # größer\r\n\r\n# spare\r\n127.0.0.1:7"
    mark = "\ufeff" if encoding == "utf-16-be" else ""
    write_settled(workdir / "hosts", (mark + text).encode(encoding))
    assert plan("--hosts file:hosts --num-chiefs 1")["tf_config"] == {
        "cluster": {"chief": ["10.0.0.2:2222"], "worker": ["127.0.0.1:7"]},
        "task": {"type": "worker", "index": 0},
    }


def test_a_host_file_is_read_until_it_is_complete(plan, workdir):
    task = plan.start("--workers file:hosts --num-workers 3")
    task.wait_for_log("No such file")
    with (workdir / "hosts").open("wb", buffering=0) as file:
        file.write(b"127.0.0.1\n10.0.0.1\n")
        task.wait_for_log("found 2 of 3 tasks: 127.0.0.1, 10.0.0.1")
        file.write(b"10.0.")
        wait_until(lambda: os.utime(file.fileno()) or "line 3" in task.stderr, what="the half-written line")
        file.write(b"0.12\n")
    assert plan.result(task)["tf_config"]["cluster"]["worker"][2] == "10.0.0.12:2222"


def test_a_host_file_without_a_count_must_stay_the_same(plan, memory):
    """The file must change within a second, and on a busy disk replacing it can take longer."""

    # A time ahead of our clock, as a file server may give, keeps the file fresh however slow this machine is.
    def rewrite(port):
        (memory / "next").write_text(f"127.0.0.1:{port}\n")
        os.utime(memory / "next", (time.time() + 60,) * 2)
        (memory / "next").replace(memory / "hosts")

    ports = iter(range(1, 60000))
    rewrite(next(ports))
    task = plan.start("--workers file:hosts", cwd=memory)
    wait_until(lambda: rewrite(next(ports)) or "still being written" in task.stderr, what="a change to be noticed")
    assert plan.result(task)["tf_config"]["cluster"] == {"worker": [f"127.0.0.1:{next(ports) - 1}"]}


def test_unusable_host_files_are_refused(plan, workdir):
    write_settled(workdir / "typo", b"127.0.0.1\nb:x")
    os.mkfifo(workdir / "pipe")
    assert '--workers file:typo: line 2: "b:x" has a bad port' in plan.failure("--workers file:typo")
    assert "not a regular file" in plan.failure("--workers file:pipe")


def test_a_host_file_that_may_yet_change_is_waited_for(plan, workdir):
    write_settled(workdir / "empty", b"# nobody\n")
    write_settled(workdir / "others", b"10.0.0.1\n10.0.0.2\n")
    assert "lists no host yet" in plan.timeout("--workers file:empty")
    assert "no entry of the job matches" in plan.timeout("--workers file:others")
    assert "--index 2 is out of range" in plan.timeout("--workers file:others --index 2")
    assert "found 2 tasks, more than the 1 expected" in plan.timeout("--workers file:others --num-workers 1")


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf127.0.0.1\n\xef\xbb\xbf10.0.0.2:7\n",  # joined by cat, each part with its BOM
        b"\n\n  127.0.0.1\tslots=2\tmax_slots=4  \n \t \n#10.0.0.9\n\t10.0.0.2:7 SLOTS=1#spare",
        b"127.0.0.1\r10.0.0.2:7\r",
    ],
)
def test_a_host_file_reads_as_people_save_it(plan, workdir, content):
    write_settled(workdir / "hosts", content)
    assert plan.cluster("--workers file:hosts") == {"worker": ["127.0.0.1:2222", "10.0.0.2:7"]}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("127.0.0.1\n".encode("utf-16-le"), "UTF-16 without a byte order mark"),
        ("127.0.0.1\n".encode("utf-16-be"), "UTF-16 without a byte order mark"),
        ("127.0.0.1\n".encode("utf-16")[:-1], "its UTF-16 is cut short"),
    ],
)
def test_a_host_file_that_is_not_text_is_refused(plan, workdir, content, cause):
    write_settled(workdir / "hosts", content)
    failure = plan.failure("--workers file:hosts")
    assert "file:hosts" in failure and cause in failure and "save it as UTF-8" in failure


def test_zeroes_in_a_host_file_are_waited_out_only_while_it_is_fresh(plan, workdir):
    content = b"127.0.0.1\n\0\0\0\0\0\0\0\0\0"
    write_settled(workdir / "old", content)
    assert "it is not text" in plan.failure("--workers file:old --num-workers 2")

    hosts = workdir / "hosts"
    hosts.write_bytes(content)
    task = plan.start("--workers file:hosts --num-workers 2")
    wait_until(lambda: os.utime(hosts) or "it is not text" in task.stderr, what="the zeroes to be seen")
    hosts.write_bytes(b"127.0.0.1\n10.0.0.2\n")
    assert plan.result(task)["tf_config"]["cluster"] == {"worker": ["127.0.0.1:2222", "10.0.0.2:2222"]}
