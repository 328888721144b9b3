"""Azure Blob Storage, as Microsoft's REST reference describes it. store/test_azure_sdk.py runs their SDK against it.

It takes the account's key, a shared access signature for the container or the account, and a bearer token if
`judge_token(token)` is true. The account's name is in the path, as with Microsoft's emulator.
"""

import base64
import binascii
import calendar
import email.utils
import functools
import hmac
import itertools
import re
import time
import urllib.parse
import uuid
import xml.etree.ElementTree as ET
from xml.sax.saxutils import escape

import pytest
from azure.storage.extensions.checksums import crc64

from harness.service import Blob, Mock, Reply, Stored
from harness.store import MIB, Store

ACCOUNT, CONTAINER = "trainers", "bucket"
KEY = base64.b64encode(bytes(range(190, 254))).decode()
PROLOG = '\ufeff<?xml version="1.0" encoding="utf-8"?>'
SIGNED_HEADERS = (
    "content-encoding content-language content-length content-md5 content-type date "
    "if-modified-since if-match if-none-match if-unmodified-since range"
)
# What a signature signs since version 2020-12-06, in order.
CONTAINER_SAS = "sp st se resource si sip spr sv sr snapshot ses rscc rscd rsce rscl rsct"
ACCOUNT_SAS = "account sp ss srt st se sip spr sv ses end"
FORBIDDEN_IN_NAMES = re.compile("[\0-\x1f\x7f-\x9f\ue000-\uf8ff\ufdd0-\ufdef\ufff0-\uffff]")
OPERATIONS = {
    ("GET", "list"): "ListBlobs",
    ("GET", None): "GetBlob",
    ("HEAD", None): "GetBlobProperties",
    ("PUT", None): "PutBlob",
    ("PUT", "block"): "PutBlock",
    ("PUT", "blocklist"): "PutBlockList",
    ("DELETE", None): "DeleteBlob",
}
KINDS = {"ListBlobs": "list", "GetBlob": "read", "PutBlock": "part", "PutBlockList": "finish", "DeleteBlob": "delete"}


class RefusalError(Exception):
    """Takes the arguments of AzureBlob.error."""


def require(condition, *refusal):
    if not condition:
        raise RefusalError(*refusal)


def element(name, text):
    return f"<{name}>{escape(str(text))}</{name}>"


def http_date(seconds):
    return email.utils.formatdate(seconds, usegmt=True)


def encoded(data):
    return base64.b64encode(data).decode()


def crc64_of(blob):
    return encoded(
        functools.reduce(lambda crc, chunk: crc64.compute(chunk, crc), blob.chunks(), 0).to_bytes(8, "little")
    )


