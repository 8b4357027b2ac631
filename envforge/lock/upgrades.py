"""What --upgrade-package asks for: a name, with or without a limit on its version."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Collection, Set
from dataclasses import dataclass, field

from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.utils import canonicalize_name

from envforge.errors import InputError
from envforge.lock.model import CONDA, Lock
from envforge.support.text import redact

FLAG = "--upgrade-package"


@dataclass(frozen=True)
class Upgrades:
    """The limits hold for this one lock, as in uv: no request keeps them."""

    names: set[str] = field(default_factory=set)
    pypi_limits: list[str] = field(default_factory=list)
    conda_limits: list[str] = field(default_factory=list)
    flags: dict[str, str] = field(default_factory=dict)
    """As they were typed, by the names of `Lock.pins`."""

    def not_among(self, names: Set[str]) -> set[str]:
        return self.names - names - {"cuda"}


def refuse_unknown(names: Set[str], fix: str = "") -> None:
    if names:
        raise InputError(f"cannot upgrade {', '.join(sorted(names))}: not in the lock", fix=fix)


def read_upgrades(texts: Collection[str], previous: Lock | None) -> Upgrades:
    upgrades = Upgrades()
    conda = {canonicalize_name(package.name): package.name for package in (previous.conda if previous else ())}
    for text in texts:
        spelt, limit = _parts(text.removeprefix(CONDA))
        name = canonicalize_name(spelt)
        is_conda = text.startswith(CONDA) or (name in conda and previous and name not in previous.versions)
        upgrades.names.add(name)
        upgrades.flags[CONDA + conda.get(name, spelt) if is_conda else name] = f"{FLAG} {text}"
        if not limit:
            continue
        if previous and any(archive.name == name for archive in previous.archive):
            raise InputError(f"{FLAG} {text}: envforge knows one release of it", fix=f"Pass {FLAG} {name}.")
        if name == "python":
            # It also decides which wheels fit. As with --python, 3.11 is the series and not 3.11.0.
            upgrades.pypi_limits.append(name + re.sub(r"^==\d+\.\d+$", r"\g<0>.*", limit))
        elif is_conda:
            upgrades.conda_limits.append(f"{conda.get(name, spelt)} {limit}")
        else:
            upgrades.pypi_limits.append(name + limit)
    return upgrades


def _parts(text: str) -> tuple[str, str]:
    if match := re.fullmatch(r"\s*(\w[\w.-]*(?<![.-]))(\[[\w., -]*\])?(.*)", text, re.ASCII):
        name, extras, limit = match.groups()
        if extras:
            raise InputError(f"{FLAG} cannot add the extras {extras}", fix=f"Add them with --with '{name}{extras}'.")
        with contextlib.suppress(InvalidSpecifier):
            return name, str(SpecifierSet(limit))
    raise InputError(redact(f"{FLAG}: {text!r} is not a name, or a name with a version such as peft==0.20.0"))
