"""What include/tfsup/store.h promises, on every back end."""

import json
import time

import pytest

from harness.store import MIB, THREE_PARTS, Store

ODD_NAMES = [
    "a b",
    "a+b",
    "a=b&c",
    "100%",
    "%2F",
    "q?x#y",
    "é/日本語",
    "<&>\"'",
    "~*(!)",
    "back\\slash",
    "..a/b..",
    " x ",
]


@pytest.fixture
def store(programs, workdir, backend):
    return Store(programs, workdir, backend.url("job"), backend.env)


def test_a_new_store_is_empty(store):
    assert store.keys() == store.keys("commits/") == []
    store.call("get", "commits/1.json", 100, expect="not_found")
    store.call("delete", "a/b", "c")
    store.call("abort", "data/", "")
    store.upload({})


def test_files_of_every_size_come_back(store):
    sizes = {"empty": 0, "d/one": 1, "d/e/small": 70_001, "range": 8 * MIB, "parts": THREE_PARTS}
    sent = store.upload(sizes)
    assert sent.bytes == store.assert_comes_back(sent.items).bytes == sum(sizes.values())
    assert store.download(sent.items, to="-").items == sent.items

    listed = store.call("list", "").items
    assert {key: item["size"] for key, item in listed.items()} == sizes
    assert all(abs(item["modified_ms"] / 1000 - time.time()) < 300 for item in listed.values())


def test_objects_are_plain_and_lie_under_the_prefix(store, backend):
    store.upload({"d/a b+é": 1000, "parts": THREE_PARTS})
    assert (backend.keys(), backend.unfinished()) == (["job/d/a b+é", "job/parts"], [])
    for key in ("d/a b+é", "parts"):
        assert backend.read(f"job/{key}") == (store.source / key).read_bytes()
    backend.write("job/theirs %41", b"123456789")
    assert store.keys() == ["d/a b+é", "parts", "theirs %41"]
    store.download({"theirs %41": {"size": 9, "crc32c": 0xE3069283}})


def test_only_the_given_size_is_sent_and_its_checksum_is_crc32c(store):
    store.source.mkdir()
    (store.source / "log").write_text("123456789 and later lines")
    assert store.call("upload", store.source, "log:9").items == {"log": {"size": 9, "crc32c": 0xE3069283}}
    assert store.call("get", "log", 9).text == "123456789"


def test_an_upload_replaces(store):
    store.upload({"a": 1000})
    store.assert_comes_back(store.upload({"a": 10}).items)


def test_many_files_keep_few_open(store):
    sent = store.upload({f"d{i % 3}/f{i}": i for i in range(150)}, wrapper=["prlimit", "--nofile=128"])
    assert max(sent.most_open, store.assert_comes_back(sent.items).most_open) <= 32
    assert store.keys() == sorted(sent.items)


def test_odd_names_stay_as_they_are(store, backend_name):
    names = [*ODD_NAMES, "n" * 255]
    if backend_name == "gs":
        assert "no line break" in store.upload({"a": 5, "line\nbreak": 5}, expect="other").error
    else:
        names.append("line\nbreak")
    store.assert_comes_back(store.upload(dict.fromkeys(names, 5)).items)
    assert store.keys() == sorted(names)
    assert store.keys("é/") == ["é/日本語"]
    store.call("delete", *names)
    assert store.keys() == []


@pytest.mark.parametrize("key", ["../out", "/abs", "a//b", "a/./b", "a/", ""])
def test_names_cannot_leave_the_store(directory_store, key):
    for call in (["create", "x", key], ["get", key, 9], ["delete", key], ["download", "-", f"{key}:0:0"]):
        assert "not a valid name" in directory_store.call(*call, expect="other").error


def test_a_prefix_ends_at_a_slash(store):
    store.call("create", "x", "data/1/a", "data/10/a")
    assert store.keys("data/1/") == ["data/1/a"]
    store.url = store.url.removesuffix("b")
    assert store.keys() == []


def test_create_never_replaces(store):
    store.call("create", "first", "commits/1.json")
    store.call("create", "second", "commits/1.json", expect="exists")
    assert store.call("get", "commits/1.json", 5).text == "first"
    assert "limit" in store.call("get", "commits/1.json", 4, expect="other").error
    assert store.keys() == ["commits/1.json"]


def test_one_of_many_creators_wins(store):
    racers = [store.start("create", f"writer {i}", "commits/1.json") for i in range(6)]
    for racer in racers:
        racer.wait()
    kinds = [json.loads(racer.stdout)["kind"] for racer in racers]
    assert sorted(kinds) == ["exists"] * 5 + ["ok"]
    assert store.call("get", "commits/1.json", 99).text == f"writer {kinds.index('ok')}"


def test_delete_takes_only_what_it_is_given(store):
    store.call("create", "x", "a/1", "a/2", "b/1")
    store.call("delete", "a/1", "absent", "b/1")
    assert store.keys() == ["a/2"]


@pytest.mark.parametrize("size", [100, 9 * MIB])
def test_any_difference_is_damage(store, size):
    item = store.upload({"a": size}).items["a"]
    for key, change in [
        ("absent", {}),
        ("a", {"crc32c": item["crc32c"] ^ 1}),
        ("a", {"size": size - 1}),
        ("a", {"size": size + 1}),
        ("a", {"size": 0, "crc32c": 0}),
        ("a", {"size": 30 * MIB}),
    ]:
        report = store.download({key: {**item, **change}}, expect="damaged")
        assert f" {key}: " in report.error
        assert report.items == {}


def test_an_emptied_object_is_damage(store):
    store.upload({"a": 0})
    for size in (1, 9 * MIB):
        store.download({"a": {"size": size, "crc32c": 0}}, expect="damaged")


@pytest.mark.parametrize("size", [100, THREE_PARTS])
def test_a_file_that_shrank_is_not_stored(store, size):
    store.write_sources({"a": size - 1})
    store.call("upload", store.source, f"a:{size}", expect="changed")
    assert store.keys() == []


@pytest.mark.parametrize("refusal", ["REFUSE_OPEN", "REFUSE_CLOSE"])
def test_a_callback_fails_the_transfer(store, refusal):
    sizes = dict.fromkeys("abcde", 10)
    assert refusal in store.upload(sizes, env={refusal: "c"}, expect="other").error
    assert refusal in store.download(store.upload(sizes).items, env={refusal: "c"}, expect="other").error


def test_a_full_disk_is_named_and_is_not_damage(store):
    sent = store.upload({"a": 100_000})
    store.target.mkdir()
    (store.target / "a").symlink_to("/dev/full")
    report = store.download(sent.items, expect="other")
    assert "No space left" in report.error
    assert "disk is full" in report.hint


@pytest.mark.static
def test_memory_does_not_grow_with_the_file(store):
    """An address space of less than the file's size is enough, both ways."""
    store.source.mkdir()
    with (store.source / "a").open("wb") as file:
        file.truncate(96 * MIB)
    limit = ["prlimit", f"--as={48 * MIB}"]
    store.download(store.call("upload", store.source, "a", wrapper=limit).items, to="-", wrapper=limit)
