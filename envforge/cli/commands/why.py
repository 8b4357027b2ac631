from __future__ import annotations

import dataclasses
from pathlib import Path

import click

from envforge.cli import output
from envforge.cli.options import FILE, index_options, json_option, offline_option, option
from envforge.cli.progress import TerminalProgress
from envforge.cli.project import inputs_of
from envforge.lock import LOCK_FILE, Lock
from envforge.lock.why import Why, why
from envforge.values.indexes import Indexes

_CHAINS_SHOWN = 8


@click.command("why")
@click.argument("package")
@option("--lock-file", type=FILE, default=LOCK_FILE, help="Read this lock file, in place of the usual one.")
@offline_option
@index_options
@json_option
def command(package: str, lock_file: Path, offline: bool, indexes: Indexes, as_json: bool) -> None:
    """Show what brought a package into the lock, and what holds its version."""
    locked = Lock.read(lock_file)
    with TerminalProgress() as progress:
        inputs = inputs_of(locked, indexes, offline=offline)
        answer = why(locked.without_tokens(), inputs, package, progress, offline=offline)
    output.say(f"{answer.name} {answer.version}\n\nBrought by:")
    for chain in answer.chains[:_CHAINS_SHOWN]:
        output.say(f"  {chain.origin}: {' -> '.join(chain.packages)}")
    if more := answer.chains[_CHAINS_SHOWN:]:
        output.say(f"  and {len(more)} more, which --json lists")
    if not answer.chains:
        output.say("  not known: an older envforge made this lock, and did not record it")
    if answer.limits:
        output.say("\n  ".join(["\nLimits on its version:", *answer.limits]))
    if answer.name in locked.pins:
        output.say(f"\n{_outlook(answer)}", "yellow" if answer.unknown else None)
    if as_json:
        output.print_json(dataclasses.asdict(answer))


def _outlook(answer: Why) -> str:
    if answer.unknown:
        return f"What other packages need of it, and whether it can move, is not known: {answer.unknown}"
    newest = f" The newest release is {answer.newest}." if answer.newest else ""
    if answer.upgrade != answer.version:
        taken = f"takes {answer.upgrade}" if answer.upgrade else "drops it"
        moving = f"The lock holds it: `envforge lock --upgrade-package {answer.name}` {taken}."
        return moving if answer.upgrade == answer.newest else moving + newest
    if answer.newest == answer.version:
        return "It is the newest release."
    return f"{'Those limits hold it' if answer.limits else 'No newer release goes with the rest of the lock'}.{newest}"
