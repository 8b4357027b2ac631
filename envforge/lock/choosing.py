"""Chooses the stack and the Python packages together, near what was locked before."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import partial

from packaging.requirements import Requirement

from envforge.catalog import Catalog
from envforge.errors import NoStackError
from envforge.inputs import Inputs
from envforge.lock.branches import at_commits
from envforge.lock.failures import BuildFailure
from envforge.lock.model import Lock, PythonPackage
from envforge.lock.notices import notices, preferred_versions
from envforge.lock.pypi import PythonLocker
from envforge.lock.solver import Solver
from envforge.lock.steering import steered
from envforge.lock.wheel_cover import WheelCover
from envforge.request.limits import name_of
from envforge.resolve import Resolution
from envforge.resolve.keeping import differing, resolve_near, with_holds_named
from envforge.support.progress import Progress

Chosen = tuple[Resolution, tuple[PythonPackage, ...]]


def choose_packages(
    inputs: Inputs, previous: Lock | None, released: Collection[str], catalog: Catalog, progress: Progress
) -> Chosen:
    if previous and previous.request.as_of != inputs.request.as_of:
        # Another date asks for other versions of all that is free.
        previous = None
    chooser = _Chooser(inputs, previous, released, catalog, progress)
    resolution, packages = chooser.with_most_wheels()
    return resolution.with_warnings(notices(inputs, resolution, packages, chooser.solver)), packages


class _Chooser:
    def __init__(
        self, inputs: Inputs, previous: Lock | None, released: Collection[str], catalog: Catalog, progress: Progress
    ) -> None:
        self.previous, self.catalog = previous, catalog
        staying = [package for package in (previous.pypi if previous else ()) if package.name not in released]
        # Another tool's lock wins over ours only where it has changed since.
        unchanged = previous.declared.preferred if previous else ()
        self.preferred = [t for t in inputs.declared.preferred if t not in unchanged and name_of(t) not in released]
        self.moving = {*released, *map(name_of, self.preferred)}
        self.locked = {package.name: package.version for package in staying if not package.url}
        inputs = at_commits(inputs, _locked_commits(previous, staying), progress)
        self.solver = Solver(inputs, catalog, progress)
        self.solver.inputs = inputs.with_declared(preferred=tuple(self.preferred))
        built = [package.name for package in staying if package.build]
        self.cover = WheelCover(inputs, self.solver.releases, catalog, built)

    def with_most_wheels(self) -> Chosen:
        """Only the solver can tell that a requirement of a requirement has no wheel. Another Python may have one."""
        try:
            resolution, packages = self._attempt()
        except BuildFailure as error:
            if self.cover.learn([error.release]):
                return self.with_most_wheels()
            if later := error.later_with_wheel:
                self.solver.inputs = self.solver.inputs.limited(f"{later.name}>={later.version}", "its wheel")
                with contextlib.suppress(NoStackError):
                    return self.with_most_wheels()
            raise
        sources = (self.solver.releases.find(p.name, p.version) for p in packages if p.build and not p.url)
        if self.cover.learn(sources) and self._stack(self.solver.inputs).stack.python != resolution.stack.python:
            with contextlib.suppress(NoStackError, BuildFailure):
                return self.with_most_wheels()
        return resolution, packages

    def _attempt(self) -> Chosen:
        resolution = steered(self.solver, self._versions_to_keep, self._stack)
        locker = PythonLocker(resolution, self.solver)
        try:
            packages = locker.lock(self._versions_to_keep(resolution))
        except NoStackError as error:
            error.fix += "".join(_own_limits(resolution, str(error), self.catalog))
            raise
        resolution = self._explained(resolution)
        resolution = resolution.model_copy(update={"reasons": locker.limits.reasons | resolution.reasons})
        return resolution.with_warnings(locker.limits.warnings), packages

    def _versions_to_keep(self, resolution: Resolution) -> Mapping[str, str]:
        return self.locked | preferred_versions(self.preferred, resolution)

    def _stack(self, inputs: Inputs, *, afresh: bool = False) -> Resolution:
        old = self.previous.stack if self.previous and not afresh else None
        near = resolve_near(inputs, old, self.catalog, self.moving)
        limited = self.cover.on_best_python(inputs, near)
        return near if limited is inputs else resolve_near(limited, old, self.catalog, self.moving)

    def _explained(self, resolution: Resolution) -> Resolution:
        """Where the old stack stays, the solver tells whether the packages still hold it there, or only the lock."""
        afresh = partial(self._stack, afresh=True)
        if not self.previous or not differing(resolution, fresh := afresh(self.solver.inputs)):
            return resolution
        with contextlib.suppress(NoStackError, BuildFailure):
            fresh = steered(self.solver, self._versions_to_keep, afresh)
        return with_holds_named(resolution, fresh)


def _own_limits(resolution: Resolution, message: str, catalog: Catalog) -> Iterator[str]:
    """A requirement of a requirement can pin a known-bad release too."""
    for rule in catalog.rules:
        if rule.keep and str(own := Requirement(rule.keep)) in resolution.constraints and own.name in message:
            pins = re.findall(rf"(?<![\w-]){re.escape(own.name)}==(\d+(?:\.\d+)*)", message)
            if not pins or not all(pin in own.specifier for pin in pins):
                yield f"\nenvforge adds {rule.keep}, as otherwise {rule.symptom}. {rule.fix} (--allow {rule.name})"


def _locked_commits(previous: Lock | None, staying: Sequence[PythonPackage]) -> dict[str, str | None]:
    """A branch stays where it was locked, for as long as its line is unchanged."""
    commits = {package.name: package.url for package in staying if not package.sha256}
    return {text: commits.get(name_of(text)) for text in (previous.declared.requirements if previous else ())}
