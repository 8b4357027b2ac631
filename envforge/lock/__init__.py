"""Stack to Lock: every package by name, version and sha256."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from packaging.utils import canonicalize_name

from envforge.catalog import Catalog, load_catalog
from envforge.catalog.features import features_named
from envforge.inputs import Inputs, read_inputs, ready_to_lock
from envforge.lock.layering import in_layers
from envforge.lock.model import LOCK_FILE, CondaPackage, Lock
from envforge.lock.upgrades import FLAG, read_upgrades, refuse_unknown
from envforge.request import Request
from envforge.request.limits import STACK_PARTS, name_of
from envforge.resolve import Stack
from envforge.resolve.from_inputs import search_for
from envforge.resolve.keeping import explained_offline
from envforge.support.progress import Progress
from envforge.values.indexes import Indexes

__all__ = ["LOCK_FILE", "Lock", "lock"]


def lock(
    request: Request | Inputs,
    *,
    previous: Lock | None = None,
    upgrade: Collection[str] = (),
    indexes: Indexes | None = None,
    catalog: Catalog | None = None,
    progress: Progress | None = None,
) -> Lock:
    """Everything in `previous` stays as it is, except what the request forces and the packages in `upgrade`.

    Each of those is a name, or a name with a limit such as `peft==0.20.0`.
    """
    is_locked = previous.is_for if previous else None
    inputs = request if isinstance(request, Inputs) else read_inputs(request, indexes, is_locked=is_locked)
    upgrades = read_upgrades(upgrade, previous)
    released = upgrades.names
    previous = previous and previous.without_tokens()
    if previous and previous.is_for(inputs):
        refuse_unknown(upgrades.not_among(previous.names))
        if not released:
            return previous
    declared = inputs.declared
    inputs = unlimited = ready_to_lock(inputs)
    for limit in upgrades.pypi_limits:
        inputs = inputs.limited(limit, FLAG)
    # The solvers take longer to import than reading a fresh lock does.
    from envforge.lock.choosing import choose_packages
    from envforge.lock.published_wheels import with_published_wheels

    catalog, progress = catalog or load_catalog(), progress or Progress()
    conda, pypi = (previous.conda, previous.pypi) if previous else ((), ())
    archives = {own.name: own for own in (previous.archive if previous else ()) if own.name not in released}
    resolution, python_packages = choose_packages(inputs, previous, released, catalog, progress)
    chosen = {*STACK_PARTS, *(package.name for package in python_packages)}
    refuse_unknown({*map(name_of, upgrades.pypi_limits)} - chosen, "For conda's, write conda:NAME.")
    if upgrades.pypi_limits:
        resolution = explained_offline(resolution, unlimited, resolution.reasons, catalog)
    python_packages, compiles = with_published_wheels(
        python_packages, inputs, resolution, previous, released, catalog, progress
    )
    resolution = resolution.with_warnings(compiles)
    kept = [package for package in conda if canonicalize_name(package.name) not in released]
    stack, glibc = resolution.stack, catalog.tools.glibc
    wheels = {package.name: package.version for package in python_packages}
    features = features_named(inputs.request.feature)
    of_features = (spec for feature in features for spec in feature.conda)
    extras = sorted(
        {*inputs.request.conda, *inputs.declared.conda, *of_features, *catalog.packages.libraries_for(wheels)}
    )
    patches = search_for(inputs, catalog).patches(stack.python)
    if (
        previous
        and len(kept) == len(conda)
        and not (extras or previous.request.conda or previous.declared.conda)
        and all(package.group == "stack" for package in conda)
        and _same_tools(previous.stack, stack)
        and _python_of(conda) in patches
    ):
        toolchain = conda
    else:
        from envforge.lock.conda import lock_toolchain

        progress.working("choose the toolchain")
        toolchain = lock_toolchain(stack, glibc, inputs.indexes, kept, extras, wheels, patches, upgrades.conda_limits)
    if (python := _python_of(toolchain)) not in patches:
        missed = f"conda-forge has no Python {patches[-1]} that goes with the toolchain, so the image gets {python}"
        resolution = resolution.with_warnings([missed])
    new = Lock(
        **dict(resolution),
        request=inputs.request,
        declared=declared,
        pypi=in_layers(python_packages, pypi),
        conda=toolchain,
        archive=tuple(archives.get(own.archive.name, own.archive) for own in features if own.archive),
    )
    if previous:
        refuse_unknown(upgrades.not_among(previous.names | new.names))
    return new


def _python_of(toolchain: Sequence[CondaPackage]) -> str:
    return next(package.version for package in toolchain if package.name == "python")


def _same_tools(old: Stack, new: Stack) -> bool:
    return all(getattr(old, part) == getattr(new, part) for part in ("python", "gcc", "cuda", "nvcc", "machine"))
