"""S3 as it really behaves: MinIO behind a proxy that plays S3's own faults and other servers' habits."""

import re

import pytest

from harness import faults as f
from harness.process import wait_until
from harness.store import MIB, THREE_PARTS

IMPATIENT = {"PATIENCE_MS": 1000}
CRC_HEADERS = ["x-amz-checksum-crc32c", "x-amz-checksum-algorithm"]


@pytest.fixture
def store(faulty_store):
    return faulty_store


def fill(bucket, keys):
    for key in keys:
        bucket.write(f"job/{key}", b"x")
    return sorted(keys)


def test_a_healthy_transfer_wastes_nothing(store, faults):
    stalls = store.upload({"large": THREE_PARTS, **{f"f{i}": 10 for i in range(100)}}).stalls
    puts = faults.requests("UploadPart") + faults.requests("PutObject")
    assert len({request.target for request in puts}) == 103
    assert 105 <= len(faults.requests()) <= 105 + stalls
    assert len({request.client_port for request in puts}) <= 32 + stalls
    for request in puts:
        assert request.headers["x-amz-content-sha256"] == "UNSIGNED-PAYLOAD"
        assert "x-amz-checksum-crc32c" in request.headers
        assert not {"content-md5", "x-amz-trailer", "transfer-encoding"} & set(request.headers)
    assert sum("expect" in request.headers for request in puts) <= stalls


def test_a_400_for_a_slow_body_passes(store, faults):
    rule = faults.on("PutObject", f.fail(400, "RequestTimeout"), times=2)
    store.assert_comes_back(store.upload({"a": 9}).items)
    assert rule.hits == 2


def test_a_slow_server_is_learned_and_not_flooded(store, faults):
    def ponder(exchange):
        exchange.proxy.closed.wait(5.5)
        exchange.send(f.Reply(204))

    # Names with a tab are deleted one by one. The first limit is 5 s, and the learned one 11 s.
    faults.on("DeleteObject", ponder, times=None)
    store.call("delete", "a\t", "b\t")
    assert [request.path[-2] for request in faults.requests()].count("b") == 1


def test_only_a_stalled_part_is_sent_again(store, faults):
    faults.on("UploadPart", f.stall, when=lambda request: request.query["partNumber"] == "2")
    sent = store.upload({"a": THREE_PARTS})
    assert "was silent" in sent.log
    assert [request.query["partNumber"] for request in faults.requests("UploadPart")].count("2") >= 2
    assert len(faults.requests("CreateMultipartUpload")) == 1
    store.assert_comes_back(sent.items)


def test_a_server_that_ignores_ranges_is_not_taken_for_damage(store, faults):
    sent = store.upload({"a": 9 * MIB})
    faults.on("GetObject", f.relay(without=["range"]), times=None)
    assert "Range" in store.download(sent.items, expect="other").hint


@pytest.mark.parametrize("refusal", [f.fail(403, "AccessDenied"), f.answer(404, b"nothing here")], ids=["403", "404"])
def test_only_no_such_key_means_absent(store, faults, refusal):
    faults.on(None, refusal, times=None)
    for call in (["get", "a", 9], ["download", "-", "a:1:0"], ["list", ""]):
        assert re.search("s3:ListBucket|AWS_ENDPOINT_URL", store.call(*call, expect="other").hint)


@pytest.mark.parametrize(
    "refusal",
    [f.fail(501, "NotImplemented"), f.fail(400, "InvalidArgument", "Unsupported header x-amz-checksum-crc32c")],
)
def test_md5_replaces_a_checksum_that_is_refused(store, faults, refusal):
    faults.on(None, refusal, times=None, when=lambda request: set(CRC_HEADERS) & set(request.headers))
    faults.on("UploadPart", f.flip_a_bit)
    sent = store.upload({"large": THREE_PARTS, "small": 9})
    assert "BadDigest" in sent.log
    store.assert_comes_back(sent.items)


def test_md5_joins_a_checksum_that_is_ignored(store, faults):
    faults.on("PutObject", f.relay(without=CRC_HEADERS), times=None)
    store.upload({f"f{i}": 9 for i in range(40)})
    assert sum("content-md5" in request.headers for request in faults.requests()) >= 40 - 32


def test_crc32c_can_be_switched_off(store, faults):
    store.upload({"a": THREE_PARTS}, env={"AWS_REQUEST_CHECKSUM_CALCULATION": "WHEN_REQUIRED"})
    assert not any(set(CRC_HEADERS) & set(request.headers) for request in faults.requests())
    assert all("content-md5" in request.headers for request in faults.requests("UploadPart"))


