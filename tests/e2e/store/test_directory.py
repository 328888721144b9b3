"""The directory store on file systems that fail, fill up or lack features."""

import re

import pytest

from harness.store import MIB


def strace(workdir, *options):
    return ["strace", "-qq", "-y", "-o", workdir / "trace", *options]


def left_in(workdir):
    return sorted(str(path.relative_to(workdir / "stores/job")) for path in (workdir / "stores/job").rglob("*"))


@pytest.mark.parametrize("call", ["upload", "create"])
def test_data_is_synced_before_its_name_and_every_new_name_after(directory_store, workdir, call):
    directory_store.write_sources({"d/a": 10})
    tracer = strace(workdir, "-e", "trace=fsync,/^rename")
    directory_store.call(call, directory_store.source, "d/a", wrapper=tracer)

    first, second, *rest = (workdir / "trace").read_text().splitlines()
    assert re.match(r"fsync\(.*/d/\.tfsup-upload-", first)
    assert re.match(r'rename.*/d/a"', second)
    synced = {re.search("<(.*)>", line)[1] for line in rest}
    assert synced == {str(workdir / path) for path in ("", "stores", "stores/job", "stores/job/d")}


@pytest.mark.parametrize("missing", [["renameat2"], ["renameat2", "link"]])
def test_create_only_without_the_usual_calls(directory_store, workdir, missing):
    # Where renameat2 is the only call for renaming, the plain rename that follows must still work.
    faults = {"renameat2": "inject=renameat2:error=EINVAL:when=1", "link": "inject=/^link:error=EPERM"}
    tracer = strace(workdir, *(word for name in missing for word in ("-e", faults[name])))
    directory_store.call("create", "first", "c/1", wrapper=tracer)
    assert (workdir / "trace").read_text().count("(INJECTED)") == len(missing)
    directory_store.call("create", "second", "c/1", wrapper=tracer, expect="exists")
    assert directory_store.call("get", "c/1", 9).text == "first"
    assert left_in(workdir) == ["c", "c/1"]


def test_a_failed_sync_publishes_nothing(directory_store, workdir):
    directory_store.upload({"a": 10}, wrapper=strace(workdir, "-e", "inject=fsync:error=EIO"), expect="other")
    assert left_in(workdir) == []


def test_a_full_store_is_named_and_keeps_what_it_had(directory_store, workdir):
    (workdir / "stores").mkdir()
    script = """mount -t tmpfs -o size=1m none stores && mkdir stores/job && echo old >stores/job/a
        "$@"; status=$?; cp -r stores after; exit $status"""
    report = directory_store.upload({"a": 2 * MIB}, wrapper=["unshare", "-m", "sh", "-c", script, "sh"], expect="other")
    assert "No space left" in report.error
    assert "disk is full" in report.hint
    assert {path.name: path.read_text() for path in (workdir / "after/job").iterdir()} == {"a": "old\n"}


def test_what_a_killed_writer_left_is_hidden_and_can_be_discarded(directory_store, workdir):
    directory_store.write_sources({"data/dead/a": 10, "data/live/a": 10})
    killer = strace(workdir, "-e", "inject=fsync:signal=KILL")
    assert directory_store.start("upload", directory_store.source, "data/dead/a", "data/live/a", wrapper=killer).wait()
    assert len(left_in(workdir)) == 5
    assert directory_store.keys() == []

    directory_store.call("abort", "data/", "data/dead/")
    assert [name[:24] for name in left_in(workdir)] == ["data", "data/live", "data/live/.tfsup-upload-"]


def test_deleting_removes_emptied_directories_but_not_the_store(directory_store, workdir):
    directory_store.call("create", "x", "data/1/deep/a", "data/2/a")
    directory_store.call("delete", "data/1/deep/a")
    assert left_in(workdir) == ["data", "data/2", "data/2/a"]
    directory_store.call("delete", "data/2/a")
    assert list((workdir / "stores/job").iterdir()) == []


def test_an_error_is_never_an_empty_store(directory_store, workdir):
    root = workdir / "stores"
    root.write_text("")
    assert "Not a directory" in directory_store.call("list", "commits/", expect="other").error
    directory_store.call("get", "commits/1", 9, expect="other")

    root.unlink()
    root.symlink_to(workdir / "unmounted")
    assert "link to nothing" in directory_store.call("list", "commits/", expect="other").error

    root.unlink()
    directory_store.call("create", "x", "commits/1")
    for fault, text in [("getdents64:error=EIO", "Input/output error"), ("getdents64:error=EACCES", "denied")]:
        tracer = strace(workdir, "-e", f"inject={fault}")
        assert text in directory_store.call("list", "commits/", wrapper=tracer, expect="other").error
