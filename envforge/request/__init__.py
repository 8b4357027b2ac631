"""What the user asks for."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ConfigDict, Field

from envforge.catalog.packages import Recipe
from envforge.values.fields import (
    AptPackage,
    CondaSpec,
    Day,
    Driver,
    ImageReference,
    ImageVariables,
    Line,
    LocalPath,
    Names,
    PackageName,
    RequirementText,
    SetOf,
    VersionWish,
    with_path_moved,
    with_token_removed,
)
from envforge.values.model import Value


class Request(Value):
    """The GPUs that an image is for, and any wishes about what goes in it."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"), validate_by_name=True)

    gpu: Names = ()
    """Families (a100), nvidia-smi names, cloud instance types or compute capabilities."""
    driver: Driver | None = None
    """The oldest NVIDIA driver that the image must run on."""
    torch: VersionWish | None = None
    """A version (2.5 means 2.5.*) or a specifier."""
    cuda: VersionWish | None = None
    """The CUDA version of the torch build, and so of nvcc."""
    deepspeed: VersionWish | None = None
    """A version or a specifier."""
    python: VersionWish | None = None
    """A version (3.11, or 3.11.9 for that patch) or a specifier."""
    ninja: VersionWish | None = None
    """A version or a specifier."""
    ops: Names = ()
    """DeepSpeed ops to prebuild: names, `default`, `all` or `none`."""
    cpu: Line | None = None
    """The oldest CPU that the prebuilt ops must run on."""
    requirements: SetOf[RequirementText] = Field(default=(), alias="with")
    """More packages, as pip requirements."""
    base_image: ImageReference | None = None
    """The image to build on."""
    allow: Names = ()
    """Known-bad rules to override, by name."""
    requirement_file: SetOf[LocalPath] = ()
    """pip requirements files."""
    constrain: SetOf[RequirementText] = ()
    """Limits on packages, which do not themselves install anything."""
    as_of: Day | None = None
    """A date. What is not pinned is taken as it was on that day."""
    project: LocalPath | None = None
    """A folder whose dependencies are locked, and whose code is the last layer."""
    extra: Names = ()
    """Extras of the project."""
    group: Names = ()
    """Dependency groups of the project."""
    feature: Names = ()
    """Optional parts: `ssh` for DeepSpeed's hostfile launcher, `mpi`, and `efa` for AWS's network."""
    conda: SetOf[CondaSpec] = ()
    """More conda-forge packages."""
    apt: SetOf[AptPackage] = ()
    """apt packages. These alone are not locked."""
    image_env: ImageVariables = ()
    """Environment variables of the image."""
    template: LocalPath | None = None
    """A Jinja file of Dockerfile instructions, placed after the packages and before the project's code."""
    packages: dict[PackageName, Recipe] = {}
    """How to lock and build source packages, over what the catalog says."""

    def __hash__(self) -> int:
        return hash((self.gpu, self.torch, self.requirements))

    def moved(self, move: Callable[[str], str]) -> Request:
        """With `move` applied to every path."""
        return self.model_copy(
            update={
                "requirement_file": tuple(sorted(map(move, self.requirement_file))),
                "project": self.project and move(self.project),
                "template": self.template and move(self.template),
                "requirements": tuple(sorted(with_path_moved(text, move) for text in self.requirements)),
                "constrain": tuple(sorted(with_path_moved(text, move) for text in self.constrain)),
            }
        )

    def without_tokens(self) -> Request:
        """As a lock may keep it."""
        remove = partial(with_token_removed, keep_variables=True)
        parts = {name: tuple(sorted({*map(remove, getattr(self, name))})) for name in ("requirements", "constrain")}
        return self.model_copy(update=parts)

    def replace(self, **changes: Any) -> Request:
        return Request.model_validate({**dict(self), **changes})
