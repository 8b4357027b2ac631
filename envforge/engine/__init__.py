"""The only code that talks to a container engine."""

from __future__ import annotations

import os

from envforge.engine.apptainer import Apptainer
from envforge.engine.base import Engine, Route, labels_of
from envforge.engine.building import COMPRESSION_LABEL, COMPRESSIONS, FIXED_DATE, BuildJob
from envforge.engine.container import Container, Mount
from envforge.engine.docker import Docker
from envforge.engine.layers import Layer
from envforge.engine.podman import Podman
from envforge.errors import InputError

__all__ = [
    "COMPRESSIONS",
    "COMPRESSION_LABEL",
    "ENGINES",
    "FIXED_DATE",
    "Apptainer",
    "BuildJob",
    "Container",
    "Docker",
    "Engine",
    "Layer",
    "Mount",
    "Route",
    "connect",
    "connect_builder",
    "engine_named",
    "labels_of",
]

ENGINES: dict[str, type[Engine]] = {kind.program: kind for kind in (Docker, Podman, Apptainer)}


def connect(name: str | None = None) -> Engine:
    """By default the engine that ENVFORGE_ENGINE names, or else Docker."""
    return engine_named(name)()


def connect_builder(name: str | None = None) -> Docker:
    """The same, for work that needs an engine with a store of images."""
    kind = engine_named(name)
    if not issubclass(kind, Docker):
        raise InputError(
            f"{kind.program} has no store of images to do this with: it builds, pulls, validates and runs files",
            fix="Use --engine docker or --engine podman for this step.",
        )
    return kind()


def engine_named(name: str | None) -> type[Engine]:
    name = name or os.environ.get("ENVFORGE_ENGINE") or Docker.program
    if name not in ENGINES:
        raise InputError(f"{name!r} is not an engine", fix=f"Choose from {', '.join(ENGINES)}.")
    return ENGINES[name]
