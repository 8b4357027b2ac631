"""A comparison, for a terminal and for a pull request."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from envforge.cli import output
from envforge.cli.options import option
from envforge.contents.comparison import Comparison, GpuEvidence
from envforge.contents.layers import Pull
from envforge.contents.packages import Change
from envforge.probe.protocol.words import some

verbose_option = option("--verbose", is_flag=True, help="List every package that changed.")
markdown_option = option("--markdown", is_flag=True, help="Print the changes as Markdown, for a pull request.")

_ROWS_OF_A_CAUSE = 5
_COUNTED = {"downgrade": "downgraded", "upgrade": "upgraded", "other files": "with other files"}
_STYLES = {"downgrade": "bold red"}
_SIZES = {"compressed": "{}", "unpacked": "{} unpacked", "estimated": "about {} by the packages' sizes"}


def show_comparison(comparison: Comparison, *, verbose: bool) -> None:
    if comparison.stack:
        output.table(["stack", "was", "now", "", "why"], ([*_cells(one), one.because] for one in comparison.stack))
    elif comparison.driver and not comparison.same:
        output.say("The stack is the same.")
    if comparison.packages:
        output.say("")
        output.table(["package", "was", "now", "", "because of"], _grouped(comparison, verbose))
    if not comparison.same:
        output.say("")
    for line, is_warning in _consequences(comparison):
        output.say(line, "yellow" if is_warning else None)


def as_markdown(comparison: Comparison) -> str:
    def table(first: str, last: str, changes: Sequence[Change]) -> str:
        rows = [
            f"| {_code(one.name)} | {_code(one.old)} | {_code(one.new)} | "
            f"{f'**{one.kind}**' if one.kind in _STYLES else one.kind} | {_text(one.because)} |"
            for one in changes
        ]
        return "\n".join([f"| {first} | Was | Now | | {last} |", "|---|---|---|---|---|", *rows])

    parts = [table("Stack", "Why", comparison.stack)] if comparison.stack else []
    lines = (f"- **{_text(line)}**" if warns else f"- {_text(line)}" for line, warns in _consequences(comparison))
    parts.append("\n".join(lines))
    if changes := comparison.packages:
        opening = "<details open>" if len(changes) <= 2 * _ROWS_OF_A_CAUSE else "<details>"
        summary = f"{opening}<summary>Packages: {_counted(changes)}</summary>"
        parts += [summary, table("Package", "Because of", changes), "</details>"]
    return "\n\n".join(parts) + "\n"


def as_json(comparison: Comparison) -> dict[str, Any]:
    document = dataclasses.asdict(comparison)
    for layer in document["pull"]["layers"] if comparison.pull else ():
        if not layer["id"].startswith("sha256:"):
            layer["id"] = None
    return document


def _cells(change: Change) -> list[str | tuple[str, str]]:
    def short(version: str | None) -> str:
        return version if version and len(version) <= 40 else f"{version[:37]}..." if version else "-"

    return [change.name, short(change.old), short(change.new), (change.kind, _STYLES.get(change.kind, ""))]


def _grouped(comparison: Comparison, verbose: bool) -> Iterator[list[str | tuple[str, str]]]:
    shown_above = {(change.name, change.old, change.new) for change in comparison.stack}
    changes = (one for one in comparison.packages if (one.name, one.old, one.new) not in shown_above)
    for because, group in itertools.groupby(changes, lambda change: change.because):
        own = list(group)
        count = len(own) if verbose or len(own) <= _ROWS_OF_A_CAUSE + 1 else _ROWS_OF_A_CAUSE
        yield from ([*_cells(change), because] for change in own[:count])
        if rest := own[count:]:
            yield [(f"and {len(rest)} more", "dim"), "", "", "", (f"{_counted(rest)}: see --verbose", "dim")]


def _counted(changes: Sequence[Change]) -> str:
    counts = Counter(change.kind for change in changes)
    return ", ".join(f"{count} {_COUNTED.get(kind, kind)}" for kind, count in counts.items())


def _consequences(comparison: Comparison) -> Iterator[tuple[str, bool]]:
    """Each with whether it is a warning."""
    if comparison.same:
        yield "No differences.", False
    if comparison.request:
        yield f"The request {some(comparison.request, 6)}.", False
    if (driver := comparison.driver) and driver.old != driver.new:
        yield f"The oldest driver {'rises' if driver.rose else 'falls'} from {driver.old} to {driver.new}.", driver.rose
    elif driver and not comparison.same:
        yield f"The oldest driver stays {driver.new}.", False
    if comparison.pull and not comparison.same:
        yield _pull(comparison.pull), False
    yield _evidence(comparison.evidence), bool(comparison.evidence.must_be_earned)
    yield from ((f"Not compared: {what}.", True) for what in comparison.not_compared)


def _pull(pull: Pull) -> str:
    if not pull.layers:
        return f"To pull again: no layer{' of packages' if pull.sizes == 'estimated' else ''}."
    largest = sorted(pull.layers, key=lambda layer: -(layer.size or 0))
    named = [f"{layer.title} ({output.size(layer.size)})" if layer.size else layer.title for layer in largest]
    unknown = sum(layer.size is None for layer in pull.layers)
    total = _SIZES[pull.sizes].format(output.size(pull.bytes)) + (f", and {unknown} of unknown size" if unknown else "")
    text = f"To pull again: {len(pull.layers)} of {pull.of} layers, {total if pull.bytes else 'of unknown size'}: "
    text += "; ".join([*named[:4], *([f"and {len(named) - 4} more"] if named[4:] else [])]) + "."
    if output.size(pull.bytes_on_classic_store) != output.size(pull.bytes):
        text += f" Docker's classic store also pulls those above them: {output.size(pull.bytes_on_classic_store)}."
    return text


def _evidence(evidence: GpuEvidence) -> str:
    if evidence.must_be_earned is None:
        return "GPU evidence carries over only to a build that has the same digest."
    if evidence.must_be_earned:
        lost = [family for family in evidence.old if family not in evidence.new]
        return f"GPU evidence must be earned again{f' on {some(lost)}' if lost else ''}: a report is about one digest."
    if evidence.new:
        return f"The new image has GPU evidence from {', '.join(evidence.new)}. `envforge verify` checks who signed it."
    return "It is the same image, so any GPU evidence still holds."


def _code(text: str | None) -> str:
    return "`{}`".format(re.sub(r"[`|\s]", " ", text)) if text else ""


def _text(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<|&~$]", r"\\\g<0>", " ".join(text.split()))
