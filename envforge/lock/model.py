"""The lock and its file format."""

from __future__ import annotations

import hashlib
import json
import os
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from pydantic import Field, StringConstraints, ValidationError, model_validator

from envforge.catalog.features import Archive
from envforge.catalog.packages import Edit
from envforge.catalog.rows import Dotted
from envforge.errors import InputError
from envforge.inputs import Declared, Inputs
from envforge.request import Request
from envforge.resolve.stack import Resolution, Word
from envforge.support.files import from_here, line_of, parse_toml, read_text, write_atomically
from envforge.support.locking import holding_folder
from envforge.support.urls import split_query, without_token, written_token
from envforge.values.fields import Line, RequirementText, Sha256, VariableName, with_path_moved
from envforge.values.model import Value, first_problem

LOCK_FILE = "envforge.lock"
SCHEMA = 1
CONDA = "conda:"
_HEADER = "# Written by `envforge lock`. Commit it; change it with `envforge lock`.\n"


class CondaPackage(Value):
    name: Word
    version: Word
    build: Word
    subdir: Word
    format: Literal["conda", "tar.bz2"]
    sha256: Sha256
    group: Literal["stack", "user"] = "stack"
    needs: tuple[Word, ...] = ()
    size: int = Field(default=0, ge=0)

    @property
    def location(self) -> str:
        """In its channel."""
        return f"{self.subdir}/{self.name}-{self.version}-{self.build}.{self.format}"


class Build(Value):
    """How a package with no wheel is built."""

    needs_torch: bool = False
    env: dict[VariableName, str] = {}
    settings: dict[Line, Line] = {}
    edits: tuple[Edit, ...] = ()
    gb_per_job: int = Field(default=3, ge=1)
    tools: tuple[RequirementText, ...] = ()
    """Limits on what an isolated build installs for itself."""


class PublishedWheel(Value):
    """Found through a recipe's `wheel-url`. What was read from the file is kept, so that it is downloaded once."""

    url: Annotated[str, StringConstraints(pattern=r"^https?://[!-~]+$")]
    archs: tuple[Word, ...]
    """What it holds machine code for. Code for 9.0a runs on 9.0 alone."""
    glibc: Dotted
    """The oldest that it loads with."""
    cuda: Dotted | None = None
    """The major version of the runtime that it links."""
    cxx11_abi: bool | None = None
    """None where it passes torch no C++ string, and so suits both."""


class PythonPackage(Value):
    name: Word
    version: Word
    group: Literal["stack", "user"]
    """`user` when only the request's own requirements need it."""
    sha256: tuple[Sha256, ...]
    """Of each wheel that suits the image, or else of the source distribution."""
    url: Annotated[str, StringConstraints(pattern=r"^(https?://|git\+(https?|file)://|file:)[!-~]+$")] | None = None
    """Only where the user gave one."""
    build: Build | None = None
    wheel: PublishedWheel | None = None
    layer: int = Field(default=0, ge=0)
    """Among the user's wheels: large ones come first, and those added to a lock later come last."""
    needs: tuple[Word, ...] = ()
    """The locked packages that it requires."""
    size: int = Field(default=0, ge=0)
    """Of its wheel, in bytes. 0 where the index does not say."""

    @property
    def needs_token(self) -> bool:
        return bool(split_query(self.url or "")[1])

    @model_validator(mode="after")
    def _is_pinned(self) -> PythonPackage:
        if not self.sha256 and not (self.build and re.fullmatch(r"git\+\S+@[0-9a-f]{40,64}(#\S*)?", self.url or "")):
            raise ValueError("has neither a sha256 nor a full commit")
        return self