def test_a_200_is_not_yet_a_success(store, faults):
    for fault in (f.late_error(), f.answer(200, b"  "), f.answer(200, b"<CompleteMultipartUploadResult><Key>")):
        faults.on("CompleteMultipartUpload", fault)
        faults.on("PutObject", fault)
    store.assert_comes_back(store.upload({"large": THREE_PARTS, "small": 9}).items)
    assert len(faults.requests("CompleteMultipartUpload")) == len(faults.requests("PutObject")) == 4


def test_a_lost_reply_to_complete_is_resolved_by_the_uploads_mark(store, faults):
    faults.on("CompleteMultipartUpload", f.lose_reply)
    store.assert_comes_back(store.upload({"a": THREE_PARTS}).items)
    assert faults.requests("HeadObject")

    faults.on("CompleteMultipartUpload", f.fail(404, "NoSuchUpload"))
    assert "lost the upload" in store.upload({"a": THREE_PARTS}, expect="other").error


@pytest.mark.parametrize(
    ("operation", "fault", "hint"),
    [
        ("UploadPart", f.fail(507, "XMinioStorageFull"), "the store is full"),
        ("PutObject", f.fail(403, "AccessDenied"), "kms:GenerateDataKey"),
        ("CompleteMultipartUpload", f.late_error("InvalidPart"), ""),
    ],
)
def test_a_failed_upload_is_aborted(store, faults, bucket, operation, fault, hint):
    # After a failure, requests get less time than MinIO's disk may need. So the upload is opened beforehand.
    opened = bucket.client.create_multipart_upload(Bucket=bucket.name, Key="job/large", ChecksumAlgorithm="CRC32C")
    begun = f"<InitiateMultipartUploadResult><UploadId>{opened['UploadId']}</UploadId></InitiateMultipartUploadResult>"
    faults.on("CreateMultipartUpload", f.answer(200, begun.encode()), times=None)
    faults.on(operation, fault, times=None)
    report = store.upload({"large": THREE_PARTS, "small": 9}, expect="other")
    assert hint in report.hint
    wait_until(lambda: not bucket.unfinished(), what="the abort to take effect")
    assert 1 <= len(faults.requests("AbortMultipartUpload")) <= 1 + report.stalls
    assert bucket.keys("job/large") == []


def test_abandoned_uploads_are_found_on_minio(store, bucket):
    for key in ("job/data/dead/a+b c", "job/data/live/a", "job/other/a", "job2/data/dead/a"):
        bucket.client.create_multipart_upload(Bucket=bucket.name, Key=key)
    store.call("abort", "data/", "data/dead/")
    assert bucket.unfinished() == ["job/data/live/a", "job/other/a", "job2/data/dead/a"]


def test_abandoned_uploads_are_listed_in_pages(store, faults):
    for number, more in [(1, "true"), (2, "false")]:
        page = f"""<ListMultipartUploadsResult><IsTruncated>{more}</IsTruncated><EncodingType>url</EncodingType>
            <NextKeyMarker>job/a%2B{number}</NextKeyMarker><NextUploadIdMarker>i+{number}</NextUploadIdMarker>
            <Upload><Key>job/a%2B{number}</Key><UploadId>i+{number}</UploadId></Upload></ListMultipartUploadsResult>"""
        faults.on("ListMultipartUploads", f.answer(200, page.encode()))
    faults.on("AbortMultipartUpload", f.fail(404, "NoSuchUpload"), times=None)
    store.call("abort", "", "")
    _, second = faults.requests("ListMultipartUploads")
    assert (second.query["key-marker"], second.query["upload-id-marker"]) == ("job/a+1", "i+1")
    assert [request.query["uploadId"] for request in faults.requests("AbortMultipartUpload")] == ["i+1", "i+2"]


def test_a_409_is_tried_again_and_a_lost_reply_meets_its_own_write(store, faults, bucket):
    faults.on("PutObject", f.fail(409, "ConditionalRequestConflict"))
    faults.on("PutObject", f.lose_reply)
    store.call("create", "mine", "a", expect="exists")
    assert bucket.read("job/a") == b"mine"


def test_a_server_that_obeys_conditions_is_probed_once(store, faults):
    report = store.call("create", "x", "a", "b", "c")
    assert "If-None-Match" not in report.log
    assert 1 <= len(faults.requests("GetObject")) <= 1 + report.stalls
    assert 4 <= len(faults.requests("PutObject")) <= 4 + report.stalls


