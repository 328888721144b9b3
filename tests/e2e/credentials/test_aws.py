"""Where AWS keys come from, and how they are renewed. Every issuer is a mock on loopback, but for MinIO's own STS."""

import json
import os
import time
from unittest import mock

import pytest

from harness.aws import ROLES, Gate, Issuer, signer_of
from harness.faults import answer, fail, stall
from harness.minio import ACCESS_KEY, SECRET_KEY
from harness.process import wait_until
from harness.service import behave
from harness.store import THREE_PARTS, Store

ARN = "arn:aws:iam::123456789012:role/"
ENV_KEYS = {"AWS_ACCESS_KEY_ID": "env", "AWS_SECRET_ACCESS_KEY": "hush"}
WEB = {"AWS_WEB_IDENTITY_TOKEN_FILE": "token", "AWS_ROLE_ARN": f"{ARN}pod"}
SOURCES = ["web", "container", "instance"]


def keys(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = hush\n"


def role(name, source):
    return f"role_arn = {ARN}{name}\n{source}\n"


def source_env(issuer, source):
    return {"web": WEB, "container": issuer.container, "instance": issuer.instance}[source]


@pytest.fixture
def issuer():
    with Issuer() as server:
        yield server


@pytest.fixture
def gate(minio, issuer):
    with Gate(minio, issuer) as server:
        yield server


@pytest.fixture
def home(workdir, issuer):
    """Writes the two files, and returns the variables that find them and the mock of STS."""
    (workdir / "token").write_text("hush-jwt+/=\n")
    (workdir / ".aws").mkdir()

    def write(config="", credentials=""):
        for name, text in {"config": config, "credentials": credentials}.items():
            (workdir / ".aws" / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return {"HOME": str(workdir), **issuer.sts}

    return write


@pytest.fixture
def any_keys(programs, workdir, web):
    """A store that takes any key, and a function that tells the last one."""
    web.serve("/pail/job/a", b"x")
    store = Store(programs, workdir, "s3://pail/job", {"AWS_ENDPOINT_URL_S3": web.url})
    return store, lambda: web.requests[-1][1]["authorization"].split("=")[1].split("/")[0].split(".")[0]


@pytest.fixture
def gated(s3_store, gate, home):
    s3_store.env = {**gate.env, **home()}
    return s3_store


def sts_error(status, code, message="injected"):
    error = f"<ErrorResponse><Error><Code>{code}</Code><Message>{message}</Message></Error></ErrorResponse>"
    return answer(status, error.encode())


# Which source

DEFAULT_KEYS = "[default]\n" + keys("file")
ORDER = [
    ("env", {**ENV_KEYS, **WEB}, "[default]\n" + role("a", "source_profile = default"), DEFAULT_KEYS),
    ("env", {**ENV_KEYS, "AWS_PROFILE": "p"}, "", "[p]\n" + keys("file")),
    ("file(a)", WEB, "[default]\n" + role("a", "source_profile = default"), DEFAULT_KEYS),
    ("web(pod)", WEB, "[default]\ncredential_process = false\n", DEFAULT_KEYS),
    ("web(a)", {}, "[default]\n" + role("a", "web_identity_token_file = token"), DEFAULT_KEYS),
    ("file", {}, "[default]\ncredential_process = false\n" + keys("config"), DEFAULT_KEYS),
    ("config", {"AWS_PROFILE": "p"}, "[profile p]\n" + keys("config"), DEFAULT_KEYS),
    ("q", {"AWS_PROFILE": "p", "AWS_DEFAULT_PROFILE": "q"}, "", f"[p]\n{keys('p')}[q]\n{keys('q')}"),
    ("container", {}, "[default]\nregion = eu-west-1\n[profile p]\nsso_session = s\n", ""),
    ("instance", {"AWS_CONTAINER_CREDENTIALS_FULL_URI": None}, "", "[p]\n" + keys("file")),
    ("container(a)", {}, "[default]\n" + role("a", "credential_source = EcsContainer"), ""),
    ("instance(a)", {}, "", "[default]\n" + role("a", "credential_source = Ec2InstanceMetadata")),
    (
        "file(b)(a)",
        WEB,
        f"[default]\n{role('a', 'source_profile = b')}[profile b]\n{role('b', 'source_profile = c')}",
        "[c]\n" + keys("file"),
    ),
]


def test_the_source_is_the_one_that_botocore_takes(any_keys, home, issuer, workdir, monkeypatch):
    import botocore.session

    store, last_key = any_keys
    loader = botocore.session.get_session().get_component("data_loader")
    monkeypatch.chdir(workdir)
    for expected, changes, config, credentials in ORDER:
        env = {**home(config, credentials), **issuer.container, **issuer.instance, **changes}
        env["AWS_DEFAULT_REGION"] = "eu-west-1"
        env["AWS_METADATA_SERVICE_TIMEOUT"] = "60"  # botocore gives the instance's service one second, once
        store.call("get", "a", 9, env=env)
        with mock.patch.dict(os.environ, {name: value for name, value in env.items() if value}, clear=True):
            session = botocore.session.Session()
            session.register_component("data_loader", loader)
            theirs = session.get_credentials().get_frozen_credentials().access_key.split(".")[0]
        assert (last_key(), theirs) == (expected, expected)


@pytest.mark.parametrize(
    ("config", "env", "words"),
    [
        ("[default]\nsso_session = s\n", {}, "uses sso_session"),
        ("[default]\nsso_start_url = https://sso.test\n" + keys("config"), {}, "uses sso_start_url"),
        ("[default]\ncredential_process = get hush\n" + keys("config"), {}, "uses credential_process"),
        ("[default]\nsso_account_id = 1\n", {}, "uses sso_account_id"),
        ("[default]\nlogin_session = s\n", {}, "uses login_session"),
        ("[default]\n" + role("a", "source_profile = b") + "[profile b]\nsso_session = s", {}, '"b" uses sso_session'),
        ("[default]\n" + role("a", "credential_source = EcsContainer\nmfa_serial = m"), {}, "uses mfa_serial"),
        ("[default]\n" + role("a", ""), {}, "needs either source_profile or"),
        ("[default]\n" + role("a", "source_profile = default"), {}, "in a circle"),
        ("[default]\n" + role("a", "source_profile = b"), {}, '"b" has no credentials'),
        ("[default]\n" + role("a", "credential_source = Moon"), {}, "must be Environment,"),
        ("[default]\naws_access_key_id = id\n", {}, "lacks aws_secret_access_key"),
        ("[default]\nhush\n", {}, "config: line 2"),
        (keys("file"), {}, "before any [section]"),
        (DEFAULT_KEYS.encode("utf-16-le"), {}, "not text in UTF-8"),
        ("[p]\n" + keys("config"), {"AWS_PROFILE": "p"}, 'no profile "p"'),
        ("", {"AWS_CONFIG_FILE": "."}, "Is a directory"),
        ("", {**WEB, "AWS_ROLE_ARN": None}, "but no role"),
        ("", {**WEB, "AWS_WEB_IDENTITY_TOKEN_FILE": "absent"}, "absent: No such file"),
        ("", {**WEB, "AWS_WEB_IDENTITY_TOKEN_FILE": "eyJhush"}, "seems to hold the secret itself"),
        ("", {"AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "absent"}, "absent: No such file"),
        ("", {"AWS_CONTAINER_AUTHORIZATION_TOKEN": "hush\nx: y"}, "line break"),
    ],
)
def test_a_faulty_or_unsupported_source_is_named_and_never_skipped(any_keys, home, issuer, config, env, words):
    env = {**home(config), **issuer.container, **issuer.instance, **env}
    report = any_keys[0].call("get", "a", 9, env=env, expect="other")
    assert words in report.error
    assert "hush" not in str(report)
    assert issuer.requests() == []


def test_keys_in_the_environment_outlast_a_stray_profile(any_keys, home):
    assert 'no profile "p"' in any_keys[0].call("get", "a", 9, env={**home(), **ENV_KEYS, "AWS_PROFILE": "p"}).log


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + DEFAULT_KEYS.replace("\n", "\r\n"),
        DEFAULT_KEYS.encode("utf-16"),
        DEFAULT_KEYS.replace("\n", "\r"),
        DEFAULT_KEYS.replace(" ", "\u00a0"),
        "# mine\n\n[ default ] ; main\n\tAWS_ACCESS_KEY_ID=file # old: x\n\taws_secret_access_key: hush",
        '[default]\naws_access_key_id = "file"\n  aws_secret_access_key = hush  \n',
        "[default]\ns3 =\n  aws_access_key_id = nested\n" + keys("file") + "[other]\n" + keys("other"),
    ],
)
def test_files_as_people_save_them(any_keys, home, text):
    store, last_key = any_keys
    store.call("get", "a", 9, env=home(credentials=text))
    assert last_key() == "file"


def test_a_role_profile_works_with_minios_sts(s3_store, minio, home, bucket):
    config = f"""[profile "my job"]
{role("train", "source_profile = root")}duration_seconds = 900
ca_bundle = {minio.ca}
services = lab
[services lab]
s3 =
  endpoint_url = {minio.endpoint}
sts =
  endpoint_url = {minio.endpoint}
"""
    credentials = f"[root]\naws_access_key_id = {ACCESS_KEY}\naws_secret_access_key = {SECRET_KEY}\n"
    s3_store.env = {"HOME": home(config, credentials)["HOME"], "AWS_PROFILE": "my job"}
    assert "from the profile's role" in s3_store.call("create", "x", "a").log
    assert bucket.read("job/a") == b"x"


def test_sts_gets_the_roles_settings(any_keys, home, issuer):
    settings = "source_profile = default\nexternal_id = a&b\nrole_session_name = me\nduration_seconds = 900"
    any_keys[0].call("get", "a", 9, env=home("[default]\n" + role("a", settings), DEFAULT_KEYS))
    wanted = {"ExternalId": "a&b", "RoleSessionName": "me", "DurationSeconds": "900"}
    assert issuer.forms == [{"Action": "AssumeRole", "Version": "2011-06-15", "RoleArn": f"{ARN}a", **wanted}]


@pytest.mark.parametrize(
    ("action", "path", "words"),
    [(stall, "", "was silent"), (answer(404), ROLES, "has no role"), (answer(403), "", "HTTP 403")],
)
def test_with_none_found_the_error_lists_what_was_tried(any_keys, home, issuer, action, path, words):
    issuer.on(None, action, times=None, key=path)
    error = any_keys[0].call("get", "a", 9, env={**home(), **issuer.instance}, expect="other").error
    for tried in ("environment", "WEB_IDENTITY", ".aws/credentials", ".aws/config", "CONTAINER", "metadata", words):
        assert tried in error
    assert action is not stall or "gave up after 4s" in error


def test_without_a_home_the_error_does_not_call_the_files_absent(any_keys):
    assert "config (HOME is not set)" in any_keys[0].call("get", "a", 9, env={"HOME": None}, expect="other").error


def test_a_task_without_credentials_does_not_train_for_an_output(tfsup, workdir, issuer):
    issuer.on(None, answer(404), key=ROLES)
    env = {**issuer.instance, "AWS_ENDPOINT_URL": issuer.endpoint}
    done = tfsup.run("--output-dir", "out", "--output-url", "s3://pail/out", "touch", "trained", env=env)
    assert (done.returncode, "found no AWS credentials" in done.stderr) == (123, True), done.stderr
    assert not (workdir / "trained").exists()


# What keys and tokens never do


@pytest.mark.parametrize("source", SOURCES)
def test_an_issuer_is_asked_past_the_proxy_and_its_redirect_is_not_followed(any_keys, home, issuer, web, source):
    issuer.on(None, answer(307, b"hush", {"location": f"{web.url}/elsewhere"}), times=None)
    env = {**home(), **source_env(issuer, source), "http_proxy": web.url}
    report = any_keys[0].call("get", "a", 9, env=env, expect="other")
    assert "HTTP 307" in report.error
    assert "hush" not in str(report)
    assert web.requests == []


def test_a_container_endpoint_by_another_name_needs_tls(any_keys, issuer):
    env = {"AWS_CONTAINER_CREDENTIALS_FULL_URI": f"http://agent.localhost:{issuer.port}/task"}
    assert "must use https://" in any_keys[0].call("get", "a", 9, env=env, expect="other").error
    assert issuer.requests() == []


@pytest.mark.parametrize(
    ("source", "action", "words"),
    [
        ("web", sts_error(403, "AccessDenied", "not for you"), "AccessDenied, HTTP 403: not for you"),
        ("web", sts_error(400, "ValidationError", "bad value hush-jwt+/="), "ValidationError"),
        ("web", answer(200, b"<html>hush</html>"), "holds no keys"),
        ("container", answer(200, b'{"SecretAccessKey": "hush'), "holds no keys"),
        ("container", answer(200, b'{"AccessKeyId":"a","SecretAccessKey":"hush","Expiration":"x"}'), "not a time"),
    ],
)
def test_a_bad_reply_is_named_without_its_secrets(any_keys, home, issuer, source, action, words):
    issuer.on(None, action)
    report = any_keys[0].call("get", "a", 9, env={**home(), **source_env(issuer, source)}, expect="other")
    assert words in report.error
    assert "hush" not in str(report)


@pytest.mark.parametrize("action", [sts_error(400, "Throttling"), sts_error(400, "InvalidIdentityToken"), answer(503)])
def test_sts_is_asked_again(any_keys, home, issuer, action):
    issuer.on(None, action, times=2)
    any_keys[0].call("get", "a", 9, env={**home(), **WEB})


def test_a_request_to_sts_is_signed_again_by_its_clock(any_keys, home, issuer):
    issuer.on(None, answer(403, b"", {"date": "Tue, 01 Jan 2002 12:00:00 GMT"}))
    any_keys[0].call("get", "a", 9, env=home("[default]\n" + role("a", "source_profile = default"), DEFAULT_KEYS))
    assert issuer.requests()[1].headers["x-amz-date"].startswith("20020101T12")


# Renewal


def at_begin(gate, change):
    """Between the start of an upload in parts and its first part."""

    def action(exchange):
        change()
        behave(exchange)

    gate.on("begin", action)


@pytest.mark.parametrize("source", SOURCES)
def test_keys_refused_in_the_middle_of_an_upload_are_renewed_once(gated, gate, issuer, workdir, bucket, source):
    def revoke():
        (first,) = issuer.keys.values()
        first.ends = 0
        (workdir / "token").write_text("hush-2")

    at_begin(gate, revoke)
    env = {**source_env(issuer, source), "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": "token"}
    assert "hush" not in str(gated.upload({"a": THREE_PARTS}, env=env))
    assert bucket.read("job/a") == (gated.source / "a").read_bytes()
    assert (len(issuer.keys), bool(gate.refused)) == (2, True)
    tokens = [form["WebIdentityToken"] for form in issuer.forms]
    tokens += [request.headers["authorization"] for request in issuer.requests() if request.path == "/task"]
    assert tokens == ([] if source == "instance" else ["hush-jwt+/=", "hush-2"])


def test_a_rewritten_credentials_file_is_read_after_a_refusal(gated, gate, issuer, home):
    def rotate():
        new = issuer.issue("file")
        lines = f"aws_access_key_id={new.id}\naws_secret_access_key={new.secret}\naws_session_token={new.token}"
        home(credentials=f"[default]\n{lines}")
        for old in issuer.keys.values():
            old.ends *= old is new

    rotate()
    at_begin(gate, rotate)
    gated.upload({"a": THREE_PARTS})
    assert (gate.used[0], gate.used[-1]) == ("file.1", "file.2")


def test_keys_that_are_always_refused_end_the_call(gated, gate, issuer):
    gate.on(None, fail(400, "ExpiredToken"), times=None)
    assert "container's credentials endpoint" in gated.call("list", "", env=issuer.container, expect="other").hint
    assert len(issuer.keys) == 2


def test_keys_that_are_denied_are_renewed_too(gated, gate, issuer):
    gate.on(None, fail(403, "AccessDenied"), times=None, when=lambda request: signer_of(request) == "container.1")
    gated.call("list", "", env=issuer.container)
    assert gate.used == ["container.1", "container.2"]


def test_a_denial_that_does_no_harm_costs_no_keys_while_the_issuer_is_down(gated, gate, issuer, bucket):
    """Keys that may only write are denied the look that comes before a manifest."""
    issuer.on(None, behave)
    issuer.on(None, answer(404), times=None)
    gate.on("GetObject", fail(403, "AccessDenied"), times=None)
    gated.call("create", "x", "a", env=issuer.container)
    assert (bucket.read("job/a"), len(issuer.requests())) == (b"x", 2)


def test_a_failed_early_renewal_keeps_the_old_keys(gated, gate, issuer):
    # Overdue keys stay usable until the store refuses them, however slow the machine is.
    old = issuer.issue("old")
    ends = time.strftime("%Y-%m-%dT%H:%M:%S.000+00:00", time.gmtime(time.time() - 1))
    overdue = {"AccessKeyId": old.id, "SecretAccessKey": old.secret, "Token": old.token, "Expiration": ends}
    issuer.on(None, answer(200, json.dumps(overdue).encode()))
    outage = issuer.on(None, answer(500), times=None)
    gate.on(None, fail(503, "SlowDown"), times=None, when=lambda _: not outage.hits)
    assert "the old ones still hold" in gated.call("list", "", env=issuer.container).log
    assert set(gate.used) == {old.id}


def test_a_lifetime_is_measured_by_the_issuers_clock(gated, gate, issuer):
    issuer.lifetime, issuer.clock_offset = 3, 7200
    gate.on(None, fail(503, "SlowDown"), times=None, when=lambda request: signer_of(request) == "container.1")
    # Only the stated end can lead to a renewal: the gate goes on accepting the keys.
    issuer.leniency = 3600
    gated.call("list", "", env=issuer.container)
    assert (gate.used[-1] != "container.1", gate.refused) == (True, [])


@pytest.mark.parametrize("source", SOURCES)
def test_a_job_outlives_its_first_keys_and_shows_none(tfsup, gate, issuer, home, bucket, workdir, source):
    env = {**gate.env, **home(), **source_env(issuer, source)}
    stores = ["--checkpoint-url", bucket.url("job"), "--output-dir", "out", "--output-url", bucket.url("out")]
    script = "touch started; until [ -e go ]; do sleep 0.05; done; echo 7 > ckpt/step; echo 8 > out/model"
    job = tfsup.start("--log-level", "debug", "--checkpoint-dir", "ckpt", *stores, "sh", "-c", script, env=env)
    wait_until((workdir / "started").exists)
    for issued in list(issuer.keys.values()):
        issued.ends = 0
    (workdir / "go").touch()
    assert job.wait() == 0, job.stderr
    assert (bucket.read("out/model"), bool(gate.refused), "hush" in job.stderr) == (b"8\n", True, False)
    assert tfsup.run("checkpoint", "pull", bucket.url("job"), "back", env=env).returncode == 0
    assert (workdir / "back/step").read_text() == "7\n"


def test_a_five_second_lifetime_does_not_break_a_one_minute_upload(gated, gate, issuer, bucket):
    issuer.lifetime, began = 5, time.monotonic()

    def too_soon(request):
        return time.monotonic() - began < 20 * int(request.query["partNumber"])

    gate.on("part", fail(503, "SlowDown"), times=None, when=too_soon)
    gated.write_sources({"a": THREE_PARTS})
    assert gated.start("upload", gated.source, "a", env=WEB).wait(timeout=150) == 0
    assert time.monotonic() - began >= 60
    assert max(len(issuer.requests()), len(gate.used)) < 120, "it waits between attempts"
    assert bucket.read("job/a") == (gated.source / "a").read_bytes()
    assert len(set(gate.used)) >= 10
    assert len(set(gate.refused)) < len(set(gate.used)) / 2, "keys are renewed before they expire"

    first = issuer.keys[gate.used[0]]
    stale = {"AWS_ACCESS_KEY_ID": first.id, "AWS_SECRET_ACCESS_KEY": first.secret, "AWS_SESSION_TOKEN": first.token}
    assert "ExpiredToken" in gated.call("list", "", env=stale, expect="other").error
