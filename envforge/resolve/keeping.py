"""The stack that an earlier lock holds, and saying so where a new lock would choose another."""

from __future__ import annotations

from collections.abc import Collection

from envforge.catalog import Catalog
from envforge.inputs import Inputs
from envforge.request.limits import STACK_PARTS
from envforge.resolve.answer import answer
from envforge.resolve.from_inputs import preferred_search, resolve_inputs
from envforge.resolve.search import Candidate
from envforge.resolve.stack import Resolution, Stack

KEPT = "kept as it was locked"


def resolve_near(inputs: Inputs, old: Stack | None, catalog: Catalog, moving: Collection[str] = ()) -> Resolution:
    """The stack that keeps the most of the old one. Among equals, the resolver's own preference."""
    fresh = resolve_inputs(inputs, catalog)
    if not old:
        return fresh
    # Upgrading Python takes its next patch, not another minor.
    moving, search = {*moving} - {"python"}, preferred_search(inputs, catalog)

    def kept(found: Candidate) -> tuple[bool, ...]:
        same = {part: part not in moving and now == getattr(old, part) for part, now in found.versions.items()}
        # The CUDA variant belongs to its torch release.
        return same["torch"], same["torch"] and same["cuda"], same["deepspeed"], same["python"], same["ninja"]

    unmoved = next((found for found in search.candidates() if all(kept(found))), None)
    return answer(search, unmoved or max(search.candidates(), key=kept)).with_warnings(inputs.warnings)


def differing(one: Resolution, other: Resolution) -> list[str]:
    return [part for part in STACK_PARTS if getattr(one.stack, part) != getattr(other.stack, part)]


def with_holds_named(kept: Resolution, fresh: Resolution) -> Resolution:
    """`fresh` is what would be chosen with no lock."""
    held, reasons = differing(kept, fresh), dict(kept.reasons)
    for part in STACK_PARTS:
        if part not in held and ("torch" not in held or part == "python"):
            reasons[part] = fresh.reasons[part]
        elif part in held and not (part == "cuda" and "torch" in held):
            reasons[part] = _held(part, fresh)
    return kept.model_copy(update={"reasons": reasons})


def as_of_today(locked: Resolution, fresh: Resolution) -> Resolution:
    """A lock's reasons are those of its day. `fresh` knows today's catalog, but not what packages require."""
    named, reasons = with_holds_named(locked, fresh).reasons, dict(locked.reasons)
    for part in differing(locked, fresh):
        clauses = {*reasons.get(part, "").split("; ")} - {*fresh.reasons[part].split("; ")}
        if not any(" needs " in clause or clause.startswith(KEPT) for clause in clauses):
            reasons[part] = named.get(part, "")
    return locked.model_copy(update={"reasons": reasons})


def _held(part: str, fresh: Resolution) -> str:
    flag = {"python": "--upgrade", "cuda": "--upgrade-package torch"}.get(part, f"--upgrade-package {part}")
    return f"{KEPT}, where a new lock would take {getattr(fresh.stack, part)}: `envforge lock {flag}` moves it"
