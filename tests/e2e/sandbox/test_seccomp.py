"""The system-call filter, tested by making the calls. Their arguments are invalid, so none changes anything."""

import platform
import re

import pytest

from harness.process import ROOT
from harness.syscalls import ALLOWED, DENIED, HIDDEN

TRY = ROOT / "build/tests/programs/try_syscall"
X86 = platform.machine() == "x86_64"
ABSENT = "not-on-this-architecture"


def outcomes(process):
    assert process.returncode == 0
    return dict(line.split() for line in process.stdout.splitlines())


@pytest.fixture
def attempt(tfsup):
    return lambda wanted, *options: outcomes(tfsup.run(*options, "--", TRY, *wanted, pid1=True))


@pytest.fixture
def control(programs):
    """What the same calls give without tfsup."""
    return lambda wanted: outcomes(programs.run(TRY, *wanted, pid1=True))


@pytest.mark.parametrize("kind", DENIED)
def test_denied_calls_fail_with_eperm(attempt, control, kind):
    unfiltered = control(DENIED[kind])
    assert "EPERM" not in unfiltered.values()
    present = [call for call in DENIED[kind] if X86 or unfiltered[call] != ABSENT]
    assert attempt(present) == dict.fromkeys(present, "EPERM")


def test_calls_with_a_fallback_look_absent(attempt, control):
    assert "ENOSYS" not in control(HIDDEN).values()
    assert attempt(HIDDEN) == dict.fromkeys(HIDDEN, "ENOSYS")


def test_threads_and_processes_start_without_clone3(tfsup):
    script = "import subprocess, threading; threading.Thread(target=subprocess.run, args=[['echo', 'ran']]).start()"
    assert tfsup.run("--", "python3", "-c", script, pid1=True).stdout == "ran\n"


def test_what_training_needs_is_untouched(attempt, control):
    unfiltered = control(ALLOWED)
    assert not {"EPERM", "unknown"} & set(unfiltered.values())
    assert attempt(ALLOWED) == unfiltered


if X86:

    def test_other_entries_into_the_kernel_look_absent(attempt, control):
        x32_getpid, x32_mount = (str(0x40000000 | number) for number in (39, 165))
        assert control(["i386"]) == {"i386": "ok"}
        assert set(attempt(["i386", x32_getpid, x32_mount]).values()) == {"ENOSYS"}


def test_off_denies_nothing(attempt, control):
    everything = sum(DENIED.values(), HIDDEN)
    assert attempt(everything, "--seccomp", "off") == control(everything)


def test_overrides_open_only_the_named_calls(attempt, control):
    opened = ["mount", "umount2", "io_uring_setup", *DENIED["socket"]]
    got = attempt([*opened, "chroot", "clone3"], "--allow-syscall", "mount,umount2, io_uring_setup,socket")
    assert got == {**control(opened), "chroot": "EPERM", "clone3": "ENOSYS"}


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--allow-syscall", "mount,unshar"], "did you mean unshare?"),
        (["--allow-syscall", "ptrace"], "does not deny ptrace"),
        (["--allow-syscall", ","], "empty"),
        (["--allow-syscall", "mount", "--seccomp", "off"], "no effect"),
        (["--seccomp", "strict"], "strict"),
    ],
)
def test_an_option_that_would_do_nothing_is_refused(tfsup, options, cause):
    task = tfsup.run(*options, "--", "echo", "ran", pid1=True)
    assert (task.returncode, task.stdout) == (125, "")
    assert options[0] in task.stderr and cause in task.stderr and "hint:" in task.stderr


def test_the_trainer_is_filtered_and_the_supervisor_is_not(tfsup, programs):
    def filters(process):
        return [int(count) for count in re.findall(r"Seccomp_filters:\s(\d+)", process.stdout)]

    (inherited,) = filters(programs.run("cat", "/proc/self/status"))
    task = tfsup.run("--", "cat", "/proc/1/status", "/proc/self/status", pid1=True)
    assert filters(task) == [inherited, inherited + 1]


def strace(workdir, *faults):
    injections = [f"--inject={fault}" for fault in faults]
    return ["strace", "-f", "-o", workdir / "trace", "--trace=seccomp,prctl", *injections]


def test_loading_asks_for_no_speculation_mitigations(tfsup, workdir):
    assert tfsup.run("--", "true", wrapper=strace(workdir)).returncode == 0
    assert "seccomp(SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_SPEC_ALLOW" in (workdir / "trace").read_text()


@pytest.mark.parametrize("error", ["EINVAL", "ENOSYS"])
def test_an_older_kernel_gets_the_filter_without_flags(tfsup, workdir, error):
    task = tfsup.run("--", TRY, "mount", wrapper=strace(workdir, f"seccomp:error={error}"))
    assert outcomes(task) == {"mount": "EPERM"}
    assert "INJECTED" in (workdir / "trace").read_text()


def test_a_filter_that_cannot_be_loaded_stops_the_start(tfsup, workdir):
    task = tfsup.run("--", "echo", "ran", wrapper=strace(workdir, "seccomp:error=EACCES"))
    assert (task.returncode, task.stdout) == (125, "")
    assert "cannot load the system-call filter" in task.stderr and "--seccomp off" in task.stderr


def test_the_manual_names_every_denied_call():
    in_source = set(re.findall(r"\b(?:DENY\w*|HIDE)\((?!name)(\w+)", (ROOT / "src/sandbox/rules.c").read_text()))
    assert in_source == {call.split(",")[0] for call in sum(DENIED.values(), HIDDEN)}
    assert in_source <= set(re.findall(r"`(\w+)`", (ROOT / "docs/security.md").read_text()))
