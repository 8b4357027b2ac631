"""Which packages moved, and because of which requirement."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal, get_args

from packaging.version import InvalidVersion, Version

from envforge.contents import Contents, packages_in, pin_name
from envforge.lock import Lock
from envforge.lock.graph import Graph
from envforge.lock.model import CONDA
from envforge.probe.protocol.words import some

Kind = Literal["downgrade", "upgrade", "changed", "other files", "added", "removed"]
_STACK, _NOT_LOCKED, _UNKNOWN = "the stack", "what is not locked", "other packages"


@dataclass(frozen=True)
class Change:
    name: str
    old: str | None
    new: str | None
    kind: Kind
    because: str
    """The requirements that brought it, or what else did."""


def package_changes(old: Contents, new: Contents, upgrades: Mapping[str, str]) -> list[Change]:
    """The user's own requirements come first. Two images are compared by what is really in them."""
    if old.sbom and new.sbom:
        before, after = _installed(old.sbom, old.lock), _installed(new.sbom, new.lock)
    elif old.lock and new.lock:
        before, after = old.lock.pins, new.lock.pins
    else:
        return []
    moved = {name for name in before | after if before.get(name) != after.get(name)}
    causes = None
    if old.lock and new.lock:
        moved.update(_from_other_files(old.lock, new.lock))
        causes = _Causes(old.lock, new.lock, moved, upgrades)

    def change(name: str) -> Change:
        was, now = before.get(name), after.get(name)
        return Change(name, was, now, kind_of(name, was, now), causes.of(name, was, now) if causes else _NOT_LOCKED)

    def order(one: Change) -> tuple[object, ...]:
        is_vague, is_named = one.because in (_STACK, _NOT_LOCKED, _UNKNOWN), causes and causes.is_named(one.name)
        return is_vague, one.because, not is_named, get_args(Kind).index(one.kind), one.name

    return sorted(map(change, moved), key=order)


def kind_of(name: str, old: str | None, new: str | None) -> Kind:
    if not old or not new:
        return "added" if new else "removed"
    if old == new:
        return "other files"
    if name.startswith(CONDA):
        from rattler import Version as CondaVersion
        from rattler.exceptions import InvalidVersionError

        with contextlib.suppress(InvalidVersionError):
            if (before := CondaVersion(old.split()[0])) != (after := CondaVersion(new.split()[0])):
                return "upgrade" if before < after else "downgrade"
    # Debian orders its versions by rules of its own.
    with contextlib.suppress(InvalidVersion):
        if ":" not in name and (first := Version(old).public) != (second := Version(new).public):
            return "upgrade" if Version(first) < Version(second) else "downgrade"
    return "changed"


class _Causes:
    """Read from the two locks: no solver is asked."""

    def __init__(self, old: Lock, new: Lock, moved: set[str], upgrades: Mapping[str, str]) -> None:
        self._old, self._new, self._moved = Graph(old), Graph(new), moved
        self._old_pins, self._new_pins = old.pins, new.pins
        self._edits: dict[str, list[str]] = {}
        """What the user changed, by the package that it names."""
        for name in {*self._old_pins, *self._new_pins}:
            was, now = self._old.lines_about(name), self._new.lines_about(name)
            if name in upgrades:
                self._edits[name] = [upgrades[name]]
            elif was != now:
                self._edits[name] = [line for line in now if line not in was] or [
                    line for line in was if line not in now
                ]

    def is_named(self, name: str) -> bool:
        return name in self._edits or name in self._new.asked

    def of(self, name: str, was: str | None, now: str | None) -> str:
        graph, is_locked = (
            (self._new, self._new_pins.get(name) == now) if now else (self._old, self._old_pins.get(name) == was)
        )
        if not is_locked:
            return _NOT_LOCKED
        tops = [chain[0] for chain in graph.chains(name)]
        lines = self._edits.get(name) or [line for top in tops for line in self._edits_behind(top)]
        if not lines and not graph.in_stack(name):
            # A requirement that did not move is the cause only where none that did leads here.
            lines = [
                line for top in [top for top in tops if top in self._moved] or tops for line in graph.asked.get(top, ())
            ]
        if graph.in_stack(name) and name not in self._edits and {"torch", "deepspeed"} & {*tops} & self._moved:
            return _STACK
        return some(sorted({*lines}), 3) or (_STACK if graph.in_stack(name) else _UNKNOWN)

    def _edits_behind(self, top: str) -> list[str]:
        """Its own, or else those of what it needs, which can force it to move."""
        if top in self._edits or top not in self._moved:
            return self._edits.get(top, [])
        forced = (name for name in self._edits if name in self._moved and top in self._old.needed_by[name])
        return [line for name in forced for line in self._edits[name]]


def _from_other_files(old: Lock, new: Lock) -> Iterator[str]:
    """The same version can be another commit, another wheel, or a hash that someone edited."""

    def files(lock: Lock) -> dict[str, object]:
        conda = {CONDA + package.name: package.sha256 for package in lock.conda}
        archives = {archive.name: (archive.sha256, archive.url) for archive in lock.archive}
        return {**conda, **archives, **{package.name: package.sha256 or package.url for package in lock.pypi}}

    before = files(old)
    return (name for name, now in files(new).items() if before.get(name, now) != now)


def _installed(sbom: bytes, lock: Lock | None) -> dict[str, str]:
    found = defaultdict(set)
    for package in packages_in(sbom, vendored=False):
        build = package.qualifiers.get("build") if isinstance(package.qualifiers, dict) else None
        found[pin_name(package)].add(f"{package.version} ({build})" if build else package.version or "")
    pins = lock.pins if lock else {}
    # An image can have a second Python, and DeepSpeed's wheel has a label.
    return {
        name: pins[name] if pins.get(name) in {*own, *(text.partition("+")[0] for text in own)} else min(own)
        for name, own in found.items()
    }
