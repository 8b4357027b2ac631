"""Which layers a machine that has one image must pull to get another."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from envforge.catalog import load_catalog
from envforge.contents import Contents
from envforge.engine import Layer
from envforge.image.base import LOCAL_BASE
from envforge.image.rendering import image_places
from envforge.lock import Lock
from envforge.probe.protocol.words import some
from envforge.recipe.files import package_digests
from envforge.recipe.steps import Step, recipe_for


@dataclass(frozen=True)
class Pull:
    layers: tuple[Layer, ...]
    """Those of the new image that the old one lacks."""
    of: int
    bytes: int
    """Of those whose size is known."""
    bytes_on_classic_store: int
    """It reuses a layer only if all those below are the same too."""
    sizes: Literal["compressed", "unpacked", "estimated"]
    """A lock gives only an estimate, from the sizes of its downloads."""


def pull_between(old: Contents, new: Contents) -> Pull | None:
    if old.layers and new.layers:
        return _pull(old.layers, new.layers, "compressed" if new.kind == "published image" else "unpacked")
    if old.lock and new.lock:
        base = "" if same_base(old.lock, new.lock) else new.lock.base_image
        return _pull([*_planned(old.lock, "")], [*_planned(new.lock, base)], "estimated")
    return None


def same_base(old: Lock, new: Lock) -> bool:
    """An image's own lock has the digest of its base, or the name of the base that stood in for it."""
    (first, _, digest), (second, _, other) = (lock.base_image.partition("@") for lock in (old, new))
    stands_in = {first, second} == {LOCAL_BASE, load_catalog().tools.base_image}
    return digest == other if digest and other else first == second or stands_in


def _pull(old: Sequence[Layer], new: Sequence[Layer], sizes: Literal["compressed", "unpacked", "estimated"]) -> Pull:
    have = {layer.id for layer in old}
    lacking = tuple(layer for layer in new if layer.id not in have)
    shared = len([*itertools.takewhile(lambda pair: pair[0].id == pair[1].id, zip(old, new, strict=False))])
    return Pull(lacking, len(new), _total(lacking), _total(new[shared:]), sizes)


def _total(layers: Sequence[Layer]) -> int:
    return sum(layer.size or 0 for layer in layers)


def _planned(lock: Lock, base: str) -> Iterator[Layer]:
    """The layers that hold packages, each with all that decides its files for an id."""
    lock = lock.model_copy(update={"base_image": base})
    recipe = recipe_for(lock, image_places(lock), load_catalog())
    digests, python = package_digests(lock, recipe), lock.pins.get("conda:python")

    def of_conda(group: str, title: str) -> Iterator[Layer]:
        if packages := [package for package in lock.conda if package.group == group]:
            key = repr([base, *(package.sha256 for package in packages)])
            yield Layer(key, title, sum(package.size for package in packages) or None)

    def of_steps(*steps: Step) -> Iterator[Layer]:
        for step in steps:
            key = repr([base, python, step.command, *(digests[package.name] for package in step.packages)])
            largest = sorted(step.packages, key=lambda package: -package.size)
            size = None if step.wheel_from else sum(package.size for package in largest) or None
            yield Layer(key, some([package.name for package in largest], 2) or step.purpose.rstrip("."), size)

    yield Layer(base, "the base", None)
    yield from of_conda("stack", "Python and the compilers")
    yield from of_steps(*recipe.stack, recipe.deepspeed, *recipe.against_torch)
    if lock.request.apt:
        yield Layer(repr([base, lock.request.apt]), "your apt packages", None)
    yield from of_conda("user", "your conda packages")
    yield from of_steps(*recipe.archives, *recipe.wheels, *recipe.other_sources)
    if lock.declared.template:
        yield Layer(repr([base, lock.declared.template]), "your template", None)
