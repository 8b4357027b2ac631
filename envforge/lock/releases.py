"""What the indexes list of a package: its releases, their dates, and which Pythons have wheels."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterable, Set
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cache, cached_property

from packaging.metadata import parse_email
from packaging.requirements import Requirement
from packaging.tags import Tag, compatible_tags, cpython_tags, parse_tag
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version
from pypi_simple import DistributionPackage

from envforge.catalog.refresh.index import Index, Session, day_of
from envforge.errors import ExternalError
from envforge.support.progress import Progress
from envforge.values.indexes import Indexes
from envforge.values.versions import parts

_PAGES_AT_ONCE = 8
_MAX_TEXT_BYTES = 1 << 20
_OLD_PLATFORMS = ("manylinux1", "manylinux2010", "manylinux2014")


@dataclass
class Release:
    name: str
    version: Version
    index: Index
    files: list[DistributionPackage] = field(default_factory=list)

    def __str__(self) -> str:
        return f"{self.name} {self.version}"

    @property
    def pin(self) -> str:
        return f"{self.name}=={self.version}"

    @property
    def day(self) -> str | None:
        return min(filter(None, map(day_of, self.files)), default=None)

    @cached_property
    def tags(self) -> set[Tag]:
        wheels = (file.filename.removesuffix(".whl") for file in self.files if file.package_type == "wheel")
        return {tag for wheel in wheels for tag in parse_tag("-".join(wheel.split("-")[-3:]))}

    @property
    def is_compiled(self) -> bool:
        return any(tag.platform != "any" for tag in self.tags)

    def has_wheel(self, usable: Set[Tag]) -> bool:
        return not self.tags.isdisjoint(usable)

    def requirements(self) -> list[str] | None:
        """As a wheel for Linux has them. None where there is none to read."""
        wheels = (file for file in self.files if re.search(r"linux.*\.whl|any\.whl", file.filename))
        if wheel := next(wheels, None):
            with contextlib.suppress(ExternalError, StopIteration), self.index.wheel(wheel) as archive:
                name = next(name for name in archive.namelist() if re.fullmatch(r"[^/]+\.dist-info/METADATA", name))
                return parse_email(archive.read(name))[0].get("requires_dist", [])
        return None

    @cached_property
    def setup_script(self) -> str:
        return self.source_files(r"[^/]+/setup\.py").get("setup.py", "")

    def source_files(self, pattern: str) -> dict[str, str]:
        """The text of those in its source package whose paths match, by file name."""
        if sdist := next((file for file in self.files if file.filename.endswith(".tar.gz")), None):
            with contextlib.suppress(ExternalError), self.index.sdist(sdist) as archive:
                members = (member for member in archive if member.isfile() and re.fullmatch(pattern, member.name))
                return {
                    member.name.rpartition("/")[2]: stream.read(_MAX_TEXT_BYTES).decode(errors="replace")
                    for member in members
                    if (stream := archive.extractfile(member))
                }
        return {}


@cache
def usable_tags(python: str, machine: str, glibc: str) -> frozenset[Tag]:
    platforms = [f"manylinux_2_{minor}" for minor in range(parts(glibc)[1] + 1)]
    platforms = [f"{platform}_{machine}" for platform in (*platforms, *_OLD_PLATFORMS, "linux")]
    cpython = f"cp{python.replace('.', '')}"
    compiled = cpython_tags(parts(python), [cpython], platforms)
    return frozenset({*compiled, *compatible_tags(parts(python), cpython, platforms)})


class Releases:
    """It only advises. An index that cannot be read lists nothing here, and the solver then reports it."""

    def __init__(self, indexes: Indexes, progress: Progress) -> None:
        self._indexes, self._progress = indexes, progress
        self._session = Session(indexes.ca_bundle)
        self._known: dict[str, list[Release]] = {}

    def read_ahead(self, names: Iterable[str]) -> None:
        names = sorted({*names} - self._known.keys())
        with ThreadPoolExecutor(_PAGES_AT_ONCE) as pool:
            for done, _ in enumerate(pool.map(self.of, names), start=1):
                self._progress.working("list the packages' releases", f"{done} of {len(names)}")

    def of(self, name: str) -> list[Release]:
        """Oldest first."""
        if name not in self._known:
            self._known[name] = self._read(name)
        return self._known[name]

    def are_dated(self) -> bool:
        """Not every mirror passes on the upload times. pip is in every lock."""
        return any(release.day for release in self.of("pip"))

    def find(self, name: str, version: str) -> Release | None:
        return next((release for release in self.of(name) if release.version == Version(version)), None)

    def allowed_by(self, text: str) -> list[Release]:
        """Oldest first. As in pip, a yanked release counts only where it is pinned."""
        requirement = Requirement(text)
        listed = [] if requirement.url else self.of(canonicalize_name(requirement.name))
        if not is_pin(text):
            listed = [release for release in listed if not all(file.is_yanked for file in release.files)]
        allowed = {*requirement.specifier.filter(release.version for release in listed)}
        return [release for release in listed if release.version in allowed]

    def _read(self, name: str) -> list[Release]:
        """From the first index that has it, as uv takes it."""
        indexes, found = self._indexes, dict[Version, Release]()
        urls = [indexes.sources[name]] if name in indexes.sources else [*indexes.extra_index_urls, indexes.index_url]
        with contextlib.suppress(ExternalError):
            for index in (Index(url, self._session) for url in urls):
                for file in index.files(name, yanked_too=True):
                    with contextlib.suppress(InvalidVersion):
                        version = Version(file.version or "")
                        found.setdefault(version, Release(name, version, index)).files.append(file)
                if found:
                    break
        return [found[version] for version in sorted(found)]


def is_pin(text: str) -> bool:
    return any(limit.operator in ("==", "===") and "*" not in limit.version for limit in Requirement(text).specifier)
