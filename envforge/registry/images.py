"""Images in a registry, and the tags that name them. No layer is read."""

from __future__ import annotations

import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime, timezone

from pydantic import AwareDatetime, TypeAdapter

from envforge.engine import COMPRESSION_LABEL, FIXED_DATE, Engine
from envforge.engine.layers import Layer, named_layers
from envforge.errors import EvidenceError, InputError
from envforge.registry import oci
from envforge.registry.reference import Reference
from envforge.registry.referrers import AttachedFile, attached, index_tag, recall_manifest
from envforge.registry.refusals import BlockedByPolicy
from envforge.registry.repository import Repository
from envforge.registry.store import Store, Stored
from envforge.support.progress import Progress

REPORT = "application/vnd.envforge.report.v1+json"
# Annotations of a report: when it was made, and when the machine that published it had last built the image.
CREATED, BUILT = "org.opencontainers.image.created", "envforge.built"
_DIGITS_IN_TAG = 12
_STACK_TAG = re.compile(rf".*torch.+-ds[\w.]+-([0-9a-f]{{{_DIGITS_IN_TAG}}})")
_BOOKKEEPING = "sha256-"
_PARALLEL_REQUESTS = 8
_MACHINES = {"amd64": "x86_64", "arm64": "aarch64"}


@dataclass(frozen=True)
class PublishedImage:
    repository: str
    stored: Stored
    ids: frozenset[str]
    """What an engine may call it: Docker's classic store goes by the config's digest, containerd's by a manifest's."""
    created: datetime
    machine: str
    labels: Mapping[str, str]
    tags: tuple[str, ...] = ()
    layers: tuple[Layer, ...] = ()

    @property
    def digest(self) -> str:
        return self.stored.descriptor.digest

    @property
    def reference(self) -> str:
        return f"{self.repository}@{self.digest}"

    @property
    def name(self) -> str:
        return f"{self.repository}:{max(self.tags, key=len)}" if self.tags else self.reference


def stack_tag(stack_name: str, digest: str) -> str:
    """It ends in the digest, so two images never share one and an overwritten one gives itself away."""
    return f"{re.sub(r'[^A-Za-z0-9.-]', '_', stack_name)[-110:].lstrip('.-')}-{oci.hex_of(digest)[:_DIGITS_IN_TAG]}"


def stack_tag_among(tags: Iterable[str], digest: str) -> str | None:
    return next((tag for tag in tags if tag.endswith(f"-{oci.hex_of(digest)[:_DIGITS_IN_TAG]}")), None)


def upload_tag(image_id: str) -> str:
    """An engine pushes only to a tag. This one claims nothing."""
    return f"{_BOOKKEEPING}{oci.hex_of(image_id)}.upload"


def find_image(repository: Repository, reference: Reference) -> PublishedImage:
    wanted = reference.digest or reference.tag
    if not wanted:
        raise InputError(
            f"{repository.name} names no tag or digest", fix=f"`envforge images --from {repository.name}` lists them."
        )
    stored = repository.manifest(wanted)
    if not stored:
        raise EvidenceError(f"{repository.name} has no image {wanted}")
    if _is_overwritten(wanted, stored.descriptor.digest):
        raise EvidenceError(
            f"{repository.name}:{wanted} was overwritten: it now names {stored.descriptor.digest}",
            fix="Publishing the original image again restores the tag.",
        )
    if not (image := describe_image(repository, stored, () if reference.digest else (wanted,))):
        raise EvidenceError(f"{wanted} in {repository.name} is not an image for one platform")
    return image


def tagged_images(repository: Repository, tags: Collection[str], progress: Progress) -> list[PublishedImage]:
    """Newest first."""

    def digest_of(tag: str) -> str | None:
        try:
            return repository.digest_of(tag)
        except BlockedByPolicy as error:
            progress.note(f"Left out {repository.name}:{tag}, as {error}")
            return None

    def describe(digest: str) -> PublishedImage | None:
        if index_tag(digest) in tags:
            recall_manifest(repository, digest)
        stored = repository.manifest(digest)
        image = describe_image(repository, stored, tuple(tags_of[digest])) if stored else None
        return image and dated(repository, image, tags)

    names = [tag for tag in tags if not tag.startswith(_BOOKKEEPING)]
    tags_of: dict[str, list[str]] = {}
    with ThreadPoolExecutor(_PARALLEL_REQUESTS) as pool:
        for tag, digest in zip(names, pool.map(digest_of, names), strict=True):
            if digest and not _is_overwritten(tag, digest):
                tags_of.setdefault(digest, []).append(tag)
        images = list(pool.map(describe, tags_of))
    return sorted(filter(None, images), key=lambda image: (image.created, image.digest), reverse=True)


def dated(repository: Store, image: PublishedImage, tags: Collection[str]) -> PublishedImage:
    """A repeatable image holds no real date. Its latest build gives it one, or else its first report."""
    if image.created.timestamp() > FIXED_DATE:
        return image
    reports = attached(repository, image.digest, tags, (REPORT,))
    built, validated = ([*_times(reports, annotation)] for annotation in (BUILT, CREATED))
    return dataclasses.replace(image, created=max(built) if built else min(validated, default=image.created))


def _times(reports: Iterable[AttachedFile], annotation: str) -> Iterator[datetime]:
    for report in reports:
        with contextlib.suppress(ValueError):
            yield TypeAdapter(AwareDatetime).validate_python(report.annotations.get(annotation))


def download(engine: Engine, image: PublishedImage, repository: Repository, progress: Progress) -> str:
    """Returns its id in the engine. By digest, so that neither a moved tag nor a local name decides what comes."""
    if image.labels.get(COMPRESSION_LABEL) == "zstd":
        engine.require_zstd()
    return str(engine.pull(image.reference, progress, repository.route)["Id"])


def _is_overwritten(tag: str, digest: str) -> bool:
    match = _STACK_TAG.fullmatch(tag)
    return match is not None and not oci.hex_of(digest).startswith(match[1])


def describe_image(repository: Store, stored: Stored, tags: tuple[str, ...]) -> PublishedImage | None:
    manifest, digest = stored.manifest, stored.descriptor.digest
    if manifest.manifests is not None:
        # BuildKit wraps one image and its provenance in an index. Of several images, a report would cover only one.
        entries = [
            entry for entry in manifest.manifests if "vnd.docker.reference.type" not in (entry.annotations or {})
        ]
        child = repository.manifest(entries[0].digest) if len(entries) == 1 else None
        inner = describe_image(repository, child, tags) if child else None
        return dataclasses.replace(inner, stored=stored, ids=inner.ids | {digest}) if inner else None
    if not manifest.config or manifest.config.media_type not in oci.IMAGE_CONFIG_TYPES:
        return None
    config = repository.parse(oci.ImageConfig, repository.blob(manifest.config), f"the config of {digest}")
    return PublishedImage(
        repository=repository.name,
        stored=stored,
        ids=frozenset({digest, manifest.config.digest}),
        created=config.created or datetime.fromtimestamp(0, timezone.utc),
        machine=_MACHINES.get(config.architecture, config.architecture),
        labels=(config.config.labels if config.config else None) or {},
        tags=tags,
        layers=named_layers(
            config.rootfs.diff_ids if config.rootfs else (),
            [entry.created_by for entry in config.history or () if not entry.empty_layer],
            [layer.size for layer in manifest.layers or ()],
        ),
    )
