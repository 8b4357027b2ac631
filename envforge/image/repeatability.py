"""What keeps two builds of one lock from having one digest."""

from __future__ import annotations

from envforge.engine import Docker
from envforge.lock import Lock


def with_base_digest(lock: Lock, docker: Docker) -> Lock:
    """For the image's own lock, from which anyone can build it again. The base must be in the engine."""
    if "@" in lock.base_image or lock.base_image.startswith("localhost/"):
        return lock
    digest = docker.registry_digest(lock.base_image)
    return lock.model_copy(update={"base_image": f"{lock.base_image}@{digest}"}) if digest else lock


def local_name(base: str, docker: Docker) -> str:
    """Without its digest if the engine has that image under the tag. BuildKit would ask the registry for a digest."""
    name, _, digest = base.partition("@")
    return name if digest and docker.registry_digest(name) == digest else base


def unrepeatable_additions(lock: Lock) -> list[str]:
    sources = [package.name for package in lock.pypi if package.build]
    return [
        *(["apt removes the CUDA 11 base's NCCL"] if lock.stack.nvcc == "base" else []),
        *(["apt packages are not locked"] if lock.request.apt else []),
        *([f"{', '.join(sources)} must be built from source"] if sources else []),
        *(["a template can do anything"] if lock.declared.template else []),
    ]
