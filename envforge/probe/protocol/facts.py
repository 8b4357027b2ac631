"""What checks find out, for later checks and for the host."""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Card:
    name: str
    capability: str
    bus_id: str = ""
    exclusive: bool = False
    """Whether its compute mode admits only one process."""


@dataclass(frozen=True)
class Op:
    """One of DeepSpeed's prebuilt ops."""

    file: str | None
    has_kernels: bool


@dataclass
class Facts:
    python: str = ""
    machine: str = ""
    cpu: str = ""
    versions: dict[str, str] = field(default_factory=dict)
    requires: dict[str, list[str]] = field(default_factory=dict)
    cuda: str = ""
    """The one that torch was built with."""

    driver: str | None = None
    gpus: list[Card] = field(default_factory=list)
    """The cards that CUDA can use, in its order."""
    cards_fit: bool = False
    """Whether they are healthy, and among the targets."""

    nvcc_missing: bool = False
    nvcc_knows: list[str] = field(default_factory=list)
    nvcc_archs: list[str] = field(default_factory=list)
    """What to ask nvcc for, to get code for the targets."""

    deepspeed_imports: bool = False
    ops: dict[str, Op] = field(default_factory=dict)
    ops_built_for: str | None = None
    """DeepSpeed's accelerator when it was built, if it records any op as prebuilt."""
    ops_needing_driver: list[str] = field(default_factory=list)
    accelerator: str = ""
    libaio: bool = False

    busbw: float | None = None
    """In GB/s, among all the ranks."""
    pair_busbw: float | None = None
    """The same with the latest partner node."""
    transport: str | None = None

    fingerprint: str = ""
    """On a cluster: a hash of Python, the lock and the packages."""
    lock: str | None = None
    """On a cluster: the text of the image's lock."""

    @property
    def stack(self) -> dict[str, str]:
        """The versions of Python and CUDA, where they are known."""
        return {name: version for name, version in (("python", self.python), ("cuda", self.cuda)) if version}

    def hardware(self) -> Facts:
        return Facts(cpu=self.cpu, driver=self.driver, gpus=self.gpus)
