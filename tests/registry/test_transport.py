import base64
import json
import time
from types import SimpleNamespace
from urllib.parse import parse_qs, urlsplit

import bcrypt
import pytest
import trustme
from registry_proxy import proxying
from registry_support import attach_fixture, locate, running_registry
from support import docker_cli

from envforge.errors import EvidenceError, ExternalError
from envforge.registry import Access, Need, list_images, transport, verify
from envforge.registry.oci import INDEX, digest_of

PASSWORD = "correct-horse"
LOGIN = base64.b64encode(f"ci:{PASSWORD}".encode()).decode()
A100 = Need(("a100",))


@pytest.fixture(scope="module")
def secure(tmp_path_factory):
    """A registry with TLS and a password."""
    folder, authority = tmp_path_factory.mktemp("secure"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "htpasswd").write_bytes(b"ci:" + bcrypt.hashpw(PASSWORD.encode(), bcrypt.gensalt(4)))
    tls = {"certificate": str(folder / "server.pem"), "key": str(folder / "server.pem")}
    auth = {"htpasswd": {"realm": "tests", "path": str(folder / "htpasswd")}}
    with running_registry(folder, http={"tls": tls}, auth=auth) as host:
        yield SimpleNamespace(host=host, repo=f"{host}/train", ca=folder / "ca.pem")


@pytest.fixture
def waits(monkeypatch):
    """The seconds that retries would have slept."""
    monkeypatch.setattr("urllib3.util.retry.time", SimpleNamespace(sleep=(asked := []).append, time=time.time))
    return asked


@pytest.fixture
def proved(copy_of, repo, proxy):
    """An image that passed on an A100, by its reference through the proxy."""
    attach_fixture(reference := copy_of("old"), "a100")
    return reference.replace(repo, proxy.repo)


def test_tls_and_a_password(envforge, secure, small_image, docker_config, docker):
    name = small_image()
    docker_cli("login", "--username=ci", "--password-stdin", secure.host, input=PASSWORD)
    published = envforge("publish", name, "--to", secure.repo, "--ca-bundle", secure.ca, "--json")
    docker_cli("rmi", "--force", published.json["report"]["subject"]["id"])
    pulled = envforge("pull", "--from", secure.repo, "--gpu", "a100", "--accept", "cpu", "--ca-bundle", secure.ca)
    assert docker.inspect(published.json["reference"])
    said = published.stdout + published.stderr + pulled.stdout + pulled.stderr
    assert PASSWORD not in said
    assert LOGIN not in said


def test_a_credential_helper_is_asked(secure, docker_config, tmp_path, monkeypatch):
    helper = tmp_path / "docker-credential-tests"
    helper.write_text(f"#!/bin/sh\ncat >/dev/null\necho '{json.dumps({'Username': 'ci', 'Secret': PASSWORD})}'\n")
    helper.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=":")
    docker_config(credHelpers={secure.host: "tests"})
    assert list_images(f"{secure.host}/empty", access=Access(secure.ca)) == []
    helper.write_text(f"#!/bin/sh\necho {PASSWORD}\nexit 1\n")
    with pytest.raises(ExternalError, match="cannot read Docker's credentials") as failure:
        list_images(f"{secure.host}/empty", access=Access(secure.ca))
    assert PASSWORD not in str(failure.value)


@pytest.mark.parametrize("login", [None, "ci:wrong"])
def test_a_missing_or_wrong_login_names_the_fix(secure, docker_config, login):
    if login:
        docker_config(auths={secure.host: {"auth": base64.b64encode(login.encode()).decode()}})
    with pytest.raises(ExternalError, match="401") as failure:
        list_images(secure.repo, access=Access(secure.ca))
    assert f"docker login {secure.host}" in failure.value.fix


@pytest.mark.online
def test_an_unknown_certificate_is_not_a_reason_for_plain_http(secure):
    with pytest.raises(ExternalError, match="certificate") as failure:
        list_images(secure.repo)
    assert "--ca-bundle" in failure.value.fix


def test_plain_http_off_loopback_takes_the_flag(repo, monkeypatch):
    # Test servers bind to loopback, so this one has to be taken for a remote one.
    monkeypatch.setattr(transport, "_is_loopback", lambda url: False)
    with pytest.raises(ExternalError) as failure:
        list_images(repo)
    assert "--plain-http" in failure.value.fix
    assert list_images(repo, access=Access(plain_http=True)) == []


def test_a_registry_that_is_down_exits_4(envforge):
    assert "cannot reach 127.0.0.1:1" in envforge("verify", "127.0.0.1:1/train:v1", code=4).stderr