class Lock(Resolution):
    request: Request
    declared: Declared = Field(default_factory=Declared)
    conda: tuple[CondaPackage, ...]
    pypi: tuple[PythonPackage, ...]
    archive: tuple[Archive, ...] = ()

    @property
    def versions(self) -> dict[str, str]:
        """Of the Python packages."""
        return {package.name: package.version for package in self.pypi}

    @property
    def pins(self) -> dict[str, str]:
        """Every version. The names of conda's packages begin with `conda:`, as some are also PyPI's."""
        conda = {CONDA + package.name: f"{package.version} ({package.build})" for package in self.conda}
        return self.versions | conda | {archive.name: archive.version for archive in self.archive}

    @property
    def names(self) -> set[str]:
        return {canonicalize_name(name.removeprefix(CONDA)) for name in self.pins}

    @property
    def digest(self) -> str:
        return hashlib.sha256(self.dumps().encode()).hexdigest()

    @property
    def resolution(self) -> Resolution:
        return Resolution(**{name: getattr(self, name) for name in Resolution.model_fields})

    @property
    def written_tokens(self) -> dict[str, str]:
        """As `Indexes.tokens`. Only a lock of an earlier release has any."""
        texts = (
            *self.declared.requirements,
            *self.declared.constraints,
            *(f"{p.name} @ {p.url}" for p in self.pypi if p.url),
        )
        urls = [(own.name, own.url) for own in map(Requirement, texts) if own.url]
        return {
            without_token(url, name).partition("#")[0]: token for name, url in urls if (token := written_token(url))
        }

    def without_tokens(self) -> Lock:
        pypi = tuple(p.model_copy(update={"url": p.url and without_token(p.url, p.name)}) for p in self.pypi)
        parts = {"request": self.request.without_tokens(), "declared": self.declared.without_tokens()}
        return self.model_copy(update=parts | {"pypi": pypi})

    def is_for(self, inputs: Inputs) -> bool:
        allowed = ((package.sha256, inputs.allowed_hashes(package.name, package.version)) for package in self.pypi)
        readings = (inputs.declared, inputs.first_edition)
        same = self.request.without_tokens() == inputs.request and self.declared.without_tokens() in readings
        return same and all({*locked} <= hashes for locked, hashes in allowed if hashes)

    def missed_files(self, inputs: Inputs) -> bool:
        """Whether a fresh lock is of the first edition, and today's readers find more than it did."""
        as_if_current = self.declared.without_tokens().model_copy(update={"edition": inputs.declared.edition})
        return bool(inputs.refusal) or as_if_current != inputs.declared

    def dumps(self) -> str:
        # A recipe's keys override the catalog's even where they say the default.
        recipes = {
            name: own.model_dump(exclude_unset=True, exclude_none=True) for name, own in self.request.packages.items()
        }
        request = self.request.model_dump(exclude_defaults=True) | ({"packages": recipes} if recipes else {})
        declared = self.declared.model_dump(exclude_defaults=True)
        head = {"schema": SCHEMA, **self.resolution.model_dump(), "request": request}
        head |= {"declared": declared} if declared else {}
        # tomli-w would put short tables on one line and long ones on many; one layout diffs better.
        tables = [
            _table(kind, package.model_dump(exclude_defaults=True))
            for kind, packages in (("conda", self.conda), ("pypi", self.pypi), ("archive", self.archive))
            for package in packages
        ]
        return "\n".join([_HEADER + tomli_w.dumps(head), *tables])

    def write(self, path: Path) -> None:
        """Paths in the file are relative to the file."""
        write_atomically(path, self.moved(partial(os.path.relpath, start=path.parent)).dumps())

    def moved(self, move: Callable[[str], str]) -> Lock:
        def relocated(package: PythonPackage) -> PythonPackage:
            if not (package.url or "").startswith("file:"):
                return package
            return package.model_copy(update={"url": with_path_moved(f"a @ {package.url}", move).removeprefix("a @ ")})

        parts = {"request": self.request.moved(move), "declared": self.declared.moved(move)}
        return self.model_copy(update=parts | {"pypi": tuple(map(relocated, self.pypi))})

    def replace_in(self, path: Path, expected: Lock | None) -> None:
        """Writes it, unless another process has changed the file since `expected` was read from it."""
        with holding_folder(path.resolve().parent):
            if (Lock.read(path) if path.exists() else None) not in (expected, self):
                raise InputError(
                    f"{path} was changed while this lock was being made, so it is left as it is now",
                    fix="Run the command again, to add your change to that one.",
                )
            self.write(path)

    @classmethod
    def read(cls, path: Path) -> Lock:
        return cls.loads(read_text(path), str(path)).moved(partial(from_here, folder=path.parent))

    @classmethod
    def loads(cls, text: str, origin: str) -> Lock:
        repair = "Restore it from version control, or delete it and run `envforge lock`."
        document = parse_toml(text, origin)
        schema = document.pop("schema", None)
        if isinstance(schema, int) and schema > SCHEMA:
            raise InputError(
                f"{origin}:{line_of(['schema'], text)}: written by a newer envforge "
                f"(lock schema {schema}; this one reads up to {SCHEMA})",
                fix="Upgrade envforge.",
            )
        if schema != SCHEMA:
            raise InputError(f"{origin}:1: not an envforge lock: it has no schema number", fix=repair)
        try:
            lock = cls.model_validate(document)
        except ValidationError as error:
            location, cause = first_problem(error)
            if error.errors()[0]["type"] == "extra_forbidden":
                repair = "If a newer envforge wrote it, upgrade. Otherwise restore it from version control."
            raise InputError(
                f"{origin}:{line_of(location, text)}: {'.'.join(map(str, location))}: {cause}", fix=repair
            ) from error
        for name in ("torch", "deepspeed", "ninja"):
            if lock.versions.get(name, "").partition("+")[0] != getattr(lock.stack, name):
                where = f"{origin}:{line_of(['stack', name], text)}"
                raise InputError(f"{where}: the stack's {name} is not the one among the packages", fix=repair)
        return lock


def _table(kind: str, package: dict[str, Any]) -> str:
    table = tomli_w.dumps({kind: package}).replace(f"[{kind}]", f"[[{kind}]]", 1)
    # On one line, where tomli-w would take one for each name.
    return (
        re.sub(r"(?m)^needs = \[[^\]]*\]", lambda _: f"needs = {json.dumps(package['needs'])}", table, count=1)
        if "needs" in package
        else table
    )
