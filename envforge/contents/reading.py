"""Finds what a name stands for: a lock file, an installed folder, a published image or a local one."""

from __future__ import annotations

import os
from pathlib import Path

from envforge.contents import Contents
from envforge.engine import connect_builder
from envforge.engine.layers import local_layers
from envforge.errors import EvidenceError, ExternalError, InputError
from envforge.folder.layout import Folder, is_folder
from envforge.lock import Lock
from envforge.registry.images import find_image
from envforge.registry.publishing import LOCK
from envforge.registry.reference import Access, Reference, parse_reference
from envforge.registry.referrers import attached, readable_tags
from envforge.registry.reports import read_evidence
from envforge.registry.repository import Repository
from envforge.registry.sbom import CYCLONEDX, list_packages, make_sbom, sbom_of_lock
from envforge.support.progress import Progress
from envforge.validate.container import read_lock


def read_contents(
    name: str, *, access: Access | None = None, engine: str | None = None, progress: Progress | None = None
) -> Contents:
    """Nothing is pulled. A name with a registry is asked of it first, since a local copy may be out of date."""
    if is_folder(name):
        return Contents(name, "lock", Folder(name).require_whole().lock.without_tokens())
    if name.endswith(".sif"):
        raise InputError(f"{name}: envforge cannot look into a SIF file", fix="Name the lock that it was built from.")
    # A checkout often bears the name of its image.
    is_file = os.path.exists(name) and not os.path.isdir(name)  # noqa: PTH110, PTH112 (these never raise)
    if is_file or name.startswith((".", "/")) or name.endswith(".lock"):
        return Contents(name, "lock", Lock.read(Path(name)).without_tokens())
    (progress or Progress()).working(f"read {name}")
    missing = InputError(f"{name} is neither a file nor an image in the engine", fix="`envforge images` lists those.")
    if reference := _in_a_registry(name):
        try:
            return _published(name, reference, access or Access())
        except EvidenceError as error:
            missing = InputError(str(error), fix=error.fix)
        except ExternalError as error:
            error.fix = f"{error.fix} To read a local image of that name, give its id.".lstrip()
            raise
    if local := _local(name, engine):
        return local
    raise missing


def sbom_of(contents: Contents) -> bytes:
    if contents.kind == "lock" and contents.lock:
        return sbom_of_lock(contents.lock)
    if not contents.sbom:
        raise InputError(f"{contents.name} was published with no SBOM", fix="Pull it, and name it by its local id.")
    return contents.sbom


def _in_a_registry(name: str) -> Reference | None:
    try:
        reference = parse_reference(name)
    except InputError:
        return None
    # Podman puts that before every local name.
    return None if reference.host == "localhost" else reference


def _local(name: str, engine: str | None) -> Contents | None:
    docker = connect_builder(engine)
    if not (details := docker.inspect(name)):
        return None
    lock = read_lock(docker, details, name)
    sbom = make_sbom(list_packages(docker, details["Id"]), lock, name, details["Id"])
    ids = {details["Id"], *(known.partition("@")[2] for known in details.get("RepoDigests") or ())}
    return Contents(
        name,
        "local image",
        lock and lock.without_tokens(),
        sbom,
        frozenset(ids),
        local_layers(details, docker.history(details["Id"])),
        id=details["Id"],
    )


def _published(name: str, reference: Reference, access: Access) -> Contents:
    repository = Repository(reference, access)
    image, tags = find_image(repository, reference), readable_tags(repository)

    def attachment(kind: str) -> bytes | None:
        """An image that was published twice can have two. The later envforge wrote more."""
        files = [found.file for found in attached(repository, image.digest, tags, (kind,))]
        return repository.blob(max(files, key=lambda file: file.size)) if files else None

    text = attachment(LOCK)
    lock = Lock.loads(text.decode(errors="replace"), f"the lock of {name}").without_tokens() if text else None
    standings = read_evidence(repository, image, tags, None).standings()
    proved_on = tuple(standing.family for standing in standings if standing.gpus)
    return Contents(
        name, "published image", lock, attachment(CYCLONEDX), image.ids, image.layers, proved_on, image.digest
    )
