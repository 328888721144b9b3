"""Google's and Azure's credential sources, through tests/programs/credentials_driver.c."""

import base64
import json
import socket
import time
from urllib.parse import quote

import pytest

from harness.oauth import AZURE_SOURCES, CLIENT, GOOGLE_SOURCES, rsa_key
from harness.process import BUILD

DRIVER = BUILD / "tests/programs/credentials_driver"
SOURCES = GOOGLE_SOURCES + AZURE_SOURCES
MACHINE_SOURCES = ["google-metadata", "azure-endpoint", "azure-imds"]


@pytest.fixture
def drive(programs, oauth):
    """Runs the steps and returns the tokens, or the log if it `fails`. No secret may be in the log."""

    def run(source, *steps, env=None, fails=False):
        variables = oauth.env(source) if env is None else env
        process = programs.run(DRIVER, source.partition("-")[0], *(steps or ["get"]), env=variables)
        assert process.returncode == fails
        for secret in [oauth.secret, rsa_key()[0][100:130], *(grant.token for grant in oauth.grants)]:
            assert secret[:12] not in process.stderr
            assert secret[-12:] not in process.stderr
        return process.stderr if fails else process.stdout.splitlines()

    return run


def sources_used(oauth):
    return [grant.source for grant in oauth.grants]


def answer_with(oauth, status, body, **headers):
    oauth.intercept = lambda handler, _: handler.answer(status, body, **headers) or True


@pytest.mark.parametrize("source", SOURCES)
def test_a_token_is_kept_until_it_is_refused(drive, oauth, source):
    tokens = drive(source, "get", "get", "refuse", "get")
    first, second = (grant.token for grant in oauth.grants)
    assert tokens == [first, first, second]
    assert set(sources_used(oauth)) == {source.replace("gcloud", "user")}


@pytest.mark.parametrize("source", MACHINE_SOURCES)
def test_each_form_of_lifetime_is_read(drive, oauth, source):
    oauth.lifetime = 4
    tokens = drive(source, "get", "2100", "get")
    assert tokens == [grant.token for grant in oauth.grants]


def test_google_order(drive, oauth):
    env = {}
    for source in ("google-key", "google-gcloud", "google-metadata"):
        env |= oauth.env(source)
    drive("google", env=env)
    drive("google", env=env | {"GOOGLE_APPLICATION_CREDENTIALS": ""})
    drive("google", env=env | {"GOOGLE_APPLICATION_CREDENTIALS": None, "CLOUDSDK_CONFIG": "/nonexistent"})
    assert sources_used(oauth) == ["google-key", "google-user", "google-metadata"]


def test_a_gcloud_directory_that_is_named_but_closed_is_not_skipped(programs, oauth, workdir):
    (closed := workdir / "closed").mkdir(mode=0)
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    env = oauth.env("google-metadata") | {"HOME": closed}
    named = programs.run(DRIVER, "google", "get", env=env | {"CLOUDSDK_CONFIG": closed}, wrapper=unprivileged)
    assert (named.returncode, "Permission denied" in named.stderr, oauth.grants) == (1, True, [])
    programs.run(DRIVER, "google", "get", env=env | {"CLOUDSDK_CONFIG": None}, wrapper=unprivileged)
    assert sources_used(oauth) == ["google-metadata"]


def test_azure_order_and_its_narrowing(drive, oauth):
    env = {}
    for source in reversed(AZURE_SOURCES):
        env |= oauth.env(source)
        drive("azure", env=env)
    for only in ("WorkloadIdentityCredential", "managedidentitycredential", "prod"):
        drive("azure", env=env | {"AZURE_TOKEN_CREDENTIALS": only})
    assert sources_used(oauth) == [*reversed(AZURE_SOURCES), "azure-workload", "azure-endpoint", "azure-secret"]


@pytest.mark.parametrize("source", ["azure-endpoint", "azure-imds"])
def test_user_assigned_identity(drive, oauth, source):
    drive(source)
    drive(source, env=oauth.env(source) | {"AZURE_CLIENT_ID": CLIENT + "\n"})
    assert [grant.fields.get("client_id") for grant in oauth.grants] == [None, CLIENT]
    log = drive(source, env=oauth.env(source) | {"AZURE_CLIENT_ID": "other&x=y"}, fails=True)
    assert "Identity not found" in log
    assert "AZURE_CLIENT_ID" in log


def test_quota_project(drive, oauth):
    env = oauth.env("google-user")
    oauth.file.write_text(json.dumps(oauth.google_file("google-user") | {"quota_project_id": "payer"}))
    assert drive("google", env=env)[0].endswith(" payer")
    assert drive("google", env=env | {"GOOGLE_CLOUD_QUOTA_PROJECT": "other"})[0].endswith(" other")


