"""--gpus on one task: the choice, each fault, and where the runtime is found."""

import json
import re
import shutil
import signal
from importlib import metadata

import pytest
from packaging.requirements import Requirement

from harness.gpus import FAKES, REAL_CUDA, set_fault
from harness.process import BASE_ENV, BINARY, PAST_A_STALL, ROOT, wait_until

SHOW = ("--", "sh", "-c", 'echo "[${CUDA_VISIBLE_DEVICES-unset}]"')
ON_HARDWARE = (ROOT / "tests/gpu/on-hardware.sh", BINARY, FAKES / "allocate")


def at_local_rank(rank):
    return ["--workers", ",".join(f"127.0.0.1:{3000 + i}" for i in range(4)), "--index", rank, "--gang", "off"]


def assert_refused(task, message, fix):
    assert (task.returncode, task.stdout) == (125, "")
    assert message in task.stderr
    assert fix in task.stderr


@pytest.mark.parametrize(
    ("gpus", "rank", "platform", "expected"),
    [
        ("all", 1, {}, "0,1,2,3"),
        (1, 0, {}, "0"),
        (2, 1, {}, "2,3"),
        (1, 1, {"CUDA_VISIBLE_DEVICES": "3,1,2"}, "1"),
        ("all", 0, {"CUDA_VISIBLE_DEVICES": "3, 1,-1,2"}, "3,1"),
        ("all", 0, {"CUDA_VISIBLE_DEVICES": "3,,2"}, "3"),
        ("all", 0, {"CUDA_VISIBLE_DEVICES": "3 2,1st"}, "3,1"),
        (1, 1, {"CUDA_VISIBLE_DEVICES": "GPU-fake-2,GPU-fake-0"}, "GPU-fake-0"),
        (1, 2, {"CUDA_VISIBLE_DEVICES": "MIG-fake-0,MIG-fake-1,MIG-fake-2"}, "MIG-fake-2"),
        # The platform has given this task its own already.
        (2, 3, {"CUDA_VISIBLE_DEVICES": "2,3"}, "2,3"),
        (4, 1, {"NVIDIA_VISIBLE_DEVICES": "4,5,6,7"}, "0,1,2,3"),
    ],
)
def test_the_local_rank_chooses_within_what_the_platform_allows(tfsup, fake_gpus, gpus, rank, platform, expected):
    task = tfsup.run("--gpus", gpus, *at_local_rank(rank), *SHOW, env={**fake_gpus(count=4), **platform})
    assert (task.returncode, task.stdout) == (0, f"[{expected}]\n")


@pytest.mark.parametrize(("options", "expected"), [([], "1"), (["--gpus", 0], ""), (["--gpus", 1, "--init-only"], "1")])
def test_nothing_is_probed_unless_gpus_are_needed(tfsup, fake_gpus, options, expected):
    task = tfsup.run(*options, *SHOW, env={**fake_gpus(fault="hang"), "CUDA_VISIBLE_DEVICES": "1"})
    assert (task.returncode, task.stdout) == (0, f"[{expected}]\n")


@pytest.mark.parametrize("value", ["0,1", "-1", "65", "some"])
def test_a_bad_value_is_explained(tfsup, value):
    assert_refused(tfsup.run(f"--gpus={value}", *SHOW), "--gpus", "how many GPUs this task needs, or all")


def test_the_probe_runs_as_the_trainer_would(tfsup, fake_gpus):
    task = tfsup.run("--gpus", 2, "--user", 4321, *SHOW, env=fake_gpus(), pid1=True)
    assert task.returncode == 0
    assert "2 GPUs work (0,1): Fake GPU for user 4321, filtered; the driver has CUDA 12.4, the runtime" in task.stderr


