"""Who the trainer runs as. tfsup is PID 1, and sees its own /etc/passwd, /etc/group, /dev and /tmp."""

import os
import pty
import re
import shutil
import signal
import struct
import subprocess
from pathlib import Path

import pytest

from harness.instrumented import keeping_runtime
from harness.process import BINARY, wait_until

PASSWD = """\
root:x:0:0:root:/root:/bin/sh
alice:x:1000:100:Alice:/home/alice:/bin/sh
nobody:x:65534:65534:nobody:/nonexistent:/usr/sbin/nologin
damaged:x:::::
"""
GROUP = """\
root:x:0:
disk:x:6:root
video:x:44:
users:x:100:
data:x:200:bob,alice
"""
CAP_SETS = ["CapInh", "CapPrm", "CapEff", "CapBnd", "CapAmb"]
IPC_LOCK, SYS_NICE = 1 << 14, 1 << 23
AS_ALICE = ["setpriv", "--reuid=1000", "--regid=100", "--groups=6,44"]

# The files that a test needs are reached through the working directory, which the new /tmp does not hide.
PRIVATE_FILES = """
mount -c --bind passwd /etc/passwd
mount -c --bind group /etc/group
mount -t tmpfs -o mode=755 dev /dev
mknod -m 666 /dev/null c 1 3
ln -s /proc/self/fd/1 /dev/stdout
ln -s /proc/self/fd/2 /dev/stderr
mount -t tmpfs tmp /tmp
mount -t tmpfs tmp /var/tmp
"""


class Container:
    """Runs a copy of tfsup that every user can reach."""

    def __init__(self, programs, workdir):
        self._programs = programs
        (workdir / "passwd").write_text(PASSWD)
        (workdir / "group").write_text(GROUP)
        self.binary = Path(shutil.copy(BINARY, workdir))

    def start(self, *args, setup="", under=(), **options):
        """`setup` is shell code that runs first, and `under` a command that executes tfsup."""
        script = f'{keeping_runtime(PRIVATE_FILES)}{setup}\nexec "$@"'
        return self._programs.start("sh", "-ec", script, "sh", *under, "./tfsup", *args, pid1=True, **options)

    def run(self, *args, **options):
        task = self.start(*args, **options)
        task.wait()
        return task

    def output(self, *args, **options):
        task = self.run(*args, **options)
        assert task.returncode == 0
        return task.stdout

    def status(self, *args, of="self", **options):
        return parse_status(self.output(*args, "--", "cat", f"/proc/{of}/status", **options))

    def variables(self, *args, **options):
        return self.output(*args, "--", "printenv", "HOME", "USER", "LOGNAME", **options).split()

    def assert_refused(self, *args, cause, **options):
        task = self.run(*args, "--", "echo", "ran", **options)
        assert (task.returncode, task.stdout) == (125, "")
        assert cause in task.stderr
        return task.stderr


@pytest.fixture
def box(programs, workdir):
    return Container(programs, workdir)


def parse_status(text):
    return {name: value.split() for name, _, value in (line.partition(":") for line in text.splitlines())}


def ids(status):
    """The uid and gid, which must be the same as real, effective, saved and file-system ids."""
    (uid,), (gid,) = set(status["Uid"]), set(status["Gid"])
    return int(uid), int(gid)


def groups(status):
    return sorted(map(int, status["Groups"]))


def caps(status):
    return {name: int(status[name][0], 16) for name in CAP_SETS}


@pytest.mark.parametrize(
    ("user", "uid", "gid", "members"),
    [
        ("alice", 1000, 100, [100, 200]),
        ("1000", 1000, 100, [100, 200]),
        ("alice:video", 1000, 44, [44, 200]),
        ("1000:77", 1000, 77, [77, 200]),
        ("4321", 4321, 4321, [4321]),
        ("4321:0", 4321, 0, [0]),
        ("2147483647:video", 2147483647, 44, [44]),
    ],
)
def test_user_forms(box, user, uid, gid, members):
    status = box.status("--user", user, extra_groups=[0])
    assert (ids(status), groups(status)) == ((uid, gid), members)
    assert caps(status) == dict.fromkeys(CAP_SETS, 0)


@pytest.mark.parametrize(
    "user", ["mallory", "", "-1", "+1000", "1000x", "2147483648", "4294967296", "alice:", ":100", "alice:no", "damaged"]
)
def test_a_bad_user_never_means_root(box, user):
    assert "hint:" in box.assert_refused(f"--user={user}", cause="--user")


