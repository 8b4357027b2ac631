"""The images in an engine that hold an envforge lock."""

from __future__ import annotations

import re
from dataclasses import dataclass
from datetime import datetime

from pydantic import AwareDatetime, TypeAdapter

from envforge.engine import FIXED_DATE, Docker, Layer, labels_of
from envforge.engine.base import Details
from envforge.engine.layers import local_layers
from envforge.engine.usage import has_containers, images_labelled
from envforge.image.layout import LOCK_LABEL
from envforge.validate.launches import Launch, recall_launch
from envforge.validate.store import last_built


@dataclass(frozen=True)
class LocalImage:
    id: str
    tags: tuple[str, ...]
    digests: tuple[str, ...]
    """What it is called in the registries that it came from or went to."""
    stack: str
    size: int
    layers: tuple[Layer, ...]
    created: datetime | None
    """When it was built, or else when it came here."""
    last_validation: Launch | None
    in_use: bool
    derived: bool
    """Whether someone built it on top of one of envforge's, from which it has the labels."""

    @property
    def name(self) -> str:
        return next(iter((*self.tags, *self.digests)), self.id.partition(":")[2][:12])


def local_images(docker: Docker) -> list[LocalImage]:
    """Newest first."""
    listed = ((docker.inspect(id), size) for id, size in images_labelled(docker, LOCK_LABEL).items())
    images = [_described(docker, details, size) for details, size in listed if details]
    return sorted(images, key=lambda image: image.created.timestamp() if image.created else 0, reverse=True)


def _described(docker: Docker, details: Details, size: int) -> LocalImage:
    id, labels = details["Id"], labels_of(details)
    built = last_built(id)
    # A repeatable image holds no real date.
    texts = (built, details.get("Created"), (details.get("Metadata") or {}).get("LastTagTime"))
    dates = (TypeAdapter(AwareDatetime).validate_python(text) for text in texts if text)
    tags, digests = (
        tuple(name for name in details.get(key) or () if "<none>" not in name) for key in ("RepoTags", "RepoDigests")
    )
    history = docker.history(id)
    last_step = "".join(made_by for _, made_by in history[-1:])
    return LocalImage(
        id=id,
        tags=tags,
        digests=digests,
        stack=labels.get("org.opencontainers.image.version", "-"),
        size=size,
        layers=local_layers(details, history),
        created=next((date for date in dates if date.timestamp() > FIXED_DATE), None),
        last_validation=recall_launch(docker.program, id),
        in_use=has_containers(docker, image=id),
        derived=not built and not re.search(rf"LABEL .*{re.escape(LOCK_LABEL)}=", last_step),
    )
