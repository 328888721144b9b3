"""Forwarding, reaping, and the terminal."""

import contextlib
import fcntl
import os
import re
import resource
import signal
import termios
from pathlib import Path

import pytest

from harness.process import PAST_A_STALL, wait_until
from harness.puppet import (
    LISTEN,
    REFUSE,
    STORE,
    committed,
    descendants,
    find,
    settled_signals,
    signals_of,
    state,
    wait_until_asleep,
)

WITH_LOADER = "catch fork name loader say ready gate finish end say ready gate finish"
both_places = pytest.mark.parametrize("nested", [False, True], ids=["pid 1", "nested"])


@both_places
def test_signals_reach_the_direct_child_alone(puppet, nested):
    task = puppet(WITH_LOADER, "--grace", "5m", nested=nested)
    sent = [signal.SIGHUP, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGALRM, signal.SIGTERM]
    for number in sent:
        os.kill(task.supervisor, number)
    assert sorted(settled_signals(task)) == sent
    os.kill(find(task, "loader"), signal.SIGRTMIN)
    task.wait_for_log(f"loader got {signal.SIGRTMIN}")
    assert set(signals_of(task, "loader")) - {signal.SIGCONT} == {signal.SIGRTMIN}


@both_places
@pytest.mark.parametrize("flag", ["-g", "--signal-group"])
def test_group_mode_reaches_the_trainers_group_and_no_other(puppet, flag, nested):
    task = puppet(f"fork name apart setpgid {LISTEN} end {WITH_LOADER}", flag, "--grace", "5m", nested=nested)
    for number in (signal.SIGUSR1, signal.SIGTERM):
        os.kill(task.supervisor, number)
        task.wait_for_log(f"loader got {number}")
    assert settled_signals(task) == [signal.SIGUSR1, signal.SIGTERM]
    assert set(signals_of(task, "apart")) <= {signal.SIGCONT}


@both_places
def test_real_time_and_fault_signals_from_a_process_are_forwarded(puppet, nested):
    task = puppet(LISTEN, nested=nested)
    faults = [signal.SIGILL, signal.SIGABRT, signal.SIGBUS, signal.SIGFPE, signal.SIGSEGV]
    sent = [*faults, signal.SIGRTMIN, signal.SIGRTMIN, signal.SIGRTMIN + 3]
    for number in sent:
        os.kill(task.supervisor, number)
    assert sorted(settled_signals(task)) == sent


def test_a_real_fault_stays_fatal(puppet):
    task = puppet(LISTEN, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_CORE, (0, 0)))
    wait_until_asleep(task.pid)
    next_instruction = int(Path(f"/proc/{task.pid}/syscall").read_text().split()[-1], 16)
    with open(f"/proc/{task.pid}/mem", "r+b", buffering=0) as memory:
        os.pwrite(memory.fileno(), b"\xff" * 4, next_instruction)
    task.signal(signal.SIGUSR1)
    assert task.wait() == -signal.SIGILL


def test_rewrite_sends_another_signal_or_none(puppet):
    task = puppet(LISTEN, "--rewrite", "HUP:SIGUSR2", "--rewrite", "10:0")
    for number in (signal.SIGHUP, signal.SIGUSR1, signal.SIGWINCH):
        task.signal(number)
    assert settled_signals(task) == [signal.SIGUSR2, signal.SIGWINCH]


def test_a_rewritten_stop_request_still_starts_the_deadline(puppet):
    task = puppet(LISTEN, "--rewrite", "TERM:USR1", "--stop-timeout", f"{PAST_A_STALL}s")
    task.signal(signal.SIGTERM)
    assert task.wait() == 137
    assert set(signals_of(task)) - {signal.SIGCONT} == {signal.SIGUSR1}


def test_a_stop_request_rewritten_to_0_starts_no_deadline(puppet, tfsup, workdir):
    task = puppet(LISTEN, "--rewrite", "TERM:0", "--stop-timeout", "1ms")
    task.signal(signal.SIGTERM)
    assert settled_signals(task) == []
    assert tfsup.run("health", "--ready").returncode == 0
    (workdir / "finish").touch()
    assert task.wait() == 0


def test_a_failure_to_forward_is_logged_and_survived(puppet, workdir):
    task = puppet(f"{LISTEN} exit 4", wrapper=(REFUSE, "usr1"))
    task.signal(signal.SIGUSR1)
    task.signal(signal.SIGUSR2)
    assert settled_signals(task) == [signal.SIGUSR2]
    assert re.search("USR1.*not permitted", task.stderr)
    (workdir / "finish").touch()
    assert task.wait() == 4


@both_places
def test_orphans_that_exit_at_once_are_all_reaped_and_decide_nothing(puppet, workdir, nested):
    task = puppet("orphans 200 say ready gate release release gate finish", nested=nested)
    orphans = descendants(task.pid, "orphan")
    assert len(orphans) == 200
    # While it is stopped, all the exits fold into one SIGCHLD.
    os.kill(task.supervisor, signal.SIGSTOP)
    wait_until(lambda: state(task.supervisor) == "T")
    (workdir / "release").touch()
    wait_until(lambda: all(state(pid) == "Z" for pid in orphans), what="the orphans to exit")
    os.kill(task.supervisor, signal.SIGCONT)
    wait_until(lambda: not descendants(task.pid, "orphan"), what="the orphans to be reaped")
    (workdir / "finish").touch()
    assert task.wait() == 0


