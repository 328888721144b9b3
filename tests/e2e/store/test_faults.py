"""Outages, lost replies and damage, on every back end that is reached over HTTP."""

import json

import pytest

from harness import faults as f
from harness.process import wait_until
from harness.store import MIB, THREE_PARTS, Store
from harness.trees import read_tree, write_tree

IMPATIENT = {"PATIENCE_MS": 1000}
STALLS_SOON = {"PATIENCE_MS": 8000}  # a request may be silent for a quarter of the patience
BOTH_SIZES = {"large": THREE_PARTS, "small": 9}


@pytest.fixture
def store(programs, workdir, service):
    return Store(programs, workdir, service.url("job"), service.env)


def carries_data(request):
    return request.kind in ("write", "part")


def publishes(request):
    return request.kind in ("write", "finish")


def on_each_kind(service, kinds, action, times):
    """None stands for the requests of no kind, like redirects."""
    return {
        kind: service.on(None, action, times=times, when=lambda request, kind=kind: request.kind == kind)
        for kind in kinds
    }


@pytest.mark.parametrize(
    "fault",
    [f.reset, f.refuse("internal"), f.refuse("throttled"), f.answer(502, b"<html>")],
    ids=["reset", "internal", "throttled", "gateway"],
)
def test_every_request_outlives_a_passing_fault(store, service, fault):
    kinds = ["list", "read", "create", "write", "begin", "part", "finish", "delete", None]
    rules = on_each_kind(service, kinds, fault, times=2)
    sent = store.upload(BOTH_SIZES)
    assert sent.bytes == store.assert_comes_back(sent.items).bytes == THREE_PARTS + 9
    store.call("create", "x", "new")
    assert store.keys() == ["large", "new", "small"]
    store.call("delete", "large", "new", "small")
    assert service.keys() == []
    assert {rules[kind].hits for kind in ("list", "read", "create", "part", "finish", "delete")} == {2}


def test_work_whose_reply_is_lost_is_done_once(store, service):
    store.upload({"large": 1, "small": 1})
    rules = on_each_kind(service, ["list", "read", "write", "part", "finish", "delete"], f.lose_reply, times=1)
    store.assert_comes_back(store.upload(BOTH_SIZES).items)
    assert (store.keys(), service.unfinished()) == (["large", "small"], [])
    store.call("delete", "large", "small")
    assert service.keys() == []
    assert {rules[kind].hits for kind in ("list", "read", "part", "finish", "delete")} == {1}


def test_a_lost_reply_to_a_manifest_makes_one_generation(tfsup, workdir, service):
    write_tree(workdir / "ckpt", {"step": b"1"})
    rule = service.on("create", f.lose_reply, key="commits/")
    push = tfsup.run("checkpoint", "push", "ckpt", service.url(), env=service.env)
    assert (push.returncode, rule.hits) == (0, 1)
    assert "committed generation 1" in push.stderr
    assert (service.keys("job/commits/"), service.unfinished()) == (["job/commits/0000000001.json"], [])
    assert tfsup.run("checkpoint", "pull", service.url(), "back", env=service.env).returncode == 0
    assert read_tree(workdir / "back") == {"step": b"1"}


def test_a_retried_create_does_not_take_a_rivals_object_for_its_own(store, service):
    def overtake(exchange):
        service.write("job/a", b"them")
        f.reset(exchange)

    service.on("create", overtake)
    store.call("create", "mine", "a", expect="exists")
    assert service.read("job/a") == b"them"


def test_an_older_object_of_the_same_size_is_no_proof_of_an_upload(store, service):
    service.write("job/a", old := bytes(THREE_PARTS))
    service.on(None, f.reset, times=2, when=publishes)
    store.upload({"a": THREE_PARTS})
    assert old != service.read("job/a") == (store.source / "a").read_bytes()


def test_a_body_that_is_always_refused_is_no_progress(store, service):
    service.on(None, f.refuse("throttled"), times=None, when=carries_data)
    report = store.upload({"a": 100_000}, env={"PATIENCE_MS": 2000}, expect="other")
    assert "gave up after 2s without progress" in report.error
    assert service.keys() == []


def test_a_silent_server_ends_in_an_error(store, service):
    service.on(None, f.stall, times=None)
    store.write_sources({"a": 9})
    calls = [["get", "a", 9], ["list", ""], ["create", "x", "a"], ["delete", "a"], ["upload", store.source, "a"]]
    for process in [store.start(*call, env=IMPATIENT) for call in calls]:
        assert process.wait() == 1
        assert "gave up after 1s" in json.loads(process.stdout)["error"]


def test_a_slow_transfer_may_outlast_the_patience(store, service):
    def trickle(exchange):
        reply = exchange.forward()
        exchange.send(reply, only=0)
        for byte in reply.body:
            exchange.proxy.closed.wait(0.2)
            exchange.write(bytes([byte]))

    sent = store.upload({"a": 35})
    service.on("read", trickle, times=None)
    store.assert_comes_back(sent.items, env={"PATIENCE_MS": 6000})