def test_nothing_found_lists_what_was_tried(programs, web):
    """With a closed port, a silent one and another cloud's service. The driver's patience is 30 s."""
    lists = {
        "google": "GOOGLE_APPLICATION_CREDENTIALS, gcloud's application_default_credentials.json, and the metadata",
        "azure": "AZURE_CLIENT_SECRET, AZURE_FEDERATED_TOKEN_FILE, IDENTITY_ENDPOINT, and the machine's managed",
    }
    with socket.create_server(("127.0.0.1", 0)) as silent:
        causes = {
            "127.0.0.1:9": "gave up after 4s",
            f"127.0.0.1:{silent.getsockname()[1]}": "gave up after 4s",
            web.url.removeprefix("http://"): "(HTTP 404) is not",
        }
        runs = []
        for host, cause in causes.items():
            env = {
                "NO_GCE_CHECK": None,
                "GCE_METADATA_HOST": host,
                "AZURE_POD_IDENTITY_AUTHORITY_HOST": f"http://{host}",
            }
            runs += [(programs.start(DRIVER, cloud, "get", env=env), tried, cause) for cloud, tried in lists.items()]
        runs.append((programs.start(DRIVER, "google", "get"), lists["google"], "NO_GCE_CHECK turns it off"))
        for process, tried, cause in runs:
            assert process.wait() == 1
            assert tried in process.stderr
            assert cause in process.stderr


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"type": "external_account"}, "external_account are not supported"),
        ({"type": "impersonated_service_account"}, "impersonated_service_account are not supported"),
        ({"universe_domain": "other.example"}, "other.example, is not supported"),
        ({"type": None}, "has no type"),
        ({"client_email": 5}, "has no client_email"),
        ({"private_key": "-----BEGIN PRIVATE KEY-----\nAAAA\n"}, "not an RSA key"),
        ({"private_key_id": "key-2"}, "answered HTTP 400"),
        ({"token_uri": "http://127.0.0.1.invalid/token"}, "must start with https://"),
        (b"", "is empty"),
        (b'{"type": "service_account"', "not a JSON object"),
        (b"\x30\x82\x09\x00", "not P12"),
        (None, "No such file"),
    ],
)
def test_a_faulty_google_file_is_named_and_no_other_identity_taken(drive, oauth, change, message):
    env = oauth.env("google-metadata") | oauth.env("google-key")
    if isinstance(change, dict):
        change = json.dumps(oauth.google_file("google-key") | change).encode()
    oauth.file.unlink()
    if change is not None:
        oauth.file.write_bytes(change)
    log = drive("google", env=env, fails=True)
    assert message in log
    assert str(oauth.file) in log
    assert oauth.plain.requests == []


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"AZURE_CLIENT_CERTIFICATE_PATH": "/a.pem"}, "a client certificate, which is not supported"),
        ({"AZURE_USERNAME": "a", "AZURE_PASSWORD": "b"}, "password, which is not supported"),
        ({"IDENTITY_ENDPOINT": "http://127.0.0.1:9", "IMDS_ENDPOINT": "http://127.0.0.1:9"}, "Azure Arc"),
        ({"IDENTITY_ENDPOINT": "http://127.0.0.1:9", "IDENTITY_SERVER_THUMBPRINT": "a"}, "Service Fabric"),
        ({"MSI_ENDPOINT": "http://127.0.0.1:9"}, "MSI_ENDPOINT asks for"),
        ({"IDENTITY_ENDPOINT": "http://127.0.0.1:9"}, "IDENTITY_HEADER must be set too"),
        ({"AZURE_CLIENT_SECRET": "a", "AZURE_CLIENT_ID": "b"}, "AZURE_TENANT_ID must be set too"),
        ({"AZURE_CLIENT_SECRET": "a", "AZURE_CLIENT_ID": "b", "AZURE_TENANT_ID": "a/b"}, "may hold only"),
        ({"AZURE_FEDERATED_TOKEN_FILE": "/nonexistent"}, "No such file"),
        ({"AZURE_TOKEN_CREDENTIALS": "AzureCliCredential"}, "AZURE_TOKEN_CREDENTIALS allows only"),
    ],
)
def test_faulty_azure_variables_are_named_and_no_other_identity_taken(drive, oauth, variables, message):
    assert message in drive("azure", env=oauth.env("azure-imds") | variables, fails=True)
    assert oauth.plain.requests == []


def test_a_secret_in_place_of_its_path_is_not_repeated(drive, oauth):
    content = json.dumps(oauth.google_file("google-user"))
    for value in (content, base64.b64encode(content.encode()).decode()):
        log = drive("google", env={"GOOGLE_APPLICATION_CREDENTIALS": value}, fails=True)
        assert "seems to hold the secret itself" in log
        assert value[:20] not in log


