"""All that differs between two locks or images."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from envforge.contents import Contents
from envforge.contents.layers import Pull, pull_between, same_base
from envforge.contents.packages import Change, kind_of, package_changes
from envforge.lock import Lock
from envforge.resolve.wishes import added_and_dropped, wishes_of
from envforge.values.versions import parts

_VERSIONS = ("torch", "cuda", "nccl", "deepspeed", "python", "gcc", "ninja")
_SETTINGS = ("gpus", "archs", "ops", "cpu", "machine")


@dataclass(frozen=True)
class Driver:
    """The oldest that each side runs on."""

    old: str
    new: str
    rose: bool


@dataclass(frozen=True)
class GpuEvidence:
    must_be_earned: bool | None
    """None where that depends on a build that has not been made."""
    old: tuple[str, ...]
    """The families on which that side has passed, where it is a published image."""
    new: tuple[str, ...]


@dataclass(frozen=True)
class Comparison:
    same: bool
    stack: tuple[Change, ...]
    driver: Driver | None
    request: tuple[str, ...]
    """How what was asked for differs."""
    packages: tuple[Change, ...]
    pull: Pull | None
    evidence: GpuEvidence
    not_compared: tuple[str, ...]


def compare(old: Contents, new: Contents, upgrades: Mapping[str, str] | None = None) -> Comparison:
    """`upgrades` has the flag that asked for a package to move, by its name."""
    stack: tuple[Change, ...] = ()
    request: tuple[str, ...] = ()
    driver = None
    if old.lock and new.lock:
        stack, request = tuple(_stack_changes(old.lock, new.lock)), tuple(_request_changes(old.lock, new.lock))
        floors = old.lock.stack.min_driver, new.lock.stack.min_driver
        driver = Driver(*floors, rose=parts(floors[1]) > parts(floors[0]))
    packages, pull = tuple(package_changes(old, new, upgrades or {})), pull_between(old, new)
    if old.ids and new.ids:
        same = bool(old.ids & new.ids)
        # A report is about one digest.
        to_earn: bool | None = not same and not (new.proved_on and {*old.proved_on} <= {*new.proved_on})
    else:
        same = bool(driver and driver.old == driver.new and pull and not (stack or request or packages or pull.layers))
        to_earn = None if same else not new.proved_on
    evidence = GpuEvidence(to_earn, old.proved_on, new.proved_on)
    return Comparison(same, stack, driver, request, packages, pull, evidence, tuple(_not_compared(old, new)))


def _stack_changes(old: Lock, new: Lock) -> Iterator[Change]:
    for part in _VERSIONS:
        if (before := getattr(old.stack, part)) != (after := getattr(new.stack, part)):
            yield Change(part, before, after, kind_of(part, before, after), new.reasons.get(part, ""))
    for part in _SETTINGS:
        before, after = (getattr(lock.stack, part) for lock in (old, new))
        if before != after and isinstance(before, str):
            yield Change(part, before, after, "changed", "")
        elif before != after:
            how = ", ".join(added_and_dropped(before, after))
            yield Change(part, " ".join(before) or "none", " ".join(after) or "none", "changed", how)
    if not same_base(old, new):
        yield Change("base image", old.base_image, new.base_image, "changed", "")


def _request_changes(old: Lock, new: Lock) -> Iterator[str]:
    # A path reads differently from inside an image. What the file says is among the lines.
    paths = ("requirement_file", "project", "template")
    before, after = (
        [*(str(wish) for wish in wishes_of(lock.request) if wish.field not in paths), *lock.declared.lines]
        for lock in (old, new)
    )
    yield from added_and_dropped(before, after)
    if old.declared.template != new.declared.template:
        yield "has another template"
    if old.request.packages != new.request.packages:
        yield "has other recipes"
    if bool(old.declared.code) != bool(new.declared.code):
        yield f"{'adds' if new.declared.code else 'drops'} a project's code"


def _not_compared(old: Contents, new: Contents) -> Iterator[str]:
    has_packages = (old.sbom and new.sbom) or (old.lock and new.lock)
    for side in (old, new):
        if not side.lock:
            yield f"the stack{'' if has_packages else ' and the packages'}, as {side.name} has no lock"
    if not (old.ids and new.ids) and any(side.lock and side.lock.declared.code for side in (old, new)):
        yield "your project's code, which no lock holds"
