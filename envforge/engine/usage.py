"""What an engine holds of envforge's, and removing it."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import ByteSize, TypeAdapter

from envforge.engine.docker import Docker

_IDS_AT_ONCE = 100


@dataclass(frozen=True)
class CacheRecord:
    id: str
    description: str
    size: int
    """0 where an image holds the same files."""
    parents: tuple[str, ...]


def images_labelled(docker: Docker, label: str) -> dict[str, int]:
    """The size of each, by its id, as the engine lists it: layers that two images share count in both."""
    lines = docker.ask("image", "ls", "--no-trunc", f"--filter=label={label}", "--format={{.ID}} {{.Size}}")
    rows = (line.split(maxsplit=1) for line in lines.splitlines())
    return {f"sha256:{id.removeprefix('sha256:')}": _bytes(size) for id, size in rows}


def has_containers(docker: Docker, *, image: str = "", volume: str = "", stopped_too: bool = True) -> bool:
    only = f"ancestor={image.removeprefix('sha256:')}" if image else f"volume={volume}"
    return bool(docker.ask("ps", f"--all={stopped_too}", "--quiet", f"--filter={only}"))


def remove_image(docker: Docker, name: str, *, force: bool) -> None:
    docker.ask("rmi", *(docker.forced_removal_flags if force else ()), "--", name)


def has_volume(docker: Docker, name: str) -> bool:
    return name in docker.ask("volume", "ls", "--quiet").split()


def remove_volume(docker: Docker, name: str) -> None:
    docker.ask("volume", "rm", name)


def build_cache(docker: Docker) -> list[CacheRecord]:
    """Podman keeps its own as images, and so has none."""
    if not docker.has_buildx:
        return []
    listing = docker.ask("buildx", "du", "--verbose", "--builder", docker.builder)
    # A later buildx lists a record's parents on lines of their own.
    listing = listing.replace("\n - ", " ")
    records = (dict(re.findall(r"(?m)^(\w[\w ]*):[ \t]+(.*)", text)) for text in listing.split("\n\n"))
    return [
        CacheRecord(
            record["ID"],
            record.get("Description", ""),
            0 if record.get("Shared") == "true" else _bytes(record["Size"]),
            tuple(re.findall(r"\w+", record.get("Parents") or record.get("Parent", ""))),
        )
        for record in records
        if "ID" in record
    ]


def prune_build_cache(docker: Docker, ids: Sequence[str]) -> None:
    """BuildKit keeps a record for as long as another stands on it."""
    prune = ("buildx", "prune", "--all", "--force", "--builder", docker.builder)
    for start in range(0, len(ids), _IDS_AT_ONCE):
        # The filter is a pattern.
        docker.ask(*prune, f"--filter=id={'|'.join(ids[start : start + _IDS_AT_ONCE])}")


def _bytes(text: str) -> int:
    return int(TypeAdapter(ByteSize).validate_python(text.rstrip("*")))
