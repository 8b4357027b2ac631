"""Holds a solution to the limits that package metadata omits, so that what installs also imports."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Set
from dataclasses import dataclass
from typing import Any

from packaging.tags import Tag

from envforge.errors import NoStackError
from envforge.lock.failures import BuildFailure
from envforge.lock.solver import Problem, Solution, Solver, versions_of
from envforge.lock.source_builds import earlier_with_wheel
from envforge.request.limits import limits_of, name_of
from envforge.values.versions import satisfies

NUMPY_2_RELEASED = "2024-06-16"
# Its first release candidate. From then on, a wheel could be compiled for both.
NUMPY_2_ABI = "2024-03-30"


@dataclass(frozen=True)
class _Limit:
    keep: str
    because_of: tuple[str, ...]
    reason: str
    is_certain: bool = True
    """Whether to warn where it cannot be kept."""


class UndeclaredLimits:
    def __init__(self, solver: Solver, usable: Set[Tag]) -> None:
        self._solver, self._usable = solver, usable
        self.reasons: dict[str, str] = {}
        """By the package that was held back."""
        self.warnings: list[str] = []

    def applied(self, problem: Problem, solution: Solution) -> Solution:
        """The user's pins win over any of them, and so do versions that were locked together before."""
        tried: set[_Limit] = set()
        while limit := next((limit for limit in self._broken(problem, solution) if limit not in tried), None):
            tried.add(limit)
            name, versions = name_of(limit.keep), versions_of(solution)
            if any(problem.prefer.get(other) != versions[other] for other in (name, *limit.because_of)):
                narrower = dataclasses.replace(problem, constraints=[*problem.constraints, limit.keep])
                try:
                    problem, solution = narrower, self._solver.solve(narrower)
                except (NoStackError, BuildFailure):
                    continue
                self.reasons[name] = f"{limit.keep}, as {limit.reason}"
        for limit in self._broken(problem, solution):
            if limit.is_certain:
                held = f"{name_of(limit.keep)} {solution[name_of(limit.keep)]['version']}"
                self.warnings.append(
                    f"your versions hold {held}, but {limit.reason}. Require {limit.keep}, or move the other"
                )
        return solution

    def _broken(self, problem: Problem, solution: Solution) -> Iterator[_Limit]:
        versions = versions_of(solution)
        for row in self._solver.catalog.undeclared:
            ((name, allowed),) = limits_of(row.keep).items()
            applies = all(other in versions and satisfies(versions[other], wish) for other, wish in row.when.items())
            if applies and name in versions and not satisfies(versions[name], allowed):
                beside = " and ".join(f"{other} {versions[other]}" for other in row.when)
                yield _Limit(row.keep, (*row.when,), f"beside {beside}, {row.symptom}")
        if satisfies(versions.get("numpy", "0"), ">=2"):
            yield from self._before_numpy_2(problem, solution)
        for name, package in solution.items():
            release = (
                "sdist" in package and not package.get("wheels") and self._solver.releases.find(name, versions[name])
            )
            if release and (earlier := earlier_with_wheel(release, self._solver.releases, self._usable)):
                yield _Limit(f"{name}<={earlier.version}", (), f"{release} has no wheel for the image", False)

    def _before_numpy_2(self, problem: Problem, solution: Solution) -> Iterator[_Limit]:
        """What was compiled against NumPy 1 cannot load beside 2, and Python code of that age often uses lost names."""
        old: dict[str, bool] = {}
        for name, package in solution.items():
            wheel: dict[str, Any] = next(iter(package.get("wheels", ())), {})
            if (uploaded := str(wheel.get("upload-time", "unknown"))) < NUMPY_2_RELEASED:
                old[name] = "-cp3" in wheel.get("url", "") and uploaded < NUMPY_2_ABI
        users = self._solver.dependents(problem, solution).get("numpy", ()) if old else ()
        for name in sorted(old.keys() & users, key=lambda name: not old[name]):
            release = f"{name} {solution[name]['version']}"
            if old[name]:
                yield _Limit("numpy<2", (name,), f"{release} was compiled before NumPy 2, and may not import beside it")
            elif any(other.day and other.day > NUMPY_2_RELEASED for other in self._solver.releases.of(name)):
                yield _Limit("numpy<2", (name,), f"{release} is older than NumPy 2", False)
            else:
                continue
            return
