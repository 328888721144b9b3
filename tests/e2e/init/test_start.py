"""What PID 1 inherits, and what it hands to the trainer."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import time
from pathlib import Path

import pytest

from harness.process import BINARY, wait_until
from harness.puppet import (
    LISTEN,
    PUPPET,
    REFUSE,
    STORE,
    committed,
    context_switches,
    descendants,
    find,
    mount,
    proc_status,
    signals_of,
    wait_until_asleep,
)

SAVE_BEHIND_WRAPPER = "fork name saver catch say ready until 15 write ckpt/weights saved end say ready until 0"


def descriptors(pid):
    held = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(FileNotFoundError):  # closed since the listing
            held[int(path.name)] = os.readlink(path)
    return held


@pytest.mark.static
def test_signals_are_blocked_before_any_other_work(tfsup, workdir):
    tracer = ("strace", "-o", "trace", "-e", "trace=rt_sigprocmask,%desc,%network,%process")
    assert tfsup.run("true", wrapper=tracer, pid1=True).returncode == 0
    calls = (workdir / "trace").read_text().splitlines()
    # The C library's own start-up comes first.
    first = next(call for call in calls if not call.startswith(("execve", "readlink", "mmap")))
    assert re.match(r"rt_sigprocmask\(SIG_(BLOCK|SETMASK), (~\[(?![^]]*TERM)|\[[^]]*TERM)", first)


def test_a_stop_that_is_pending_on_entry_is_not_lost(puppet):
    def stop_early():
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        os.kill(os.getpid(), signal.SIGTERM)

    assert puppet("until 0", preexec_fn=stop_early).wait() == 143


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_stop_during_discovery_starts_no_trainer(puppet, workdir, number):
    (workdir / "hosts").touch()
    task = puppet("say started", "--workers", "file:hosts", "--num-workers", "1")
    find(task, "")  # the helper that resolves
    task.signal(number)
    assert task.wait() == 128 + number
    assert task.stdout == ""


def test_the_exit_is_seen_though_sigchld_was_ignored(puppet):
    assert puppet("exit 7", preexec_fn=lambda: signal.signal(signal.SIGCHLD, signal.SIG_IGN)).wait() == 7


def test_the_trainer_starts_with_default_actions_and_an_empty_mask(puppet):
    def spoil():
        for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
            signal.signal(number, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())

    task = puppet("say ready until 0", preexec_fn=spoil)
    fields = proc_status(find(task, "trainer"))
    library_own = 0b11 << 31  # the C library lets nobody change signals 32 and 33
    assert (int(fields["SigIgn"], 16) & ~library_own, int(fields["SigBlk"], 16)) == (0, 0)
    task.signal(signal.SIGTERM)
    assert task.wait() == 143


@pytest.mark.parametrize("closed", [(0,), (1,), (2,), (0, 1, 2)], ids=str)
def test_closed_standard_descriptors_become_dev_null(puppet, closed):
    task = puppet("until 0", preexec_fn=lambda: [os.close(fd) for fd in closed])
    for pid in (find(task, "trainer"), task.pid):
        assert [descriptors(pid)[fd] for fd in closed] == ["/dev/null"] * len(closed)


def test_parsing_ends_at_the_command_and_no_shell_is_added(tfsup):
    words = ["--grace", "never", "-g", "--", "--help", "$HOME; *", ""]
    task = tfsup.run("--grace", "5s", "printf", "[%s]", *words, pid1=True)
    assert (task.returncode, task.stdout) == (0, "".join(f"[{word}]" for word in words))


def test_a_plain_run_logs_nothing_and_passes_the_streams_on(tfsup, workdir):
    (workdir / "input").write_text("in\n")
    with (workdir / "input").open() as stdin:
        task = tfsup.run("sh", "-c", 'cat; echo "${TF_CONFIG-none}" >&2; exit 3', stdin=stdin, pid1=True)
    assert (task.returncode, task.stdout, task.stderr) == (3, "in\n", "none\n")


def test_below_another_init_it_adopts_orphans(puppet):
    task = puppet("orphans 3 say ready until 0", nested=True)
    assert [int(proc_status(pid)["PPid"]) for pid in descendants(task.pid, "orphan")] == [task.supervisor] * 3


def make_root(workdir):
    for program in (BINARY, PUPPET):
        shutil.copy(program, workdir)


@pytest.mark.static
def test_it_runs_in_an_empty_root(programs, workdir):
    make_root(workdir)
    script = "fork name saver setsid catch say ready until 15 say saved end say ready until 0"
    task = programs.start("/tfsup", "/init_puppet", script, pid1=True, preexec_fn=lambda: os.chroot("."))
    task.wait_for_log("ready", count=2)
    assert programs.run("/tfsup", "health", "--ready", preexec_fn=lambda: os.chroot(".")).returncode == 0
    task.signal(signal.SIGTERM)
    assert task.wait() == 143
    assert "saver saved" in task.stdout


@pytest.mark.static
def test_it_needs_no_privilege_and_no_writable_path(programs, workdir):
    bind, remount, read_only = 0x1000, 0x20, 0x1

    def confine():
        mount(bytes(workdir), bytes(workdir), flags=bind)
        mount(None, bytes(workdir), flags=bind | remount | read_only)
        mount(b"proc", bytes(workdir / "proc"), b"proc")
        os.chroot(workdir)
        os.chdir("/")
        os.setgroups([])
        os.setgid(54321)
        os.setuid(54321)

    make_root(workdir)
    (workdir / "proc").mkdir()
    cluster = ("--workers", "127.0.0.1:2222", "--index", "0")
    script = "catch say ready until 15 exit 5"
    task = programs.start("/tfsup", *cluster, "/init_puppet", script, pid1=True, preexec_fn=confine)
    task.wait_for_log("trainer ready")
    assert int(proc_status(task.pid)["CapPrm"], 16) == 0
    assert programs.run(BINARY, "health", "--ready").returncode == 0
    task.signal(signal.SIGTERM)
    assert task.wait() == 5
    assert "error" not in task.stderr


@pytest.mark.parametrize("launcher", [(), (REFUSE, "old-kernel")], ids=["new kernel", "old kernel"])
def test_nothing_loops_up_to_the_open_file_limit(tfsup, workdir, launcher):
    """A billion would need a setting of the whole machine; a loop shows at any limit."""
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    task = tfsup.run(
        *STORE,
        *("sh", "-c", "ulimit -Hn"),
        wrapper=("strace", "-f", "-o", "trace", *launcher),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard)),
        pid1=True,
    )
    assert (task.returncode, task.stdout) == (0, f"{hard}\n")
    assert (workdir / "trace").read_text().count("EBADF") < 100 < hard


@pytest.mark.parametrize("launcher", [(), (REFUSE, "old-kernel")], ids=["new kernel", "old kernel"])
def test_the_trainer_gets_inherited_descriptors_and_none_of_ours(puppet, tfsup, launcher):
    reader, writer = os.pipe()
    pipe = os.readlink(f"/proc/self/fd/{writer}")
    task = puppet(LISTEN, *STORE, pass_fds=[writer], wrapper=launcher)
    os.close(reader)
    os.close(writer)
    assert tfsup.run("health").returncode == 0
    held = descriptors(find(task, "trainer"))
    assert (sorted(held), held[writer]) == ([0, 1, 2, writer], pipe)
    # Or whoever reads the pipe would not see its end when the trainer closes it.
    for pid in (task.pid, *descendants(task.pid, "tfsup")):
        assert pipe not in descriptors(pid).values()


def test_the_trainer_keeps_the_working_directory_and_we_leave_it(puppet, workdir):
    task = puppet("say ready gate finish write ckpt/weights saved", *STORE)
    assert os.readlink(f"/proc/{find(task, 'trainer')}/cwd") == str(workdir)
    wait_until(lambda: os.readlink(f"/proc/{task.pid}/cwd") == "/", what="tfsup to move to /")
    (workdir / "finish").touch()
    assert task.wait() == 0
    assert committed(workdir) == {"weights": "saved"}


def test_a_tf_config_that_exec_would_refuse_is_named(puppet, workdir):
    loopback = "[0000:0000:0000:0000:0000:0000:0000:0001]"
    (workdir / "hosts").write_text("".join(f"{loopback}:{10000 + index}\n" for index in range(3000)))
    task = puppet("say started", "--workers", "file:hosts", "--index", "0")
    assert (task.wait(), task.stdout) == (125, "")
    assert re.search(r"TF_CONFIG.*131,?061", task.stderr)


def test_it_works_without_pidfd_and_close_range(puppet, tfsup, workdir):
    task = puppet(SAVE_BEHIND_WRAPPER, *STORE, wrapper=(REFUSE, "old-kernel"))
    assert tfsup.run("health", "--ready").returncode == 0
    task.signal(signal.SIGTERM)
    assert task.wait() == 143
    assert signal.SIGTERM in signals_of(task, "saver")
    assert committed(workdir) == {"weights": "saved"}


@pytest.mark.parametrize("options", [(), (*STORE, "--workers", "127.0.0.1:2222")], ids=["plain", "store and cluster"])
def test_an_idle_pid_1_never_wakes(puppet, options):
    task = puppet("say ready until 0", *options)
    wait_until(lambda: not descendants(task.pid, "tfsup-peers"), what="the helper of a lone task to be reaped")
    before = wait_until_asleep(task.pid)
    time.sleep(2.1)
    assert context_switches(task.pid) == before


def test_init_only_skips_peers_and_stores(tfsup, workdir):
    job = {"TFSUP_WORKERS": "127.0.0.1:2222", "TFSUP_CHECKPOINT_DIR": "ckpt", "TFSUP_CHECKPOINT_URL": "store"}
    trainer = ("sh", "-c", 'mkdir -p ckpt; printf saved >ckpt/weights; echo "${TF_CONFIG-null}"')

    alone = tfsup.run("--init-only", *trainer, env=job, pid1=True)
    assert (alone.returncode, json.loads(alone.stdout), committed(workdir)) == (0, None, None)

    whole = tfsup.run(*trainer, env=job, pid1=True)
    assert json.loads(whole.stdout)["cluster"] == {"worker": ["127.0.0.1:2222"]}
    assert committed(workdir) == {"weights": "saved"}


@pytest.mark.parametrize("limit", [6, 10])
def test_a_low_limit_of_open_files_leaves_signals_working(tfsup, limit):
    script = "echo up; exec sleep 1000"
    task = tfsup.start("--health", "off", "sh", "-c", script, wrapper=["prlimit", f"--nofile={limit}"])
    task.wait_for_log("up\n")
    task.signal(signal.SIGTERM)
    assert task.wait() == 143
