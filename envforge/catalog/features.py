"""The optional parts of an environment."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cache
from typing import Annotated

import tomli
from pydantic import StringConstraints

from envforge.catalog.loader import SHIPPED
from envforge.catalog.rows import Dotted
from envforge.errors import InputError
from envforge.support.files import read_text
from envforge.values.fields import PackageName, Sha256
from envforge.values.model import Value


class Archive(Value):
    """A file that no index serves."""

    name: PackageName
    version: Dotted
    url: Annotated[str, StringConstraints(pattern=r"^https?://[A-Za-z0-9_.:/%+~-]+$")]
    """With no login and no query, which could hold a secret."""
    sha256: Sha256
    glibc: Dotted
    """The oldest that it loads with."""


class Feature(Value):
    """`features.toml` explains the fields."""

    name: str
    summary: str
    needs: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()
    pypi: tuple[str, ...] = ()
    programs: tuple[str, ...] = ()
    in_dockerfile: str = ""
    archive: Archive | None = None
    installer: str = ""
    capabilities: tuple[str, ...] = ()
    cause: str
    check: str


@cache
def load_features() -> Mapping[str, Feature]:
    return {row["name"]: Feature(**row) for row in tomli.loads(read_text(SHIPPED / "features.toml"))["feature"]}


def features_named(names: Iterable[str]) -> list[Feature]:
    """With those that they need."""
    known, wanted = load_features(), set(names)
    if unknown := sorted(wanted - known.keys()):
        raise InputError(f"--feature: there is no {unknown[0]!r}", fix=f"The features are {', '.join(known)}.")
    wanted |= {needed for name in wanted for needed in known[name].needs}
    return [feature for name, feature in known.items() if name in wanted]
