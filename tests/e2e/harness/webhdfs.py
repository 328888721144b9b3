"""A mock of HDFS's REST interface: two namenodes, of which one is active, and two datanodes, each on a port of its own.

store/test_webhdfs_sdk.py checks it with Hadoop's own client.
"""

import hashlib
import itertools
import struct
import time
import urllib.parse

import google_crc32c
import pytest

from harness.service import Blob, Mock, Reply, Stored, as_json

API = "/webhdfs/v1"
TEMPORARY = ".tfsup-upload-"
TOKEN = "JQAFYWxpY2UFYWxpY2UAigGMc2VjcmV0-_dG9rZW4"
THROUGH_DATANODE = ("CREATE", "OPEN", "GETFILECHECKSUM")
# The status and the package of each exception.
EXCEPTIONS = {
    "AccessControlException": (403, "org.apache.hadoop.security"),
    "DSQuotaExceededException": (403, "org.apache.hadoop.hdfs.protocol"),
    "FileAlreadyExistsException": (403, "org.apache.hadoop.fs"),
    "FileNotFoundException": (404, "java.io"),
    "IOException": (403, "java.io"),
    "IllegalArgumentException": (400, "java.lang"),
    "InvalidToken": (403, "org.apache.hadoop.security.token.SecretManager"),
    "ParentNotDirectoryException": (403, "org.apache.hadoop.fs"),
    "PathIsNotEmptyDirectoryException": (403, "org.apache.hadoop.fs"),
    "RetriableException": (403, "org.apache.hadoop.ipc"),
    "RuntimeException": (500, "java.lang"),
    "SafeModeException": (403, "org.apache.hadoop.hdfs.server.namenode"),
    "SecurityException": (403, "java.lang"),
    "StandbyException": (403, "org.apache.hadoop.ipc"),
}


def thrown(exception, message="injected"):
    status, package = EXCEPTIONS[exception]
    java_class = f"{package}{'$' if exception == 'InvalidToken' else '.'}{exception}"
    return as_json(
        {"RemoteException": {"exception": exception, "javaClassName": java_class, "message": message}}, status
    )


class Refused(Exception):
    """Its arguments are those of `thrown`."""


def parameters(request):
    """Hadoop ignores the case of their names."""
    return {name.lower(): value for name, value in request.query.items()}


def parents(key):
    return [key[:at] for at, character in enumerate(key) if character == "/"]


def block_md5(block):
    data, crc = bytes(block), google_crc32c.value
    crcs = [crc(data[at : at + 512]) for at in range(0, len(data), 512)]
    return hashlib.md5(struct.pack(f">{len(crcs)}I", *crcs)).digest()


