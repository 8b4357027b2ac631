"""Gets an image's layers and manifest into a registry, under a tag that claims nothing."""

from __future__ import annotations

import contextlib
import dataclasses

from envforge.engine import Docker
from envforge.errors import ExternalError
from envforge.registry import oci
from envforge.registry.images import PublishedImage, find_image, upload_tag
from envforge.registry.reference import Reference
from envforge.registry.refusals import BlockedByPolicy
from envforge.registry.reports import attach_signature
from envforge.registry.repository import Repository
from envforge.registry.signing import Signer
from envforge.support.progress import Progress
from envforge.validate import Report


def push_image(
    docker: Docker, repository: Repository, target: Reference, report: Report, signer: Signer | None, progress: Progress
) -> PublishedImage:
    """Of the image that the report is about."""
    image_id = report.subject.id or ""
    upload = dataclasses.replace(target, tag=upload_tag(image_id))
    name = f"{repository.name}:{upload.tag}"
    with contextlib.suppress(BlockedByPolicy):
        # An immutable tag would refuse the same push again.
        if repository.digest_of(upload_tag(image_id)) and image_id in (pushed := find_image(repository, upload)).ids:
            return pushed
    manifest = docker.push(image_id, name, progress, repository.route)
    if signer and manifest and _is_blocked(repository, manifest.digest):
        kind = oci.MANIFEST if docker.has_containerd_store else oci.DOCKER_MANIFEST
        attach_signature(repository, oci.Descriptor(media_type=kind, **manifest._asdict()), report, signer)
    try:
        pushed = find_image(repository, upload)
    except BlockedByPolicy as error:
        error.fix = f"The image was pushed as {name}, and has no tag of its stack yet. {error.fix}"
        raise
    require_same(image_id, pushed)
    return pushed


def _is_blocked(repository: Repository, digest: str) -> bool:
    try:
        repository.digest_of(digest)
    except BlockedByPolicy:
        return True
    return False


def require_same(image_id: str, image: PublishedImage) -> None:
    if image_id not in image.ids:
        raise ExternalError(f"{image.reference} is not the engine's image {image_id}")
