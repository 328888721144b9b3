"""Google's own client against the mock of Cloud Storage: what it writes we read, and the reverse."""

import io
import random

import pytest

from harness.gcs import BUCKET
from harness.store import MIB, THREE_PARTS, Store


@pytest.fixture
def store(programs, workdir, gcs):
    return Store(programs, workdir, gcs.url(), gcs.env)


@pytest.fixture
def sdk(gcs, monkeypatch):
    from google.auth.credentials import AnonymousCredentials
    from google.cloud import storage

    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs.endpoint)
    client = storage.Client("project", AnonymousCredentials())
    assert client.api_endpoint == gcs.endpoint
    yield client.bucket(BUCKET)
    client.close()


def upload_in_parts(path, blob, part_size=5 * MIB):
    from google.cloud.storage import transfer_manager

    transfer_manager.upload_chunks_concurrently(
        str(path), blob, chunk_size=part_size, worker_type=transfer_manager.THREAD, checksum="crc32c"
    )


def test_the_sdk_reads_what_we_write(store, sdk, gcs):
    sizes = {"large": THREE_PARTS, "empty": 0, "in/small": 9}
    store.upload(sizes)
    gcs.page_size = 2
    blobs = {blob.name.removeprefix("job/"): blob for blob in sdk.list_blobs(prefix="job/")}
    assert {key: blob.size for key, blob in blobs.items()} == sizes
    for key, blob in blobs.items():
        assert blob.download_as_bytes(checksum="crc32c") == (store.source / key).read_bytes()
    assert set(blobs["large"].metadata) == {"tfsup-upload"}
    blobs["empty"].delete()
    assert store.keys() == ["in/small", "large"]


def test_we_read_what_the_sdk_writes_whole_resumably_and_in_parts(store, sdk, gcs):
    sizes = {"whole": 1000, "resumable": 600 << 10, "parts": 10 * MIB + 7}
    store.write_sources(sizes)
    sdk.blob("job/whole").upload_from_filename(store.source / "whole", checksum="crc32c")
    stream = io.BytesIO((store.source / "resumable").read_bytes())
    sdk.blob("job/resumable", chunk_size=256 << 10).upload_from_file(stream, checksum="crc32c")
    upload_in_parts(store.source / "parts", sdk.blob("job/parts"))
    assert len([request for request in gcs.requests() if "upload_id" in request.query]) == 3
    assert len(gcs.requests("UploadPart")) == 3

    assert {key: item["size"] for key, item in store.call("list", "").items.items()} == sizes
    store.assert_comes_back(
        {key: {"size": size, "crc32c": gcs.objects[f"job/{key}"].blob.crc32c} for key, size in sizes.items()}
    )
    store.call("delete", *sizes)
    assert not sdk.blob("job/whole").exists()


def test_either_of_us_loses_a_create_only_write_to_the_other(store, sdk):
    from google.api_core.exceptions import PreconditionFailed

    store.call("create", "1", "ours")
    with pytest.raises(PreconditionFailed):
        sdk.blob("job/ours").upload_from_string("2", if_generation_match=0)
    sdk.blob("job/theirs").upload_from_string("2", if_generation_match=0)
    store.call("create", "1", "theirs", expect="exists")
    assert [sdk.blob(name).download_as_text() for name in ("job/ours", "job/theirs")] == ["1", "2"]


def test_the_mock_refuses_the_sdk_parts_that_are_too_small(store, sdk, gcs):
    store.write_sources({"a": 2000})
    with pytest.raises(Exception, match="400"):
        upload_in_parts(store.source / "a", sdk.blob("job/a"), part_size=1000)
    assert gcs.keys() == []


def test_generated_names_are_spelled_as_the_sdk_spells_them(store, sdk, gcs):
    seeded = random.Random(6)
    alphabet = [*map(chr, range(0x20, 0x7F)), *"\t\x01\x7féß日本\u2028🙂", "%2F", "%20", "/x", "/x", "..", "?uploads"]
    alphabet.remove("/")
    names = sorted({f"{n}" + "".join(seeded.choices(alphabet, k=seeded.randint(1, 12))) for n in range(150)})
    store.upload(dict.fromkeys(names, 1))

    ours = {request.target for request in gcs.requests("PutObject")}
    assert ours == {sdk.blob(f"job/{name}").public_url.removeprefix(gcs.endpoint) for name in names}
    gcs.page_size = 40
    assert store.keys() == sorted(blob.name.removeprefix("job/") for blob in sdk.list_blobs()) == names
