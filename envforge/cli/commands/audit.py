from __future__ import annotations

import dataclasses
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import click

from envforge.audit import SEVERITIES, Audit, Database, Finding, audit
from envforge.audit.grype import require_grype
from envforge.cli import output
from envforge.cli.cluster import refuse
from envforge.cli.engine import engine_option
from envforge.cli.options import EXISTING_FILE, index_options, json_option, offline_option, option
from envforge.cli.progress import TerminalProgress
from envforge.cli.project import inputs_of
from envforge.cli.registry import plain_http_option
from envforge.contents.reading import read_contents
from envforge.lock import LOCK_FILE
from envforge.probe.protocol.words import some
from envforge.registry import Access
from envforge.request.config import read_ignored
from envforge.validate.store import last_built
from envforge.values.indexes import Indexes

_NO_FIX = {"not-fixed": "none yet", "wont-fix": "none planned"}
_STYLES = {"critical": "bold red", "high": "red", "medium": "yellow"}


@click.command("audit")
@click.argument("subject", default=LOCK_FILE, type=click.Path(), metavar="[LOCK_OR_IMAGE]")
@option(
    "--fail-on",
    type=click.Choice(SEVERITIES, case_sensitive=False),
    metavar="SEVERITY",
    help="Exit with 1 at this severity or a higher one: critical, high, medium, low, negligible or unknown.",
)
@option("--only-fixable", is_flag=True, help="With --fail-on, count only the findings that have a fix.")
@option(
    "--database",
    type=click.Path(exists=True, path_type=Path),
    help="Use this copy of grype's database, and download none.",
)
@option(
    "--max-age",
    type=click.IntRange(min=1, max=36500),
    default=Database.max_age_days,
    metavar="DAYS",
    help="Refuse a database that is older than this.",
)
@option("--config", type=EXISTING_FILE, help="Read the ignore list from this file.", unset="envforge.toml")
@option("--try-fixes", is_flag=True, help="Try the fixes of an image built elsewhere. That can run its packages' code.")
@offline_option
@index_options
@plain_http_option
@engine_option
@json_option
def command(
    subject: str,
    fail_on: str | None,
    only_fixable: bool,
    database: Path | None,
    max_age: int,
    config: Path | None,
    try_fixes: bool,
    offline: bool,
    indexes: Indexes,
    plain_http: bool,
    engine: str | None,
    as_json: bool,
) -> int:
    """List the known vulnerabilities in a lock or an image, and whether their fixes fit.

    It needs grype. By default it audits envforge.lock.
    """
    if not fail_on:
        refuse("goes with --fail-on", "only_fixable")
    if offline:
        refuse("needs the indexes, which --offline does not ask", "try_fixes")
    ignore = read_ignored(config)
    require_grype()
    with TerminalProgress() as progress:
        contents = read_contents(
            subject, access=Access(indexes.ca_bundle, plain_http), engine=engine, progress=progress
        )
        # A trial lock can run the build scripts of whatever the lock names.
        is_trusted = try_fixes or contents.kind == "lock" or bool(last_built(contents.id))
        result = audit(
            contents,
            database=Database(database, max_age, indexes.ca_bundle, offline),
            ignore=ignore,
            inputs=inputs_of(contents.lock, indexes) if contents.lock and is_trusted and not offline else None,
            progress=progress,
        )
    _show(result)
    if contents.lock and not (is_trusted or offline) and any(finding.fit for finding in result.findings):
        output.note("No fix was tried, as this image was not built here. If you trust it, pass --try-fixes.")
    failures = result.failures(fail_on, only_fixable=only_fixable) if fail_on else []
    if failures:
        unchecked = ", or could not be checked" if any(not gap.ignored for gap in result.gaps) else ""
        output.say(f"Failed: {len(failures)} of these are {fail_on} or worse{unchecked}.", "red")
    if as_json:
        output.print_json({"failed": bool(failures), **dataclasses.asdict(result)})
    return 1 if failures else 0


def _show(result: Audit) -> None:
    counted = [finding for finding in result.findings if not finding.ignored]
    if counted:
        output.table(["severity", "package", "version", "id", "fixed in", "the fix"], map(_row, counted))
        output.say("")
    for fit in dict.fromkeys(finding.fit for finding in counted if finding.fit):
        packages = some(sorted({finding.package for finding in counted if finding.fit == fit}))
        output.say(f"{packages}: {fit.status}: {fit.detail}")
    for finding in result.findings:
        if finding.ignored:
            output.say(f"Ignored {finding.id} ({finding.severity}) in {finding.package}: {finding.ignored}")
    for gap in result.gaps:
        accepted = f" Ignored: {gap.ignored}" if gap.ignored else ""
        output.say(f"Could not check {gap.detail} ({gap.id}).{accepted}", "yellow")
    for warning in result.warnings:
        output.say(f"warning: {warning}", "yellow")
    ignored = len(result.findings) - len(counted)
    output.say(
        f"\n{_counts(counted)} in the {result.checked} packages that were checked of {result.subject}"
        f"{f', beside {ignored} ignored' if ignored else ''}, "
        f"by {result.scanner} with a database of {result.database_built[:10]}."
    )
    output.say("\n".join(result.limits))


def _row(finding: Finding) -> list[str | tuple[str, str]]:
    severity = (finding.severity, _STYLES.get(finding.severity, ""))
    fit = finding.fit.status if finding.fit else _NO_FIX.get(finding.fix_state, "none known")
    return [severity, finding.package, finding.version, finding.id, finding.fixed_in or "-", fit]


def _counts(findings: Sequence[Finding]) -> str:
    counts = Counter(finding.severity for finding in findings)
    return f"Found {', '.join(f'{count} {name}' for name, count in counts.items()) or 'no known vulnerability'}"
