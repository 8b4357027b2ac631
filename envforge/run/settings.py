"""What a job asks for."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal

from envforge.engine import Container, Mount
from envforge.errors import InputError
from envforge.image.layout import PROJECT_FOLDER
from envforge.run.ports import published_port
from envforge.validate.options import LaunchOptions
from envforge.values.fields import VARIABLE_NAME, check_shm_size


@dataclass(frozen=True)
class RunSettings:
    """What a job asks for beyond its image and command, on one host or on several."""

    gpus: Literal["auto", "all", "none"] = "auto"
    """`auto` takes them all if there are any; `all` fails if there are none."""
    shm_size: str | None = None
    """By default the size that was validated."""
    network: str | None = None
    mounts: tuple[Mount, ...] = ()
    project: Path | None = None
    """A checkout to take the place of the image's own."""
    environment: Mapping[str, str] = field(default_factory=dict)
    inherited: tuple[str, ...] = ()
    """The names of variables that keep the values they have outside."""
    workdir: str | None = None
    user: str | None = None
    """By default whoever starts the job."""
    name: str | None = None
    """Of the container. This and the rest are for a job on this host."""
    ports: tuple[str, ...] = ()
    """PORT, HOST_PORT:PORT or ADDRESS:HOST_PORT:PORT. With no address, it is on loopback."""
    engine_options: tuple[str, ...] = ()
    """More flags for the engine, each as --NAME or --NAME=VALUE."""

    def __post_init__(self) -> None:
        if self.shm_size is not None:
            check_shm_size(self.shm_size)
        for name in (*self.environment, *self.inherited):
            if not re.fullmatch(VARIABLE_NAME, name):
                raise InputError(f"--env: {name!r} is not the name of a variable")
        if self.workdir is not None and not self.workdir.startswith("/"):
            raise InputError(f"--workdir: {self.workdir!r} is not an absolute path in the container")
        if self.name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]+", self.name):
            raise InputError(f"--name: {self.name!r} is not two or more letters, digits and _ . -")
        for text in self.engine_options:
            if not re.fullmatch(r"(?s)--?[A-Za-z][\w-]*(=.*)?", text):
                raise InputError(
                    f"--engine-option: {text!r} is not --NAME or --NAME=VALUE",
                    fix="Write it as --engine-option=--ipc=host.",
                )
        targets = [PurePosixPath(mount.target) for mount in self.all_mounts]
        for target in targets:
            if not target.is_absolute() or not target.name:
                raise InputError(f"--mount: {str(target)!r} is not an absolute path below / in the container")
            if targets.count(target) > 1:
                raise InputError(f"--mount: two folders are mounted at {target}")

    @property
    def all_mounts(self) -> tuple[Mount, ...]:
        """The project's comes first, so that another can lie inside it."""
        return (Mount(self.project.absolute(), PROJECT_FOLDER), *self.mounts) if self.project else self.mounts

    def container(self, image: str) -> Container:
        """Pure: it takes for granted a machine that has GPUs and lets memory be locked."""
        return Container(
            image,
            network=self.network,
            shm_size=self.shm_size or LaunchOptions.shm_size,
            gpus=self.gpus != "none",
            unlimited_memlock=True,
            init=True,
            user=self.user,
            environment=self.environment,
            inherited=self.inherited,
            mounts=self.all_mounts,
            name=self.name,
            ports=tuple(map(published_port, self.ports)),
            engine_options=self.engine_options,
            workdir=self.workdir or (PROJECT_FOLDER if self.project else None),
        )
