"""An image's layers, from an engine's history of it or from a registry."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass

from envforge.engine.base import Details
from envforge.engine.buildlog import short_command


@dataclass(frozen=True)
class Layer:
    id: str
    """The digest of its files, which is the same however they are compressed."""
    title: str
    size: int | None


def named_layers(ids: Sequence[str], made_by: Sequence[str], sizes: Sequence[int]) -> tuple[Layer, ...]:
    """All three run from the bottom up. A history that does not match the layers says nothing of them."""
    titles = map(_title, made_by) if len(made_by) == len(ids) else (f"layer {n + 1}" for n in range(len(ids)))
    known: Sequence[int | None] = sizes if len(sizes) == len(ids) else [None] * len(ids)
    return tuple(map(Layer, ids, titles, known))


def local_layers(details: Details, history: Sequence[tuple[int, str]]) -> tuple[Layer, ...]:
    """With their sizes unpacked. An engine's history does not say which steps made one."""
    steps = [(size, text) for size, text in history if size or re.match("RUN|COPY|ADD|WORKDIR", text)]
    return named_layers(details["RootFS"]["Layers"], [text for _, text in steps], [size for size, _ in steps])


def _title(instruction: str) -> str:
    command = re.sub(r"^(RUN )?(\|\d+ .*?)?/bin/sh -c | # buildkit$", "", instruction)
    if built := re.search(r"--find-links /tmp/built/(\S+)", command):
        return built[1]
    return short_command(command)[:60] or "the base"
