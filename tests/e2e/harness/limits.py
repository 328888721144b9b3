"""Input of a given size for each limit, which the tests and the benchmark share, and a file system in memory for it."""

import contextlib
import ctypes
import gzip
import json
import os
import string
import tarfile

import pytest

from harness import namespaces

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
TASKS, TF_CONFIG_BYTES, HOST_FILE_BYTES = 4096, 131_061, MIB
FILES, MANIFEST_BYTES, CODE_BYTES, CODE_ENTRIES = 100_000, 64 * MIB, 4 * GIB, 1_000_000
MNT_DETACH = 2


@contextlib.contextmanager
def tmpfs(path, size="50%"):
    """A disk would take far longer to make, sync and delete so many files."""
    path.mkdir()
    if (
        namespaces.libc.mount(b"none", bytes(path), b"tmpfs", ctypes.c_ulong(0), f"nr_inodes=4m,size={size}".encode())
        != 0
    ):
        raise OSError(ctypes.get_errno(), f"mount a tmpfs on {path}")
    try:
        yield path
    finally:
        namespaces.libc.umount2(bytes(path), MNT_DETACH)


@pytest.fixture
def memory(workdir):
    with tmpfs(workdir / "memory") as path:
        yield path


def addresses(count):
    return [f"127.1.{index // 250}.{index % 250 + 1}" for index in range(count)]


def tf_config(workers):
    return json.dumps({"cluster": {"worker": workers}, "task": {"type": "worker", "index": 0}}, separators=(",", ":"))


def workers_filling(size):
    """Entries that make a TF_CONFIG of just this many bytes: IPv6 addresses, lengthened by leading zeroes."""

    def entry(index, zeroes):
        groups = ("0" * min(3, max(0, zeroes - 3 * group)) + "1" for group in range(6))
        return f"[fd00:{':'.join(groups)}:{index:04x}]:2222"

    indexes = range(size // 40)
    zeroes, longer = divmod(size - len(tf_config([entry(index, 0) for index in indexes])), len(indexes))
    return [entry(index, zeroes + (index < longer)) for index in indexes]


def write_host_file(path, size, hosts, filler=b"\n"):
    """As a writer left it long ago."""
    text = "".join(f"{host} slots=8\n" for host in hosts).encode()
    path.write_bytes((text + filler * ((size - len(text)) // len(filler))).ljust(size))
    os.utime(path, (0, 0))
    return f"file:{path}"


def stray_model(number):
    """An empty model file is incomplete, and a commit leaves it out. Every fourth is another kind of file."""
    name = "".join(string.ascii_lowercase[int(digit)] for digit in str(number))
    return (f"{name}.h5", f"{name}-{number}.h5", f"step-{number}/w.h5", str(number))[number % 4]


# The path of each file, by its number.
SHAPES = {"one folder": "file-{}".format, "a folder each": "part-{}/file".format, "empty models": stray_model}


def fill(directory, numbers, shape="one folder"):
    """With empty files."""
    directory.mkdir(exist_ok=True)
    for number in numbers:
        path = f"{directory}/{SHAPES[shape](number)}"
        if os.path.dirname(path) != str(directory):
            os.mkdir(os.path.dirname(path))
        os.mknod(path)
    return directory


def write_manifest(store, size, files):
    """Generation 1, with paths as long as that size allows. It names data that is not there."""
    head = '{"format":1,"generation":1,"writer":"w","created":"2025-01-01T00:00:00Z","files":['
    entry = '{"path":"%s","size":0,"mode":"0644","mtime":1,"crc32c":"00000000","key":"data/0000000001-w/%s"}'
    length = ((size - len(head)) // files - len(entry)) // 2
    folders = ("folder-name/" * length)[: length - 8]
    entries = ",".join(entry % (f"{folders}{number:08}", f"{folders}{number:08}") for number in range(files))
    (store / "commits").mkdir(parents=True, exist_ok=True)
    (store / "commits/0000000001.json").write_text(f"{head}{entries}]}}".ljust(size))
    return store


def write_zeroes(path, size):
    """A tar.gz of one file. gzip streams can be joined, so one MiB is packed only once."""
    info = tarfile.TarInfo("zeroes")
    info.size = size
    path.write_bytes(gzip.compress(info.tobuf()) + gzip.compress(bytes(MIB)) * (size // MIB + 1))
    return path


def write_entries(path, count):
    """A tar.gz of empty files. Their name is the same, so each replaces the last."""
    header = tarfile.TarInfo("file").tobuf()
    thousands, rest = divmod(count, 1000)
    path.write_bytes(gzip.compress(header * 1000) * thousands + gzip.compress(header * rest + bytes(1024)))
    return path