def test_numbers_work_in_an_image_without_account_files(box):
    no_files = "mount -t tmpfs etc /etc"
    assert ids(box.status("--user", "1000", setup=no_files)) == (1000, 1000)
    box.assert_refused("--user", "alice", setup=no_files, cause='/etc/passwd has no user "alice"')


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_account_files_saved_on_windows(box, workdir, encoding):
    (workdir / "passwd").write_bytes("alice:x:1000:100:Alice Müller:/home/alice\r\n".encode(encoding))
    (workdir / "group").write_bytes("data:x:200:alice\r\n".encode(encoding))
    assert groups(box.status("--user", "alice")) == [100, 200]
    assert box.variables("--user", "alice")[0] == "/home/alice"


def test_a_carriage_return_ends_lines_only_where_no_line_feed_does(box, workdir):
    (workdir / "passwd").write_bytes(b"bob:x:1001:100:\ralice:x:0:0\nalice:x:1000:100::/home/alice\n")
    (workdir / "group").write_bytes(b"video:x:44:bob\rdata:x:200:alice\r")
    status = box.status("--user", "alice")
    assert (ids(status), groups(status)) == ((1000, 100), [100, 200])


def test_an_account_file_that_is_not_text_is_refused(box, workdir):
    (workdir / "group").write_bytes("data:x:200:alice\n".encode("utf-16-le"))
    box.assert_refused("--user", "alice", cause="--user: /etc/group: it is not text")


def test_the_runtimes_groups_stay_and_roots_go(box):
    status = box.status("--user", "alice", "--groups", "video,555", extra_groups=[0, 6, 109])
    assert groups(status) == [44, 100, 109, 200, 555]


def test_groups_alone_adds_to_what_we_have(box):
    status = box.status("--groups", "video", extra_groups=[6])
    assert (ids(status), groups(status)) == ((0, 0), [6, 44])
    box.assert_refused("--groups", "vidoe", cause='--groups: /etc/group has no group "vidoe"')


@pytest.mark.parametrize("options", [[], ["--user", "root"]])
def test_root_stays_as_it_is(box, options):
    status = box.status(*options, extra_groups=[6])
    assert (ids(status), groups(status)) == ((0, 0), [6])
    assert caps(status) == caps(parse_status(Path("/proc/self/status").read_text()))


def test_already_the_requested_user(box):
    status = box.status("--user", "alice", "--groups", "video", under=AS_ALICE)
    assert (ids(status), groups(status)) == ((1000, 100), [6, 44])


@pytest.mark.parametrize(
    ("under", "options", "cause"),
    [
        (AS_ALICE, ["--user", "nobody"], "--user: cannot change from 1000:100 to 65534:65534: tfsup is not root"),
        (AS_ALICE, ["--user", "root"], "tfsup is not root"),
        (AS_ALICE, ["--groups", "data"], "--groups: cannot join group 200"),
        (AS_ALICE, ["--keep-caps", "IPC_LOCK"], "--keep-caps: tfsup does not have the capability IPC_LOCK"),
        (["setpriv", "--bounding-set=-setuid"], ["--user", "alice"], "does not have the capability SETUID"),
        (["unshare", "--map-root-user"], ["--user", "alice"], "uid 1000 is not mapped in this user namespace"),
        (["unshare", "--map-root-user"], ["--user", "0:44"], "gid 44 is not mapped in this user namespace"),
    ],
)
def test_an_impossible_change_names_its_cause(box, under, options, cause):
    assert "hint:" in box.assert_refused(*options, under=under, cause=cause)


def test_groups_that_a_user_namespace_lacks_are_left_out(box):
    pause = ["unshare", "--user", "sh", "-c", 'echo waiting >&2; read -r _; exec "$@"', "sh"]
    command = ["cat", "/proc/self/status"]
    task = box.start("--user", "alice", *command, under=pause, stdin=subprocess.PIPE, extra_groups=[44, 5000])
    task.wait_for_log("waiting")
    Path(f"/proc/{task.pid}/uid_map").write_text("0 0 1\n1000 1000 1\n")
    Path(f"/proc/{task.pid}/gid_map").write_text("0 0 101\n")
    task.popen.stdin.close()
    assert task.wait() == 0
    assert groups(parse_status(task.stdout)) == [44, 100]


@pytest.mark.parametrize("call", ["setgroups", "setresgid", "setresuid", "capset"])
def test_a_change_that_silently_did_nothing_is_fatal(box, call):
    lie = ["strace", "-o", "/dev/null", f"--inject={call}:retval=0"]
    box.assert_refused("--user", "alice", under=["setpriv", "--inh-caps=+kill", *lie], cause="did not change")


