"""What brought a package into a lock, and what holds it at its version."""

from __future__ import annotations

import contextlib
import difflib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from envforge.catalog import load_catalog
from envforge.errors import ExternalError, InputError, NoStackError
from envforge.inputs import Inputs
from envforge.lock import Lock, lock
from envforge.lock.graph import Graph
from envforge.lock.model import CONDA
from envforge.lock.releases import Releases
from envforge.lock.trials import own_limits
from envforge.request.limits import STACK_PARTS, holds, name_of
from envforge.resolve.keeping import explained_offline
from envforge.support.progress import Progress
from envforge.values.versions import parts


@dataclass(frozen=True)
class Chain:
    origin: str
    """What asked for the first of the packages."""
    packages: tuple[str, ...]


@dataclass(frozen=True)
class Why:
    name: str
    version: str
    chains: tuple[Chain, ...]
    """Empty where neither the lock nor the index could tell."""
    limits: tuple[str, ...]
    newest: str | None = None
    """In the index."""
    upgrade: str | None = None
    """What `lock --upgrade-package` would take. None where that was not found out."""
    unknown: str = ""
    """Why it was not."""


def why(locked: Lock, inputs: Inputs, spelt: str, progress: Progress, *, offline: bool = False) -> Why:
    if spelt in ("cuda", "nccl") and spelt not in locked.versions:
        # These come in many packages, which torch chooses.
        chain = Chain("the stack", ("torch", spelt))
        return Why(spelt, getattr(locked.stack, spelt), (chain,), tuple(_limits_in(locked, inputs, spelt)))
    name = _locked_name(locked, spelt)
    graph, limits = Graph(locked), [*_limits_in(locked, inputs, name)]
    newest, upgraded, unknown = None, None, "the index was not asked"
    if not offline:
        try:
            upgraded = lock(inputs, previous=locked, upgrade=[name], progress=progress)
        except (ExternalError, NoStackError) as error:
            unknown = str(error)
    if upgraded:
        unknown = ""
        if not graph.is_recorded(name):
            graph = Graph(upgraded)
        if name in locked.versions:
            releases = Releases(inputs.indexes, progress)
            newest = next((str(release.version) for release in reversed(releases.allowed_by(name))), None)
            limits += _limit_of_the_catalog(name, newest)
            limits += _limits_of_others(locked, graph.needed_by[name], name, releases)
    chains = (chain for chain in graph.chains(name) if graph.is_recorded(name) or chain[0] in graph.asked)
    found = tuple(Chain(_origin(chain[0], graph, inputs), chain) for chain in chains)
    upgrade = upgraded.pins.get(name) if upgraded else None
    return Why(name, locked.pins[name], found, tuple(limits), newest, upgrade, unknown)


def _locked_name(locked: Lock, spelt: str) -> str:
    names = {canonicalize_name(name): name for name in locked.pins}
    wanted = canonicalize_name(spelt)
    if name := names.get(wanted) or names.get(canonicalize_name(CONDA + wanted)):
        return name
    near = difflib.get_close_matches(wanted, names, n=3)
    raise InputError(f"the lock has no {spelt}", fix=f"Did you mean {' or '.join(near)}?" if near else "")


def _origin(top: str, graph: Graph, inputs: Inputs) -> str:
    if lines := graph.asked.get(top):
        return ", ".join(map(inputs.cited, lines))
    return "the stack" if graph.in_stack(top) else "what a wheel needs of the system"


def _limits_in(locked: Lock, inputs: Inputs, name: str) -> Iterator[str]:
    """Those that need no index to see."""
    yield from (f"you ask for {line}" for line in own_limits(inputs, name))
    if (part := name.removeprefix(CONDA)) in (*STACK_PARTS, "nccl", "gcc"):
        with contextlib.suppress(NoStackError):
            yield f"the stack: {explained_offline(locked, inputs, locked.reasons).reasons.get(part, '')}"
    elif name in locked.reasons:
        yield f"envforge adds {locked.reasons[name]}"
    for text in locked.constraints:
        if name_of(text) == name:
            rules = (rule for rule in load_catalog().rules if rule.keep == text)
            symptom = next((f"as otherwise {rule.symptom}" for rule in rules), "to go with this torch")
            yield f"envforge adds {text}, {symptom}"
    if inputs.request.as_of:
        yield f"what is not pinned is taken as of {inputs.request.as_of}"


def _limit_of_the_catalog(name: str, newest: str | None) -> Iterator[str]:
    catalog = load_catalog()
    known = {"torch": catalog.torch[-1].version, "deepspeed": catalog.deepspeed[-1].version}.get(name)
    if known and newest and parts(known) < parts(newest):
        yield f"envforge's catalog ends at {known}: `envforge catalog update` adds later releases"


def _limits_of_others(locked: Lock, others: list[str], name: str, releases: Releases) -> list[str]:
    catalog, stack = load_catalog(), locked.stack

    def limits_of(other: str) -> list[str]:
        version = locked.versions.get(other)
        release = releases.find(other, version) if version else None
        lines = release.requirements() if release else None
        if other == "deepspeed":
            lines = next((list(row.requires) for row in catalog.deepspeed if row.version == version), None)
        if lines is None:
            return [f"{other} {version} may limit it too: the index has no wheel to read that from"]
        own = [line for line in map(Requirement, lines) if canonicalize_name(line.name) == name]
        always = [line for line in own if holds(line.marker, stack.python, stack.machine)]
        # The lock does not say which extra was taken.
        wishes = {str(line.specifier) for line in always or own if line.specifier}
        return [f"{other} {version} needs {name}{wish}{'' if always else ', in an extra'}" for wish in sorted(wishes)]

    with ThreadPoolExecutor(8) as pool:
        return [limit for limits in pool.map(limits_of, others) for limit in limits]
