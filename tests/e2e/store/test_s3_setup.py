"""Reaching an S3 server: keys, certificates, names, proxies and signatures."""

import base64
import contextlib
import json
import random
import select
import shutil
import socket
import socketserver
import subprocess
import threading
from datetime import UTC, datetime
from urllib.parse import quote

import pytest

from harness.faults import FaultProxy, answer, error_body, fail, relay
from harness.minio import ACCESS_KEY, SECRET_KEY, Bucket, serve_minio
from harness.process import free_port, port_is_open, wait_until
from harness.store import DRIVER, THREE_PARTS, Store
from harness.tls import make_certificates

KMS_KEY = base64.b64encode(bytes(range(32))).decode()
EMPTY_LISTING = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"


@pytest.mark.parametrize(
    ("env", "error", "hint"),
    [
        ({"AWS_ACCESS_KEY_ID": "nobody"}, "InvalidAccessKeyId", "AWS_ACCESS_KEY_ID"),
        ({"AWS_SECRET_ACCESS_KEY": "hush"}, "SignatureDoesNotMatch", "AWS_SECRET_ACCESS_KEY"),
        ({"AWS_SESSION_TOKEN": "hush"}, "InvalidToken", "AWS_SESSION_TOKEN"),
        ({"AWS_SESSION_TOKEN": "hush\nx: y"}, "line break", ""),
        ({"AWS_SECRET_ACCESS_KEY": None}, "AWS_SECRET_ACCESS_KEY is not set", "both"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": None}, "no AWS credentials", "AWS_ACCESS_KEY_ID"),
        ({"AWS_CA_BUNDLE": None}, "is not trusted", "AWS_CA_BUNDLE"),
        ({"AWS_CA_BUNDLE": "absent.pem"}, "absent.pem: No such file", "AWS_CA_BUNDLE"),
        ({"AWS_CA_BUNDLE": "/etc/passwd"}, "not a file of PEM", "AWS_CA_BUNDLE"),
        ({"AWS_ENDPOINT_URL": "minio:9000"}, "must start with https://", "like https://"),
        ({"AWS_ENDPOINT_URL_S3": "https://me:hush@localhost"}, "AWS_ENDPOINT_URL_S3", "like https://"),
        ({"AWS_REGION": "a.b/c"}, "AWS_REGION", "eu-west-1"),
        ({"AWS_S3_ADDRESSING_STYLE": "host"}, "AWS_S3_ADDRESSING_STYLE", "virtual"),
        ({"AWS_SERVER_SIDE_ENCRYPTION": "kms"}, "AWS_SERVER_SIDE_ENCRYPTION", "aws:kms"),
        ({"AWS_SERVER_SIDE_ENCRYPTION": "AES256", "AWS_SSE_KMS_KEY_ID": "k"}, "AWS_SSE_KMS_KEY_ID needs", ""),
    ],
)
def test_bad_settings_fail_at_once_and_show_no_secret(s3_store, env, error, hint):
    report = s3_store.call("get", "a", 9, env=env, expect="other")
    assert error in report.error
    assert hint in report.hint
    assert "trying again" not in report.log
    assert not any(secret in str(report) for secret in ("hush", SECRET_KEY))


def test_a_refusal_in_the_middle_of_a_large_body_is_heard(s3_store):
    report = s3_store.upload({"a": THREE_PARTS - 9}, env={"AWS_SECRET_ACCESS_KEY": "wrong"}, expect="other")
    assert "SignatureDoesNotMatch" in report.error


def test_a_missing_bucket_is_never_empty_absent_or_damaged(s3_store):
    s3_store.url = "s3://no-such-bucket/job"
    for call in (["list", ""], ["get", "a", 9], ["create", "x", "a"], ["download", "-", "a:1:0"], ["delete", "a", "b"]):
        assert "create the bucket" in s3_store.call(*call, expect="other").hint


def test_a_line_break_after_a_key_is_dropped(s3_store):
    s3_store.call(
        "list", "", env={"AWS_ACCESS_KEY_ID": ACCESS_KEY + "\n", "AWS_SECRET_ACCESS_KEY": SECRET_KEY + "\r\n"}
    )


def test_a_certificate_for_another_name_is_refused(s3_store, minio, workdir):
    other = make_certificates(workdir, "DNS:other.test")
    with FaultProxy(minio, other) as proxy:
        report = s3_store.call("list", "", env={**proxy.env, "AWS_CA_BUNDLE": other.ca}, expect="other")
        assert "is not trusted" in report.error
        assert proxy.requests() == []


@pytest.mark.parametrize("variable", ["SSL_CERT_FILE", "CURL_CA_BUNDLE", "SSL_CERT_DIR"])
def test_other_variables_name_the_authority(s3_store, certificates, workdir, variable):
    copy = shutil.copy(certificates.ca, workdir)
    subprocess.run(["openssl", "rehash", workdir], check=True)
    s3_store.call("list", "", env={"AWS_CA_BUNDLE": None, variable: workdir if variable == "SSL_CERT_DIR" else copy})


def test_the_images_openssl_configuration_is_not_read(s3_store, workdir):
    settings = "openssl_conf = a\n[a]\nalg_section = b\n[b]\ndefault_properties = fips=yes\n"
    (workdir / "openssl.cnf").write_text(settings)
    s3_store.call("create", "x", "a", env={"OPENSSL_CONF": workdir / "openssl.cnf"})


@pytest.mark.static
def test_https_and_dns_work_in_an_empty_root(programs, workdir, minio, bucket):
    root = workdir / "root"
    root.mkdir()
    shutil.copy(DRIVER, root)
    certificates = make_certificates(workdir, "DNS:s3.example.test")
    # With no resolv.conf, the resolver asks loopback.
    options = ["--no-resolv", "--no-hosts", "--bind-interfaces", "--listen-address=127.0.0.1", "--pid-file"]
    records = ["--local=/test/", "--host-record=s3.example.test,127.0.0.1"]
    programs.start("dnsmasq", "--no-daemon", "--conf-file=/dev/null", *options, *records)
    wait_until(lambda: port_is_open(53))

    with FaultProxy(minio, certificates) as proxy:
        env = {**bucket.env, "AWS_ENDPOINT_URL": f"https://s3.example.test:{proxy.port}", "AWS_CA_BUNDLE": None}
        command = ["chroot", root, "/store_driver", bucket.url(), "create", "x", "a"]
        assert "install ca-certificates" in json.loads(programs.run(*command, env=env).stdout)["hint"]

        (root / "etc/pki/tls/certs").mkdir(parents=True)
        shutil.copy(certificates.ca, root / "etc/pki/tls/certs/ca-bundle.crt")
        assert programs.run(*command, env=env).returncode == 0
    assert bucket.read("job/a") == b"x"


def test_plain_http_signs_the_body(s3_store, minio):
    with FaultProxy(minio) as proxy:
        s3_store.assert_comes_back(s3_store.upload({"a": THREE_PARTS, "b": 9}, env=proxy.env).items, env=proxy.env)
        assert {len(request.headers["x-amz-content-sha256"]) for request in proxy.requests()} == {64}


def test_the_wrong_scheme_is_named(s3_store, minio):
    class Plain(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    with serving(Plain) as server:
        env = {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{server.server_address[1]}"}
        assert "does not speak TLS" in s3_store.call("list", "", env=env, expect="other").error
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{minio.port}"}
    assert "scheme" in s3_store.call("list", "", env=env, expect="other").hint


def test_a_refused_connection_is_tried_until_the_patience_ends(s3_store):
    env = {"AWS_ENDPOINT_URL": f"https://127.0.0.1:{free_port()}", "PATIENCE_MS": 4000}
    report = s3_store.call("list", "", env=env, expect="other")
    assert "gave up after 4s" in report.error
    assert "Connection refused" in report.error
    assert report.log.count("trying again for up to") == 1
    assert report.log.count("trying again") < 30


@contextlib.contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


@pytest.fixture
def aws(programs, workdir, minio):
    """A stand-in for AWS's own hosts: a web proxy that leads every tunnel to a fault proxy on loopback."""
    hosts = ["*.s3.us-east-1.amazonaws.com", "*.s3.eu-west-1.amazonaws.com", "s3.us-east-1.amazonaws.com"]
    certificates = make_certificates(workdir, ",".join(f"DNS:{host}" for host in [*hosts, "*.example.test"]))

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            with socket.create_connection(("127.0.0.1", proxy.port)) as inner, contextlib.suppress(OSError):
                other = {self.request: inner, inner: self.request}
                while data := (ready := select.select(other, [], [])[0][0]).recv(65536):
                    other[ready].sendall(data)

    with FaultProxy(minio, certificates) as proxy, serving(Tunnel) as tunnel:
        env = {"AWS_ENDPOINT_URL": None, "AWS_REGION": None, "AWS_CA_BUNDLE": certificates.ca}
        env["https_proxy"] = f"http://127.0.0.1:{tunnel.server_address[1]}"
        yield Store(programs, workdir, "s3://pail/job", {**minio.env, **env}), proxy


@pytest.mark.parametrize(
    ("bucket_name", "env", "address"),
    [
        ("pail", {}, "pail.s3.us-east-1.amazonaws.com/job/a"),
        ("pail", {"AWS_DEFAULT_REGION": "eu-west-1"}, "pail.s3.eu-west-1.amazonaws.com/job/a"),
        ("my.pail", {}, "s3.us-east-1.amazonaws.com/my.pail/job/a"),
        ("pail", {"AWS_S3_ADDRESSING_STYLE": "path"}, "s3.us-east-1.amazonaws.com/pail/job/a"),
        ("pail", {"AWS_ENDPOINT_URL": "https://s3.example.test:443/base/"}, "s3.example.test/base/pail/job/a"),
        (
            "pail",
            {"AWS_ENDPOINT_URL": "https://example.test", "AWS_S3_ADDRESSING_STYLE": "virtual"},
            "pail.example.test/job/a",
        ),
        ("my.pail", {"AWS_S3_ADDRESSING_STYLE": "virtual"}, "s3.us-east-1.amazonaws.com/my.pail/job/a"),
    ],
)
def test_addressing(aws, bucket_name, env, address):
    store, proxy = aws
    store.url = f"s3://{bucket_name}/job/"
    proxy.on(None, answer(200, b"x"))
    store.call("get", "a", 9, env=env)
    assert [request.headers["host"] + request.target for request in proxy.requests()] == [address]


@pytest.mark.parametrize(
    ("settings", "env", "address"),
    [
        ("region = eu-west-1", {}, "pail.s3.eu-west-1.amazonaws.com/job/a"),
        ("region = eu-west-1", {"AWS_REGION": "us-east-1"}, "pail.s3.us-east-1.amazonaws.com/job/a"),
        ("s3 =\n  addressing_style = path", {}, "s3.us-east-1.amazonaws.com/pail/job/a"),
        ("endpoint_url = https://s3.example.test", {}, "s3.example.test/pail/job/a"),
        (
            "endpoint_url = https://s3.example.test",
            {"AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "true"},
            "pail.s3.us-east-1.amazonaws.com/job/a",
        ),
    ],
)
def test_addressing_by_profile(aws, workdir, settings, env, address):
    store, proxy = aws
    (workdir / "config").write_text(f"[default]\n{settings}\n")
    proxy.on(None, answer(200, b"x"))
    store.call("get", "a", 9, env={"AWS_CONFIG_FILE": "config", **env})
    assert [request.headers["host"] + request.target for request in proxy.requests()] == [address]


def test_a_server_that_is_named_by_its_address_gets_path_style(s3_store):
    s3_store.call("list", "", env={"AWS_S3_ADDRESSING_STYLE": "virtual", "PATIENCE_MS": 20000})


@pytest.mark.parametrize(
    ("refusal", "hint"),
    [
        (fail(403, "SecondLevelDomainForbidden"), "AWS_S3_ADDRESSING_STYLE=virtual"),
        (fail(403, "PathStyleDomainForbidden"), "AWS_S3_ADDRESSING_STYLE=virtual"),
        (fail(403, "VirtualHostDomainRequired"), "AWS_S3_ADDRESSING_STYLE=virtual"),
        (fail(400, "IllegalLocationConstraintException"), "AWS_REGION"),
    ],
)
def test_a_server_that_wants_another_address_names_the_setting(faulty_store, faults, refusal, hint):
    faults.on(None, refusal)
    assert hint in faulty_store.call("list", "", expect="other").hint


def test_r2_may_refuse_two_checksums_at_once(faulty_store, faults):
    def has_both(request):
        return {"content-md5", "x-amz-checksum-crc32c"} <= set(request.headers)

    refusal = fail(400, "InvalidRequest", "You can only specify one non-default checksum at a time.")
    rule = faults.on(None, refusal, times=None, when=has_both)
    faults.on("PutObject", relay(without=["x-amz-checksum-crc32c"]), times=None)
    faulty_store.assert_comes_back(faulty_store.upload({f"f{number}": 9 for number in range(40)}).items)
    assert rule.hits


def test_r2_gets_its_own_region_in_place_of_the_tasks(faulty_store, faults):
    faults.on(None, fail(400, "InvalidRegionName"), times=None, when=lambda request: "/auto/" not in str(request))
    faulty_store.call("list", "", env={"AWS_REGION": "eu-west-1"})
    assert len(faults.requests()) == 2


@pytest.mark.parametrize(
    "refusal",
    [
        fail(400, "InvalidArgument", "Unsupported header 'x-amz-checksum-crc32c' received for this API call."),
        fail(501, "NotImplemented", "Header 'x-amz-checksum-crc32c' with value 'AAAAAA==' not implemented"),
    ],
    ids=["b2", "r2"],
)
def test_checksum_refusals_in_the_compatibles_words_lead_to_md5(faulty_store, faults, refusal):
    faults.on(None, refusal, times=None, when=lambda request: "x-amz-checksum-crc32c" in request.headers)
    faulty_store.upload({"a": 9})
    assert "content-md5" in faults.requests()[-1].headers


def test_objects_are_encrypted_with_the_kms_key(programs, workdir, certificates):
    with serve_minio(workdir / "kms", certificates, {"MINIO_KMS_SECRET_KEY": f"lab:{KMS_KEY}"}) as server:
        bucket = Bucket(server)
        store = Store(programs, workdir, bucket.url(), {**bucket.env, "AWS_SSE_KMS_KEY_ID": "lab"})
        upload = store.upload({"large": THREE_PARTS, "small": 9})
        assert "warning" not in upload.log + store.call("create", "x", "made").log
        store.assert_comes_back(upload.items)
        store.call("create", "y", "made", expect="exists")
        for key in ("large", "small", "made"):
            head = bucket.client.head_object(Bucket=bucket.name, Key=f"job/{key}")
            assert (head["ServerSideEncryption"], head["SSEKMSKeyId"]) == ("aws:kms", "arn:aws:kms:lab")

        wrong = store.call("create", "x", "b", env={"AWS_SSE_KMS_KEY_ID": "other"}, expect="other")
        assert "AWS_SSE_KMS_KEY_ID" in wrong.hint, wrong


def test_a_server_that_refuses_or_ignores_encryption_is_named(faulty_store, faults):
    env = {"AWS_SERVER_SIDE_ENCRYPTION": "aws:kms"}
    refused = faulty_store.call("create", "x", "a", env=env, expect="other")
    assert "has a KMS" in refused.hint
    assert "If-None-Match" not in refused.log
    faults.on(None, relay(without=["x-amz-server-side-encryption"]), times=None)
    assert faulty_store.call("create", "x", "a", env=env).log.count("does not confirm aws:kms") == 1


@pytest.mark.parametrize(
    "refusal",
    [
        answer(301, error_body("PermanentRedirect"), {"x-amz-bucket-region": "eu-west-1"}),
        answer(307, b"", {"x-amz-bucket-region": "eu-west-1", "location": "https://other.example.test/"}),
        answer(400, error_body("AuthorizationHeaderMalformed", more="<Region>eu-west-1</Region>")),
    ],
)
def test_the_buckets_region_is_learned(aws, refusal):
    store, proxy = aws
    proxy.on(None, refusal)
    proxy.on(None, answer(200, EMPTY_LISTING))
    store.call("list", "")
    _, second = proxy.requests()
    assert second.headers["host"] == "pail.s3.eu-west-1.amazonaws.com"
    assert "/eu-west-1/s3/" in second.headers["authorization"]


@pytest.mark.parametrize("regions", [["eu-west-1", "us-east-1"], ["other.example.test/"]])
def test_redirects_lead_neither_in_circles_nor_elsewhere(aws, regions):
    store, proxy = aws
    for region in regions:
        proxy.on(None, answer(301, b"", {"x-amz-bucket-region": region, "location": "https://other.example.test/"}))
    assert "not followed" in store.call("list", "", expect="other").hint
    assert len(proxy.requests()) == len(regions)


def test_a_proxy_that_refuses_is_named_and_no_proxy_avoids_it(s3_store):
    class Refuser(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")

    with serving(Refuser) as server:
        env = {"HTTPS_PROXY": f"http://me:hush@127.0.0.1:{server.server_address[1]}"}
        report = s3_store.call("list", "", env=env, expect="other")
        assert "the proxy answered HTTP 407" in report.error
        assert "hush" not in str(report)
        s3_store.call("list", "", env={**env, "no_proxy": "127.0.0.1"})


@pytest.mark.parametrize("proxy", ["http://me:hush/@127.0.0.1:1", "htp://me:hush@127.0.0.1:1", "me:hush @127.0.0.1:1"])
def test_a_mistyped_proxy_fails_at_once_and_shows_no_password(s3_store, proxy):
    report = s3_store.call("list", "", env={"https_proxy": proxy, "PATIENCE_MS": 3000}, expect="other")
    assert "hush" not in str(report)
    assert "proxy's address" in report.error
    assert "trying again" not in report.log


def test_a_refusal_that_quotes_the_session_token_is_shown_without_it(faulty_store, faults):
    faults.on(None, fail(403, "SignatureDoesNotMatch", "we signed x-amz-security-token:hush-token"))
    report = faulty_store.call("list", "", env={"AWS_SESSION_TOKEN": "hush-token"}, expect="other")
    assert "SignatureDoesNotMatch" in report.error
    assert "hush" not in str(report)


def test_a_session_token_is_sent_and_signed(faulty_store, faults):
    faults.on(None, relay(without=["x-amz-security-token"]))
    faulty_store.call("list", "", env={"AWS_SESSION_TOKEN": "token"})
    headers = faults.requests()[0].headers
    assert headers["x-amz-security-token"] == "token"
    assert "x-amz-security-token" in headers["authorization"]


def test_signatures_equal_botocores(programs, workdir):
    from botocore.auth import S3SigV4Auth
    from botocore.awsrequest import AWSRequest
    from botocore.credentials import Credentials

    rng = random.Random(4)

    def text(least):
        return "".join(rng.choices("aab-_.~/ +=&%?#*!'():;@,\\\tZ09é語😀", k=rng.randint(least, 8)))

    for _ in range(100):
        method, path, seconds = rng.choice(["GET", "PUT", "POST"]), "/" + text(0), rng.randrange(4 * 10**9)
        stem = text(1)
        query = [(rng.choice([stem, stem + text(1), text(1)]), text(0)) for _ in range(rng.randint(0, 5))]
        secret, token = text(1) + "s", rng.choice([None, "to+ken/="])

        encoded = "&".join(f"{quote(name, safe='')}={quote(value, safe='')}" for name, value in query)
        request = AWSRequest(method, f"https://host:9000{quote(path)}?{encoded}")
        now = request.context["timestamp"] = f"{datetime.fromtimestamp(seconds, UTC):%Y%m%dT%H%M%SZ}"
        headers = {"x-amz-date": now, "x-amz-content-sha256": "UNSIGNED-PAYLOAD", "x-amz-security-token": token}
        for name in filter(headers.get, headers):
            request.headers[name] = headers[name]
        signer = S3SigV4Auth(Credentials("id", secret, token), "s3", "eu-west-1")
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)

        store = Store(programs, workdir, "-", {"AWS_ACCESS_KEY_ID": "id", "AWS_SECRET_ACCESS_KEY": secret})
        words = [method, "host:9000", path, "eu-west-1", seconds, *(word for pair in query for word in pair)]
        assert store.call("sign", *words, env={"AWS_SESSION_TOKEN": token}).text.endswith(f"Signature={expected}"), (
            words
        )
