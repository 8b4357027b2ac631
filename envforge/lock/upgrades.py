"""What --upgrade-package asks for: a name, with or without a limit on its version."""

from __future__ import annotations

import re
from collections.abc import Collection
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


def read_upgrades(texts: Collection[str], previous: Lock | None) -> Upgrades:
    upgrades = Upgrades()
    conda = {canonicalize_name(package.name): package.name for package in (previous.conda if previous else ())}
    for text in texts:
        name, limit = _parts(text.removeprefix(CONDA))
        upgrades.names.add(name)
        if not limit:
            continue
        if previous and any(archive.name == name for archive in previous.archive):
            raise InputError(f"{FLAG} {text}: envforge knows one release of it", fix=f"Pass {FLAG} {name}.")
        is_conda = name in conda and previous and (text.startswith(CONDA) or name not in previous.versions)
        # Python's version also decides which wheels fit.
        if is_conda and name != "python":
            upgrades.conda_limits.append(f"{conda[canonicalize_name(name)]} {limit}")
        else:
            upgrades.pypi_limits.append(f"{name}{limit}")
    if previous and (unknown := upgrades.names - previous.names):
        raise InputError(f"cannot upgrade {', '.join(sorted(unknown))}: not in the lock")
    return upgrades


def _parts(text: str) -> tuple[str, str]:
    try:
        if match := re.fullmatch(r"\s*([\w.-]+)(?:\[[\w., -]*\])?(.*)", text, re.ASCII):
            return canonicalize_name(match[1]), str(SpecifierSet(match[2]))
    except InvalidSpecifier:
        pass
    raise InputError(redact(f"{FLAG}: {text!r} is not a name, or a name with a version such as peft==0.20.0"))
