"""Microsoft's SDK against the mock of Azure Blob Storage, and against what tfsup writes and signs."""

import random
from types import SimpleNamespace

import google_crc32c
import pytest

from harness.azure_blob import ACCOUNT, CONTAINER, KEY
from harness.store import MIB, THREE_PARTS


@pytest.fixture
def sdk():
    from azure.storage import blob  # slow to import

    return blob


def connection_string(azure):
    return f"AccountName={ACCOUNT};AccountKey={KEY};BlobEndpoint={azure.account_url}"


@pytest.fixture
def container(sdk, azure):
    options = {"max_single_put_size": MIB, "max_block_size": MIB, "max_single_get_size": MIB, "retry_total": 0}
    with sdk.ContainerClient.from_connection_string(connection_string(azure), CONTAINER, **options) as client:
        yield client


def refusal_of(function, *args, **options):
    from azure.core.exceptions import HttpResponseError

    with pytest.raises(HttpResponseError) as caught:
        function(*args, **options)
    return caught.value.status_code, caught.value.error_code


def test_what_the_sdk_writes_we_read(azure_store, azure, container):
    sizes = {"empty": 0, "d/a b+c%é": 5, "blocks": 9 * MIB}
    azure_store.write_sources(sizes)
    items = {}
    for key, size in sizes.items():
        data = (azure_store.source / key).read_bytes()
        container.upload_blob(f"job/{key}", data, validate_content=True)
        items[key] = {"size": size, "crc32c": google_crc32c.value(data)}
    assert len(azure.requests("PutBlock")) == 9
    assert {key: item["size"] for key, item in azure_store.call("list", "").items.items()} == sizes
    azure_store.assert_comes_back(items)
    azure_store.call("create", "x", "empty", expect="exists")


def test_what_we_write_the_sdk_reads(azure_store, azure, container):
    sizes = {"empty": 0, "d/a b+c%é": 5, "blocks": THREE_PARTS}
    azure_store.upload(sizes)
    azure.page_size = 2
    assert {blob.name: blob.size for blob in container.list_blobs()} == {f"job/{k}": n for k, n in sizes.items()}
    for key in sizes:
        assert container.download_blob(f"job/{key}").readall() == (azure_store.source / key).read_bytes()
    container.delete_blob("job/blocks")
    azure_store.call("get", "blocks", 9, expect="not_found")


def test_the_sdk_understands_the_mocks_refusals(sdk, azure, container):
    blob = container.upload_blob("a", b"1")
    assert refusal_of(container.upload_blob, "a", b"2") == (409, "BlobAlreadyExists")
    assert refusal_of(container.download_blob, "b") == (404, "BlobNotFound")
    assert refusal_of(blob.commit_block_list, ["never-sent"]) == (400, "InvalidBlockList")
    blob.stage_block("1", b"x")
    assert refusal_of(blob.stage_block, "a longer id", b"x") == (400, "InvalidBlobOrBlock")
    wrong_sum = {"x-ms-content-crc64": "AQAAAAAAAAA="}
    assert refusal_of(blob.stage_block, "2", b"x", headers=wrong_sum) == (400, "Crc64Mismatch")
    container.get_blob_client("unfinished").stage_block("1", b"x")
    assert [each.name for each in container.list_blobs()] == ["a"]
    assert [each.name for each in container.list_blobs(include="uncommittedblobs")] == ["a", "unfinished"]
    azure.key = KEY[4:]
    assert refusal_of(container.download_blob, "a") == (403, "AuthenticationFailed")


