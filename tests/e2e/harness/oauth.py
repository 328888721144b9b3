"""Mocks of Google's and Azure's token services. credentials/test_google_azure_sdk.py proves them with the SDKs.

def test_upload(oauth):
    oauth.lifetime = 2
    env = oauth.env("google-metadata")   # and give oauth.accepts to the mock of the store
"""

import functools
import json
import secrets
import time
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest

from harness.web import Web

GOOGLE_SOURCES = ["google-key", "google-user", "google-gcloud", "google-metadata"]
AZURE_SOURCES = ["azure-secret", "azure-workload", "azure-endpoint", "azure-imds"]
ACCOUNT = "trainer@project.iam.example"
TENANT, CLIENT = "11111111-2222-3333-4444-555555555555", "aaaaaaaa-bbbb-cccc-dddd-eeeeeeeeeeee"
GOOGLE_SCOPE = "https://www.googleapis.com/auth/devstorage.read_write"
AZURE_RESOURCE = "https://storage.azure.com"
GOOGLE_ACCOUNT_PATH = "/computeMetadata/v1/instance/service-accounts/"
FLAVOR = {"metadata_flavor": "Google"}


@functools.cache
def rsa_key():
    """The private and the public half, as PEM."""
    from cryptography.hazmat.primitives import serialization as form
    from cryptography.hazmat.primitives.asymmetric import rsa

    key = rsa.generate_private_key(65537, 2048)
    private = key.private_bytes(form.Encoding.PEM, form.PrivateFormat.PKCS8, form.NoEncryption())
    public = key.public_key().public_bytes(form.Encoding.PEM, form.PublicFormat.SubjectPublicKeyInfo)
    return private.decode(), public.decode()


class RefusedError(Exception):
    pass


def require(condition, reason):
    if not condition:
        raise RefusedError(reason)


