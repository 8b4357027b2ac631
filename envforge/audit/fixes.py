"""Whether the release that fixes a vulnerability goes with the rest of a lock."""

from __future__ import annotations

import shlex
from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

from packaging.version import InvalidVersion, Version

from envforge.errors import EnvforgeError
from envforge.inputs import Inputs
from envforge.lock import Lock
from envforge.lock.model import CONDA
from envforge.lock.trials import try_upgrade
from envforge.resolve.keeping import differing
from envforge.support.progress import Progress


@dataclass(frozen=True)
class Fit:
    status: Literal["fits", "moves the stack", "does not fit", "not checked"]
    detail: str


def fits_of(name: str, fixes: Collection[str], locked: Lock, inputs: Inputs, progress: Progress) -> dict[str, Fit]:
    """By release. A later one that fits stands for the earlier ones, as it has their fixes too."""
    try:
        newest_first = sorted(fixes, key=Version, reverse=True)
    except InvalidVersion as error:
        return dict.fromkeys(fixes, Fit("not checked", str(error)))
    found: dict[str, Fit] = {}
    for release in newest_first:
        later = next((fit for fit in found.values() if fit.status in ("fits", "not checked")), None)
        found[release] = later or _tried(name, release, locked, inputs, progress)
    return found


def _tried(name: str, release: str, locked: Lock, inputs: Inputs, progress: Progress) -> Fit:
    # conda-forge does not build every release.
    limit = f"{'>=' if name.startswith(CONDA) else '=='}{release}"
    try:
        trial = try_upgrade(locked, inputs, name, limit, progress)
    except EnvforgeError as error:
        return Fit("not checked", " ".join(str(error).split()))
    if not trial.lock:
        return Fit("does not fit", trial.conflict)
    if name == f"{CONDA}python" and Version(got := trial.lock.pins[name].split()[0]) < Version(release):
        # A lock makes do with the patches that conda-forge has.
        return Fit("does not fit", f"conda-forge has only {got}")
    old, new = locked.stack, trial.lock.stack
    steps = f"envforge lock --upgrade-package {shlex.quote(name + limit)}"
    if trial.in_the_way:
        steps = f"change {', '.join(trial.in_the_way)}, then {steps}"
    moved = [*differing(locked, trial.lock), *(["min_driver"] if old.min_driver != new.min_driver else [])]
    if not moved:
        return Fit("fits", steps)
    moves = (f"{part.replace('min_', 'the oldest ')} {getattr(old, part)} to {getattr(new, part)}" for part in moved)
    return Fit("moves the stack", f"{', '.join(moves)}: {steps}")
