"""What a registry's error means, and what to do about it."""

from __future__ import annotations

import re

from envforge.errors import ExternalError

DENIED = (401, 403)


class NoListing(ExternalError):
    """This login may not list the repository's tags."""


class ImmutableTag(ExternalError):
    """The tag exists, and the registry lets none be written twice."""


class BlockedByPolicy(ExternalError):
    """The registry has the image, and will not serve it."""


class UnknownMediaType(ExternalError):
    """The registry takes only the media types on its list."""


def refusal(host: str, method: str, path: str, status: int, reason: str, body: str) -> ExternalError:
    # The spec's error body; a proxy's page has no such part.
    parts = (re.search(rf'"{key}"\s*:\s*"((?:[^"\\]|\\.){{1,400}})"', body) for key in ("message", "detail"))
    said = "".join(f": {part[1]}" for part in parts if part)
    message = f"{host} answered {status} {reason} to {method} {path}{said}"
    if method == "PUT" and "immutable" in said:
        fix = "Exclude this tag from the repository's immutability rule: a GPU family's tag has to move."
        return ImmutableTag(message, fix=fix)
    if method == "PUT" and "unknown media type" in said:
        return UnknownMediaType(message)
    if status == 412 and method != "PUT":
        fix = "A policy of the registry blocks this image until it is signed (`cosign sign`) or passes a scan."
        return BlockedByPolicy(message, fix=f"{fix} Then run this again. Harbor 2.15 also accepts `publish --key`.")
    if status in DENIED:
        fix = (
            f"Check the repository's name, and `docker login {host}` with an account that may use it. "
            "`podman login` and `apptainer registry login` do as well."
        )
        if path.endswith("/tags/list"):
            fix += " If it may pull but not list tags (on ECR, ecr:ListImages), name one image: REPO:a100 or a digest."
            return NoListing(message, fix=fix)
        return ExternalError(message, fix=fix)
    return ExternalError(message, fix="Try again later." if status == 429 or status >= 500 else "")
