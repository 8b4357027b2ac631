"""What a check is: its declaration, what it is given, and how it ends."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from .lazy import dist, torch
from .protocol.events import Status
from .protocol.plan import Plan

Backend = Literal["gloo", "nccl"]
Span = Literal["node", "pairs", "all"]


@dataclass(frozen=True)
class Rank:
    """One process of a check that runs on several, once they have met."""

    backend: Backend
    device: torch.device
    number: int
    count: int
    nodes: int
    shares_card: bool
    store: dist.Store

    @property
    def group(self) -> str:
        """For a check's detail."""
        where = " sharing one card" if self.shares_card else f" on {self.nodes} nodes" if self.nodes > 1 else ""
        return f"{self.count} {self.backend} rank{'s' if self.count > 1 else ''}{where}"


@dataclass(frozen=True)
class OnRanks:
    """A function that runs on every rank. Over gloo they use the CPU, and over NCCL the GPUs."""

    function: Callable[[Plan, Rank], str]
    backend: Backend
    span: Span = "all"
    """On a cluster, which nodes' ranks work together."""
    may_share_card: bool = False
    """Whether a lone card takes two ranks, so that they have something to exchange."""


@dataclass(frozen=True, eq=False)
class Check:
    id: str
    run: Callable[[Plan], str] | OnRanks
    """Returns what it showed, or raises a Verdict."""
    cause: str
    """For a failure that names no cause itself, and whose output shows none."""
    needs: tuple[Check, ...] = ()
    """Checks that must have run, and not failed."""
    unless_failed: tuple[Check, ...] = ()
    """Checks that may have been skipped, but whose failure would only show again here."""
    reads: tuple[Check, ...] = ()
    """Checks whose facts it uses even if they were skipped. --only brings them along, as it does those it needs."""
    slow: bool = False
    """Whether --quick leaves it out."""
    applies: Callable[[Plan], bool] = field(default=lambda plan: True)
    """Whether the report has it at all."""
    skip_reason: Callable[[Plan], str | None] = field(default=lambda plan: None)
    """Asked before any process is started for it."""
    feeds: tuple[str, ...] = ()
    """The checks that the host judges from this one's facts, so that --only brings it along."""
    own_caches: bool = True
    """With empty ones, nothing compiled earlier can pass it. Without, it has the target's own variables and folder."""
    variables: Mapping[str, str] = field(default_factory=dict)
    then_import: str | None = None
    """A module that it shows to be safe, which is then imported once for all later checks."""

    @property
    def span(self) -> Span:
        return self.run.span if isinstance(self.run, OnRanks) else "node"

    @property
    def backend(self) -> Backend | None:
        return self.run.backend if isinstance(self.run, OnRanks) else None


class Verdict(Exception):
    """Ends a check with anything but a pass."""

    status: Status

    def __init__(self, detail: str, cause: str | None = None, *, usual_cause: str | None = None) -> None:
        super().__init__(detail)
        self.cause, self.usual_cause = cause, usual_cause


class Failed(Verdict):
    status = "fail"


class Warned(Verdict):
    status = "warn"


class Skipped(Verdict):
    status = "skip"


class Blocked(Skipped):
    """A skip that stops the same checks as a failure would."""


def host_fault(plan: Plan, detail: str, cause: str) -> Verdict:
    """A build machine's own trouble does not fail the image, but nothing is proved on its cards."""
    return Failed(detail, cause) if plan.host_must_fit else Blocked(detail)
