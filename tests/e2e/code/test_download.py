"""Where --code comes from, and --code-sha256."""

import base64
import bz2
import hashlib
import json
import lzma

import pytest

SCRIPT = b"#!/bin/sh\necho trained\n"
HASH = hashlib.sha256(SCRIPT).hexdigest()


def run(tfsup, url, *options, name="train.sh", **keywords):
    return tfsup.run("--health", "off", "--code", url, *options, "--", f"./{name}", **keywords)


def refusal(tfsup, url, *options, **keywords):
    done = run(tfsup, url, *options, **keywords)
    assert (done.returncode, done.stdout) == (125, "")
    return done.stderr


@pytest.mark.parametrize("digest", [HASH, HASH.upper()])
def test_a_script_over_http(tfsup, web, digest):
    done = run(tfsup, web.serve("/v1/train.sh", SCRIPT), "--code-sha256", digest)
    assert (done.returncode, done.stdout) == (0, "trained\n")
    assert HASH in done.stderr


def test_a_script_from_a_bucket(tfsup, bucket):
    bucket.client.put_object(Bucket=bucket.name, Key="train.sh", Body=SCRIPT)
    bucket.client.put_object(Bucket=bucket.name, Key="a b/train.sh", Body=SCRIPT)
    for key in ("train.sh", "a b/train.sh"):
        assert run(tfsup, bucket.url(key), "--code-sha256", HASH, env=bucket.env).stdout == "trained\n"
    assert "does not exist" in refusal(tfsup, bucket.url("other.sh"), env=bucket.env)


@pytest.mark.parametrize("form", ["train.sh", "{}/train.sh", "file://{}/train.sh"])
def test_a_script_from_a_path(tfsup, workdir, form):
    (workdir / "train.sh").write_bytes(SCRIPT)
    assert run(tfsup, form.format(workdir)).stdout == "trained\n"


def test_a_scripts_name_is_decoded(tfsup, web):
    assert run(tfsup, web.serve("/a%20b+c.sh", SCRIPT) + "?x=1#top", name="a b+c.sh").stdout == "trained\n"


@pytest.mark.parametrize("path", ["/", "/..%2Ftrain.sh"])
def test_a_scripts_name_cannot_lead_outside(tfsup, web, path):
    assert "gives it no name" in refusal(tfsup, web.serve(path, SCRIPT))


def test_a_wrong_hash_names_both(tfsup, web):
    log = refusal(tfsup, web.serve("/train.sh", SCRIPT), "--code-sha256", "0" * 64)
    assert f"{HASH}, not {'0' * 64}" in log


@pytest.mark.parametrize("packer", [bz2, lzma])
def test_another_kind_of_archive_does_not_pass_for_a_script(tfsup, web, packer):
    assert "neither a zip nor a tar.gz" in refusal(tfsup, web.serve("/download", packer.compress(SCRIPT)))


def test_https_is_verified(tfsup, secure_web, certificates):
    url = secure_web.serve("/train.sh", SCRIPT)
    assert "not trusted" in refusal(tfsup, url)
    assert run(tfsup, url, env={"SSL_CERT_FILE": certificates.ca}).stdout == "trained\n"


def test_a_password_stays_with_its_host_and_out_of_the_log(tfsup, web, secure_web, certificates):
    web.redirect("/train.sh", "moved")
    web.redirect("/moved", secure_web.serve("/blob", SCRIPT) + "?sig=hush%2B2")
    url = web.url.replace("://", "://me:hush1@") + "/train.sh?token=hush3"

    done = run(tfsup, url, "--log-level", "debug", env={"SSL_CERT_FILE": certificates.ca})
    assert done.stdout == "trained\n"
    assert "hush" not in done.stderr
    basic = "Basic " + base64.b64encode(b"me:hush1").decode()
    assert [headers["Authorization"] for _, headers in web.requests] == [basic, basic]
    assert [(path, headers["Authorization"]) for path, headers in secure_web.requests] == [("/blob?sig=hush%2B2", None)]

    web.routes.clear()
    log = refusal(tfsup, url)
    assert "HTTP 404" in log
    assert "hush" not in log


@pytest.mark.parametrize("form", [[], ["--json"]])
def test_plan_shows_no_secret_and_fetches_nothing(tfsup, web, form):
    url = web.url.replace("://", "://me:hush1@") + "/train.sh?token=hush2"
    done = tfsup.run("plan", *form, "--code", url)
    assert (done.returncode, web.requests) == (0, [])
    assert "/train.sh" in (json.loads(done.stdout)["settings"]["code"]["value"] if form else done.stdout)
    assert "hush" not in done.stdout + done.stderr


def test_bad_redirects(tfsup, web, secure_web, certificates):
    assert "more than 10 times" in refusal(tfsup, web.redirect("/loop", "/loop"))
    assert "no web address" in refusal(tfsup, web.redirect("/local", "file:///etc/hostname"))
    web.requests.clear()
    url = secure_web.redirect("/train.sh", web.serve("/train.sh", SCRIPT))
    assert "from https to http" in refusal(tfsup, url, env={"SSL_CERT_FILE": certificates.ca})
    assert web.requests == []


def test_a_busy_server_and_a_cut_reply_are_tried_again(tfsup, web):
    answers = [
        lambda handler: handler.answer(503),
        lambda handler: handler.answer(200, b"junk" * 100, content_length=1000),
        lambda handler: handler.answer(200, SCRIPT),
    ]
    url = web.route("/train.sh", lambda handler: answers.pop(0)(handler))
    assert run(tfsup, url, "--code-sha256", HASH).stdout == "trained\n"
    assert answers == []


@pytest.mark.parametrize(
    ("path", "body", "reason"),
    [
        ("/train.sh", b"\n<!DOCTYPE html><html>Sign in</html>", "a web page"),
        ("/train.sh", b"", "is empty"),
        ("/code.zip", SCRIPT, "neither a zip nor a tar.gz"),
        ("/code.tar.xz", b"\xfd7zXZ\0", "neither a zip nor a tar.gz"),
    ],
)
def test_what_is_not_code(tfsup, web, path, body, reason):
    assert reason in refusal(tfsup, web.serve(path, body))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        (["--code", "s3://bucket"], "names a folder or a bucket"),
        (["--code", "s3://bucket/code/"], "names a folder or a bucket"),
        (["--code", "ftp://127.0.0.1/code.zip"], "not a supported"),
        (["--code", "http://"], "the address"),
        (["--code", "http://127.0.0.1/my code.zip"], "%20"),
        (["--code", "code.zip", "--code-sha256", "abc"], "64 hexadecimal digits"),
        (["--code-sha256", HASH], "without --code"),
    ],
)
@pytest.mark.parametrize("command", [[], ["plan"]])
def test_bad_options(tfsup, command, options, reason):
    done = tfsup.run(*command, *options, "--", "true")
    assert done.returncode == 125
    assert "--code" in done.stderr
    assert reason in done.stderr
