"""The binary needs nothing of the image that it is copied into."""

import re
import shutil

import pytest

from harness.faults import FaultProxy
from harness.process import BINARY, ROOT
from harness.tls import make_certificates


@pytest.mark.static
def test_it_is_fully_static(programs):
    headers = programs.run("readelf", "--program-headers", BINARY).stdout
    assert "LOAD" in headers
    assert "INTERP" not in headers
    assert "DYNAMIC" not in headers


def test_version_lists_the_libraries(tfsup):
    listed = dict(re.findall(r"^(\S+) (\d+\.\d+\S*)$", tfsup.run("--version").stdout, re.MULTILINE))
    assert {"tfsup", "libcurl", "c-ares", "cJSON", "libseccomp", "OpenSSL", "xxHash"} <= set(listed)


@pytest.mark.static
def test_peers_and_checkpoints_work_in_an_empty_root(programs, workdir, dns, minio, bucket):
    root = workdir / "root"
    for directory in "etc", "saved":
        (root / directory).mkdir(parents=True)
    shutil.copy(BINARY, root)
    shutil.copy(ROOT / "build/tfsup-docs", root / "trainer")  # any static program will do
    (root / "etc/resolv.conf").write_text(f"nameserver {dns.address}\n")
    (root / "saved/weights").write_text("trained")
    certificates = make_certificates(workdir, "DNS:s3.test")
    shutil.copy(certificates.ca, root / "ca.crt")
    dns.serve(hosts={"s3.test": "127.0.0.1", "w.test": "127.0.0.1"}, srv={"_tf._tcp.test": [("w.test", 2345)]})

    with FaultProxy(minio, certificates) as proxy:
        env = {**bucket.env, "AWS_ENDPOINT_URL": f"https://s3.test:{proxy.port}", "AWS_CA_BUNDLE": "/ca.crt"}
        job = ["--workers", "srv:_tf._tcp.test", "--num-workers", "1", "--tf-config-file", "/tf.json"]
        for directory in "/saved", "/restored":
            store = ["--checkpoint-dir", directory, "--checkpoint-url", bucket.url()]
            assert programs.run("chroot", root, "/tfsup", *job, *store, "/trainer", env=env, pid1=True).returncode == 0
    assert "w.test:2345" in (root / "tf.json").read_text()
    assert (root / "restored/weights").read_text() == "trained"
