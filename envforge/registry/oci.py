"""The parts of the OCI image format that envforge reads and writes."""

from __future__ import annotations

import hashlib
from typing import Annotated

from pydantic import AwareDatetime, BaseModel, ConfigDict, Field, StringConstraints
from pydantic.alias_generators import to_camel

MANIFEST = "application/vnd.oci.image.manifest.v1+json"
DOCKER_MANIFEST = "application/vnd.docker.distribution.manifest.v2+json"
INDEX = "application/vnd.oci.image.index.v1+json"
EMPTY = "application/vnd.oci.empty.v1+json"
LAYER = "application/vnd.oci.image.layer.v1.tar"
MANIFEST_TYPES = (
    MANIFEST,
    INDEX,
    DOCKER_MANIFEST,
    "application/vnd.docker.distribution.manifest.list.v2+json",
)
IMAGE_CONFIG_TYPES = ("application/vnd.oci.image.config.v1+json", "application/vnd.docker.container.image.v1+json")

DIGEST = r"^sha(256:[0-9a-f]{64}|512:[0-9a-f]{128})$"
Digest = Annotated[str, StringConstraints(pattern=DIGEST)]


def digest_of(content: bytes) -> str:
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def hex_of(digest: str) -> str:
    return digest.partition(":")[2]


class Document(BaseModel):
    """Unknown keys are kept, since other tools' entries pass through the referrers index."""

    model_config = ConfigDict(
        frozen=True, extra="allow", defer_build=True, alias_generator=to_camel, validate_by_name=True
    )

    def encode(self) -> bytes:
        return self.model_dump_json(by_alias=True, exclude_none=True).encode()


class Descriptor(Document):
    media_type: str
    digest: Digest
    size: int
    artifact_type: str | None = None
    annotations: dict[str, str] | None = None


class Manifest(Document):
    """An image manifest, or with `manifests` an index."""

    schema_version: int = 2
    media_type: str | None = None
    artifact_type: str | None = None
    config: Descriptor | None = None
    layers: list[Descriptor] | None = None
    manifests: list[Descriptor] | None = None
    subject: Descriptor | None = None
    annotations: dict[str, str] | None = None


class RunConfig(Document):
    labels: dict[str, str] | None = Field(default=None, alias="Labels")


class RootFs(Document):
    diff_ids: list[str] = Field(default=[], alias="diff_ids")


class HistoryEntry(Document):
    created_by: str = Field(default="", alias="created_by")
    empty_layer: bool = Field(default=False, alias="empty_layer")


class ImageConfig(Document):
    architecture: str
    created: AwareDatetime | None = None
    config: RunConfig | None = None
    rootfs: RootFs | None = None
    history: list[HistoryEntry] | None = None


class TagList(Document):
    tags: list[str] | None = None