class WebHdfs(Mock):
    name = "webhdfs"
    block_size = 128 << 20
    checksums = "MD5MD5CRC"  # or "COMPOSITE_CRC", or "encrypted" for sums of other bytes than the file's
    tokens = None  # a set makes it a cluster with Kerberos, which takes those delegation tokens
    lacks = ()  # operations, and "renameoptions", which gateways ignore

    def __init__(self, directory, certificates=None):
        super().__init__(directory, certificates)
        self.directories = {""}
        self.active, self.standby = self.port, self.listen()
        self.namenodes = [self.active]  # those in the URL
        self.datanodes = [self.listen(), self.listen()]
        self._addresses = dict.fromkeys(self.datanodes, self.address)
        self._nearest, self._names = None, {}
        self._turns = itertools.count()

    def add_nearest_datanode(self, address, name=None):
        """Namenodes name it unless it is excluded, as they do one on the client's machine. Returns its port."""
        own, self.address = self.address, address
        self._nearest, self.address = self.listen(), own
        self._addresses[self._nearest] = address
        self._names[self._nearest] = name
        self.datanodes.append(self._nearest)
        return self._nearest

    def url(self, prefix="job"):
        hosts = ",".join(f"{self.address}:{port}" for port in self.namenodes)
        return f"{'s' if self.certificates else ''}webhdfs://{hosts}/{prefix}"

    @property
    def env(self):
        return {"HADOOP_USER_NAME": "alice"}

    def fail_over(self):
        self.active, self.standby = self.standby, self.active

    def operation(self, request):
        return parameters(request).get("op", "").upper()

    def kind(self, request):
        operation = self.operation(request)
        if request.server_port in self.datanodes:
            return {"CREATE": "part", "OPEN": "read"}.get(operation)
        if operation == "RENAME":
            return "finish" if parameters(request).get("renameoptions") == "OVERWRITE" else "create"
        if operation == "DELETE":
            return "abort" if TEMPORARY in request.path else "delete"
        return "list" if operation.startswith("LISTSTATUS") else None

    def refusal(self, why):
        exceptions = {
            "internal": "RuntimeException",
            "throttled": "RetriableException",
            "denied": "AccessControlException",
            "full": "DSQuotaExceededException",
        }
        return thrown(exceptions[why])

    def keys(self, prefix=""):
        return [key for key in super().keys(prefix) if TEMPORARY not in key]

    def unfinished(self):
        return [key for key in super().keys("") if TEMPORARY in key]

    def write(self, key, data):
        self._put(key, Blob(data))

    def respond(self, request, body):
        given, operation = parameters(request), self.operation(request)
        at_datanode = request.server_port in self.datanodes
        # Hadoop's client leaves letters outside ASCII unescaped.
        path = urllib.parse.unquote(request.target.partition("?")[0].encode("latin-1"))
        key = path.removeprefix(API).strip("/")
        handler = getattr(self, f"_{request.method}_{operation}".lower(), None)

        if not path.startswith(f"{API}/"):
            return Reply(404, b"<html>Not Found</html>", {"content-type": "text/html"})
        if self.tokens is not None and "delegation" not in given:
            headers = {"www-authenticate": "Negotiate", "content-type": "text/html"}
            return Reply(401, b"<html>Authentication required</html>", headers)
        if not at_datanode and request.server_port != self.active:
            return thrown("StandbyException", "Operation category READ is not supported in state standby.")
        if self.tokens is not None and given["delegation"] not in self.tokens:
            return thrown("InvalidToken", "token (token for alice: HDFS_DELEGATION_TOKEN owner=alice) is expired")
        if not handler or operation in self.lacks:
            return thrown("IllegalArgumentException", f'Invalid value for webhdfs parameter "op": {operation}')
        if ":" in key:
            return thrown("IllegalArgumentException", f"Invalid path name /{key}")
        try:
            if operation in THROUGH_DATANODE and not at_datanode:
                return self._redirect(operation, key, given)
            return handler(key, given, body)
        except Refused as refused:
            return thrown(*refused.args)

    def _redirect(self, operation, key, given):
        if operation != "CREATE":
            self._file(key)
        # Hadoop knows a datanode by its IP address, and not by its HTTP port. Of several there, it excludes one.
        turn, excluded = next(self._turns), given.pop("excludedatanodes", "")
        there = [port for port in self.datanodes if self._addresses[port] == excluded]
        ports = [port for port in self.datanodes if not there or port != there[(turn + 1) % len(there)]]
        if not ports:
            raise Refused("IOException", "Failed to find datanode, suggest to check cluster health.")
        port = self._nearest if self._nearest in ports else ports[turn % len(ports)]
        host = f"{self.endpoint.partition(':')[0]}://{self._names.get(port) or self._addresses[port]}:{port}"
        query = urllib.parse.urlencode({**given, "namenoderpcaddress": f"{self.address}:8020"})
        return Reply(307, headers={"location": f"{host}{API}/{urllib.parse.quote(key, safe='/+=&')}?{query}"})

    def _file(self, key):
        stored = self.objects.get(key)
        if not stored:
            raise Refused("FileNotFoundException", f"File /{key} not found.")
        return stored.blob

    def _exists(self, key):
        return key in self.objects or key in self.directories

    def _make_directories(self, keys):
        if files := [key for key in keys if key in self.objects]:
            raise Refused("ParentNotDirectoryException", f"/{files[0]} (is not a directory)")
        self.directories.update(keys)

    def _put(self, key, blob):
        with self.lock:
            self._make_directories(parents(key))
            self.objects[key] = Stored(blob)

    def _children(self, key):
        everything = itertools.chain(self.objects, self.directories)
        return sorted(other for other in everything if other and other.rpartition("/")[0] == key)

    def _status(self, key, suffix=""):
        if not self._exists(key):
            raise Refused("FileNotFoundException", f"File does not exist: /{key}")
        stored = self.objects.get(key)
        return {
            "pathSuffix": suffix,
            "type": "FILE" if stored else "DIRECTORY",
            "length": len(stored.blob) if stored else 0,
            "owner": "alice",
            "group": "supergroup",
            "permission": "644" if stored else "755",
            "accessTime": 0,
            "modificationTime": int((stored.modified if stored else time.time()) * 1000),
            "blockSize": self.block_size if stored else 0,
            "childrenNum": 0 if stored else len(self._children(key)),
            "replication": 3 if stored else 0,
        }

    def _entries(self, key, after="", most=None):
        """Returns a FileStatuses, and the count of those left out."""
        with self.lock:
            own = self._status(key)
            named = [(child, child.rpartition("/")[2]) for child in self._children(key)]
            later = [(child, name) for child, name in named if name > after]
            page = [self._status(*child) for child in later[:most]]
        return {"FileStatuses": {"FileStatus": [own] if own["type"] == "FILE" else page}}, len(later) - len(page)

    def _get_getfilestatus(self, key, _given, _body):
        with self.lock:
            return as_json({"FileStatus": self._status(key)})

    def _get_liststatus(self, key, _given, _body):
        return as_json(self._entries(key)[0])

    def _get_liststatus_batch(self, key, given, _body):
        page, remaining = self._entries(key, given.get("startafter", ""), self.page_size)
        return as_json({"DirectoryListing": {"partialListing": page, "remainingEntries": remaining}})

    def _get_open(self, key, given, _body):
        blob, offset = self._file(key), int(given.get("offset", 0))
        if offset and offset >= len(blob):
            raise Refused("IOException", f"Offset={offset} out of the range [0, {len(blob)}); OPEN, path=/{key}")
        end = offset + int(given.get("length", len(blob)))
        return Reply(200, blob[offset:end], {"content-type": "application/octet-stream"})

    def _get_getfilechecksum(self, key, _given, _body):
        blob = self._file(key)
        if self.checksums == "COMPOSITE_CRC":
            return as_json(
                {"FileChecksum": {"algorithm": "COMPOSITE-CRC32C", "bytes": f"{blob.crc32c:08x}", "length": 4}}
            )
        starts = range(0, len(blob), self.block_size)
        sums = b"".join(block_md5(blob[start : start + self.block_size]) for start in starts)
        # Hadoop hashes the whole of a buffer that doubles.
        sums = sums.ljust(max(32, 1 << (len(sums) - 1).bit_length()), b"\0") + (
            b"!" if self.checksums == "encrypted" else b""
        )
        chunk, chunks = 512 if starts else 0, self.block_size // 512 if len(starts) > 1 else 0
        algorithm = f"MD5-of-{chunks}MD5-of-{chunk}CRC32{'C' if starts else ''}"
        value = struct.pack(">IQ", chunk, chunks) + hashlib.md5(sums).digest()
        return as_json({"FileChecksum": {"algorithm": algorithm, "bytes": value.hex() + "00000000", "length": 28}})

    def _put_create(self, key, given, body):
        with self.lock:
            if key in self.directories or (key in self.objects and given.get("overwrite") != "true"):
                raise Refused("FileAlreadyExistsException", f"/{key} for client 127.0.0.1 already exists")
            self._put(key, body)
        return Reply(201, headers={"location": f"hdfs://{self.address}:8020/{urllib.parse.quote(key)}"})

    def _put_mkdirs(self, key, _given, _body):
        with self.lock:
            self._make_directories([*parents(key), key])
        return as_json({"boolean": True})

    def _put_rename(self, key, given, _body):
        """Of files only. Without options a refusal is just "false", and a directory takes the file in."""
        target = given["destination"].strip("/")
        options = None if "renameoptions" in self.lacks else given.get("renameoptions")
        with self.lock:
            if not options and target in self.directories:
                target += "/" + key.rpartition("/")[2]
            try:
                self._move(key, target, replaces=options == "OVERWRITE")
            except Refused:
                if options:
                    raise
                return as_json({"boolean": False})
        return Reply(200) if options else as_json({"boolean": True})

    def _move(self, key, target, replaces):
        if key not in self.objects or target.rpartition("/")[0] not in self.directories:
            raise Refused("FileNotFoundException", f"rename source /{key} is not found.")
        if target in self.directories:
            raise Refused("IOException", f"Source /{key} and destination /{target} must both be directories")
        if target in self.objects and not replaces:
            raise Refused("FileAlreadyExistsException", f"rename destination /{target} already exists")
        self.objects[target] = self.objects.pop(key)

    def _delete_delete(self, key, _given, _body):
        """Never recursive."""
        with self.lock:
            if key in self.directories and self._children(key):
                raise Refused("PathIsNotEmptyDirectoryException", f"`/{key} is non empty': Directory is not empty")
            existed = bool(key) and self._exists(key)
            self.objects.pop(key, None)
            if key:
                self.directories.discard(key)
        return as_json({"boolean": existed})


class SecureWebHdfs(WebHdfs):
    """Over TLS, with a delegation token, and with the standby first in its URL."""

    name, tls, whole_suite = "swebhdfs", True, False

    def __init__(self, directory, certificates):
        super().__init__(directory, certificates)
        self.tokens, self.namenodes = {TOKEN}, [self.standby, self.active]

    @property
    def env(self):
        return {"WEBHDFS_DELEGATION_TOKEN": TOKEN, "SSL_CERT_FILE": str(self.certificates.ca)}


@pytest.fixture
def webhdfs(tmp_path):
    with WebHdfs(tmp_path / "webhdfs") as mock:
        yield mock


@pytest.fixture
def swebhdfs(tmp_path, certificates):
    with SecureWebHdfs(tmp_path / "swebhdfs", certificates) as mock:
        yield mock
