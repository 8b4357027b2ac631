"""How a container is to be started, in no engine's words."""

from __future__ import annotations

import csv
import io
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    read_only: bool = False
    kind: Literal["file", "folder"] | None = None
    """For Kubernetes, which must be told what a path on the nodes is."""

    def flag(self) -> str:
        """Docker, Podman and Apptainer all read it as a row of CSV, so a path may hold commas and colons."""
        row = io.StringIO()
        fields = ["type=bind", f"source={self.source}", f"destination={self.target}"]
        csv.writer(row).writerow([*fields, *(["readonly"] if self.read_only else [])])
        return f"--mount={row.getvalue().removesuffix(csv.excel.lineterminator)}"


@dataclass(frozen=True)
class Container:
    image: str
    network: str | None = "none"
    """None is the engine's default."""
    shm_size: str | None = None
    gpus: bool = False
    unlimited_memlock: bool = False
    open_files: tuple[int, int] | None = None
    """The soft and the hard limit."""
    user: str | None = None
    read_only: bool = False
    environment: Mapping[str, str] = field(default_factory=dict)
    inherited: tuple[str, ...] = ()
    """Variables that take their values from wherever the command line runs, so that no token is written in it."""
    mounts: tuple[Mount, ...] = ()
    volumes: Mapping[str, str] = field(default_factory=dict)
    """Folders that the engine keeps from one container to the next, by name. Apptainer keeps /tmp anyway."""
    workdir: str | None = None
    init: bool = False
    """As process 1, a program with no handler of its own would ignore Ctrl-C and SIGTERM."""
    capabilities: tuple[str, ...] = ()
    """Those to keep, where envforge's own containers drop the rest."""
    name: str | None = None
    ports: tuple[str, ...] = ()
    """Each is ADDRESS:HOST_PORT:PORT."""
    engine_options: tuple[str, ...] = ()
    """The user's own flags, which come after envforge's and so win."""