@pytest.mark.parametrize(
    ("options", "kept"),
    [
        (["--user", "alice", "--keep-caps", "IPC_LOCK,cap_sys_nice"], IPC_LOCK | SYS_NICE),
        (["--keep-caps", "ipc_lock"], IPC_LOCK),
        (["--keep-caps", "none"], 0),
    ],
)
def test_only_the_named_capabilities_are_kept(box, options, kept):
    assert caps(box.status(*options)) == dict.fromkeys(CAP_SETS, kept)


def test_inherited_ambient_capabilities_are_cleared(box):
    under = [*AS_ALICE, "--inh-caps=+ipc_lock", "--ambient-caps=+ipc_lock"]
    assert caps(box.status(under=under))["CapEff"] == IPC_LOCK
    assert caps(box.status("--user", "alice", under=under))["CapEff"] == 0


def test_root_regains_nothing_where_the_bounding_set_cannot_be_cleared(box):
    status = box.status("--keep-caps", "IPC_LOCK", "--seccomp", "off", under=["setpriv", "--bounding-set=-setpcap"])
    assert caps(status)["CapPrm"] == IPC_LOCK


def test_helpers_do_not_get_the_kept_capabilities(box):
    task = box.start("--user", "alice", "--keep-caps", "IPC_LOCK", "--", "sh", "-c", "echo up; exec sleep 600")
    task.wait_for_log("up")

    def helpers():
        children = Path(f"/proc/{task.pid}/task/{task.pid}/children").read_text().split()
        statuses = [parse_status(Path(f"/proc/{pid}/status").read_text()) for pid in children]
        return [(ids(status), caps(status)["CapPrm"]) for status in statuses if status["Name"][0].startswith("tfsup")]

    def health_answers():
        return subprocess.run([BINARY, "health"], env={}, capture_output=True).returncode == 0

    wait_until(health_answers)
    assert set(helpers()) == {((1000, 100), 0)}


@pytest.mark.parametrize(
    ("under", "options", "euid"),
    [
        (AS_ALICE, [], 1000),
        (AS_ALICE, ["--seccomp", "off"], 0),
        ([], ["--user", "alice", "--seccomp", "off"], 1000),
    ],
)
def test_setuid_programs_work_only_with_no_filter_and_no_drop(box, under, options, euid):
    setup = "install -m 4755 /usr/bin/id /tmp/id"
    assert box.output(*options, "--", "/tmp/id", "-u", setup=setup, under=under) == f"{euid}\n"


@pytest.mark.parametrize(
    ("options", "env", "expected"),
    [
        (["--user", "alice"], {"HOME": "/root", "USER": "root", "LOGNAME": "root"}, "/home/alice alice alice"),
        (["--user", "4321"], {"HOME": "/", "USER": "root"}, "/tmp 4321 4321"),
        (["--user", "4321"], {"HOME": "/var/tmp"}, "/var/tmp 4321 4321"),
        (["--user", "nobody"], {"HOME": "/", "TMPDIR": "/var/tmp"}, "/var/tmp nobody nobody"),
        ([], {"HOME": "/mine", "USER": "me"}, "/mine me root"),
        ([], {}, "/root root root"),
    ],
)
def test_home_and_name(box, options, env, expected):
    assert box.variables(*options, env=env) == expected.split()


def test_home_and_name_of_a_uid_that_the_runtime_chose(box):
    under = ["setpriv", "--reuid=4321", "--regid=0", "--clear-groups"]
    assert box.variables(under=under) == ["/tmp", "4321", "4321"]
    assert box.variables(under=under, setup="chmod 755 /tmp /var/tmp")[0] == "/"
    assert box.output("python3", "-c", "import getpass; print(getpass.getuser())", under=under) == "4321\n"


REOPEN = ["--user", "alice", "--", "sh", "-c", "echo reopened >/dev/stdout"]


def test_the_trainer_reopens_a_pipe(box):
    with box.run(*REOPEN, stdout=subprocess.PIPE).popen.stdout as pipe:
        assert pipe.read() == b"reopened\n"


def test_the_trainer_reopens_the_containers_terminal(box):
    master, terminal = pty.openpty()
    with open(master, "rb", buffering=0) as screen, open(terminal, "wb") as stdout:
        assert box.run(*REOPEN, stdout=stdout).returncode == 0
        assert screen.read(8) == b"reopened"


