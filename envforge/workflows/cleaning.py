"""What envforge has left on this machine that can go."""

from __future__ import annotations

import shutil
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import Literal

from envforge.engine import Docker, usage
from envforge.errors import ExternalError, InputError
from envforge.recipe.cache import default_cache
from envforge.recipe.logs import default_logs, logs_in
from envforge.run.local import CACHES_VOLUME
from envforge.workflows.local_images import LocalImage, local_images

LOG_DAYS = 7
# Words that only envforge's Dockerfile has. BuildKit keeps no other sign of whose step it was.
_OWN_STEPS = (
    "python -BS /tmp/build/repeatable.py ",
    "build/bootstrap.sh build/installers.txt /installers/",
    "sh /installers/online.sh sh /installers/bootstrap.sh",
    "sh /tmp/build/install-conda.sh /tmp/packages/",
    "sh /tmp/build/online.sh pip download --no-deps --no-build-isolation --require-hashes",
    "sh /tmp/build/online.sh python /tmp/build/build_source.py ",
    "sh /tmp/build/online.sh sh /tmp/build/install-apt.sh ",
    "python /tmp/build/build_deepspeed.py ",
)


@dataclass(frozen=True)
class Leftover:
    kind: Literal["image", "cache", "logs"]
    name: str
    size: int | None
    remove: Callable[[], object]


def in_the_engine(docker: Docker, *, caches: bool) -> tuple[list[Leftover], list[str]]:
    """What can go, and what stays although it has no tag."""
    images = local_images(docker)
    reasons = {image: _reason_to_keep(image) for image in images if not image.tags}
    kept = [f"{image.name}, as {reason}" for image, reason in reasons.items() if reason]
    sizes = _own_sizes([image for image, reason in reasons.items() if not reason], images)
    found = [
        Leftover("image", f"{one.name} ({one.stack})", size, partial(usage.remove_image, docker, one.id, force=False))
        for one, size in sizes.items()
    ]
    records, held = _own_build_cache(docker) if caches else ([], 0)
    if records:
        size = sum(record.size for record in records)
        found.append(Leftover("cache", f"{len(records)} steps in the build cache", size, partial(_prune, docker)))
    if held:
        kept.append(f"{held} steps in the build cache, as other builds' steps stand on them")
    if caches and usage.has_volume(docker, CACHES_VOLUME):
        if usage.has_containers(docker, volume=CACHES_VOLUME):
            kept.append(f"the volume {CACHES_VOLUME}, as a container uses it")
        else:
            remove = partial(usage.remove_volume, docker, CACHES_VOLUME)
            found.append(Leftover("cache", f"the volume {CACHES_VOLUME}", None, remove))
    return found, kept


def on_this_machine(*, caches: bool) -> Iterator[Leftover]:
    if caches and (folder := default_cache()).is_dir():
        stats = (path.lstat() for path in folder.rglob("*") if not path.is_dir())
        # A file with more links is an installed folder's too, and stays with it.
        size = sum(one.st_size for one in stats if one.st_nlink == 1)
        yield Leftover("cache", str(folder), size, partial(shutil.rmtree, folder))
    if old := [log for log in logs_in(default_logs()) if time.time() - log.stat().st_mtime > LOG_DAYS * 86400]:
        name = f"{len(old)} build log(s) older than {LOG_DAYS} days"
        yield Leftover("logs", name, sum(log.stat().st_size for log in old), partial(_unlink, old))


def named_images(docker: Docker, names: Sequence[str]) -> list[Leftover]:
    """As in the engine, an image goes with its id or with the last of its tags."""
    images, named = local_images(docker), {}
    for name in names:
        if not (details := docker.inspect(name)):
            raise InputError(f"there is no image {name} in the engine", fix="`envforge images` lists those that are.")
        image = next((image for image in images if image.id == details["Id"] and not image.derived), None)
        if not image:
            raise InputError(f"envforge did not make {name}", fix=f"`{docker.program} rmi` removes any image.")
        if usage.has_containers(docker, image=image.id, stopped_too=False):
            raise InputError(f"a running container uses {name}", fix="Stop it first.")
        named[name] = image
    untagged = Counter(named.values())
    going = [image for name, image in named.items() if _is_id(name, image) or untagged[image] >= len(image.tags)]
    sizes = _own_sizes(going, images)
    return [
        Leftover(
            "image",
            name if image in going else f"the name {name}, of an image that has others",
            sizes.pop(image, 0),
            partial(usage.remove_image, docker, name, force=True),
        )
        for name, image in named.items()
    ]


def _is_id(name: str, image: LocalImage) -> bool:
    return image.id.startswith(f"sha256:{name.removeprefix('sha256:')}")


def _own_sizes(going: Sequence[LocalImage], images: Sequence[LocalImage]) -> dict[LocalImage, int]:
    """Without the layers that stay with another image."""
    counted, sizes = {layer.id for image in images if image not in going for layer in image.layers}, {}
    for image in dict.fromkeys(going):
        sizes[image] = sum(layer.size or 0 for layer in image.layers if layer.id not in counted)
        counted.update(layer.id for layer in image.layers)
    return sizes


def _reason_to_keep(image: LocalImage) -> str | None:
    if image.derived:
        return "it was built on top of an envforge image, by someone else"
    if image.in_use:
        return "a container uses it"
    return "its digest names it" if image.digests else None


def is_own_step(instruction: str) -> bool:
    return any(words in instruction for words in _OWN_STEPS)


def _own_build_cache(docker: Docker) -> tuple[list[usage.CacheRecord], int]:
    """The records that can go, and how many more are envforge's.

    Those are the steps that ran one of its scripts, and any between two such, as WORKDIR and a template's are.
    """
    records = {record.id: record for record in usage.build_cache(docker)}

    @cache
    def below(id: str) -> frozenset[str]:
        parents = records[id].parents if id in records else ()
        return frozenset(parents).union(*map(below, parents))

    ours = {id for id, record in records.items() if is_own_step(record.description)}
    ours |= {between for id in ours for between in below(id) if below(between) & ours}
    held = ours & {lower for id in records.keys() - ours for lower in below(id)}
    return [records[id] for id in ours - held], len(held)


def _prune(docker: Docker) -> None:
    """A record can go only after those that stand on it."""
    records = _own_build_cache(docker)[0]
    while records:
        usage.prune_build_cache(docker, [record.id for record in records])
        records, before = _own_build_cache(docker)[0], records
        if len(records) >= len(before):
            raise ExternalError(f"the engine is still using {len(records)} of them")


def _unlink(files: Sequence[Path]) -> None:
    for file in files:
        file.unlink(missing_ok=True)
