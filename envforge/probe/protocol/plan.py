"""What the host asks of the probe."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from .facts import Card, Facts


@dataclass(frozen=True)
class Variant:
    """What a healthy card of one model has. The catalog's variants.toml explains each field."""

    names: list[str] = field(default_factory=list)
    pcie_width: int = 0
    nvlinks: int = 0
    floors: dict[str, float] = field(default_factory=dict)
    all_reduce_cards: int = 0
    all_reduce_gb: int = 0
    seen_met: list[str] = field(default_factory=list)
    source: str = ""


@dataclass(frozen=True)
class FeatureCheck:
    """The catalog's features.toml explains each field."""

    name: str
    summary: str
    needs: list[str]
    cause: str
    check: str


@dataclass
class Plan:
    capabilities: list[str] = field(default_factory=list)
    """Of the target GPUs. With none, the visible cards are the targets."""
    cpu: str | None = None
    """The CPU baseline that prebuilt ops must keep to."""
    has_lock: bool = False
    locked_gcc: str = ""
    locked_ops: list[str] = field(default_factory=list)
    has_own_steps: bool = False
    """Whether the user's template block built a part of the image, and may have patched its files."""
    has_own_base: bool = False
    """Whether the user chose the base image, and with it the entry point."""
    nvcc_from_base: bool = False
    """If so, the lock does not fix its version."""
    python_was_named: bool = False
    requested: list[str] = field(default_factory=list)
    """The packages that the user asked for by name."""
    entry_point: list[str] | None = None
    """The image's. None where there is no image, or its entry point is not used, or only the cluster has it."""
    cards_must_be_targets: bool = False
    host_must_fit: bool = True
    """False on a build machine, whose driver and cards are not the fleet's."""
    host_interfaces: list[str] = field(default_factory=list)
    """What a job could use, where the checks themselves have no network."""
    quick: bool = False
    only: list[str] = field(default_factory=list)
    timeout: float = 900
    min_busbw: float = 0
    commands: list[str] = field(default_factory=list)
    variables: list[str] = field(default_factory=list)
    """The names given to --env."""
    zero_config: dict[str, Any] | None = None
    gpu_refusal: str = ""
    """Why the engine gave the container no GPU, where the host has one."""
    host_gpus: int = 0
    """How many cards the user has outside the container, if the engine agreed to give it them all."""
    expected_gpus: int = 0
    """How many cards the user says that the machine has."""
    variants: list[Variant] = field(default_factory=list)
    feature_checks: list[FeatureCheck] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    """Those that the lock names."""
    nodes: int = 0
    """Of a cluster job. 0 is one host, with no rendezvous."""
    gpus_per_node: int = 0
    net_plugin: list[str] = field(default_factory=list)
    """Where the nodes keep NCCL's network plugin."""
    needs_fast_network: bool = False
    """Whether the job asked for one, so that sockets are a failure."""
    is_preflight: bool = False
    facts: Facts = field(default_factory=Facts)
    """Empty when the plan is sent. Each check adds to it."""

    @classmethod
    def from_json(cls, sent: Mapping[str, Any]) -> Plan:
        variants = [Variant(**row) for row in sent["variants"]]
        feature_checks = [FeatureCheck(**row) for row in sent["feature_checks"]]
        return cls(**{**sent, "variants": variants, "feature_checks": feature_checks, "facts": Facts()})

    @property
    def targets(self) -> list[str]:
        return self.capabilities or sorted({card.capability for card in self.facts.gpus})

    @property
    def has_net_plugin(self) -> bool:
        return bool(self.net_plugin) or "efa" in self.features

    @property
    def silence_timeout(self) -> float:
        """For how many seconds a node may be silent before the others give it up."""
        return min(60, self.timeout / 3)

    def variant_of(self, card: Card) -> Variant:
        """An empty one for a model that the catalog lacks."""
        return next((variant for variant in self.variants if card.name in variant.names), Variant())

    def use_lock(self, lock: Mapping[str, Any]) -> None:
        """Takes from the image's lock, as its file has it, whatever the user did not say."""
        stack, declared = lock["stack"], lock.get("declared", {})
        asked = (*lock["request"].get("with", ()), *declared.get("requirements", ()))
        self.has_lock, self.locked_gcc, self.locked_ops = True, stack["gcc"], list(stack["ops"])
        self.capabilities = self.capabilities or list(stack["archs"])
        self.cpu = self.cpu or stack["cpu"]
        self.requested = [re.split(r"[^\w.-]", text)[0] for text in asked]
        self.features = list(lock["request"].get("feature", ()))
        self.has_own_steps = bool(declared.get("template"))
        self.has_own_base = bool(lock["request"].get("base_image"))
        self.nvcc_from_base = stack.get("nvcc") == "base"
