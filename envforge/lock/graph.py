"""Which package brought which, from what a lock records."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from envforge.catalog.features import features_named, load_features
from envforge.lock.model import CONDA, Lock
from envforge.request.limits import name_of


class Graph:
    """Names are those of `Lock.pins`."""

    def __init__(self, lock: Lock) -> None:
        self._lock = lock
        self.needed_by: dict[str, list[str]] = defaultdict(list)
        for prefix, packages in (("", lock.pypi), (CONDA, lock.conda)):
            for package in packages:
                for needed in package.needs:
                    self.needed_by[prefix + needed].append(prefix + package.name)
        self.asked: dict[str, list[str]] = defaultdict(list)
        """The user's own lines, by the package that they name."""
        for text in dict.fromkeys((*lock.request.requirements, *lock.declared.requirements)):
            self.asked[name_of(text)].append(text)
        for text in (*lock.request.conda, *lock.declared.conda, *lock.declared.conda_export):
            name = _conda_name(text)
            self.asked[name if name in lock.versions else CONDA + name].append(text)
        for feature in (own for own in load_features().values() if own.name in lock.request.feature):
            for part in (feature, *features_named(feature.needs)):
                names = [CONDA + _conda_name(spec) for spec in part.conda]
                for name in (*names, *([part.archive.name] if part.archive else [])):
                    self.asked[name].append(f"--feature {feature.name}")
        self._constrained: dict[str, list[str]] = defaultdict(list)
        for text in (*lock.request.constrain, *lock.declared.constraints):
            self._constrained[name_of(text)].append(f"the constraint {text}")
        self._in_stack = {package.name for package in lock.pypi if package.group == "stack"}
        self._in_stack |= {CONDA + package.name for package in lock.conda if package.group == "stack"}

    def lines_about(self, name: str) -> list[str]:
        """The user's requirements and constraints."""
        return [*self.asked.get(name, ()), *self._constrained.get(name, ())]

    def is_recorded(self, name: str) -> bool:
        """A lock of an earlier release does not say what each package needs."""
        return any(package.needs for package in (self._lock.conda if name.startswith(CONDA) else self._lock.pypi))

    def in_stack(self, name: str) -> bool:
        """Whether it would be there with no requirement at all."""
        return name in self._in_stack

    def chains(self, name: str) -> Iterator[tuple[str, ...]]:
        """The shortest way to it from each package that was asked for, or that nothing needs. Shortest first."""
        waiting: list[tuple[str, ...]] = [(name,)]
        seen = {name}
        for chain in waiting:
            top = chain[0]
            if top in self.asked or top in ("torch", "deepspeed") or not self.needed_by[top]:
                yield chain
            above = [other for other in self.needed_by[top] if other not in seen]
            seen.update(above)
            waiting += [(other, *chain) for other in above]


def _conda_name(spec: str) -> str:
    return re.split(r"[^\w.-]", spec.rpartition("::")[2])[0]
