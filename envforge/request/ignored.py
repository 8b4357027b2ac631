"""Vulnerabilities that the user has accepted, in the config file's `[[audit.ignore]]`."""

from __future__ import annotations

from typing import Annotated

from pydantic import StringConstraints

from envforge.values.fields import Day, Line
from envforge.values.model import Value


class Ignored(Value):
    """A finding that does not fail `envforge audit`."""

    id: Line
    """As `audit` shows it, or another id of the same vulnerability."""
    reason: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    """Why it is accepted."""
    package: Line | None = None
    """The only package in which it is."""
    until: Day | None = None
    """The last day on which it is."""


class AuditSettings(Value):
    ignore: tuple[Ignored, ...] = ()
