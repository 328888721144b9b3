"""Hashes decide what is equal, where CRC32C cannot. Format 1 has none."""

import json
import os
import random
import shutil

import pytest

from harness import faults
from harness.disks import start_on_own_disks
from harness.process import ROOT
from harness.trees import read_tree, write_tree

FIXTURE = ROOT / "tests/fixtures/format-1"
MIB = 1 << 20
TIME = 1700000000


def sealed(data):
    """With its own CRC32C at the end, like a chunk of Zarr."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    return data + (crc ^ 0xFFFFFFFF).to_bytes(4, "little")


OLD, NEW = sealed(b"step 1"), sealed(b"step 2")


def disguise(data, at):
    """Other bytes of the same size and CRC32C."""
    changed = bytes(byte ^ old ^ new for byte, old, new in zip(data[at : at + len(OLD)], OLD, NEW, strict=True))
    return data[:at] + changed + data[at + len(OLD) :]


def save(directory, data):
    """Always with the same time, so that nothing but the bytes tells two saves apart."""
    write_tree(directory, {"chunk": data})
    os.utime(directory / "chunk", (TIME, TIME))


def manifest(store, number):
    return json.loads((store / f"commits/{number:010}.json").read_text())


def stored(store, number):
    return {file["path"]: (store / file["key"]).read_bytes() for file in manifest(store, number)["files"]}


def hashes_of(programs, path):
    lines = programs.run("split", "-b", "16M", "--filter", "xxh128sum", path).stdout.splitlines()
    return "".join(line.split()[0] for line in lines)


def make_format_1(store, number):
    old = manifest(store, number) | {"format": 1}
    del old["epoch"]
    for file in old["files"]:
        del file["xxh128"]
    (store / f"commits/{number:010}.json").write_text(json.dumps(old))


@pytest.fixture
def call(tfsup):
    def checkpoint(*arguments, code=0, **keywords):
        process = tfsup.run("checkpoint", *arguments, **keywords)
        assert process.returncode == code
        return process.stderr

    return checkpoint


@pytest.mark.parametrize("stored_format", [1, 2])
def test_all_tasks_resume_from_the_same_bytes(tfsup, call, workdir, stored_format):
    save(workdir / "disk-0", OLD)
    call("push", "disk-0", "store")
    call("pull", "store", "disk-1")
    save(workdir / "disk-0", NEW)
    call("push", "disk-0", "store")
    (first,), (second,) = (manifest(workdir / "store", number)["files"] for number in (1, 2))
    assert [first[name] for name in ("size", "mtime", "crc32c")] == [second[n] for n in ("size", "mtime", "crc32c")]
    if stored_format == 1:
        make_format_1(workdir / "store", 1)
        make_format_1(workdir / "store", 2)

    tasks = start_on_own_disks(tfsup, workdir, 2, "--checkpoint-url=store", "--", "head", "-c6", "ckpt/chunk")
    assert [(task.wait(), task.stdout) for task in tasks] == [(0, "step 2")] * 2
    assert "fetched 0 of 1" in tasks[0].stderr


@pytest.mark.parametrize("stored_format", [1, 2])
def test_a_restore_deletes_only_what_the_store_has(call, workdir, stored_format):
    save(workdir / "writer", OLD)
    call("push", "writer", "store")
    call("pull", "store", "reader")
    save(workdir / "writer", b"later")
    call("push", "writer", "store")
    if stored_format == 1:
        make_format_1(workdir / "store", 1)
    save(workdir / "reader", NEW)
    call("pull", "store", "reader")
    assert [path.read_bytes() for path in workdir.glob("reader/.tfsup/aside/*/chunk")] == [NEW]


def test_a_change_since_format_1_is_committed(call, workdir):
    save(workdir / "ckpt", OLD)
    call("push", "ckpt", "store")
    make_format_1(workdir / "store", 1)
    assert "committed generation" not in call("push", "ckpt", "store")
    save(workdir / "ckpt", NEW)
    call("push", "ckpt", "store")
    assert stored(workdir / "store", 2) == {"chunk": NEW}


def test_each_block_is_hashed_and_checked_on_every_back_end(programs, call, workdir, backend):
    data = random.Random(1).randbytes(32 * MIB + 99)
    write_tree(workdir / "ckpt", files := {"empty": b"", "large": data, "one block": data[: 16 * MIB]})
    call("push", "ckpt", backend.url("job"), env=backend.env)
    listed = json.loads(backend.read("job/commits/0000000001.json"))["files"]
    assert [file["xxh128"] for file in listed] == [hashes_of(programs, f"ckpt/{name}") for name in files]
    call("pull", backend.url("job"), "back", env=backend.env)
    assert read_tree(workdir / "back") == files

    backend.write(f"job/{listed[1]['key']}", disguise(data, 20 * MIB))
    assert "hashes show other bytes" in call("verify", backend.url("job"), env=backend.env, code=123)
    assert "hashes show other bytes" in call("pull", backend.url("job"), "again", env=backend.env, code=123)
    assert read_tree(workdir / "again") == {}
    (workdir / "back/large").write_bytes(disguise(data, 32 * MIB + 9))
    backend.write(f"job/{listed[1]['key']}", data)
    assert "fetched 1 of 3" in call("pull", backend.url("job"), "back", env=backend.env)


def test_hashes_outlive_broken_requests(programs, call, workdir, service):
    write_tree(workdir / "ckpt", files := {"large": random.Random(2).randbytes(17 * MIB)})
    sends = service.on(None, faults.reset, times=2, when=lambda request: request.kind in ("write", "part"), key="data/")
    call("push", "ckpt", service.url("job"), env=service.env)
    (file,) = json.loads(service.read("job/commits/0000000001.json"))["files"]
    assert file["xxh128"] == hashes_of(programs, "ckpt/large")
    reads = service.on("read", faults.cut_reply(300_001), times=3, key="data/")
    call("pull", service.url("job"), "back", env=service.env)
    assert (sends.hits, reads.hits, read_tree(workdir / "back")) == (2, 3, files)


def assert_whole_format_2(programs, call, store, number):
    newest = manifest(store, number)
    assert newest["format"] == 2
    assert [file["xxh128"] for file in newest["files"]] == [
        hashes_of(programs, store / file["key"]) for file in newest["files"]
    ]
    call("verify", f"{store}#{number}")


def test_every_generation_of_format_1_opens_whole(call, workdir):
    for number in (1, 2):
        call("verify", f"{FIXTURE}#{number}")
        call("pull", f"{FIXTURE}#{number}", "ckpt")
        assert read_tree(workdir / "ckpt") == stored(FIXTURE, number)
        for file in manifest(FIXTURE, number)["files"]:
            info = (workdir / "ckpt" / file["path"]).stat()
            assert (info.st_mode & 0o777, info.st_mtime) == (int(file["mode"], 8), file["mtime"])


@pytest.mark.parametrize("disk", ["empty", "kept"])
def test_a_job_goes_on_from_format_1(tfsup, programs, call, workdir, disk):
    store = shutil.copytree(FIXTURE, workdir / "store")
    if disk == "kept":
        call("pull", "store", "ckpt")
    task = tfsup.run("--checkpoint-dir=ckpt", "--checkpoint-url=store", "--", "sh", "-c", "echo 3 >>ckpt/step.txt")
    assert task.returncode == 0
    assert "committed generation 3: sent 1 of 4 files" in task.stderr
    assert task.stderr.count("read from the store") == (disk == "kept")
    assert not (workdir / "ckpt/.tfsup/aside").exists()
    assert stored(store, 3) == stored(FIXTURE, 2) | {"step.txt": b"2\n3\n"}
    assert_whole_format_2(programs, call, store, 3)


def test_files_that_only_format_1_holds_get_their_hashes(programs, call, workdir):
    store = shutil.copytree(FIXTURE, workdir / "store")
    call("pull", "store", "ckpt")
    for name in stored(FIXTURE, 2):
        (workdir / "ckpt" / name).unlink()
    (workdir / "ckpt/train.log").write_text("logs alone delete nothing")
    call("push", "ckpt", "store")
    assert stored(store, 3) == stored(FIXTURE, 2) | {"train.log": b"logs alone delete nothing"}
    assert_whole_format_2(programs, call, store, 3)


def test_a_damaged_object_of_format_1_is_sent_again(programs, call, workdir):
    store = shutil.copytree(FIXTURE, workdir / "store")
    call("pull", "store", "ckpt")
    next(store.glob("data/*/run")).write_bytes(bytes(20))
    assert "sent 1 of 4 files" in call("push", "ckpt", "store")
    assert stored(store, 3) == stored(FIXTURE, 2)
    assert_whole_format_2(programs, call, store, 3)
