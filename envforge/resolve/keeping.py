"""The stack that an earlier lock holds, and saying so where a new lock would choose another."""

from __future__ import annotations

from collections.abc import Collection, Mapping

from envforge.catalog import Catalog
from envforge.inputs import Inputs
from envforge.request.limits import STACK_PARTS, name_of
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


def with_holds_named(kept: Resolution, fresh: Resolution, *, unsure: bool = False) -> Resolution:
    """`fresh` is what would be chosen with no lock. It is `unsure` where no solver has asked the packages."""
    held, reasons = differing(kept, fresh), dict(kept.reasons)
    # They can hold each other, so one command releases them all.
    names = dict.fromkeys("torch" if part == "cuda" else part for part in held)
    flags = "--upgrade" if "python" in held else " ".join(f"--upgrade-package {name}" for name in names)
    for part in STACK_PARTS:
        if part == "cuda" and "torch" in held:
            continue
        if part in held:
            newer = f"{getattr(fresh.stack, part)}{' if your packages allow' if unsure else ''}"
            reasons[part] = f"{KEPT}, where a new lock would take {newer}: `envforge lock {flags}` moves it"
        elif "torch" not in held:
            reasons[part] = fresh.reasons[part]
    return kept.model_copy(update={"reasons": reasons})


def explained_offline(
    kept: Resolution, inputs: Inputs, earlier: Mapping[str, str], catalog: Catalog | None = None
) -> Resolution:
    """Of the `earlier` reasons, those stay that only a solver could have found out."""
    fresh = resolve_inputs(inputs, catalog)
    named, reasons = with_holds_named(kept, fresh, unsure=has_packages(inputs)).reasons, dict(kept.reasons)
    for part in differing(kept, fresh):
        reason = earlier.get(part, "")
        from_solver = reason.startswith(KEPT) or _demands(reason) - _demands(fresh.reasons[part])
        reasons[part] = reason if from_solver else named.get(part, "")
    return kept.model_copy(update={"reasons": reasons})


def has_packages(inputs: Inputs) -> bool:
    """Whether it asks for any that could need another stack."""
    return bool(inputs.declared.conda) or any(name_of(text) not in STACK_PARTS for text in inputs.requirements)


def _demands(reason: str) -> set[str]:
    """Its clauses such as `vllm 0.36.0 needs torch==2.14.0`. A flag's demand held for one run."""
    return {clause for clause in reason.split("; ") if " needs " in clause and not clause.startswith("--upgrade")}
