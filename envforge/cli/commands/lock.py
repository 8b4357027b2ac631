from __future__ import annotations

import click

from envforge.cli import output
from envforge.cli.comparison import as_json as comparison_json
from envforge.cli.comparison import as_markdown, markdown_option, show_comparison, verbose_option
from envforge.cli.options import json_option, option
from envforge.cli.progress import TerminalProgress
from envforge.cli.project import Project, locked_option, project_options, show_notices, show_stack
from envforge.contents import Contents
from envforge.contents.comparison import compare
from envforge.errors import InputError
from envforge.lock import lock
from envforge.lock.upgrades import read_upgrades


@click.command("lock")
@project_options
@option("--upgrade", is_flag=True, help="Upgrade every package to the newest version that fits.")
@option(
    "--upgrade-package",
    "-P",
    multiple=True,
    metavar="NAME[==VERSION]",
    help="Move this package to its newest version, or to the one named, and others only as it needs.",
)
@option("--dry-run", is_flag=True, help="Show what would change, and write nothing.")
@locked_option
@verbose_option
@markdown_option
@json_option
def command(
    project: Project,
    upgrade: bool,
    upgrade_package: tuple[str, ...],
    dry_run: bool,
    locked: bool,
    verbose: bool,
    markdown: bool,
    as_json: bool,
) -> None:
    """Pin every package by version and sha256, in envforge.lock."""
    if locked and (upgrade or upgrade_package):
        raise InputError("--locked cannot be combined with an upgrade")
    file = project.lock_file
    old = project.require_fresh_lock() if locked else project.saved_lock
    if markdown and not old:
        raise InputError(f"--markdown shows what changed, and there is no {file} yet")
    with TerminalProgress() as progress:
        new = lock(project.inputs, previous=None if upgrade else old, upgrade=upgrade_package, progress=progress)
    if locked and old:
        new = old
    if new != old and not dry_run:
        new.replace_in(file, old)
    upgrades, resolution = read_upgrades(upgrade_package, new), project.as_of_today(new)
    if unknown := upgrades.not_among(new.names | (old.names if old else set())):
        output.note(f"warning: --upgrade-package: the lock has no {', '.join(sorted(unknown))}.", "yellow")
    comparison = None
    if old:
        before, after = (Contents(str(file), "lock", side.without_tokens()) for side in (old, new))
        comparison = compare(before, after, upgrades.flags)
    if comparison and markdown:
        output.say(as_markdown(comparison))
    elif comparison and not comparison.same:
        show_comparison(comparison, verbose=verbose)
        show_notices(new, holds=True)
    else:
        show_stack(resolution)
    outcome = f"{file} is up to date" if new == old else f"Would write {file}" if dry_run else f"Wrote {file}"
    (output.note if markdown else output.say)(f"{outcome}: {len(new.pypi)} Python and {len(new.conda)} conda packages.")
    if new == old and new.missed_files(project.inputs):
        output.note(
            "An older envforge made it, and did not read all of your dependency files. `envforge lock --upgrade` will."
        )
    if as_json:
        document = comparison and comparison_json(comparison)
        changes = sorted(document["packages"], key=lambda change: change["name"]) if document else []
        output.print_json(resolution.model_dump() | {"packages": new.versions, "changes": changes, "diff": document})
