"""Hadoop's own client, from Spark's jars, against the mock of WebHDFS: what it writes we read, and the reverse."""

import random
import struct
import subprocess

import pytest

from harness.process import CACHE
from harness.store import MIB, Store
from harness.webhdfs import TEMPORARY
from harness.wheel import site_packages

pytestmark = pytest.mark.scheduler

HA = "org.apache.hadoop.hdfs.server.namenode.ha"
JARS = ["hadoop-client-*", "slf4j-api-*", "jcl-over-slf4j-*", "py4j-*"]


@pytest.fixture(scope="module")
def java(tmp_path_factory):
    packages = site_packages(CACHE / "spark")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(packages)
        from py4j.java_gateway import GatewayParameters, JavaGateway

    (hosts := tmp_path_factory.mktemp("java") / "hosts").write_text("127.0.0.1 localhost\n")
    jars = ":".join(str(jar) for pattern in JARS for jar in (packages / "pyspark/jars").glob(pattern))
    options = ["-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", f"-Djdk.net.hosts.file={hosts}", "-cp", jars]
    command = ["java", *options, "py4j.GatewayServer", "--die-on-broken-pipe", "0"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        port = int(process.stdout.readline())
        # Its finalizers would call the dead JVM from whichever later test collects the garbage.
        parameters = GatewayParameters(port=port, auto_convert=True, enable_memory_management=False)
        gateway = JavaGateway(gateway_parameters=parameters)
        yield gateway
        gateway.close()
        process.kill()


class Client:
    """WebHdfsFileSystem. It knows the mock as a nameservice, whose first namenode is the standby."""

    def __init__(self, java, mock):
        self.java, self.hadoop = java, java.jvm.org.apache.hadoop
        self.settings = self.hadoop.conf.Configuration(False)
        for name, value in {
            "dfs.nameservices": "mock",
            "dfs.ha.namenodes.mock": "a,b",
            "dfs.client.failover.proxy.provider.mock": f"{HA}.ConfiguredFailoverProxyProvider",
            "dfs.namenode.http-address.mock.a": f"{mock.address}:{mock.standby}",
            "dfs.namenode.http-address.mock.b": f"{mock.address}:{mock.active}",
        }.items():
            self.settings.set(name, value)
        self.fs = self.hadoop.hdfs.web.WebHdfsFileSystem()
        self.fs.initialize(java.jvm.java.net.URI("webhdfs://mock"), self.settings)

    def path(self, key):
        return self.hadoop.fs.Path(f"/job/{key}")

    def read(self, key, offset=0):
        stream = self.fs.open(self.path(key))
        stream.seek(offset)
        return self.hadoop.shaded.org.apache.commons.io.IOUtils.toByteArray(stream)

    def write(self, key, data, overwrite=True):
        stream = self.fs.create(self.path(key), overwrite)
        stream.write(bytearray(data))
        stream.close()

    def rename(self, key, target, option):
        kind = self.hadoop.fs.Options.Rename
        options = self.java.new_array(kind, 1)
        options[0] = kind.valueOf(option)
        self.fs.rename(self.path(key), self.path(target), options)

    def sizes(self):
        """Page by page."""
        statuses, sizes = self.fs.listStatusIterator(self.path("")), {}
        while statuses.hasNext():
            status = statuses.next()
            sizes[status.getPath().getName()] = status.getLen()
        return sizes


@pytest.fixture
def client(java, webhdfs):
    return Client(java, webhdfs)


@pytest.fixture
def store(programs, workdir, webhdfs):
    return Store(programs, workdir, webhdfs.url(), webhdfs.env)


def test_hadoop_reads_what_we_write(store, client, webhdfs):
    sizes = {"large": MIB + 5, "empty": 0, "a b=é": 9}
    store.upload(sizes)
    webhdfs.page_size = 2
    assert client.sizes() == sizes
    assert len(webhdfs.requests("LISTSTATUS_BATCH")) >= 2
    for key in sizes:
        assert client.read(key) == (store.source / key).read_bytes()
    assert client.read("large", MIB) == (store.source / "large").read_bytes()[MIB:]
    assert client.fs.delete(client.path("empty"), False)
    assert store.keys() == ["a b=é", "large"]
    assert webhdfs.standby in {request.server_port for request in webhdfs.requests()}


def test_we_read_what_hadoop_writes(store, client, webhdfs):
    sizes = {"in/large": MIB + 5, "empty": 0, "a b=é": 9}
    store.write_sources(sizes)
    for key in sizes:
        client.write(key, (store.source / key).read_bytes())
    assert client.fs.mkdirs(client.path("no files"))
    assert {key: item["size"] for key, item in store.call("list", "").items.items()} == sizes
    store.assert_comes_back(
        {key: {"size": size, "crc32c": webhdfs.objects[f"job/{key}"].blob.crc32c} for key, size in sizes.items()}
    )
    store.call("delete", *sizes)
    assert list(client.sizes()) == ["no files"]


def test_either_of_us_loses_a_create_only_write_to_the_other(store, client, webhdfs):
    store.call("create", "1", "ours")
    client.write("draft", b"2")
    with pytest.raises(Exception, match=r"org\.apache\.hadoop\.fs\.FileAlreadyExistsException"):
        client.write("ours", b"2", overwrite=False)
    with pytest.raises(Exception, match=r"org\.apache\.hadoop\.fs\.FileAlreadyExistsException"):
        client.rename("draft", "ours", "NONE")
    client.rename("draft", "theirs", "NONE")
    store.call("create", "1", "theirs", expect="exists")
    assert [client.read(key) for key in ("ours", "theirs")] == [b"1", b"2"]

    renames = [request for request in webhdfs.requests("RENAME") if request.query["destination"] == "/job/theirs"]
    assert {TEMPORARY in request.path for request in renames} == {True, False}
    assert {request.query["renameoptions"] for request in renames} == {"NONE"}


@pytest.mark.parametrize("blocks", [1, 3])
def test_a_checksum_is_what_hadoops_classes_make_of_the_bytes(store, client, webhdfs, blocks):
    """The steps are a datanode's."""
    hadoop, size = client.hadoop, 65536
    webhdfs.block_size = size
    store.upload({"a": blocks * size - 700})
    data, sums = (store.source / "a").read_bytes(), hadoop.io.DataOutputBuffer()
    for block in (data[at : at + size] for at in range(0, len(data), size)):
        crcs = client.java.jvm.java.nio.ByteBuffer.allocate(4 * -(-len(block) // 512))
        chunked = hadoop.util.DataChecksum.newDataChecksum(hadoop.util.DataChecksum.Type.CRC32C, 512)
        chunked.calculateChunkedSums(client.java.jvm.java.nio.ByteBuffer.wrap(bytearray(block)), crcs)
        hadoop.io.MD5Hash.digest(bytearray(crcs.array())).write(sums)
    md5 = hadoop.io.MD5Hash.digest(bytearray(sums.getData())).getDigest()
    expected = struct.pack(">IQ", 512, 128 if blocks > 1 else 0) + md5 + bytes(4)
    assert client.fs.getFileChecksum(client.path("a")).getBytes() == expected


@pytest.mark.parametrize("form", ["WRITABLE", "PROTOBUF"])
def test_a_token_from_hadoops_file_is_sent_as_hadoop_spells_it(store, client, webhdfs, workdir, form):
    hadoop, seeded = client.hadoop, random.Random(6)
    credentials = hadoop.security.Credentials()

    def add(kind, service, size):
        identifier, password = (bytearray(seeded.randbytes(length)) for length in (size, 20))
        token = hadoop.security.token.Token(identifier, password, hadoop.io.Text(kind), hadoop.io.Text(service))
        credentials.addToken(hadoop.io.Text(f"{kind} {service}"), token)
        return token.encodeToUrlString()

    def save():
        written = hadoop.security.Credentials.SerializedFormat.valueOf(form)
        credentials.writeTokenStorageFile(hadoop.fs.Path(f"file://{workdir}/tokens"), client.settings, written)

    store.env["HADOOP_TOKEN_FILE_LOCATION"] = str(workdir / "tokens")
    credentials.addSecretKey(hadoop.io.Text("other"), bytearray(b"secret"))
    add("YARN_AM_RM_TOKEN", "", 30)
    save()
    store.keys()
    assert "delegation" not in webhdfs.requests()[-1].query

    webhdfs.tokens = {add("HDFS_DELEGATION_TOKEN", "ha-hdfs:mock", 200)}
    save()
    store.call("create", "x", "a")

    add("HDFS_DELEGATION_TOKEN", "ha-hdfs:other", 40)
    save()
    assert "several clusters" in store.call("list", "", expect="other").error

    webhdfs.tokens = {add("HDFS_DELEGATION_TOKEN", f"{webhdfs.address}:8020", 300)}
    save()
    assert store.keys() == ["a"]

    (workdir / "tokens").write_bytes((workdir / "tokens").read_bytes()[:100])
    assert "cut short" in store.call("list", "", expect="other").error