def test_our_signatures_are_the_sdks(azure_store, azure):
    from azure.core.pipeline.transport import HttpRequest
    from azure.storage.blob._shared.authentication import SharedKeyCredentialPolicy

    draw = random.Random(6)
    alphabet = "aZ09 +%&=?#:;,@$!*'\"()[]<>~^`|\\.\n\té日\U0001f600"

    def word():
        return "x" + "".join(draw.choices(alphabet, k=draw.randrange(1, 9)))

    directories = [word() for _ in range(8)]
    names = {f"{draw.choice(directories)}/{word()}": draw.randrange(3) for _ in range(40)}
    azure.page_size = 3
    azure_store.upload({**names, word(): THREE_PARTS})
    azure_store.download({"absent": {"size": 9 * MIB, "crc32c": 0}}, to="-", expect="damaged")
    azure_store.call("create", "x", word())
    assert [key for each in sorted(directories) for key in azure_store.keys(f"{each}/")] == sorted(names)
    azure_store.call("delete", *names)

    policy = SharedKeyCredentialPolicy(ACCOUNT, KEY)
    for request in azure.requests():
        # The SDK itself sends only x-ms-range, and has another name for the line of Range.
        headers = {"byte_range" if name == "range" else name: value for name, value in request.headers.items()}
        ours = headers.pop("authorization")
        theirs = HttpRequest(request.method, azure.endpoint + request.target, headers)
        policy.on_request(SimpleNamespace(http_request=theirs, context=SimpleNamespace(transport=None)))
        assert theirs.headers["Authorization"] == ours, request.target
    assert {request.kind for request in azure.requests()} >= {"write", "part", "finish", "read", "list", "delete"}


def signature(sdk, permission="rwdl", expiry="2099-01-01T00:00:00Z"):
    return sdk.generate_container_sas(ACCOUNT, CONTAINER, KEY, permission=permission, expiry=expiry)


def account_signature(sdk, resource_types):
    return sdk.generate_account_sas(ACCOUNT, KEY, resource_types, "rwdl", "2099-01-01T00:00:00Z")


def test_a_signature_is_sent_unchanged_with_every_request(sdk, azure_store, azure):
    for sas in (signature(sdk), account_signature(sdk, "co")):
        before = len(azure.requests())
        azure_store.env = azure.env_without_key | {"AZURE_STORAGE_SAS_TOKEN": sas}
        azure_store.assert_comes_back(azure_store.upload({"a b": 5}).items)
        assert azure_store.keys() == ["a b"]
        azure_store.call("delete", "a b")
        assert all(request.target.endswith(sas) for request in azure.requests()[before:])


def test_a_signature_is_taken_as_people_paste_it(sdk, azure_store, azure):
    signatures = (signature(sdk, expiry=f"{year}-01-01T00:00:00Z") for year in range(2099, 2199))
    sas = next(each for each in signatures if "%2B" in each)
    for text in [
        f"?{sas}",
        f'"{sas}"\r\n',
        f"{azure.account_url}/{CONTAINER}?{sas}",
        sas.replace("&", "&amp;"),
        sas.replace("%2B", "+").replace("%3D", "=").replace("%3A", ":"),
    ]:
        azure_store.env = azure.env_without_key | {"AZURE_STORAGE_SAS_TOKEN": text}
        assert azure_store.keys() == []
    azure_store.env = {
        "AZURE_STORAGE_CONNECTION_STRING": f"BlobEndpoint={azure.account_url}/;SharedAccessSignature={sas}"
    }
    assert azure_store.keys() == []


def test_a_refused_signature_is_explained_and_not_shown(sdk, azure_store, azure):
    for sas, hint in [
        (signature(sdk, expiry="2020-01-01T00:00:00Z"), "has expired"),
        (signature(sdk, permission="r"), "sp=rwdl"),
        (signature(sdk).replace("sp=rwdl", "sp=rwl"), "is whole"),
        (account_signature(sdk, "o"), "containers and objects"),
    ]:
        azure_store.env = azure.env_without_key | {"AZURE_STORAGE_SAS_TOKEN": sas}
        report = azure_store.call("list", "", expect="other")
        assert hint in report.hint
        assert sas.partition("sig=")[2][:12] not in str(report)
