"""The arm64 release under qemu-user, which has no seccomp and starts only this machine's programs from within."""

import errno
import random
import re
import shutil
import struct
from pathlib import Path

import pytest

from harness.process import ROOT, Runner, free_port
from harness.release import released, sysroot
from harness.syscalls import ALLOWED, DENIED, HIDDEN

pytestmark = [pytest.mark.dist, pytest.mark.timeout(600)]

BUILD = ROOT / "build/arm64"
QEMU = "qemu-aarch64"
EMULATED = [QEMU, released("arm64")]
UNIT_TEST_LIST = BUILD / "emulated-unit-tests.txt"


@pytest.fixture
def arm64(tmp_path_factory, workdir):
    with Runner(tmp_path_factory.mktemp("logs"), workdir, EMULATED) as runner:
        yield runner


def test_it_is_static_and_suits_pages_of_64_kib(programs):
    headers = programs.run("readelf", "--file-header", "--program-headers", "--wide", released("arm64")).stdout
    assert "AArch64" in headers
    assert "INTERP" not in headers
    assert "DYNAMIC" not in headers
    assert set(re.findall(r"^ +LOAD .* (\S+)$", headers, re.MULTILINE)) == {"0x10000"}


def test_unit_tests_pass(programs):
    names = UNIT_TEST_LIST.read_text().split()
    assert "build/arm64/tests/unit/test_crc32c" in names
    for name in names:
        assert programs.run(QEMU, ROOT / name, timeout=300).returncode == 0, name


def test_format_1_is_restored_with_crc32c_in_hardware(programs, workdir):
    trace = workdir / "trace"
    shutil.copytree(ROOT / "tests/fixtures/format-1", workdir / "store")
    # With its symbols, so that qemu names each function that it translates.
    traced = [QEMU, "-d", "in_asm", "-D", trace, BUILD / "tfsup"]
    assert programs.run(*traced, "checkpoint", "pull", "store", "ckpt").returncode == 0
    assert (workdir / "ckpt/step.txt").read_text() == "2\n"
    assert (workdir / "ckpt/notes/naïve name.txt").read_text() == "kept from generation 1\n"
    functions = set(re.findall(r"^IN: (\S+)$", trace.read_text(errors="replace"), re.MULTILINE))
    assert "add_in_hardware" in functions
    assert "crc32c_add_portable" not in functions


@pytest.mark.parametrize("direction", ["arm64 writes", "arm64 reads"])
def test_a_store_of_one_architecture_is_read_by_the_other(tfsup, arm64, bucket, workdir, direction):
    writer, reader = (arm64, tfsup) if direction == "arm64 writes" else (tfsup, arm64)
    files = {"weights": random.Random(1).randbytes(3_000_001), "naïve name": b"\xff", "empty": b""}
    (workdir / "saved").mkdir()
    for name, data in files.items():
        (workdir / "saved" / name).write_bytes(data)
    assert writer.run("checkpoint", "push", "saved", bucket.url(), env=bucket.env).returncode == 0
    assert reader.run("checkpoint", "pull", bucket.url(), "restored", env=bucket.env).returncode == 0
    assert {name: (workdir / "restored" / name).read_bytes() for name in files} == files


@pytest.mark.parametrize("leader", ["arm64", "amd64"])
def test_a_gang_of_both_restarts_over_tls_from_one_checkpoint(tfsup, arm64, workdir, leader):
    trainer = """
        cd "$TFSUP_CHECKPOINT_DIR"
        [ "$TFSUP_TASK_ATTEMPT" = 1 ] && exec cat step
        [ "$TFSUP_TASK_INDEX" = 1 ] && exec sleep 600
        echo "saved by the leader" >step; exit 7
    """
    job = ["--workers", f"127.0.0.1:{free_port()},127.0.0.1:{free_port()}", "--max-restarts", 1, "--seccomp", "off"]
    job += ["--checkpoint-url", "store", "--health", "off", "--peer-timeout", "2m"]
    tasks = [
        runner.start(
            *job,
            "--index",
            index,
            "--checkpoint-dir",
            f"ckpt-{index}",
            "sh",
            "-c",
            trainer,
            env={"TFSUP_TOKEN": "a token that both architectures share"},
        )
        for index, runner in enumerate((arm64, tfsup) if leader == "arm64" else (tfsup, arm64))
    ]
    assert [(task.wait(), task.stdout) for task in tasks] == [(0, "saved by the leader\n")] * 2


def test_without_seccomp_it_refuses_and_names_the_way_out(arm64):
    task = arm64.run("true")
    assert task.returncode == 125
    assert "use --seccomp off" in task.stderr


def run_filter(program, arch, number, arguments):
    """Classic BPF, as far as libseccomp uses it."""
    data = struct.pack("<IIQ6Q", number, arch, 0, *(value % 2**64 for value in [*arguments, *[0] * 6][:6]))
    at = value = 0
    while True:
        code, if_true, if_false, operand = program[at]
        at += 1
        if code == 0x06:
            return operand
        if code == 0x20:
            (value,) = struct.unpack_from("<I", data, operand)
        elif code == 0x54:
            value &= operand
        elif code == 0x05:
            at += operand
        else:
            at += if_true if {0x15: value == operand, 0x25: value > operand, 0x35: value >= operand}[code] else if_false


def test_the_embedded_filter_judges_arm64s_call_numbers():
    aarch64, arm, x86_64 = 0xC00000B7, 0x40000028, 0xC000003E
    allow, eperm, enosys = 0x7FFF0000, 0x50000 | errno.EPERM, 0x50000 | errno.ENOSYS
    rows = re.findall(r"{(.*)},", (BUILD / "generated/default_filter.inc").read_text())
    program = [[int(number, 0) for number in row.split(",")] for row in rows]
    assert b"".join(struct.pack("<HBBI", *step) for step in program) in released("arm64").read_bytes()
    header = Path(sysroot("arm64"), "usr/include/aarch64-linux-gnu/asm/unistd_64.h").read_text()
    numbers = {name: int(number) for name, number in re.findall(r"#define __NR_(\w+) (\d+)", header)}

    def verdicts(calls):
        split = [call.split(",") for call in calls]
        return {run_filter(program, aarch64, numbers[name], map(int, rest)) for name, *rest in split if name in numbers}

    assert verdicts(call for calls in DENIED.values() for call in calls) == {eperm}
    assert verdicts(HIDDEN) == {enosys}
    named = {call.split(",")[0] for calls in (*DENIED.values(), HIDDEN) for call in calls}
    assert verdicts([*ALLOWED, *(set(numbers) - named)]) == {allow}
    assert {run_filter(program, other, numbers["getpid"], []) for other in (arm, x86_64)} == {enosys}


@pytest.mark.parametrize(("fault", "code", "said"), [("", 0, "Fake"), ("busy", 1, "busy or unavailable")])
def test_the_embedded_gpu_probe_needs_only_the_first_glibc_and_checks_fake_gpus(programs, fake_gpus, fault, code, said):
    probe = BUILD / "probe/gpu-probe"
    assert probe.read_bytes() in released("arm64").read_bytes()
    assert set(re.findall(r"GLIBC_[\d.]+", programs.run("readelf", "--version-info", probe).stdout)) == {"GLIBC_2.17"}
    env = fake_gpus(fault=fault) | {"LD_LIBRARY_PATH": None}
    run = programs.run(QEMU, "-L", sysroot("arm64"), probe, 1, "check", BUILD / "tests/gpu/sysroot", env=env)
    assert run.returncode == code
    assert said in run.stdout
