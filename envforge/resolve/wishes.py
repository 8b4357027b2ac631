"""A request as a set of separate wishes, which can be dropped one at a time."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from envforge.request import Request


class Wish(NamedTuple):
    field: str
    value: str

    @property
    def is_requirement(self) -> bool:
        return self.field in ("requirements", "constrain")

    @property
    def arguments(self) -> list[str]:
        return [f"--{Request.model_fields[self.field].alias}", self.value]

    def __str__(self) -> str:
        return shlex.join(self.arguments)


def wishes_of(request: Request) -> list[Wish]:
    return [
        Wish(field, item)
        for field, value in request
        for item in (value if isinstance(value, tuple) else [value])
        if isinstance(item, str)
    ]


def request_of(wishes: Iterable[Wish]) -> Request:
    fields: dict[str, object] = {}
    lists: dict[str, list[str]] = {}
    for field, value in wishes:
        if Request.model_fields[field].default == ():
            lists.setdefault(field, []).append(value)
        else:
            fields[field] = value
    return Request.model_validate(fields | lists)


def added_and_dropped(before: Sequence[str], after: Sequence[str]) -> list[str]:
    added = [f"adds {item}" for item in after if item not in before]
    return added + [f"drops {item}" for item in before if item not in after]


def as_flags(request: Request) -> str:
    return " ".join(map(str, wishes_of(request)))