def test_the_trainer_is_told_from_orphans_that_exit_with_it(puppet):
    assert puppet("orphans 200 exit 3").wait() == 3


@pytest.mark.parametrize("options", [(), STORE], ids=["plain", "store"])
def test_a_full_log_pipe_delays_no_signal_and_no_deadline(puppet, workdir, options):
    reader, writer = os.pipe()
    os.set_blocking(writer, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writer, b"x" * 4096)
    os.set_blocking(writer, True)
    save = "write ckpt/weights saved" if options else ""
    task = puppet(f"{save} {LISTEN}", *options, "--log-level", "debug", "--stop-timeout", "500ms", stderr=writer)
    task.signal(signal.SIGUSR1)
    assert settled_signals(task) == [signal.SIGUSR1]
    assert os.get_blocking(writer), "the trainer's writes would now fail"
    task.signal(signal.SIGTERM)
    assert task.wait() == 137
    assert committed(workdir) == ({"weights": "saved"} if options else None)
    os.close(reader)
    os.close(writer)


def test_a_broken_log_pipe_sends_the_trainer_no_sigpipe(puppet):
    reader, writer = os.pipe()
    os.close(reader)
    task = puppet(LISTEN, "--log-level", "debug", "--grace", "5m", stderr=writer)
    os.close(writer)
    task.signal(signal.SIGTERM)
    task.wait_for_log("trainer got 15")
    assert settled_signals(task) == [signal.SIGTERM]


@both_places
def test_a_stopped_trainer_is_continued_to_take_a_stop_request(puppet, nested):
    task = puppet("catch say ready raise 19 until 15 exit 42", "--grace", "5m", nested=nested)
    trainer = find(task, "trainer")
    wait_until(lambda: state(trainer) == "T")
    os.kill(task.supervisor, signal.SIGTERM)
    assert task.wait() == 42


def test_job_control_signals_never_stop_tfsup(puppet):
    """The kernel spares PID 1 and orphaned process groups anyway, so here tfsup is neither."""
    own_group = ("perl", "-e", "setpgrp; exec @ARGV")
    task = puppet(LISTEN, nested=True, wrapper=own_group)
    for number in (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU, signal.SIGUSR1):
        os.kill(task.supervisor, number)
    assert signal.SIGUSR1 in settled_signals(task)
    assert state(task.supervisor) != "T"


class Terminal:
    def __init__(self):
        self.keyboard, self.device = os.openpty()
        self.session = {"stdin": self.device, "preexec_fn": lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0)}

    def type(self, text):
        os.write(self.keyboard, text.encode())


@pytest.fixture
def terminal():
    made = Terminal()
    yield made
    os.close(made.keyboard)
    os.close(made.device)


@both_places
def test_the_trainers_own_group_gets_the_terminal(puppet, terminal, nested):
    task = puppet(LISTEN, nested=nested, **terminal.session)
    trainer = find(task, "trainer")
    assert os.tcgetpgrp(terminal.keyboard) == os.getpgid(trainer) == trainer
    terminal.type("\x03")
    task.wait_for_log("trainer got 2")
    assert settled_signals(task) == [signal.SIGINT]


def test_ctrl_c_is_no_failure_to_restart_after(tfsup, terminal):
    trainer = "[ $TFSUP_TASK_ATTEMPT = 1 ] || { echo up; exec sleep 600; }"
    task = tfsup.start("--max-restarts", "1", "sh", "-c", trainer, **terminal.session)
    task.wait_for_log("up\n")
    terminal.type("\x03")
    assert task.wait() == 130


def test_without_a_terminal_the_trainer_still_has_its_own_group(puppet):
    task = puppet(LISTEN)
    trainer = find(task, "trainer")
    assert (os.getpgid(trainer), task.stderr) == (trainer, "")


def test_the_terminal_is_given_back_to_the_caller(tfsup, terminal):
    caller = ("sh", "-c", '"$@"; read -r line; echo "read $line"', "sh")
    terminal.type("this\n")
    task = tfsup.run("true", wrapper=caller, pid1=True, **terminal.session)
    assert task.stdout == "read this\n"


@both_places
def test_a_stop_request_works_after_ctrl_z(puppet, terminal, nested):
    task = puppet("say ready until 0", "--grace", "5m", nested=nested, **terminal.session)
    trainer = find(task, "trainer")
    terminal.type("\x1a")
    wait_until(lambda: state(trainer) == "T", what="the trainer to stop")
    os.kill(task.supervisor, signal.SIGTERM)
    assert task.wait() == 143


@pytest.mark.parametrize(
    ("command", "on_terminal", "joins"),
    [(["sh"], True, False), (["/bin/bash"], True, False), (["sh", "script"], True, True), (["sh"], False, True)],
    ids=["sh", "bash", "a script", "no terminal"],
)
def test_a_bare_shell_on_a_terminal_implies_init_only(tfsup, terminal, workdir, command, on_terminal, joins):
    script = 'echo "${TF_CONFIG-none}" >seen; exit 6\n'
    (workdir / "script").write_text(script)
    terminal.type(script)
    with (workdir / "script").open() as file:
        streams = {**terminal.session, "stdout": terminal.device} if on_terminal else {"stdin": file}
        job = {"TFSUP_WORKERS": "127.0.0.1:2222", "HOME": workdir}
        assert tfsup.run(*command, env=job, pid1=True, **streams).returncode == 6
    assert ("cluster" in (workdir / "seen").read_text()) == joins