@pytest.mark.parametrize("word", ["ignores", "refuses"])
def test_create_only_on_a_server_without_conditions(store, faults, bucket, word):
    replies = {}

    def ignore(exchange):
        # The probe, which repeats a write, gets less time than MinIO's disk may need.
        write = exchange.request.path, exchange.body
        if write not in replies:
            replies[write] = exchange.forward(without=["if-none-match"])
        exchange.send(replies[write])

    habit = ignore if word == "ignores" else f.fail(501, "NotImplemented")
    faults.on("PutObject", habit, times=None, when=lambda request: "if-none-match" in request.headers)
    store.call("create", "first", "a")
    assert f"{word} If-None-Match" in store.call("create", "second", "b", "a", expect="exists").log
    assert (bucket.read("job/a"), bucket.read("job/b")) == (b"first", b"second")


@pytest.mark.parametrize("seconds", [3600, -3600])
def test_a_skewed_clock_is_corrected(store, faults, seconds):
    faults.on(None, f.skewed_clock(seconds), times=None)
    sent = store.upload(dict.fromkeys("abc", 9))
    assert sent.log.count("behind the S3" if seconds > 0 else "ahead of the S3") == 1
    store.assert_comes_back(sent.items)


def test_short_and_empty_pages_are_not_the_end(store, faults, bucket):
    def emptied(exchange):
        reply = exchange.forward(query={"max-keys": 1})
        reply.body = re.sub(rb"<Contents>.*</Contents>", b"", reply.body)
        exchange.send(reply)

    keys = fill(bucket, ["0", "a b", "a+b", "a=", "c", "d"])
    faults.on("ListObjects", emptied)
    faults.on("ListObjects", f.short_pages(2), times=None)
    assert store.keys() == keys[1:]


@pytest.mark.parametrize("refuses", [False, True])
@pytest.mark.parametrize("encoding", ["url", None])
def test_a_server_with_only_the_first_listing(store, faults, bucket, refuses, encoding):
    def first_version(exchange):
        reply = exchange.forward(query={"list-type": None, "max-keys": 2, "encoding-type": encoding})
        reply.body = re.sub(rb"<NextMarker>.*</NextMarker>", b"", reply.body)
        exchange.send(reply)

    keys = fill(bucket, ["a b", "a%41", "a+b", "a+c", "d"])
    faults.on(
        "ListObjects", f.fail(501, "NotImplemented"), when=lambda request: refuses and "list-type" in request.query
    )
    faults.on("ListObjects", first_version, times=None)
    assert store.keys() == keys


@pytest.mark.parametrize(
    "fault",
    [
        f.answer(200),
        f.answer(200, b"<ListBucketResult><Contents>"),
        f.answer(200, b"<ListAllMyBucketsResult/>"),
        f.answer(200, b"<html></html>", {"content-type": "text/html"}),
        f.answer(200, b"<ListBucketResult><IsTruncated>true</IsTruncated></ListBucketResult>"),
        f.answer(
            200, b"<ListBucketResult><IsTruncated>true</IsTruncated><NextMarker>a</NextMarker></ListBucketResult>"
        ),
        f.late_error("AccessDenied"),
    ],
)
def test_a_broken_listing_is_never_an_empty_one(store, faults, fault):
    faults.on("ListObjects", fault, times=None)
    store.call("list", "", env=IMPATIENT, expect="other")


def test_folder_markers_are_not_objects(store, bucket):
    bucket.write("job/data/", b"")
    keys = fill(bucket, ["data/a"])
    assert store.keys() == keys


def test_deletes_go_in_batches_and_each_key_counts(store, faults, bucket):
    def result(code):
        return f.answer(
            200, f"<DeleteResult><Error><Key>job/a</Key><Code>{code}</Code></Error></DeleteResult>".encode()
        )

    keys = fill(bucket, "ab")
    faults.on("DeleteObjects", result("AccessDenied"))
    assert "s3:DeleteObject" in store.call("delete", *keys, expect="other").hint
    faults.on("DeleteObjects", result("InternalError"))
    store.call("delete", "a", *range(1000), "b")
    assert len(faults.requests()) == 4
    assert bucket.keys() == []


def test_a_server_without_batch_deletes(store, faults, bucket):
    faults.on("DeleteObjects", f.fail(501, "NotImplemented"), times=None)
    store.call("delete", *fill(bucket, "abc"))
    assert bucket.keys() == []


def test_names_that_s3_cannot_hold_are_refused_before_anything_is_sent(store, faults):
    assert "1024" in store.upload({"a": 1, "/".join(["n" * 204] * 5): 1}, expect="other").error
    assert "UTF-8" in store.call("upload", store.source, "a", "\udcff:1", expect="other").error
    assert faults.requests() == []
