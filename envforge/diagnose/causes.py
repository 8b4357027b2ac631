"""The shape of a cause and of the messages that show it. The causes themselves are in `data/causes/`."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cache
from pathlib import Path
from types import MappingProxyType
from typing import Literal

import tomli
from pydantic import Field

from envforge.support.files import read_text
from envforge.values.model import Value

DATA = Path(__file__).with_name("data")

Weight = Literal["error", "vague", "family", "opening", "generic", "warning", "aftermath", "secondhand", "notice"]
"""Strongest first.

error       names the cause
vague       points to the cause, but can also follow from an error
family      names a kind of error that programs also catch, and counts only when it is not reported as caught
opening     can follow any failure, and counts only when it is the first sign of trouble
generic     says only which library failed, and counts only when nothing failed before it
warning     is printed by jobs that go on to work, too
aftermath   follows most failures, and counts only when nothing failed before it
secondhand  says only that another process ended, and counts only when nothing failed before it
notice      is harmless in most logs, and counts only when the log ends on it
"""


class Wording(Value):
    """Phrases to look for. `phrases.py` has their syntax."""

    says: tuple[str, ...]
    near: tuple[str, ...] = ()
    """One of these must be in the surrounding few thousand characters."""
    unless: tuple[str, ...] = ()
    """None of these may be on the same line."""
    unless_near: tuple[str, ...] = ()
    """None of these may be in the surrounding few thousand characters."""


class Sign(Wording):
    weight: Weight = "error"
    also: tuple[str, ...] = ()
    """Less likely causes of the same message."""
    fix: str = ""
    """Replaces the cause's fix, where the message says more."""
    requires: tuple[str, ...] = ()
    """Requirements that the suggested image needs, whichever of the message's causes it is for."""
    at_start: bool = False
    """True when it cannot be the cause in a job that got as far as a training step."""
    blames: Literal["node", "peer"] | None = None
    """Which machine to keep the job away from: the one that wrote the line, or the one that the line names."""


class Cause(Value):
    name: str
    summary: str
    fix: str
    environmental: bool = True
    """False when the fault is in the job's own code, data or settings."""
    pinning: bool = False
    """Whether an image that envforge builds is free of it."""
    importers: tuple[str, ...] = ()
    """If set, an error that another installed package raised is that package's mismatch, and not this cause."""
    advises_versions: bool = True
    """False where a failed import says nothing of the installed versions."""
    check: str = ""
    """The step that tells it from other causes of the same message."""
    source: str = ""
    """Whose code or manual has the messages."""
    sample: str = ""
    signs: tuple[Sign, ...] = Field(default=(), alias="sign")


@cache
def load_causes() -> Mapping[str, Cause]:
    causes = {
        name: Cause.model_validate({"name": name, **entry})
        for path in sorted((DATA / "causes").glob("*.toml"))
        for name, entry in tomli.loads(read_text(path)).items()
    }
    return MappingProxyType(causes)


@cache
def load_wordings(file_name: str) -> Mapping[str, Wording]:
    table = tomli.loads(read_text(DATA / file_name))
    return MappingProxyType({name: Wording.model_validate(entry) for name, entry in table.items()})