@pytest.mark.parametrize("source", ["google-key", "azure-workload"])
def test_files_as_people_save_them(drive, oauth, source):
    env = oauth.env(source)
    text = oauth.file.read_text()
    windows = "\ufeff" + text.replace("\n", "\r\n") + "\r\n"
    forms = [windows.encode(encoding) for encoding in ("utf-8", "utf-16-le", "utf-16-be")]
    forms += [f"\n {text}\n\n".encode(), text.replace("\\n", "\\\\n").encode(), text.replace("\\n", "\\r\\n").encode()]
    for form in forms:
        oauth.file.write_bytes(form)
        drive(source, env=env)
    assert sources_used(oauth) == [source] * len(forms)


@pytest.mark.parametrize("source", ["google-user", "google-gcloud", "azure-workload"])
def test_files_are_read_again(drive, oauth, source):
    def rotate(*_):
        oauth.intercept = lambda *_: setattr(oauth, "secret", "the-next-one-0123456789")
        oauth.file.write_text(oauth.file.read_text().replace(oauth.secret, "the-next-one-0123456789"))

    oauth.intercept = rotate
    drive(source, "get", "refuse", "get")
    assert "the-next-one-0123456789" in oauth.grants[1].fields.values()


def test_a_login_that_vanishes_is_not_replaced_by_the_machine(drive, oauth):
    env = oauth.env("google-metadata") | oauth.env("google-gcloud")
    oauth.intercept = lambda *_: oauth.file.unlink()
    assert "No such file" in drive("google", "get", "refuse", "get", env=env, fails=True)
    assert sources_used(oauth) == ["google-user"]


@pytest.mark.parametrize("source", SOURCES)
def test_no_redirect_is_followed(drive, oauth, web, source):
    answer_with(oauth, 307, b"", location=web.url + "/token")
    assert "a redirect" in drive(source, fails=True)
    assert web.requests == []


@pytest.mark.parametrize("source", MACHINE_SOURCES)
def test_a_service_of_the_machine_is_not_asked_through_a_proxy(drive, oauth, web, source):
    drive(source, env=oauth.env(source) | {"http_proxy": web.url, "all_proxy": web.url})
    assert web.requests == []


def test_a_remote_issuer_is_asked_through_the_proxy_and_verified(drive, oauth, web):
    env = oauth.env("azure-secret")
    assert "the proxy answered" in drive("azure", env=env | {"https_proxy": web.url}, fails=True)
    assert "certificate" in drive("azure", env=env | {"SSL_CERT_FILE": None}, fails=True)
    assert oauth.secure.requests == []


@pytest.mark.parametrize("source", ["google-key", "google-user", "azure-secret", "azure-workload", "azure-endpoint"])
def test_a_refusal_that_quotes_the_secret_is_blanked(drive, oauth, source):
    sent = []

    def echo(handler, fields):
        sent.append(secret := fields.get("assertion", oauth.secret))
        description = f"Bad value {secret[-30:]} or {quote(secret, safe='')} here\r\nTrace ID: 1"
        handler.answer(401, json.dumps({"error": "invalid_grant", "error_description": description}).encode())
        return True

    oauth.intercept = echo
    assert "invalid_grant: Bad value *** or *** here" in drive(source, fails=True)
    assert len(sent) == 1


@pytest.mark.parametrize("body", [b"", b"[]", b'{"access_token": "s3cr3t', b'{"access_token": "s3cr3t\\r\\nA: b"}'])
def test_a_broken_reply_is_not_quoted(drive, oauth, body):
    answer_with(oauth, 200, body)
    log = drive("google-key", fails=True)
    assert "access_token" in log
    assert "s3cr3t" not in log


@pytest.mark.parametrize(("source", "statuses"), [("google-key", [503, 429]), ("azure-imds", [410, 404, 500])])
def test_passing_trouble_is_waited_out(drive, oauth, source, statuses):
    left = list(statuses)
    oauth.intercept = lambda handler, _: left and (handler.answer(left.pop()) or True)
    assert drive(source) == [oauth.grants[0].token]
    assert left == []


def test_a_slow_identity_is_not_taken_for_a_missing_one(drive, oauth):
    oauth.intercept = lambda *_: time.sleep(4.2)
    assert oauth.accepts(drive("azure-imds")[0])


def test_a_failed_early_renewal_keeps_the_token(drive, oauth):
    """It arrives with its end in the past, as on a machine with a wrong clock, so only the store can retire it."""
    asked = []
    oauth.lifetime = -3600
    oauth.intercept = lambda handler, _: asked.append(1) or (oauth.grants and (handler.answer(503) or True))
    assert drive("azure-endpoint", "get", "10100", "get", "get") == [oauth.grants[0].token] * 3
    assert len(asked) == 2