@pytest.mark.parametrize(
    ("fault", "message", "fix"),
    [
        ("no-driver", "no NVIDIA driver: the CUDA runtime finds no libcuda.so.1", "docker run --gpus all"),
        ("stub", "no NVIDIA driver: the CUDA runtime finds only a stub", "docker run --gpus all"),
        ("old-driver", "too old for this image's CUDA runtime: it supports CUDA 11.4", "to one for CUDA 12.2"),
        ("busy", "GPU 1 is busy: CUDA-capable device(s) is/are busy or unavailable", "another process holds it"),
        ("full", "GPU 1 is busy: out of memory (CUDA error 2)", "another process holds it"),
        ("no-addresses", "CUDA failed while counting the GPUs: out of memory", "ulimit -v"),
        ("no-mps", "(CUDA error 805)", "nvidia-cuda-mps-control"),
        ("unlicensed", "(CUDA error 102)", "nvidia-gridd"),
        ("ecc", "GPU 1 failed while reading memory: uncorrectable ECC error", "Xid"),
        ("corrupt", "GPU 1 failed while comparing memory: it holds other bytes", "Xid"),
        ("crash", "GPU 1 failed while allocating memory: the probe died of SIGKILL", "Xid"),
    ],
)
def test_each_fault_has_its_message_and_fix(tfsup, fake_gpus, fault, message, fix):
    task = tfsup.run("--gpus", "all", "--gpu-timeout", "16s", "--max-restarts", 3, *SHOW, env=fake_gpus(fault=fault))
    assert_refused(task, message, fix)


def test_a_gpu_that_is_busy_for_a_moment_is_waited_for(tfsup, fake_gpus):
    env = fake_gpus(fault="busy")
    task = tfsup.start("--gpus", "all", *SHOW, env=env)
    task.wait_for_log("trying again for 15s")
    set_fault(env, "")
    assert (task.wait(), task.stdout) == (0, "[0,1]\n")


def test_a_gpu_whose_memory_is_mostly_taken_gets_a_warning(tfsup, fake_gpus):
    env = fake_gpus(count=4, fault="crowded")
    task = tfsup.run("--gpus", 2, *at_local_rank(1), *SHOW, env=env)
    assert (task.returncode, task.stdout) == (0, "[2,3]\n")
    assert "GPU 3 has 96% of its memory in use already" in task.stderr
    assert "in use already" not in tfsup.run("--gpus", 2, *SHOW, env=env).stderr


def test_a_fault_of_another_tasks_gpu_is_not_ours(tfsup, fake_gpus):
    assert tfsup.run("--gpus", 1, *SHOW, env=fake_gpus(fault="ecc")).stdout == "[0]\n"


@pytest.mark.parametrize(
    ("gpus", "rank", "count", "allowed", "message", "fix"),
    [
        (3, 0, 2, None, "--gpus asks for 3, and CUDA finds 2", "lower --gpus"),
        ("all", 0, 0, None, "--gpus all needs at least 1, and CUDA finds 0", "nvidia-smi lists them"),
        (1, 1, 1, None, "--gpus 1 at local rank 1 needs 2 on this host, and CUDA finds 1", "fewer tasks on each host"),
        (1, 0, 2, "", '--gpus asks for 1, and CUDA_VISIBLE_DEVICES="" allows 0', "ask the platform"),
        (1, 1, 2, "0,0", "--gpus 1 at local rank 1 needs 2", "it names a GPU twice"),
        (2, 0, 2, "1,5", "CUDA finds 1 of the 2 that are this task's (1,5)", "nvidia-smi -L"),
        (2, 0, 2, "MIG-fake-0,MIG-fake-1", "CUDA finds 1 of the 2", "with MIG, give each task one instance"),
    ],
)
def test_too_few(tfsup, fake_gpus, gpus, rank, count, allowed, message, fix):
    env = {**fake_gpus(count=count), "CUDA_VISIBLE_DEVICES": allowed}
    assert_refused(tfsup.run("--gpus", gpus, *at_local_rank(rank), *SHOW, env=env), f"too few GPUs: {message}", fix)


