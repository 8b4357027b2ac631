"""Which packages moved, and because of which requirement."""

from __future__ import annotations

import contextlib
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from packaging.version import InvalidVersion, Version

from envforge.contents import Contents, packages_in, pin_name
from envforge.lock import Lock
from envforge.lock.graph import Graph
from envforge.lock.model import CONDA
from envforge.probe.protocol.words import some

Kind = Literal["downgrade", "upgrade", "changed", "added", "removed"]
_KINDS = ("downgrade", "upgrade", "changed", "added", "removed")
_STACK, _NOT_LOCKED, _UNKNOWN = "the stack", "what is not locked", "other packages"


@dataclass(frozen=True)
class Change:
    name: str
    old: str | None
    new: str | None
    kind: Kind
    because: str
    """The requirements that brought it, or what else did."""


def package_changes(old: Contents, new: Contents) -> list[Change]:
    """The user's own requirements come first. Two images are compared by what is really in them."""
    sides = (old, new)
    if old.sbom and new.sbom:
        before, after = (_installed(side.sbom or b"", side.lock) for side in sides)
    elif old.lock and new.lock:
        before, after = old.lock.pins, new.lock.pins
    else:
        return []
    moved = {name for name in before | after if before.get(name) != after.get(name)}
    if old.lock and new.lock:
        moved.update(_from_other_files(old.lock, new.lock))
    graphs = [side.lock and Graph(side.lock) for side in sides]
    asked = [graph.asked if graph else {} for graph in graphs]
    edited = {name for name in {*asked[0], *asked[1]} if asked[0].get(name) != asked[1].get(name)}

    def change(name: str) -> Change:
        side = int(name in after)
        lock, graph = sides[side].lock, graphs[side]
        is_locked = lock and lock.pins.get(name) == (before, after)[side].get(name)
        because = _because(name, graph, moved | edited) if graph and is_locked else _NOT_LOCKED
        return Change(
            name, before.get(name), after.get(name), kind_of(name, before.get(name), after.get(name)), because
        )

    def order(one: Change) -> tuple[object, ...]:
        is_asked = any(one.name in lines for lines in asked)
        return (
            one.because in (_STACK, _NOT_LOCKED, _UNKNOWN),
            one.because,
            not is_asked,
            _KINDS.index(one.kind),
            one.name,
        )

    return sorted(map(change, moved), key=order)


def kind_of(name: str, old: str | None, new: str | None) -> Kind:
    if not old or not new:
        return "added" if new else "removed"
    if name.startswith(CONDA):
        import rattler

        before, after = (rattler.Version(text.split()[0]) for text in (old, new))
        return "changed" if before == after else "upgrade" if before < after else "downgrade"
    # Debian orders its versions by rules of its own.
    with contextlib.suppress(InvalidVersion):
        if ":" not in name and (first := Version(old).public) != (second := Version(new).public):
            return "upgrade" if Version(first) < Version(second) else "downgrade"
    return "changed"


def _because(name: str, graph: Graph, moved: Collection[str]) -> str:
    tops = [chain[0] for chain in graph.chains(name)] if graph.is_recorded(name) else [name]
    # A requirement that did not change is the cause only where none that did leads here.
    causes = [top for top in tops if top in moved] or tops
    if name in graph.asked:
        causes = [name]
    elif graph.in_stack(name) and not all(top in graph.asked and top in moved for top in causes):
        return _STACK
    lines = [line for top in causes for line in graph.asked.get(top, ())]
    return some(sorted(lines), 3) or (_STACK if graph.in_stack(name) else _UNKNOWN)


def _from_other_files(old: Lock, new: Lock) -> Iterator[str]:
    """The same version can be another commit, or another maker's wheel."""
    before = {package.name: package for package in old.pypi}
    for package in new.pypi:
        earlier = before.get(package.name)
        if earlier and (earlier.url != package.url or (package.sha256 and not {*earlier.sha256} & {*package.sha256})):
            yield package.name


def _installed(sbom: bytes, lock: Lock | None) -> dict[str, str]:
    found = defaultdict(set)
    for package in packages_in(sbom):
        build = package.qualifiers.get("build") if isinstance(package.qualifiers, dict) else None
        found[pin_name(package)].add(f"{package.version} ({build})" if build else package.version or "")
    pins = lock.pins if lock else {}
    # A package such as setuptools holds copies of others, and DeepSpeed's wheel has a label.
    return {
        name: pins[name] if pins.get(name) in {*own, *(text.partition("+")[0] for text in own)} else min(own)
        for name, own in found.items()
    }
