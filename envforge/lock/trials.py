"""Would another release of a package fit? The answer is a real lock, which is thrown away."""

from __future__ import annotations

import dataclasses
import textwrap
from dataclasses import dataclass

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from envforge.errors import ExternalError, NoStackError
from envforge.inputs import Inputs
from envforge.lock import Lock, lock
from envforge.request.limits import STACK_PARTS, name_of
from envforge.support.progress import Progress
from envforge.values.versions import satisfies

# A solver's account can run to pages.
_CONFLICT_CHARACTERS = 300


@dataclass(frozen=True)
class Trial:
    lock: Lock | None
    """None where it does not fit."""
    conflict: str = ""
    in_the_way: tuple[str, ...] = ()
    """The user's own limits on that package, which were left out and would have to change."""


def try_upgrade(locked: Lock, inputs: Inputs, name: str, limit: str, progress: Progress) -> Trial:
    """`name` is one of `Lock.pins`. It is an error if the lock cannot be made with any release of it."""
    progress.working(f"try {name}{limit}")
    try:
        new = lock(_without_limits(inputs, name), previous=locked, upgrade=[f"{name}{limit}"])
    except NoStackError as error:
        try:
            lock(inputs, previous=locked, upgrade=[name])
        except NoStackError as anyway:
            raise ExternalError(f"the lock itself cannot be made from here: {_in_short(anyway)}") from anyway
        return Trial(None, _in_short(error))
    version = new.versions.get(name)
    own = own_limits(inputs, name)
    return Trial(new, in_the_way=tuple(line for line, wish in own.items() if version and not satisfies(version, wish)))


def own_limits(inputs: Inputs, name: str) -> dict[str, str]:
    """Each version wish, by the words in which the user would know it."""
    limits = {}
    for text in (*inputs.requirements, *inputs.constraints):
        if name_of(text) == name and (wish := str(Requirement(text).specifier)):
            limits[inputs.cited(text)] = wish
    if name in STACK_PARTS and (wish := getattr(inputs.request, name)):
        limits[f"--{name} {wish}"] = wish
    return limits


def _in_short(error: NoStackError) -> str:
    return textwrap.shorten(str(error), _CONFLICT_CHARACTERS, placeholder=" ...")


def _without_limits(inputs: Inputs, name: str) -> Inputs:
    def freed(texts: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(_bare(text) if name_of(text) == name else text for text in texts)

    request, declared = inputs.request, inputs.declared
    changes = {"requirements": freed(request.requirements), "constrain": freed(request.constrain)}
    request = request.replace(**changes, **({name: None} if name in STACK_PARTS else {}))
    inputs = inputs.with_declared(requirements=freed(declared.requirements), constraints=freed(declared.constraints))
    return dataclasses.replace(inputs, request=request)


def _bare(text: str) -> str:
    requirement = Requirement(text)
    requirement.specifier = SpecifierSet()
    return str(requirement)
