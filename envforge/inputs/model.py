"""A request, with what its files say."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from packaging.requirements import Requirement

from envforge.catalog import Catalog
from envforge.catalog.packages import Recipe
from envforge.errors import InputError
from envforge.inputs.gathering import pin
from envforge.request import Request
from envforge.request.limits import limits_of
from envforge.values.fields import (
    CondaSpec,
    Line,
    PackageName,
    RequirementText,
    SetOf,
    with_path_moved,
    with_token_removed,
)
from envforge.values.indexes import Indexes
from envforge.values.model import Value

if TYPE_CHECKING:
    from envforge.resolve import Resolution

# Of the readers. The first knew pip's files and a project's metadata alone.
EDITION = 2


class Code(Value):
    """The user's own project."""

    folder: Line
    name: PackageName | None = None
    """None for a folder of scripts, which is copied and not installed."""


class Declared(Value):
    """All that a lock depends on in the user's files: no line number, index or version of their own code."""

    requirements: SetOf[RequirementText] = ()
    constraints: SetOf[RequirementText] = ()
    code: Code | None = None
    template: str | None = None
    preferred: SetOf[RequirementText] = ()
    """`name==version` from another tool's lock. Each is kept wherever the fleet and the requirements allow."""
    conda: SetOf[CondaSpec] = ()
    """Packages that a file asks of conda. `ready_to_lock` moves the Python ones among the requirements."""
    conda_export: SetOf[CondaSpec] = ()
    """The same from an exported environment, of which only the Python packages are wanted."""
    edition: int = 1
    """Of the readers that read the files."""

    @property
    def lines(self) -> tuple[str, ...]:
        return (*self.requirements, *self.constraints, *self.preferred, *self.conda)

    def moved(self, move: Callable[[str], str]) -> Declared:
        paths = {
            "requirements": tuple(with_path_moved(text, move) for text in self.requirements),
            "constraints": tuple(with_path_moved(text, move) for text in self.constraints),
            "code": self.code and Code(folder=move(self.code.folder), name=self.code.name),
        }
        return Declared(**(dict(self) | paths))

    def without_tokens(self) -> Declared:
        names = ("requirements", "constraints")
        return self.model_copy(update={n: tuple(sorted({*map(with_token_removed, getattr(self, n))})) for n in names})


@dataclass(frozen=True)
class Inputs:
    request: Request
    declared: Declared = field(default_factory=Declared)
    origins: Mapping[str, str] = field(default_factory=dict)
    """`file:line`, by requirement."""
    hashes: Mapping[str, Set[str]] = field(default_factory=dict)
    """The only files allowed, by `name==version`, or by name for a package that is given by URL."""
    indexes: Indexes = Indexes()  # noqa: RUF009 (frozen)
    """The user's, with those that the files name."""
    warnings: tuple[str, ...] = ()
    first_edition: Declared | None = None
    """What the first edition of the readers makes of the same files. Its locks stay fresh while this is the same."""
    refusal: InputError | None = None
    """A mistake in a file that the saved lock never read. It stops any new lock."""
    for_building: tuple[str, ...] = ()
    """The requirements that only install the project, which does not import them."""

    @property
    def requirements(self) -> list[str]:
        # Those of the request that have a URL are among the declared ones, without their logins.
        return sorted({*(text for text in self.request.requirements if " @ " not in text), *self.declared.requirements})

    @property
    def constraints(self) -> list[str]:
        return sorted({*(text for text in self.request.constrain if " @ " not in text), *self.declared.constraints})

    def allowed_hashes(self, name: str, version: str) -> Set[str]:
        """Empty where any will do."""
        return self.hashes.get(name) or self.hashes.get(pin(name, version), set())

    def recipes(self, catalog: Catalog) -> dict[str, Recipe]:
        known = catalog.packages.recipe
        return known | {name: known.get(name, own).overridden(own) for name, own in self.request.packages.items()}

    def limited(self, limit: str, origin: str) -> Inputs:
        """With one more constraint, which an index revealed."""
        limit = str(Requirement(limit))
        limited = self.with_declared(constraints=(*self.declared.constraints, limit))
        return dataclasses.replace(limited, origins={**self.origins, limit: origin})

    def with_declared(self, **changes: object) -> Inputs:
        return dataclasses.replace(self, declared=self.declared.model_copy(update=changes))

    def cited(self, requirement: str) -> str:
        """With its file and line, if it has one."""
        return f"{requirement} ({self.origins[requirement]})" if requirement in self.origins else requirement

    def origin_of(self, package: str) -> str | None:
        named = (text for text in self.requirements if package in limits_of(text))
        return next((self.origins[text] for text in named if text in self.origins), None)

    def resolve(self, catalog: Catalog | None = None) -> Resolution:
        """For the public API alone. It is the one import that points up the pipeline."""
        from envforge.resolve.from_inputs import resolve_inputs

        return resolve_inputs(self, catalog)