def test_a_closed_device_node_is_named_and_the_fix_works(tfsup, fake_gpus):
    # A /dev of its own, where the null device stands in for the driver's node.
    script = 'mount -t tmpfs none /dev; mknod -m 660 /dev/nvidiactl c 1 3; chgrp 44 /dev/nvidiactl; exec "$@"'
    how = {"wrapper": ["unshare", "--mount", "sh", "-ec", script, "sh"], "env": fake_gpus()}
    task = tfsup.run("--gpus", 1, "--user", 4321, *SHOW, **how)
    assert_refused(task, "user 4321 cannot open the GPU's device node /dev/nvidiactl (gid 44", "add --groups 44, or")
    assert tfsup.run("--gpus", 1, "--user", 4321, "--groups", 44, *SHOW, **how).stdout == "[0]\n"


@pytest.mark.parametrize(
    ("fault", "where"), [("hang", "CUDA was still counting the GPUs"), ("copy-hang", "GPU 1 was still writing memory")]
)
def test_a_hung_driver_meets_the_deadline(tfsup, fake_gpus, fault, where):
    task = tfsup.run("--gpus", "all", "--gpu-timeout", f"{PAST_A_STALL}s", *SHOW, env=fake_gpus(fault=fault))
    assert_refused(task, f"the NVIDIA driver hangs: {where} after {PAST_A_STALL}s", "reboot the host")
    wait_until(lambda: not task.family(), what="the probe to be gone")


def test_a_stop_does_not_wait_for_a_hung_driver(tfsup, fake_gpus):
    task = tfsup.start("--gpus", 1, *SHOW, env=fake_gpus(fault="hang"))
    task.wait_for_log("checking the GPUs, for up to 2m")
    wait_until(lambda: len(task.family()) >= 3, what="the probe")
    task.signal(signal.SIGTERM)
    assert (task.wait(), task.stdout) == (143, "")
    wait_until(lambda: not task.family(), what="the probe to be gone")


def test_an_image_with_no_runtime_or_a_damaged_one(tfsup, workdir):
    assert_refused(tfsup.run("--gpus", 1, *SHOW), "this image has no CUDA runtime", "tensorflow[and-cuda]")
    (workdir / "nvidia/cuda_runtime/lib").mkdir(parents=True)
    (workdir / "nvidia/cuda_runtime/lib/libcudart.so.12").write_text("cut short")
    task = tfsup.run("--gpus", 1, *SHOW, env={"PYTHONPATH": workdir})
    assert_refused(task, f"the CUDA runtime does not load: {workdir}/nvidia", "tensorflow[and-cuda]")


@pytest.mark.static
def test_an_image_with_no_loader(programs, workdir):
    shutil.copy(BINARY, workdir)
    task = programs.run("chroot", workdir, "/tfsup", "--gpus", 1, "--", "/tfsup", "--version")
    assert_refused(task, "cannot probe the GPUs: this image has no glibc loader", "not Alpine or scratch")


@pytest.mark.parametrize("by", ["PATH", "command", "HOME"])
def test_the_runtime_is_found_in_pips_folders(tfsup, fake_gpus, workdir, by):
    prefix = workdir / "odd [name]*/.local"
    shutil.copytree(FAKES, prefix / "lib/python3.12/site-packages/nvidia/cuda_runtime/lib")
    (prefix / "bin").mkdir()
    (prefix / "bin/python").symlink_to("/bin/true")
    env = {"PATH": {"PATH": f"{prefix}/bin:/bin"}, "command": {}, "HOME": {"HOME": prefix.parent}}[by]
    command = prefix / "bin/python" if by == "command" else "true"
    task = tfsup.run("--gpus", 1, "--", command, env={**fake_gpus(), "LD_LIBRARY_PATH": None, **env})
    assert (task.returncode, "1 GPU works" in task.stderr) == (0, True)


