"""The vendors' own libraries get tokens from the mocks, through the variables that tfsup is tested with."""

import json
import os
from unittest import mock

import pytest

from harness.oauth import AZURE_RESOURCE, AZURE_SOURCES, CLIENT, GOOGLE_SCOPE
from harness.process import BASE_ENV, CACHE

# It reads the metadata server's address on import, so it needs a process of its own.
GOOGLE = f"""
import json, os, sys
import google.auth, google.auth.transport.requests

for variables in json.loads(sys.argv[1]):
    os.environ.pop("GOOGLE_APPLICATION_CREDENTIALS", None)
    os.environ.update(variables)
    credentials, _ = google.auth.default(scopes=[{GOOGLE_SCOPE!r}])
    if hasattr(credentials, "refresh_token"):  # it ignores the token_uri of a user's file
        credentials = credentials.with_token_uri(sys.argv[2])
    credentials.refresh(google.auth.transport.requests.Request())
    print(credentials.token)
"""


def test_google_auth_takes_each_source_in_the_same_order(programs, oauth, certificates, workdir):
    metadata = oauth.env("google-metadata")
    oauth.env("google-key")
    key = oauth.file
    home = oauth.env("google-gcloud")["HOME"]
    steps = [{}, {"HOME": str(home)}, {"GOOGLE_APPLICATION_CREDENTIALS": str(key)}]
    env = metadata | {"HOME": workdir, "CLOUDSDK_CONFIG": None, "REQUESTS_CA_BUNDLE": certificates.ca}
    env |= {"GOOGLE_CLOUD_PROJECT": "project"}
    sdk = programs.run(CACHE / "venv/bin/python", "-c", GOOGLE, json.dumps(steps), f"{oauth.secure.url}/token", env=env)
    assert sdk.returncode == 0
    assert sdk.stdout.split() == [grant.token for grant in oauth.grants]
    assert [grant.source for grant in oauth.grants] == ["google-metadata", "google-user", "google-key"]


@pytest.mark.parametrize("first", range(len(AZURE_SOURCES)), ids=AZURE_SOURCES)
def test_azure_identity_takes_each_source_in_the_same_order(oauth, certificates, first):
    from azure.identity import DefaultAzureCredential

    env = BASE_ENV | {
        "REQUESTS_CA_BUNDLE": certificates.ca,
        "AZURE_CLIENT_ID": CLIENT,
        "AZURE_TOKEN_CREDENTIALS": "prod",
    }
    for source in AZURE_SOURCES[first:]:
        env |= oauth.env(source)
    with (
        mock.patch.dict(os.environ, {name: str(value) for name, value in env.items()}, clear=True),
        DefaultAzureCredential(disable_instance_discovery=True) as credential,
    ):
        token = credential.get_token(f"{AZURE_RESOURCE}/.default")
    [grant] = oauth.grants
    assert (grant.source, grant.token, grant.fields["client_id"]) == (AZURE_SOURCES[first], token.token, CLIENT)
    assert token.expires_on == pytest.approx(grant.end, abs=60)
