"""Asks grype, which does all the matching and owns the database."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packageurl import PackageURL

from envforge.errors import ExternalError, InputError
from envforge.support.processes import run_to_end, scratch_folder
from envforge.support.progress import Progress
from envforge.support.text import printable, redact

SEVERITIES = ("critical", "high", "medium", "low", "negligible", "unknown")
_DATABASE_FIX = "With no network, pass a recent copy with --database. --max-age accepts an older one."


@dataclass(frozen=True)
class Database:
    path: Path | None = None
    """An archive or a .db file of grype's, or a folder that it keeps one in. By default it downloads its own."""
    max_age_days: int = 5
    ca_bundle: Path | None = None
    offline: bool = False
    """Whether to download none."""


@dataclass(frozen=True)
class Match:
    id: str
    aliases: tuple[str, ...]
    severity: str
    package: PackageURL
    fixed_in: str | None
    fix_state: str
    """`fixed`, `not-fixed`, `wont-fix` or `unknown`."""
    url: str


@dataclass(frozen=True)
class Scan:
    matches: tuple[Match, ...]
    scanner: str
    database_built: str
    feeds: frozenset[str]
    """Where the database's advisories come from, such as `github` and `debian`."""
    knows_the_release: bool
    """Of the distribution. If not, grype finds nothing in its packages, and does not say so."""
    past_end_of_life: bool
    """Whether the distribution is, so that no one writes advisories for it."""


def require_grype() -> None:
    if not shutil.which("grype"):
        raise ExternalError(
            "could not check: there is no `grype` on PATH",
            fix="Install it from conda-forge, or as https://github.com/anchore/grype says.",
        )


def scan(sbom: bytes, release: str | None, database: Database, progress: Progress) -> Scan:
    """`release` is that of the distribution, as in `debian-12`."""
    require_grype()
    with scratch_folder() as folder:
        (folder / "sbom.json").write_bytes(sbom)
        # The user's own settings of grype could hide findings, with no reason given.
        (folder / "grype.yaml").write_text("check-for-app-update: false\n")
        variables = _variables(database, folder)

        def grype(step: str, *arguments: str) -> str:
            command = ["grype", "--config", "grype.yaml", *arguments]
            done = run_to_end(command, environment=variables, cwd=folder, each_second=lambda: progress.working(step))
            if done.returncode:
                said = redact(printable(done.stderr)).strip().splitlines()[-4:]
                raise ExternalError("\n  ".join(["could not check: grype failed:", *said]), fix=_DATABASE_FIX)
            return done.stdout

        if database.path and not database.path.is_dir():
            grype("read the database", "db", "import", str(database.path.absolute()))
        # No advisories name conda's packages. Where the SBOM has no name of NVD's for one, grype guesses.
        output = grype("scan the packages", "sbom:sbom.json", "--add-cpes-if-none", "--output", "json")
        try:
            if release:
                grype("look for the distribution", "db", "search", f"--distro={release}", "--pkg=envforge")
        except ExternalError as error:
            if "OS not present" not in str(error):
                raise
            release = None
    try:
        return _read(json.loads(output), knows_the_release=bool(release))
    except (ValueError, KeyError, TypeError) as error:
        raise ExternalError(
            f"could not check: grype's answer cannot be read: {error!r}", fix="envforge is tested with grype 0.110."
        ) from error


def _variables(database: Database, scratch: Path) -> dict[str, str]:
    variables = {name: value for name, value in os.environ.items() if name[:6] != "GRYPE_" or name[:9] == "GRYPE_DB_"}
    variables |= {"GRYPE_DB_VALIDATE_AGE": "true", "GRYPE_DB_MAX_ALLOWED_BUILT_AGE": f"{24 * database.max_age_days}h"}
    if cache := variables.get("GRYPE_DB_CACHE_DIR"):
        variables["GRYPE_DB_CACHE_DIR"] = str(Path(cache).expanduser().absolute())
    if database.offline:
        variables["GRYPE_DB_AUTO_UPDATE"] = "false"
    if database.ca_bundle:
        variables.setdefault("GRYPE_DB_CA_CERT", str(database.ca_bundle))
    if database.path:
        if not database.path.exists():
            raise InputError(f"--database: there is no {database.path}")
        folder = database.path.absolute() if database.path.is_dir() else scratch / "database"
        variables |= {"GRYPE_DB_CACHE_DIR": str(folder), "GRYPE_DB_AUTO_UPDATE": "false"}
    return variables


def _read(document: Mapping[str, Any], *, knows_the_release: bool) -> Scan:
    descriptor = document["descriptor"]
    alerts = (alert["type"] for package in document.get("alertsByPackage") or () for alert in package["alerts"])
    return Scan(
        tuple(map(_match, document["matches"])),
        f"grype {descriptor['version']}",
        descriptor["db"]["status"]["built"],
        frozenset(descriptor["db"].get("providers") or ()),
        knows_the_release=knows_the_release,
        past_end_of_life="distro-eol" in alerts,
    )


def _match(found: Mapping[str, Any]) -> Match:
    vulnerability = found["vulnerability"]
    # Of the fixes in several series, the one for this release's.
    suggested = [detail["fix"]["suggestedVersion"] for detail in found["matchDetails"] if detail.get("fix")]
    fixes: Sequence[str] = suggested or vulnerability["fix"]["versions"] or ()
    severity = vulnerability.get("severity", "").lower()
    return Match(
        vulnerability["id"],
        tuple(sorted({other["id"] for other in found["relatedVulnerabilities"]} - {vulnerability["id"]})),
        severity if severity in SEVERITIES else "unknown",
        PackageURL.from_string(found["artifact"]["purl"]),
        fixes[0] if fixes else None,
        vulnerability["fix"]["state"] or "unknown",
        vulnerability["dataSource"],
    )