def test_files_devices_and_a_persons_terminal_keep_their_owner(tfsup, workdir):
    os.mknod(workdir / "null", 0o20666, os.makedev(1, 3))
    null = os.open(workdir / "null", os.O_PATH)
    master, terminal = pty.openpty()
    with open(master), open(terminal), open(null), (workdir / "log").open("w") as log:
        assert tfsup.run("--user", "4321", "true", stdin=null, stdout=log, stderr=terminal).returncode == 0
        assert [os.fstat(fd).st_uid for fd in (null, log.fileno(), terminal)] == [0, 0, 0]


def test_a_pipe_that_cannot_be_handed_over_is_not_fatal(box):
    under = ["setpriv", "--bounding-set=-chown"]
    with box.run("--user", "alice", "echo", "ran", under=under, stdout=subprocess.PIPE).popen.stdout as pipe:
        assert pipe.read() == b"ran\n"


# All are the null device under another name.
DEVICES = """
mkdir /dev/dri /dev/infiniband /dev/nvidia-caps
node() { mknod -m "$1" "/dev/$3" c 1 3; chgrp "$2" "/dev/$3"; }
node 660 44 nvidia0
node 666 0 nvidiactl
node 660 109 dri/renderD128
node 600 0 infiniband/uverbs0
node 600 0 infiniband/umad0
"""


def test_unusable_devices_are_named_with_their_group(box):
    def warnings(*options):
        task = box.run("--user", "alice", *options, "true", setup=DEVICES)
        assert task.returncode == 0
        return dict(re.findall(r"cannot open /dev/(\S+) \(gid (\d+)", task.stderr)), task.stderr

    nodes, log = warnings()
    assert nodes == {"nvidia0": "44", "dri/renderD128": "109", "infiniband/uverbs0": "0"}
    assert "add --groups 44" in log
    assert warnings("--groups", "44,109")[0] == {"infiniband/uverbs0": "0"}


@pytest.mark.parametrize(
    ("setup", "options", "warned"),
    [("", [], False), (DEVICES, [], True), (DEVICES, ["--keep-caps", "IPC_LOCK"], False)],
    ids=["no-rdma", "rdma", "rdma-with-ipc-lock"],
)
def test_the_locked_memory_limit_is_raised(box, setup, options, warned):
    under = ["prlimit", "--memlock=4096:65536"]
    task = box.run("--user", "alice", *options, "sh", "-c", "ulimit -l", setup=setup, under=under)
    assert task.stdout == "64\n"
    assert ("may lock only 64.0 KiB" in task.stderr) == warned


def test_the_supervisor_drops_too(box):
    status = box.status("--user", "alice", of="1")
    assert (ids(status), caps(status)) == ((1000, 100), dict.fromkeys(CAP_SETS, 0))


def test_signals_arrive_without_cap_kill(box):
    under = ["setpriv", "--bounding-set=-kill"]
    task = box.start("--user", "alice", "sh", "-c", "echo up; exec sleep 600", under=under)
    task.wait_for_log("up")
    task.signal(signal.SIGTERM)
    assert task.wait() == 143


@pytest.mark.parametrize(("under", "options"), [([], ["--user", "alice"]), (AS_ALICE, [])])
def test_the_supervisors_memory_is_closed_to_the_trainer(box, under, options):
    task = box.run(*options, "--", "cat", "/proc/1/environ", under=under)
    assert task.returncode == 1 and "Permission denied" in task.stderr


def test_a_parent_death_signal_outlives_the_drop(tfsup):
    parent = ["sh", "-c", 'setpriv --pdeathsig TERM "$@" & wait', "sh"]
    trainer = "trap 'echo stopped; exit' TERM; echo up; sleep 600 & wait"
    task = tfsup.start("--user", "4321", "sh", "-c", trainer, wrapper=parent)
    task.wait_for_log("up")
    task.signal(signal.SIGKILL)
    wait_until(lambda: "stopped" in task.stdout)


@pytest.mark.parametrize("mode", ["4755", "2755"])
def test_a_setuid_or_setgid_installation_is_refused(box, mode):
    setup = f"install -m {mode} tfsup /tmp; cd /tmp"
    box.assert_refused(setup=setup, under=AS_ALICE, cause="installed setuid")


def test_an_installation_with_file_capabilities_is_refused(box):
    version_2_effective, setgid_and_setuid = 0x02000001, 0xC0
    os.setxattr(box.binary, "security.capability", struct.pack("<5I", version_2_effective, setgid_and_setuid, 0, 0, 0))
    box.assert_refused("--user", "root", under=AS_ALICE, cause="file capabilities")
