"""The requirements of a project, with the extras and dependency groups that were asked for."""

from __future__ import annotations

import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from packaging.dependency_groups import resolve_dependency_groups
from packaging.errors import ExceptionGroup
from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name, is_normalized_name

from envforge.catalog import load_catalog
from envforge.errors import InputError
from envforge.inputs.gathering import Gathering
from envforge.inputs.metadata import Pyproject, pyproject_file, read_metadata
from envforge.inputs.variables import expand_variables
from envforge.request.names import check_known
from envforge.support.files import check_limits, read_loosely
from envforge.values.fields import parse_requirement

MAX_EXTRAS = 200
_PYTHON_LINE = r"requires-python|python_requires|^\s*python\s*="
_EXTRA = re.compile(r'extra == "([^"]*)"')


class Project:
    def __init__(self, folder: Path, found: Gathering) -> None:
        if not os.path.isdir(folder):  # noqa: PTH112 (this never raises)
            raise InputError(f"--project: {folder} is not a folder")
        self.folder, self.found, self.file = folder, found, pyproject_file(folder)
        self.pyproject = self.file.table(Pyproject)
        self.metadata = read_metadata(folder, self.pyproject, found.indexes)
        if (name := self.metadata.name) and not is_normalized_name(canonicalize_name(name)):
            raise InputError(
                f"{folder}: the project's name, {name!r}, is not one that pip can install",
                fix="Use only ASCII letters, digits, and . _ - between them.",
            )
        self.name = canonicalize_name(
            self.pyproject.project.name if self.pyproject.project else self.metadata.name or ""
        )
        names = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt")
        self.files = {path: read_loosely(path).splitlines() for name in names if (path := folder / name).is_file()}
        self.added: set[tuple[str, frozenset[str]]] = set()
        self.stated: list[str] = []
        """The requirements that came from here, and not from a list."""

    @property
    def lists_dependencies(self) -> bool:
        return any(self._marked(""))

    @property
    def is_static(self) -> bool:
        """Whether pyproject.toml says it all, so that the back end reads no list."""
        return bool(self.pyproject.project and not self.pyproject.project.dynamic)

    @property
    def extras(self) -> set[str]:
        """Those that were asked for, and those that they include."""
        return {extra for extra, _ in self.added if extra}

    def gather(self, extras: Collection[str], groups: Collection[str]) -> None:
        """Groups that only another tool knows are left to its reader."""
        start = len(self.found.requirements)
        for extra in ("", *extras):
            self._add_extra(extra, frozenset())
        for text in _group_requirements(self.folder, self.pyproject, groups):
            self._add(text)
        if python := self.metadata.python:
            self.found.add(f"python ({python})", self._line(_PYTHON_LINE), constraint=True)
        # The back end goes in the image too, so that the code is installed with no network, and by a locked one.
        editable_needs, listed = load_catalog().packages.editable_needs, len(self.found.requirements)
        for text in self.metadata.build_requires:
            self._add(text)
            if need := editable_needs.get(canonicalize_name(parse_requirement(text).name)):
                self.found.add(need, self.origin(text))
        self.found.for_building += self.found.requirements[listed:]
        self.stated += self.found.requirements[start:]

    def _add_extra(self, extra: str, markers: frozenset[str]) -> None:
        extra = canonicalize_name(extra)
        if (extra, markers) in self.added:
            return
        self.added.add((extra, markers))
        if len(self.added) > MAX_EXTRAS:
            raise InputError(f"{self.folder}: its extras include more than the limit of {MAX_EXTRAS} others")
        if extra:
            known = [*self.metadata.extras, *self.pyproject.poetry_extras]
            check_known("extra", extra, [*dict.fromkeys(map(canonicalize_name, known))])
        listed = (texts for name, texts in self.metadata.by_extra.items() if canonicalize_name(name) == extra)
        for text in (*self._marked(extra), *next(listed, ())):
            self._add(text, markers, extra)

    def _add(self, text: str, markers: frozenset[str] = frozenset(), in_extra: str = "") -> None:
        """`markers` are those of the lines by which the project came to this one through its own extras."""
        origin, requirement = self.origin(text), self._parsed(text)
        markers |= {f"({requirement.marker})"} if requirement.marker else set()
        if canonicalize_name(requirement.name) == self.name:
            for extra in requirement.extras:
                self._add_extra(extra, markers)
            return
        requirement.marker = Marker(" and ".join(sorted(markers))) if markers else None
        origin += f" (extra {in_extra})" if in_extra else ""
        self.found.add_listed(expand_variables(str(requirement), origin), origin)

    def _parsed(self, text: str) -> Requirement:
        try:
            return parse_requirement(text)
        except ValueError as error:
            raise InputError(f"{self.origin(text)}: {error}") from error

    def origin(self, text: str) -> str:
        """The line that holds it, as it is written or by its name: a back end tidies what it reports."""
        name = re.match(r"[\w.-]*", text)
        spelt = re.sub(r"[-_.]", "[-_.]", name[0] if name else "")
        return self._line(rf"""(^|["']){re.escape(text)}(["']|\s*$)""", rf"""(^\s*|["']){spelt}(?![\w.-])""")

    def _line(self, *patterns: str) -> str:
        for pattern in patterns:
            for path, lines in self.files.items():
                for number, line in enumerate(lines, start=1):
                    if re.search(pattern, line, re.IGNORECASE):
                        return f"{path}:{number}"
        return str(next(iter(self.files)))

    def _marked(self, extra: str) -> Iterator[str]:
        """The requirements of one extra, or of none, with that part of their markers made always true."""
        for text in self.metadata.requires:
            requirement = self._parsed(text)
            marker = str(requirement.marker or "")
            if extra in (_EXTRA.findall(marker) or [""]):
                settled = _EXTRA.sub(lambda match: f'os_name {"==" if match[1] == extra else "!="} "posix"', marker)
                requirement.marker = Marker(settled) if marker and not _EXTRA.fullmatch(marker) else None
                yield str(requirement) if extra else text


def _group_requirements(folder: Path, pyproject: Pyproject, groups: Collection[str]) -> tuple[str, ...]:
    named = {canonicalize_name(name): items for name, items in pyproject.dependency_groups.items()}
    groups = [group for group in groups if group in named]

    def parts(item: Any) -> Any:
        included = isinstance(item, dict) and named.get(canonicalize_name(str(item.get("include-group"))))
        return item if isinstance(item, list) else included if isinstance(included, list) else ()

    # Groups that include groups can stand for billions of lines, or for themselves.
    check_limits([{"include-group": group} for group in groups], f"{folder / 'pyproject.toml'}: include-group", parts)
    try:
        return resolve_dependency_groups(pyproject.dependency_groups, *groups) if groups else ()
    except ExceptionGroup as errors:
        raise InputError(f"{folder / 'pyproject.toml'}: dependency-groups: {errors.exceptions[0]}") from errors
