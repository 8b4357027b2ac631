"""Turns what was seen in a log into findings: one a cause, each with its evidence and its fix."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache

from envforge.catalog import Catalog, load_catalog
from envforge.diagnose.blocks import Block
from envforge.diagnose.causes import Cause, Sign, Weight, load_causes, load_wordings
from envforge.diagnose.facts import Facts, fact_wordings, facts_of
from envforge.diagnose.imports import import_advice, importer_of
from envforge.diagnose.inventory import Mismatch, mismatches
from envforge.diagnose.machines import Machines
from envforge.diagnose.origin import Origin, origin_of
from envforge.diagnose.rank import Clue, Outcome, ranked_clues
from envforge.diagnose.scan import Scanner, Sighting
from envforge.diagnose.suggest import EXAMPLE_GPU, build_command
from envforge.values.model import Value

_QUOTES = 4


class Finding(Value):
    cause: str
    summary: str
    environmental: bool
    evidence: str
    """Lines of the log, safe to print."""
    fix: str
    """Whole advice: it includes `command` and `check`."""
    line: int
    ranks: tuple[int, ...]
    command: str | None
    check: str | None
    """The step that confirms this cause, when the same message has others."""
    exclude: str | None = None
    """The node to keep the job away from, by its name or else its address."""


class Diagnosis(Value):
    findings: tuple[Finding, ...]
    """Best first."""
    failed: bool
    first_error: str | None
    """Where to start reading when the job failed in an unknown way. Findings are then only warnings and versions."""
    versions: dict[str, str]
    gpus: tuple[str, ...]
    origin: Origin | None
    """Of the first error."""
    certain: bool
    """Whether the first finding's message has that one cause."""


@dataclass
class _Suspect:
    cause: Cause
    fix: str
    sightings: list[Sighting] = field(default_factory=list)
    requires: tuple[str, ...] = ()
    ambiguous: bool = False
    exclude: str | None = None
    blames: str | None = None


def diagnose(blocks: Iterable[Block], ignored: Collection[Weight] = ()) -> Diagnosis:
    catalog, machines = load_catalog(), Machines()
    seen, length = _scanner().scan(machines.reading(blocks))
    outcome, facts = Outcome(seen, length), facts_of(seen, catalog)
    clues = [_by_importer(clue) for clue in ranked_clues(seen, outcome, ignored)]
    suspects = _suspects(clues, machines, catalog)
    if not outcome.healthy:
        suspects = _with_mismatches(suspects, mismatches(facts, catalog))
    explaining = [clue.sighting for clue in clues if clue.sign.weight != "warning"]
    errors = [*explaining[:1], *([outcome.first_error] if outcome.failed and outcome.first_error else [])]
    return Diagnosis(
        findings=tuple(_finding(suspect, facts, catalog) for suspect in suspects),
        failed=outcome.failed,
        first_error=errors[0].quote if errors and not explaining else None,
        versions={name: version for name, version in sorted(facts.versions.items()) if version},
        gpus=tuple(gpu.family for gpu in facts.gpus),
        origin=origin_of(min(errors, key=lambda error: error.line), machines) if errors else None,
        certain=bool(clues)
        and clues[0].sign.weight in ("error", "vague", "family", "opening")
        and not suspects[0].ambiguous,
    )


@cache
def _scanner() -> Scanner:
    signs = [sign for cause in load_causes().values() for sign in cause.signs]
    return Scanner([*signs, *load_wordings("outcome.toml").values(), *(wording for _, wording in fact_wordings())])


def _by_importer(clue: Clue) -> Clue:
    importers = clue.cause.importers
    if importers and clue.sign.weight == "error" and importer_of(clue.sighting) not in ("", *importers):
        return clue._replace(cause=load_causes()["package-version-mismatch"])
    return clue


