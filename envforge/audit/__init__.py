"""Known vulnerabilities in a lock or an image, and what could not be checked."""

from __future__ import annotations

import dataclasses
import datetime
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packageurl import PackageURL
from packaging.utils import canonicalize_name

from envforge.audit.fixes import Fit, fits_of
from envforge.audit.grype import SEVERITIES, Database, Match, Scan, scan
from envforge.catalog.nvd import nvd_names
from envforge.contents import Contents, packages_in, pin_name
from envforge.contents.reading import sbom_of
from envforge.errors import ExternalError
from envforge.inputs import Inputs
from envforge.probe.protocol.words import some
from envforge.request.ignored import Ignored
from envforge.support.progress import Progress

__all__ = ["SEVERITIES", "Audit", "Database", "Finding", "audit"]

# The feed of grype's database that each kind of package is matched against.
_FEEDS = {"pypi": "github", "conda": "nvd"}


@dataclass(frozen=True)
class Finding:
    id: str
    aliases: tuple[str, ...]
    severity: str
    package: str
    version: str
    fixed_in: str | None
    fix_state: str
    url: str
    fit: Fit | None = None
    """Of the release that fixes it, if there is one."""
    ignored: str | None = None
    """The user's reason."""


@dataclass(frozen=True)
class Gap:
    """Packages that should have been checked, and were not. It fails a gate, unless its id is ignored."""

    id: str
    detail: str
    ignored: str | None = None


@dataclass(frozen=True)
class Audit:
    subject: str
    """Which lock or image it is of."""
    scanner: str
    database_built: str
    checked: int
    """How many packages were."""
    findings: tuple[Finding, ...]
    """The most severe first."""
    gaps: tuple[Gap, ...]
    limits: tuple[str, ...]
    """What no audit of this subject can see."""
    warnings: tuple[str, ...]
    """About the ignore list."""

    def failures(self, severity: str, *, only_fixable: bool = False) -> list[Finding | Gap]:
        worse = SEVERITIES[: SEVERITIES.index(severity) + 1]
        reached = (one for one in self.findings if one.severity in worse and (one.fixed_in or not only_fixable))
        counted: list[Finding | Gap] = [*reached, *self.gaps]
        return [one for one in counted if not one.ignored]


def audit(
    contents: Contents,
    *,
    database: Database | None = None,
    ignore: Sequence[Ignored] = (),
    inputs: Inputs | None = None,
    progress: Progress | None = None,
) -> Audit:
    """With `inputs`, those of the lock, each fix is tried against the indexes. That can run its packages' code."""
    sbom, progress = sbom_of(contents), progress or Progress()
    packages = packages_in(sbom)
    result = scan(sbom, next(filter(None, map(_release_of, packages)), None), database or Database(), progress)
    checked = [package for package in packages if _is_checked(package, result)]
    if not checked:
        has = f"the database has only {', '.join(sorted(result.feeds)) or 'no'} advisories"
        raise ExternalError(f"could not check: {has if packages else f'no package was found in {contents.name}'}")
    accepted = _IgnoreList(ignore)
    found = {accepted.marked(_finding(match)) for match in result.matches}
    findings = sorted(found, key=lambda one: (SEVERITIES.index(one.severity), one.package, one.id, one.version))
    gaps = [Gap(id, detail, accepted.reason_for([id])) for id, detail in _gaps(contents, packages, result)]
    return Audit(
        f"the {contents.kind} {contents.name}" + (f" ({contents.id[:19]})" if contents.id else ""),
        result.scanner,
        result.database_built,
        len(checked),
        tuple(_with_fits(findings, contents, inputs, progress)),
        tuple(gaps),
        tuple(_limits(contents, packages)),
        tuple(accepted.warnings()),
    )


def _finding(match: Match) -> Finding:
    name, version = pin_name(match.package), match.package.version or ""
    return Finding(match.id, match.aliases, match.severity, name, version, match.fixed_in, match.fix_state, match.url)


def _release_of(package: PackageURL) -> str | None:
    """Of a system package's distribution. An SBOM that an earlier envforge published lacks it."""
    return package.qualifiers.get("distro") if isinstance(package.qualifiers, dict) else None


