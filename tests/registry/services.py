"""The habits of hosted registries, each played in front of the real one. None of them has been asked itself."""

import base64
import json
import re
from collections import defaultdict

from envforge.registry.oci import INDEX, digest_of

AZURE_USER = "00000000-0000-0000-0000-000000000000"


def error(status, code, message, detail=None):
    return status, {}, {"errors": [{"code": code, "message": message, "detail": detail}]}


def manifest_name(request):
    return request.path.partition("/manifests/")[2]


def together(*habits):
    return lambda request: next(filter(None, (habit(request) for habit in habits)), None)


def plain(_proxy):
    return lambda request: None


def referrers_api(proxy):
    """The OCI distribution specification 1.1, "Listing Referrers"."""
    listed = defaultdict(dict)

    def answer(request):
        if request.command == "PUT" and manifest_name(request) and "subject" in (manifest := json.loads(request.body)):
            status, headers, body = proxy.forward(request)
            subject, digest = manifest["subject"]["digest"], digest_of(request.body)
            entry = {"mediaType": manifest["mediaType"], "digest": digest, "size": len(request.body)}
            kind = manifest.get("artifactType", manifest["config"]["mediaType"])
            listed[subject][digest] = entry | {"artifactType": kind, "annotations": manifest.get("annotations")}
            return status, headers | {"OCI-Subject": subject}, body
        if subject := request.path.partition("/referrers/")[2]:
            return 200, {}, {"schemaVersion": 2, "mediaType": INDEX, "manifests": [*listed[subject].values()]}
        return None

    return answer


def ghcr(proxy):
    """project-zot/zot issue 4060, and artifacthub/hub issue 4785."""

    def answer(request):
        if request.path.startswith("/-/"):
            return 429, {}, b"Too Many Requests"
        page = f"http://{proxy.host}/-/v2/packages/container/package/team%2Ftrain%2Freferrers%2Fsha256"
        return (303, {"Location": page}, b"") if "/referrers/" in request.path else None

    return answer


def immutable_tags(proxy, status=400, excluded=("a100",)):
    """ECR's words, from moby/buildkit issue 3776. A tag refuses even the digest that it has."""
    written = set()

    def answer(request):
        tag = manifest_name(request)
        if request.command != "PUT" or not tag or ":" in tag or tag in excluded:
            return None
        if tag in written:
            said = (
                f"The image tag '{tag}' already exists and cannot be overwritten because the repository is immutable."
            )
            return error(status, "TAG_INVALID", said)
        written.add(tag)
        return None

    return answer


def ecr(proxy):
    return together(immutable_tags(proxy), referrers_api(proxy))


def pull_only(request):
    if request.path.endswith("/tags/list") or request.command not in ("GET", "HEAD"):
        return error(403, "DENIED", "User is not authorized to perform this action")
    return None


def harbor_policy(proxy, is_blocked):
    """Harbor's middleware contenttrust, which goes by the digest that a tag names."""

    def answer(request):
        if request.command not in ("GET", "HEAD") or not manifest_name(request):
            return None
        status, headers, body = proxy.forward(request)
        if status == 200 and is_blocked(headers["Docker-Content-Digest"]):
            return error(412, "PROJECTPOLICYVIOLATION", "The image is not signed by cosign.")
        return status, headers, body

    return answer


def harbor_wanting_a_signature(proxy):
    """From 2.15 its subject middleware takes a Sigstore bundle for a cosign signature."""
    signed = set()

    def notice(request):
        if request.command == "PUT" and manifest_name(request):
            manifest = json.loads(request.body)
            if manifest.get("artifactType") == "application/vnd.dev.sigstore.bundle.v0.3+json":
                # Its SkipPolicyChecking lets a signature itself through, and no other attachment.
                signed.update([manifest["subject"]["digest"], digest_of(request.body)])

    return together(notice, referrers_api(proxy), harbor_policy(proxy, lambda digest: digest not in signed))


def gitlab(proxy):
    """ocx-sh/ocx issue 480. It knows a manifest's subject, has no referrers API, and takes sha256-HEX for a digest."""

    def answer(request):
        if request.command != "PUT":
            request.path = re.sub(r"/manifests/sha256-([0-9a-f]{64})$", r"/manifests/sha256:\1", request.path)
        elif manifest_name(request):
            manifest = json.loads(request.body)
            parts = [manifest.get("config", {}), *manifest.get("layers", ())]
            for kind in filter(None, [manifest.get("artifactType"), *(part.get("mediaType") for part in parts)]):
                if not kind.startswith(("application/vnd.oci.", "application/vnd.docker.")):
                    return error(400, "MANIFEST_INVALID", "manifest invalid", f"unknown media type: {kind}")
            status, headers, body = proxy.forward(request)
            subject = {"OCI-Subject": manifest["subject"]["digest"]} if "subject" in manifest else {}
            return status, headers | subject, body
        return None

    return answer


def azure(proxy, refresh_token):
    """Its token service takes the token of `az acr login` as the password of the all-zero user."""
    login = "Basic " + base64.b64encode(f"{AZURE_USER}:{refresh_token}".encode()).decode()

    def answer(request):
        given = request.headers.get("Authorization")
        if request.path.startswith("/oauth2/token"):
            is_known = given == login or f"refresh_token={refresh_token}".encode() in request.body
            return (200, {}, {"access_token": "granted"}) if is_known else error(401, "UNAUTHORIZED", "no such user")
        challenge = f'Bearer realm="http://{proxy.host}/oauth2/token",service="{proxy.host}"'
        return None if given == "Bearer granted" else (401, {"WWW-Authenticate": challenge}, b"")

    return answer