def _suspects(clues: list[Clue], machines: Machines, catalog: Catalog) -> list[_Suspect]:
    suspects: dict[str, _Suspect] = {}
    for cause, sign, sighting in clues:
        # Only a cause's best message raises doubt: one that names it outright settles the matter.
        rivals = [] if cause.name in suspects else [load_causes()[name] for name in sign.also]
        versions = import_advice(sighting, catalog) if cause.advises_versions else ""
        fix = f"{versions} {sign.fix or cause.fix}".lstrip()
        suspect = suspects.setdefault(cause.name, _Suspect(cause, fix, requires=sign.requires, ambiguous=bool(rivals)))
        suspect.sightings.append(sighting)
        if not suspect.exclude:
            suspect.exclude, suspect.blames = _blamed(sign, sighting.quote, machines), sign.blames
        for rival in rivals:
            suspects.setdefault(rival.name, _Suspect(rival, rival.fix, [sighting], sign.requires, ambiguous=True))
    return list(suspects.values())


def _blamed(sign: Sign, line: str, machines: Machines) -> str | None:
    if sign.blames == "peer":
        return machines.peer_in(line)
    return machines.place(line)[1] if sign.blames else None


def _with_mismatches(suspects: list[_Suspect], found: Iterable[Mismatch]) -> list[_Suspect]:
    """Versions settle which of a message's causes it was. Those that explain no message come last."""
    by_name = {suspect.cause.name: suspect for suspect in suspects}
    for name, fix, sightings, requires in found:
        suspect = by_name.get(name)
        if suspect is None:
            by_name[name] = _Suspect(load_causes()[name], fix, sightings, requires)
            suspects = [*suspects, by_name[name]]
            continue
        if suspect.ambiguous and suspect.sightings[0] in suspects[0].sightings:
            suspects = [suspect, *(other for other in suspects if other is not suspect)]
        suspect.fix = f"{fix} {suspect.fix}"
        suspect.sightings += sightings
        suspect.requires = suspect.requires or requires
    return suspects


def _finding(suspect: _Suspect, facts: Facts, catalog: Catalog) -> Finding:
    cause = suspect.cause
    check = cause.check if suspect.ambiguous else None
    verdict = "If it is this one, a new image will not help." if check else "A new image will not help."
    advice = [suspect.fix if cause.environmental else f"{verdict} {suspect.fix}"]
    if check:
        advice.insert(0, f"This message has several causes. To confirm this one: {check}")
    if suspect.exclude:
        advice.append(_how_to_exclude(suspect.exclude, suspect.blames))
    command = build_command(facts, suspect.requires, catalog) if cause.pinning else None
    if command:
        guess = "" if facts.gpus else f" (the log names no GPU that the catalog has: put yours for {EXAMPLE_GPU})"
        advice += [f"Or build an image without this fault{guess}:", f"  {command}"]
    ranks = sorted({rank for sighting in suspect.sightings for rank in sighting.ranks})
    quotes = list(dict.fromkeys(sighting.quote for sighting in suspect.sightings))[:_QUOTES]
    return Finding(
        cause=cause.name,
        summary=cause.summary,
        environmental=cause.environmental,
        evidence="\n".join([*quotes, *([f"(on ranks {_runs(ranks)})"] if len(ranks) > 1 else [])]),
        fix="\n".join(advice),
        line=suspect.sightings[0].line,
        ranks=tuple(ranks),
        command=command,
        check=check,
        exclude=suspect.exclude,
    )


def _how_to_exclude(node: str, blames: str | None) -> str:
    opening = f"Read the log of {node} first. If it has no error of its own, leave" if blames == "peer" else "Leave"
    if not any(character.isalpha() for character in node):
        return f"{opening} out the node at {node}."
    return (
        f"{opening} out {node}: `sbatch --exclude={node}`, or take it off the hostfile. "
        "If that is the name of a pod or a container, leave out the node that runs it."
    )


def _runs(numbers: list[int]) -> str:
    """0, 1, 2, 3, 7 as "0-3, 7"."""
    present = set(numbers)
    starts = [number for number in numbers if number - 1 not in present]
    ends = [number for number in numbers if number + 1 not in present]
    return ", ".join(f"{start}-{end}" if end > start else str(start) for start, end in zip(starts, ends, strict=True))