class AzureBlob(Mock):
    name = "az"
    account, key = ACCOUNT, KEY
    hierarchical = False
    clock_ahead = 0  # seconds
    most_uncommitted = 100_000

    def __init__(self, directory, certificates=None, judge_token=lambda token: False):
        self.judge_token = judge_token
        self.uncommitted = {}  # name: {block id: Blob}
        self.directories = set()
        self._etags = itertools.count(1)
        super().__init__(directory, certificates)

    def url(self, prefix="job"):
        return f"az://{CONTAINER}/{prefix}"

    @property
    def account_url(self):
        return f"{self.endpoint}/{self.account}"

    @property
    def env_without_key(self):
        trust = {"SSL_CERT_FILE": str(self.certificates.ca)} if self.certificates else {}
        return {"AZURE_STORAGE_ACCOUNT": self.account, "AZURE_STORAGE_SERVICE_ENDPOINT": self.account_url, **trust}

    @property
    def env(self):
        return {**self.env_without_key, "AZURE_STORAGE_KEY": self.key}

    def operation(self, request):
        return OPERATIONS.get((request.method, request.query.get("comp")))

    def kind(self, request):
        if self.operation(request) == "PutBlob":
            return "create" if "if-none-match" in request.headers else "write"
        return KINDS.get(self.operation(request))

    def unfinished(self):
        with self.lock:
            return sorted(self.uncommitted.keys() - self.objects.keys())

    def refusal(self, why):
        return self.error(
            *{
                "internal": (500, "InternalError"),
                "throttled": (503, "ServerBusy"),
                "denied": (403, "AuthorizationPermissionMismatch"),
                "full": (409, "BlockCountExceedsLimit"),  # an account has no quota
            }[why]
        )

    def reply(self, status, body=b"", headers=None):
        usual = {"x-ms-request-id": uuid.uuid4(), "date": http_date(self._now())}
        return Reply(status, body, {**usual, **(headers or {})})

    def error(self, status, code, detail="", message="The request failed."):
        parts = element("Code", code) + element("Message", f"{message}\nRequestId:{uuid.uuid4()}\nTime:{self._now()}")
        parts += element("AuthenticationErrorDetail", detail) if detail else ""
        headers = {"x-ms-error-code": code, "content-type": "application/xml"}
        return self.reply(status, f"{PROLOG}<Error>{parts}</Error>".encode(), headers)

    def respond(self, request, body):
        return self.respond_changed(request, body)

    def respond_changed(self, request, body, **changes):
        """The signature is that of the request as it came."""
        try:
            self._authorize(request)
            request = request.changed(**changes)
            account, container, name = [*request.path[1:].split("/", 2), "", ""][:3]
            require(account == self.account and self.operation(request), 400, "InvalidUri")
            require(container == CONTAINER, 404, "ContainerNotFound")
            sums = self._check_sums(request, body) if request.method == "PUT" else {}
            with self.lock:
                reply = self._perform(request, self._clean(name), body)
        except RefusalError as refusal:
            return self.error(*refusal.args)
        reply.headers.update(sums)
        return reply

    def _now(self):
        return time.time() + self.clock_ahead

    def _sign(self, text):
        return encoded(hmac.digest(base64.b64decode(self.key), text.encode(), "sha256"))

    def _authorize(self, request):
        scheme, _, secret = request.headers.get("authorization", "").partition(" ")
        if "sig" in request.query:
            require(not scheme, 400, "InvalidAuthenticationInfo")
            self._check_sas(request)
            return
        require(scheme in ("SharedKey", "Bearer"), 401, "NoAuthenticationInformation")
        require("x-ms-version" in request.headers, 400, "MissingRequiredHeader")
        date = request.headers.get("x-ms-date")
        fresh = date and abs(email.utils.parsedate_to_datetime(date).timestamp() - self._now()) <= 900
        require(fresh, 403, "AuthenticationFailed", f"Request date header too old: '{date}'")
        if scheme == "Bearer":
            require(self.judge_token(secret), 401, "InvalidAuthenticationInfo", "The token is expired.")
            return
        headers = {name: value for name, value in request.headers.items() if (name, value) != ("content-length", "0")}
        lines = [request.method, *(headers.get(name, "") for name in SIGNED_HEADERS.split())]
        lines += [f"{name}:{value}" for name, value in sorted(headers.items()) if name.startswith("x-ms-")]
        lines += [f"/{self.account}{request.target.partition('?')[0]}"]
        lines += [f"{name}:{value}" for name, value in sorted(request.query.items())]
        detail = f"The MAC signature found in the HTTP request '{secret}' is not the same as any computed signature."
        require(secret == f"{self.account}:" + self._sign("\n".join(lines)), 403, "AuthenticationFailed", detail)

    def _check_sas(self, request):
        query, listing = request.query, self.operation(request) == "ListBlobs"
        fields = {**query, "account": self.account, "resource": f"/blob/{self.account}/{request.path.split('/')[2]}"}
        text = "\n".join(fields.get(name, "") for name in (ACCOUNT_SAS if "ss" in query else CONTAINER_SAS).split())
        require(query["sig"] == self._sign(text), 403, "AuthenticationFailed", f"Signature did not match: {text}")
        expiry = calendar.timegm(time.strptime(query["se"], "%Y-%m-%dT%H:%M:%SZ"))
        require(self._now() < expiry, 403, "AuthenticationFailed", "Signature not valid in the specified time frame")
        require(("c" if listing else "o") in query.get("srt", "co"), 403, "AuthorizationResourceTypeMismatch")
        needed = "l" if listing else {"PUT": "w", "DELETE": "d"}.get(request.method, "r")
        require(needed in query["sp"], 403, "AuthorizationPermissionMismatch")

    @staticmethod
    def _check_sums(request, body):
        require("content-length" in request.headers, 411, "MissingContentLengthHeader")
        md5, crc = request.headers.get("content-md5"), request.headers.get("x-ms-content-crc64")
        require(not (md5 and crc), 400, "BothCrc64AndMd5HeaderPresent")
        if md5:
            require(md5 == encoded(body.md5), 400, "Md5Mismatch")
            return {"content-md5": md5}
        actual = crc64_of(body)
        require(crc in (None, actual), 400, "Crc64Mismatch")
        return {"x-ms-content-crc64": actual}

    @staticmethod
    def _clean(name):
        require(not FORBIDDEN_IN_NAMES.search(name), 400, "InvalidUri")
        require(len(name) <= 1024 and name.count("/") < 254, 400, "OutOfRangeInput")
        return "/".join(part.rstrip(".") for part in name.replace("\\", "/").split("/"))

    def _perform(self, request, name, body):
        operation = self.operation(request)
        require(bool(name) != (operation == "ListBlobs"), 400, "InvalidUri")
        if operation == "ListBlobs":
            return self._list(request.query)
        if request.method in ("GET", "HEAD"):
            return self._get(request, name)
        if operation == "PutBlock":
            return self._put_block(request, name, body)
        stored = self.objects.get(name)
        require(not (stored and request.headers.get("if-none-match") == "*"), 409, "BlobAlreadyExists")
        if stored and "if-match" in request.headers:
            require(request.headers["if-match"] in ("*", self._etag(stored)), 412, "ConditionNotMet")
        if operation == "DeleteBlob":
            return self._delete(name)
        if operation == "PutBlockList":
            return self._put_block_list(request, name, body)
        require(request.headers.get("x-ms-blob-type") == "BlockBlob", 400, "MissingRequiredHeader")
        require(len(body) <= 5000 * MIB, 413, "RequestBodyTooLarge")
        return self._commit(request, name, body, {})

    def _etag(self, stored):
        return stored.meta.setdefault("etag", f'"0x{next(self._etags):015X}"')

    def _commit(self, request, name, blob, blocks):
        if self.hierarchical:
            parents = {name[: slash.start()] for slash in re.finditer("/", name)}
            require(name not in self.directories and not parents & self.objects.keys(), 409, "PathConflict")
            self.directories |= parents
        metadata = {header: value for header, value in request.headers.items() if header.startswith("x-ms-meta-")}
        stored = self.objects[name] = Stored(blob, {"blocks": blocks, "metadata": metadata}, self._now())
        self.uncommitted.pop(name, None)
        return self.reply(201, headers={"etag": self._etag(stored), "last-modified": http_date(stored.modified)})

    def _put_block(self, request, name, body):
        block_id, blocks = request.query.get("blockid", ""), self.uncommitted.get(name, {})
        try:
            length = len(base64.b64decode(block_id, validate=True))
        except binascii.Error:
            length = 0
        require(0 < length <= 64, 400, "InvalidQueryParameterValue")
        require(len(body), 400, "InvalidHeaderValue")
        require(len(body) <= 4000 * MIB, 413, "RequestBodyTooLarge")
        require(len(block_id) == len(next(iter(blocks), block_id)), 400, "InvalidBlobOrBlock")
        require(block_id in blocks or len(blocks) < self.most_uncommitted, 409, "BlockCountExceedsLimit")
        self.uncommitted.setdefault(name, blocks)[block_id] = body
        return self.reply(201)

    def _put_block_list(self, request, name, body):
        try:
            entries = ET.fromstring(bytes(body))
        except ET.ParseError:
            raise RefusalError(400, "InvalidXmlDocument") from None
        old = self.objects[name].meta.get("blocks", {}) if name in self.objects else {}
        new = self.uncommitted.get(name, {})
        sources = {"Committed": old, "Uncommitted": new, "Latest": old | new}
        require(len(entries) <= 50_000, 400, "BlockListTooLong")
        require(all(entry.text in sources[entry.tag] for entry in entries), 400, "InvalidBlockList")
        blocks = [(entry.text, sources[entry.tag][entry.text]) for entry in entries]
        return self._commit(request, name, Blob.join(blob for _, blob in blocks), dict(blocks))

    def _delete(self, name):
        if name in self.directories:
            empty = not any(other.startswith(f"{name}/") for other in [*self.objects, *self.directories])
            require(empty, 409, "DirectoryIsNotEmpty")
            self.directories.remove(name)
        else:
            require(any([self.objects.pop(name, None), self.uncommitted.pop(name, None)]), 404, "BlobNotFound")
        return self.reply(202)

    def _find(self, name):
        if name in self.directories:
            return Stored(Blob(), {"metadata": {"x-ms-meta-hdi_isfolder": "true"}})
        return self.objects.get(name)

    def _get(self, request, name):
        stored = self._find(name)
        require(stored, 404, "BlobNotFound")
        require(request.headers.get("if-match", "*") in ("*", self._etag(stored)), 412, "ConditionNotMet")
        headers = {"etag": self._etag(stored), "last-modified": http_date(stored.modified)}
        headers |= {"x-ms-blob-type": "BlockBlob", "content-type": "application/octet-stream"}
        headers |= stored.meta.get("metadata", {})
        wanted = re.fullmatch(r"bytes=(\d+)-(\d*)", request.headers.get("x-ms-range", request.headers.get("range", "")))
        if not wanted:
            return self.reply(200, stored.blob, headers)
        size = len(stored.blob)
        first, last = int(wanted[1]), min(int(wanted[2] or size), size - 1)
        require(first < size, 416, "InvalidRange")
        headers["content-range"] = f"bytes {first}-{last}/{size}"
        return self.reply(206, stored.blob[first : last + 1], headers)

    def _entry(self, name, with_metadata):
        stored = self._find(name)
        properties = {"Content-Length": len(stored.blob) if stored else 0, "BlobType": "BlockBlob"}
        if stored:
            properties |= {"Last-Modified": http_date(stored.modified), "Etag": self._etag(stored).strip('"')}
        if self.hierarchical:
            properties["ResourceType"] = "directory" if name in self.directories else "file"
        text = f"{element('Name', name)}<Properties>{''.join(itertools.starmap(element, properties.items()))}"
        text += "</Properties>"
        if stored and with_metadata:
            pairs = stored.meta.get("metadata", {}).items()
            text += f"<Metadata>{''.join(element(key.removeprefix('x-ms-meta-'), v) for key, v in pairs)}</Metadata>"
        return f"<Blob>{text}</Blob>"

    def _list(self, query):
        require(query.get("restype") == "container" and "delimiter" not in query, 400, "InvalidQueryParameterValue")
        include, marker = query.get("include", "").split(","), query.get("marker", "2!+/=")
        require(marker.startswith("2!+/="), 400, "InvalidQueryParameterValue")  # a client must encode it
        start = urllib.parse.unquote(marker.removeprefix("2!+/="))
        names = {*self.objects, *self.directories, *(self.uncommitted if "uncommittedblobs" in include else ())}
        names = sorted(name for name in names if name.startswith(query.get("prefix", "")) and name >= start)
        count = min(int(query.get("maxresults", 5000)), self.page_size)
        blobs = "".join(self._entry(name, "metadata" in include) for name in names[:count])
        more = element("NextMarker", f"2!+/={urllib.parse.quote(names[count])}") if names[count:] else "<NextMarker />"
        head = f'<EnumerationResults ServiceEndpoint="{self.account_url}/" ContainerName="{CONTAINER}">'
        text = f"{PROLOG}{head}<Blobs>{blobs}</Blobs>{more}</EnumerationResults>"
        return self.reply(200, text.encode(), {"content-type": "application/xml"})


@pytest.fixture
def azure(tmp_path):
    with AzureBlob(tmp_path / "azure") as mock:
        yield mock


@pytest.fixture
def azure_store(programs, workdir, azure):
    return Store(programs, workdir, azure.url(), azure.env)
