"""What a lock, a local image or a published image holds, and how two of them differ."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Literal

from packageurl import PackageURL

from envforge.engine import Layer
from envforge.image.layout import VENDORED
from envforge.lock import Lock


@dataclass(frozen=True)
class Contents:
    name: str
    kind: Literal["lock", "local image", "published image"]
    lock: Lock | None
    """None for an image that envforge did not build."""
    sbom: bytes | None = None
    """Of an image: what is really in it. None for a lock, and for an image that was published without one."""
    ids: frozenset[str] = frozenset()
    """What an engine or a registry may call the image."""
    layers: tuple[Layer, ...] = ()
    proved_on: tuple[str, ...] = ()
    """The GPU families on which a published image has passed."""
    id: str = ""
    """The one of `ids` that a user would see: the engine's, or the registry's digest."""


def packages_in(sbom: bytes, *, vendored: bool = True) -> list[PackageURL]:
    """`vendored` counts the copies that lie inside another package."""
    components = (one for one in json.loads(sbom).get("components", ()) if "purl" in one)
    mark = {"name": VENDORED, "value": "true"}
    return [
        PackageURL.from_string(one["purl"]) for one in components if vendored or mark not in one.get("properties", ())
    ]


def pin_name(package: PackageURL) -> str:
    """As `Lock.pins` names it."""
    return package.name if package.type in ("pypi", "generic") else f"{package.type}:{package.name}"