def test_a_stalled_part_is_sent_again(store, service):
    service.on("part", f.stall)
    sent = store.upload({"a": THREE_PARTS}, env={"PATIENCE_MS": 16_000})
    assert "was silent" in sent.log
    store.assert_comes_back(sent.items)


@pytest.mark.parametrize(
    ("size", "then"), [(MIB, None), (9 * MIB, None), (MIB, f.stall)], ids=["cut", "cut-range", "stalled"]
)
def test_a_broken_download_goes_on_where_it_ended(store, service, size, then):
    lengths = []

    def cut_unless_resumed(exchange):
        # Not just the first request, which the client may give up on before any byte has come.
        reply = exchange.forward()
        lengths.append(len(reply.body))
        (f.relay() if len(reply.body) % MIB else f.cut_reply(70_000, then))(exchange)

    sent = store.upload({"a": size})
    service.on("read", cut_unless_resumed, times=None)
    assert store.assert_comes_back(sent.items, env=STALLS_SOON).bytes == size
    assert MIB - 70_000 in [length % MIB for length in lengths]


@pytest.mark.parametrize("refusal", [f.refuse("denied"), f.answer(404, b"nothing here")], ids=["denied", "other-404"])
def test_only_the_services_own_word_means_absent(store, service, refusal):
    service.on(None, refusal, times=None)
    for call in (["get", "a", 9], ["download", "-", "a:1:0"], ["list", ""], ["create", "x", "a"]):
        assert store.call(*call, expect="other").hint


@pytest.mark.parametrize("size", [100, THREE_PARTS])
def test_damage_on_the_way_up_is_mended_or_at_least_never_restored(store, service, size):
    def damage(exchange):
        body = bytearray(exchange.body)
        body[body.index((store.source / "a").read_bytes()[:50]) if size == 100 else len(body) // 2] ^= 1
        exchange.send(exchange.forward(body=bytes(body)))

    rule = service.on(None, damage, when=carries_data)
    sent = store.upload({"a": size})
    assert rule.hits == 1
    if service.checks_uploads:
        store.assert_comes_back(sent.items)
    else:
        store.download(sent.items, expect="damaged")


def test_damage_on_the_way_down_is_noticed(store, service):
    def damage(exchange):
        reply = exchange.forward()
        reply.body = bytes([reply.body[0] ^ 1]) + reply.body[1:]
        exchange.send(reply)

    sent = store.upload({"a": 100})
    service.on("read", damage, times=None)
    assert store.download(sent.items, expect="damaged").items == {}


def test_a_file_that_changes_between_two_reads_is_not_stored(store, service):
    def rewrite(exchange):
        _ = exchange.body
        (store.source / "a").write_bytes(bytes(100))
        f.refuse("internal")(exchange)

    service.on(None, rewrite, when=carries_data)
    store.upload({"a": 100}, expect="changed")
    assert service.keys() == []


@pytest.mark.parametrize(("kind", "why", "word"), [("part", "full", "full"), ("finish", "denied", "")])
def test_a_refused_upload_is_explained_and_keeps_the_older_object(store, service, kind, why, word):
    service.write("job/a", b"old")
    service.on(kind, f.refuse(why), times=None)
    report = store.upload({"a": THREE_PARTS}, expect="other")
    assert report.hint
    assert word in report.hint
    assert "gave up" not in report.error
    wait_until(lambda: not service.unfinished(), what="the abort, for which the client waits only briefly")
    assert (service.keys(), service.read("job/a")) == (["job/a"], b"old")


@pytest.mark.parametrize("page_size", [1, 3])
def test_a_short_page_is_not_the_end(store, service, page_size):
    keys = sorted(["0", "a b", "a%41", "a&b", "a+b", "a=", "d/1", "d/2", "d/3", "d/4", "d/e/é", "z"])
    for key in keys:
        service.write(f"job/{key}", b"x")
    service.page_size = page_size
    assert store.keys() == keys
    assert len(service.requests("list")) >= len(keys) / page_size


def halve(exchange):
    reply = exchange.forward()
    reply.body = reply.body[: len(reply.body) // 2]
    exchange.send(reply)


@pytest.mark.parametrize(
    "fault",
    [f.answer(200), f.answer(200, b"<html></html>", {"content-type": "text/html"}), halve, f.refuse("denied")],
    ids=["empty", "html", "half", "denied"],
)
def test_a_listing_that_breaks_after_a_page_is_an_error(store, service, fault):
    for key in "abc":
        service.write(f"job/{key}", b"x")
    service.page_size = 1
    service.on("list", f.relay())
    service.on("list", fault, times=None)
    store.call("list", "", env=IMPATIENT, expect="other")
