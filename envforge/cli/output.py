"""Results go to stdout. Progress, notes and errors go to stderr."""

from __future__ import annotations

import json
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import click

from envforge.errors import EnvforgeError
from envforge.support.text import printable, redact

_WIDTH_WHEN_PIPED = 160
_KEPT_OF_EACH_END = 1000


@dataclass
class Mode:
    json: bool = False


mode = Mode()


def print_json(document: object) -> None:
    click.echo(json.dumps(document, indent=2))


def say(text: str, colour: str | None = None) -> None:
    """Part of the result for people; with --json it moves aside to stderr."""
    click.secho(_showable(text), fg=colour, err=mode.json)


def note(text: str, colour: str | None = None) -> None:
    click.secho(_showable(text), fg=colour, err=True)


def error(problem: EnvforgeError) -> None:
    lines = redact(f"error: {problem}").split("\n")
    note("\n".join(map(_shortened, lines)), "red")
    if problem.fix:
        note(problem.fix)
    if mode.json:
        print_json({"error": problem.as_json() | {"message": redact(str(problem))}})


def table(headers: Sequence[str], rows: Iterable[Sequence[str | tuple[str, str]]]) -> None:
    """A cell is text, or text and a style. Only the last column wraps."""
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    columns = [*(Column(header, no_wrap=True) for header in headers[:-1]), Column(headers[-1], overflow="fold")]
    grid = Table(*columns, box=None, pad_edge=False, show_header=any(headers))
    for row in rows:
        cells = ((cell, "") if isinstance(cell, str) else cell for cell in row)
        grid.add_row(*(Text(_showable(text), style) for text, style in cells))
    console = Console(stderr=mode.json)
    if not console.is_terminal:
        console.width = _WIDTH_WHEN_PIPED
    with console.capture() as captured:
        console.print(grid)
    click.echo("\n".join(line.rstrip() for line in captured.get().splitlines()), err=mode.json)


def size(count: int) -> str:
    """In decimal units, as Docker has them."""
    return (
        f"{count / 1e9:.1f} GB"
        if count >= 1e9
        else f"{count / 1e6:.0f} MB"
        if count >= 1e6
        else f"{count / 1e3:.0f} kB"
    )


def _showable(text: str) -> str:
    """A terminal that is not UTF-8 lacks most characters."""
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, errors="replace").decode(encoding)


def _shortened(line: str) -> str:
    """An error can quote megabytes of the user's input."""
    kept = _KEPT_OF_EACH_END
    return line if len(line) <= 3 * kept else f"{line[:kept]} [...] {line[-kept:]}"