@pytest.mark.parametrize("logged_in", [True, False])
def test_bearer_tokens_are_fetched_and_renewed(proved, proxy, docker_config, logged_in):
    if logged_in:
        docker_config(auths={proxy.host: {"auth": LOGIN}})
    logins, uses_left = [], []

    def demand_a_token(request):
        if request.path.startswith("/token?"):
            logins.append(request.headers.get("Authorization"))
            uses_left[:] = [f"Bearer token-{len(logins)}"] * 4
            return 200, {}, {"token": f"token-{len(logins)}"}
        if uses_left and uses_left.pop() == request.headers.get("Authorization"):
            return None
        return 401, {"WWW-Authenticate": f'Bearer realm="http://{proxy.host}/token",service="tests"'}, b""

    proxy.intercept = demand_a_token
    verify(proved, A100)
    assert len(logins) > 1
    assert set(logins) == {f"Basic {LOGIN}" if logged_in else None}


def test_credentials_stay_with_the_registry(proved, proxy, registry, docker_config):
    docker_config(auths={proxy.host: {"auth": LOGIN}})
    received = []
    with proxying(registry) as storage:

        def send_elsewhere(request):
            if not request.headers.get("Authorization"):
                return 401, {"WWW-Authenticate": 'Basic realm="tests"'}, b""
            if request.path.endswith("/tags/list"):
                return 200, {"Link": f'<http://{storage.host}{request.path}>; rel="next"'}, {"tags": []}
            return (
                (307, {"Location": f"http://{storage.host}{request.path}"}, b"") if "/blobs/" in request.path else None
            )

        proxy.intercept = send_elsewhere
        storage.intercept = lambda request: received.append(request.headers.get("Authorization"))
        verify(proved, A100)
    assert len(received) > 2
    assert set(received) == {None}


def test_every_page_of_tags_is_read(copy_of, repo, proxy):
    references = [copy_of("new"), copy_of("old")]
    tags = sorted(locate(references[0])[0].tags())

    def one_tag_a_page(request):
        url = urlsplit(request.path)
        if not url.path.endswith("/tags/list"):
            return None
        first, *rest = [tag for tag in tags if tag > parse_qs(url.query).get("last", [""])[0]]
        return 200, {"Link": f'<{url.path}?n=1&last={first}>; rel="next"'} if rest else {}, {"tags": [first]}

    proxy.intercept = one_tag_a_page
    assert [found.image.reference.replace(proxy.repo, repo) for found in list_images(proxy.repo)] == references
    assert sum("/tags/list" in request for request in proxy.seen) == len(tags)


def test_429_and_5xx_are_retried(proved, proxy, waits):
    troubles = [(429, {"Retry-After": "7"}, b""), (503, {}, b""), (500, {}, b"")]
    proxy.intercept = lambda request: troubles.pop(0) if troubles and "/manifests/" in request.path else None
    verify(proved, A100)
    assert (troubles, waits[0]) == ([], 7)


def test_a_report_that_cannot_be_fetched_is_an_error(proved, proxy, waits):
    failure = attach_fixture(proved, "a100", failed=True)
    digest = digest_of(failure.model_dump_json(indent=2).encode())
    for answer, complaint in (((503, {}, b""), "answered 503"), ((200, {}, b"{}"), "served other bytes")):
        proxy.intercept = lambda request, answer=answer: answer if digest in request.path else None
        with pytest.raises(ExternalError, match=complaint):
            verify(proved, A100)


def test_a_registry_with_the_referrers_api_gets_no_extra_tags(copy_of, repo, proxy):
    reference, entries = copy_of("old", bare=True).replace(repo, proxy.repo), []

    def list_referrers(request):
        if request.command == "PUT" and "/manifests/" in request.path:
            manifest = json.loads(request.body)
            entries.append({"mediaType": manifest["mediaType"], "digest": digest_of(request.body), "size": 1})
            status, headers, body = proxy.forward(request)
            return status, headers | {"OCI-Subject": manifest["subject"]["digest"]}, body
        if "/referrers/" not in request.path:
            return None
        path, _, page = request.path.partition("?page=")
        page = int(page or 0)
        link = {"Link": f'<{path}?page={page + 1}>; rel="next"'} if entries[page + 1 :] else {}
        return 200, link, {"schemaVersion": 2, "mediaType": INDEX, "manifests": entries[page : page + 1]}

    proxy.intercept = list_referrers
    attach_fixture(reference, "a100")
    verify(reference, A100)
    attach_fixture(reference, "a100", failed=True)
    with pytest.raises(EvidenceError, match="failed"):
        verify(reference, A100)
    assert len(locate(reference)[0].tags()) == 1


def test_a_registry_on_loopback_is_reached_past_the_proxy_settings(proved, registry, monkeypatch):
    with proxying(registry) as corporate:
        corporate.intercept = lambda request: (403, {}, b"")
        for name in ("http_proxy", "https_proxy"):
            monkeypatch.setenv(name, f"http://{corporate.host}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.delenv(name, raising=False)
        assert verify(proved, A100).image.reference == proved
        assert corporate.seen == []