def _is_checked(package: PackageURL, result: Scan) -> bool:
    return result.knows_the_release if package.type == "deb" else _FEEDS.get(package.type) in result.feeds


def _gaps(contents: Contents, packages: Sequence[PackageURL], result: Scan) -> Iterator[tuple[str, str]]:
    system = [package for package in packages if package.type == "deb"]
    if contents.kind != "lock" and not system:
        yield "unchecked-system", "the system's packages, as the image has no records of dpkg's"
    elif system and not _release_of(system[0]):
        yield "unchecked-system", "the system's packages, as the SBOM lacks their release. Pull it, and give its id"
    elif system and not result.knows_the_release:
        yield "unchecked-system", f"the system's packages, as the database has nothing on {_release_of(system[0])}"
    elif result.past_end_of_life:
        yield "unchecked-system", "recent faults of the system's packages, as its release is past its end of life"
    if archives := [package.name for package in packages if package.type == "generic"]:
        yield "unchecked-archive", f"the libraries from {some(archives)}, of which the SBOM has no list"
    for kind, feed in _FEEDS.items():
        if feed not in result.feeds and any(package.type == kind for package in packages):
            yield f"unchecked-{kind}", f"the {kind} packages, as the database has no advisories of {feed}"


def _limits(contents: Contents, packages: Sequence[PackageURL]) -> Iterator[str]:
    if contents.kind == "lock":
        yield "A lock does not list the base image's packages: audit the built image for those."
    if guessed := sum(package.type == "conda" and package.name not in nvd_names() for package in packages):
        yield f"{guessed} conda packages are looked for in NVD under a guessed name, which misses most of their faults."
    if contents.lock and (own := [package.name for package in contents.lock.pypi if package.url]):
        yield f"Packages from a URL are judged by the version that they claim: {some(own)}."


def _with_fits(
    findings: Sequence[Finding], contents: Contents, inputs: Inputs | None, progress: Progress
) -> Iterator[Finding]:
    lock, fixes = contents.lock, defaultdict(set)
    pins = {name: pin.split()[0] for name, pin in (lock.pins if lock else {}).items()}

    def is_locked(finding: Finding) -> bool:
        return pins.get(finding.package, "").partition("+")[0] == finding.version.partition("+")[0]

    for finding in findings:
        if finding.fixed_in and not finding.ignored and is_locked(finding):
            fixes[finding.package].add(finding.fixed_in)
    fits = {name: fits_of(name, own, lock, inputs, progress) for name, own in fixes.items() if lock and inputs}
    for finding in findings:
        if not finding.fixed_in or finding.ignored:
            fit = None
        elif finding.package.startswith("deb:"):
            fit = Fit("not checked", "it is a system package: pull a newer base, and build again")
        elif not is_locked(finding):
            fit = Fit("not checked", "the lock does not pin this copy: it lies inside another package, or was added")
        else:
            fit = fits[finding.package][finding.fixed_in] if fits else Fit("not checked", "the index was not asked")
        yield dataclasses.replace(finding, fit=fit)


class _IgnoreList:
    def __init__(self, entries: Sequence[Ignored]) -> None:
        today = datetime.date.today().isoformat()
        self._expired = [entry for entry in entries if entry.until and entry.until < today]
        self._in_force = [entry for entry in entries if entry not in self._expired]
        self._used: set[Ignored] = set()

    def marked(self, finding: Finding) -> Finding:
        return dataclasses.replace(finding, ignored=self.reason_for([finding.id, *finding.aliases], finding.package))

    def reason_for(self, ids: Sequence[str], package: str = "") -> str | None:
        names = {canonicalize_name(package), canonicalize_name(package.rpartition(":")[2])}
        matching = [
            entry
            for entry in self._in_force
            if entry.id.lower() in map(str.lower, ids) and canonicalize_name(entry.package or package) in names
        ]
        self._used.update(matching)
        return matching[0].reason if matching else None

    def warnings(self) -> Iterator[str]:
        yield from (f"{entry.id} was ignored until {entry.until}, and counts again" for entry in self._expired)
        yield from (f"{entry.id} is ignored, and was not found" for entry in self._in_force if entry not in self._used)