class OAuth:
    """`grants` holds each token given, with its source, its end and the request's fields.

    `intercept` may be a function of the handler and the fields. It sees each request for a token, and returns true
    if it has answered.
    """

    def __init__(self, plain, secure, certificates, directory):
        self.plain, self.secure, self._ca, self._directory = plain, secure, certificates.ca, directory
        self.lifetime, self.grants, self.intercept = 3600, [], None
        self.secret = f"{secrets.token_hex(8)}+/&=~{secrets.token_hex(8)}"
        self.file = directory / "credentials"

        plain.route("/", lambda handler: handler.answer(200, b"computeMetadata/\n", **FLAVOR))
        plain.route("/computeMetadata/v1/project/project-id", lambda handler: self._send(handler, 200, "project"))
        account = {"email": ACCOUNT, "scopes": [GOOGLE_SCOPE]}
        for name in ("default", ACCOUNT):
            plain.route(f"{GOOGLE_ACCOUNT_PATH}{name}/", lambda handler: self._send(handler, 200, account))
            self._route(plain, f"{GOOGLE_ACCOUNT_PATH}{name}/token", self._google_metadata)
        self._route(plain, "/metadata/identity/oauth2/token", self._azure_imds)
        self._route(plain, "/msi/token", self._azure_endpoint)
        self._route(secure, "/token", self._google_oauth)
        token_url = self._route(secure, f"/{TENANT}/oauth2/v2.0/token", self._azure_entra)
        discovery = {
            "token_endpoint": token_url,
            "authorization_endpoint": f"{secure.url}/{TENANT}/oauth2/v2.0/authorize",
            "issuer": f"{secure.url}/{TENANT}/v2.0",
        }
        secure.route(f"/{TENANT}/v2.0/.well-known/openid-configuration", lambda h: self._send(h, 200, discovery))

    def accepts(self, token):
        """Whether a store should take this token now."""
        return any(grant.token == token and time.time() < grant.end for grant in self.grants)

    def revoke(self):
        for grant in self.grants.copy():
            grant.end = 0

    def google_file(self, source):
        if source == "google-key":
            content = {"type": "service_account", "client_email": ACCOUNT, "project_id": "project"}
            content |= {"private_key": rsa_key()[0], "private_key_id": "key-1"}
        else:
            content = {"type": "authorized_user", "client_id": CLIENT, "client_secret": "public-" + CLIENT[::-1]}
            content |= {"refresh_token": self.secret}
        return content | {"token_uri": f"{self.secure.url}/token", "universe_domain": "googleapis.com"}

    def env(self, source):
        """The variables that select a source. Writes its file, if it has one, at `self.file`."""
        trust = {"SSL_CERT_FILE": self._ca}
        entra = trust | {"AZURE_AUTHORITY_HOST": self.secure.url, "AZURE_TENANT_ID": TENANT, "AZURE_CLIENT_ID": CLIENT}
        host = self.plain.url.removeprefix("http://")
        if source == "google-gcloud":
            self.file = self._directory / ".config/gcloud/application_default_credentials.json"
            self.file.parent.mkdir(parents=True, exist_ok=True)
        if source in GOOGLE_SOURCES[:3]:
            self.file.write_text(json.dumps(self.google_file(source), indent=2))
        if source == "azure-workload":
            self.file.write_text(self.secret)
        return {
            "google-key": trust | {"GOOGLE_APPLICATION_CREDENTIALS": self.file},
            "google-user": trust | {"GOOGLE_APPLICATION_CREDENTIALS": self.file},
            "google-gcloud": trust | {"HOME": self._directory, "CLOUDSDK_CONFIG": None},
            "google-metadata": {"GCE_METADATA_HOST": host, "GCE_METADATA_IP": host, "NO_GCE_CHECK": None},
            "azure-secret": entra | {"AZURE_CLIENT_SECRET": self.secret},
            "azure-workload": entra | {"AZURE_FEDERATED_TOKEN_FILE": self.file},
            "azure-endpoint": {"IDENTITY_ENDPOINT": f"{self.plain.url}/msi/token", "IDENTITY_HEADER": self.secret},
            "azure-imds": {"AZURE_POD_IDENTITY_AUTHORITY_HOST": self.plain.url},
        }[source]

    @staticmethod
    def _send(handler, status, content):
        handler.answer(status, json.dumps(content).encode(), content_type="application/json", **FLAVOR)

    def _route(self, web, path, judge):
        def serve(handler):
            body = handler.rfile.read(int(handler.headers.get("content-length", 0))).decode()
            fields = dict(parse_qsl(body if handler.command == "POST" else handler.path.partition("?")[2]))
            is_probe = judge == self._azure_imds and not fields
            if self.intercept and not is_probe and self.intercept(handler, fields):
                return
            try:
                if web is self.secure:
                    kind = handler.headers.get("content-type", "")
                    require(handler.command == "POST" and "x-www-form-urlencoded" in kind, "not a form")
                source, expiry = judge(handler.headers, fields)
            except RefusedError as refusal:
                self._send(handler, 400, {"error": "invalid_request", "error_description": str(refusal)})
                return
            token = secrets.token_urlsafe(48)
            self.grants.append(SimpleNamespace(token=token, source=source, end=self._end(), fields=fields))
            self._send(handler, 200, {"access_token": token, "token_type": "Bearer", **expiry})

        return web.route(path, serve)

    def _end(self):
        return time.time() + self.lifetime

    def _google_oauth(self, _, fields):
        from google.auth import jwt

        if fields.get("grant_type") == "refresh_token":
            known = self.google_file("google-user")
            for name in ("client_id", "client_secret", "refresh_token"):
                require(fields.get(name) == known[name], f"wrong {name}")
            return "google-user", {"expires_in": self.lifetime}
        require(fields.get("grant_type") == "urn:ietf:params:oauth:grant-type:jwt-bearer", "wrong grant_type")
        try:
            claims = jwt.decode(
                fields["assertion"], {"key-1": rsa_key()[1]}, audience="https://oauth2.googleapis.com/token"
            )
        except ValueError as error:
            raise RefusedError(str(error)) from error
        require(claims["iss"] == ACCOUNT and claims["scope"] == GOOGLE_SCOPE, "wrong account or scope")
        require(claims["exp"] - claims["iat"] <= 3600, "the assertion lives too long")
        return "google-key", {"expires_in": self.lifetime}

    def _google_metadata(self, headers, _):
        require(headers.get("metadata-flavor") == "Google", "no Metadata-Flavor header")
        return "google-metadata", {"expires_in": self.lifetime}

    def _azure_entra(self, _, fields):
        require(fields.get("grant_type") == "client_credentials", "wrong grant_type")
        require(fields.get("client_id") == CLIENT, "unknown application")
        require(fields.get("scope") == f"{AZURE_RESOURCE}/.default", "wrong scope")
        if "client_secret" in fields:
            require(fields["client_secret"] == self.secret, "AADSTS7000215: wrong secret")
            return "azure-secret", {"expires_in": self.lifetime}
        kind = fields.get("client_assertion_type")
        require(kind == "urn:ietf:params:oauth:client-assertion-type:jwt-bearer", "wrong client_assertion_type")
        require(fields.get("client_assertion") == self.secret, "AADSTS700024: wrong assertion")
        return "azure-workload", {"expires_in": self.lifetime}

    def _managed(self, fields, version):
        require(fields.get("api-version") == version, "wrong api-version")
        require(fields.get("resource") == AZURE_RESOURCE, "wrong resource")
        require(fields.get("client_id", CLIENT) == CLIENT, "Identity not found")
        return {"expires_on": str(int(self._end())), "resource": AZURE_RESOURCE}

    def _azure_imds(self, headers, fields):
        require(headers.get("metadata") == "true", "no Metadata header")
        return "azure-imds", self._managed(fields, "2018-02-01") | {"expires_in": str(self.lifetime)}

    def _azure_endpoint(self, headers, fields):
        require(headers.get("x-identity-header") == self.secret, "wrong X-IDENTITY-HEADER")
        return "azure-endpoint", self._managed(fields, "2019-08-01")


class FormWeb(Web):
    """Routes POST like GET."""

    def __init__(self, certificates):
        super().__init__(certificates)
        handler = self._server.RequestHandlerClass
        handler.do_POST = handler.do_GET


@pytest.fixture
def oauth(certificates, workdir):
    directory = workdir / "oauth"
    directory.mkdir()
    with Web() as plain, FormWeb(certificates) as secure:
        yield OAuth(plain, secure, certificates, directory)