def test_nvidias_own_runtime_with_no_driver(tfsup, workdir):
    env = {"PATH": f"{REAL_CUDA}/bin:{BASE_ENV['PATH']}", "LD_LIBRARY_PATH": workdir}
    (workdir / "libcuda.so.1").touch()  # so that a machine which has a driver gives the same answer
    assert_refused(tfsup.run("--gpus", "all", *SHOW, env=env), "no NVIDIA driver", "docker run --gpus all")


def test_nvidias_own_runtime_with_an_old_driver(tfsup, programs, workdir):
    (workdir / "old.c").write_text("int cuDriverGetVersion(int *version) { *version = 11040; return 0; }")
    assert programs.run("cc", "-shared", "-fPIC", workdir / "old.c", "-o", workdir / "libcuda.so.1").returncode == 0
    env = {"PATH": f"{REAL_CUDA}/bin:{BASE_ENV['PATH']}", "LD_LIBRARY_PATH": workdir}
    assert_refused(tfsup.run("--gpus", "all", *SHOW, env=env), "it supports CUDA 11.4", "to one for CUDA 12.9")


@pytest.mark.tensorflow
def test_the_cuda_image_pins_all_that_tensorflow_asks_of_nvidia():
    lines = (ROOT / "images/cuda/constraints.txt").read_text().splitlines()
    pins = dict(line.split("==") for line in lines if not line.startswith("#"))
    needs = [Requirement(line) for line in metadata.requires("tensorflow_cpu") if "and-cuda" in line]
    assert set(pins) == {need.name for need in needs}
    assert [need for need in needs if pins[need.name] not in need.specifier] == []


def test_the_check_runs_again_before_a_restart(tfsup, fake_gpus):
    trainer = 'echo "$TFSUP_TASK_ATTEMPT"; [ "$TFSUP_TASK_ATTEMPT" = 0 ] || printf ecc >"$FAKE_GPU_FAULT"; exit 1'
    task = tfsup.run("--gpus", 2, "--max-restarts", 5, "--", "sh", "-c", trainer, env=fake_gpus())
    assert (task.returncode, task.stdout) == (125, "0\n1\n")
    assert "GPU 1 failed" in task.stderr


def test_plan_shows_the_choice_and_probes_nothing(tfsup, fake_gpus):
    def plan(gpus, allowed):
        env = {**fake_gpus(fault="hang"), "CUDA_VISIBLE_DEVICES": allowed}
        return tfsup.run("plan", "--json", "--gpus", gpus, *at_local_rank(1), env=env)

    assert json.loads(plan(2, "4,5,6,7").stdout)["env"]["CUDA_VISIBLE_DEVICES"] == "6,7"
    assert json.loads(plan(0, "4").stdout)["env"]["CUDA_VISIBLE_DEVICES"] == ""
    assert_refused(plan(2, "4,5,6"), "too few GPUs", "fewer tasks")
    unknown = plan(2, None)
    assert "CUDA_VISIBLE_DEVICES" not in json.loads(unknown.stdout)["env"]
    assert "known only after the GPU check" in unknown.stderr


def test_the_probe_needs_only_the_oldest_glibc(programs):
    symbols = programs.run("objdump", "-T", ROOT / "build/probe/gpu-probe").stdout
    needed = [line for line in symbols.splitlines() if "*UND*" in line]
    assert len(needed) > 5
    assert all(re.search(r"GLIBC_2\.(2\.5|17)\b", line) for line in needed), needed
    assert len(set(re.findall(r"GLIBC_[\d.]+", symbols))) == 1


def test_the_hardware_test_passes_on_sound_gpus_only(programs, fake_gpus):
    env = fake_gpus()
    sound = programs.run(*ON_HARDWARE, FAKES / "libcudart.so.12", env=env)
    assert sound.returncode == 0
    assert "--gpus all: user 4321, filtered, used 2 GPUs" in sound.stdout
    set_fault(env, "no-driver")
    bare = programs.run(*ON_HARDWARE, FAKES / "libcudart.so.12", env=env)
    assert bare.returncode == 1
    assert "this test needs a working NVIDIA GPU" in bare.stderr
