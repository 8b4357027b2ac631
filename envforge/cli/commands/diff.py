from __future__ import annotations

import click

from envforge.cli import output
from envforge.cli.comparison import as_json as comparison_json
from envforge.cli.comparison import as_markdown, markdown_option, show_comparison, verbose_option
from envforge.cli.engine import engine_option
from envforge.cli.options import json_option
from envforge.cli.progress import TerminalProgress
from envforge.cli.registry import access_options
from envforge.contents.comparison import compare
from envforge.contents.reading import read_contents
from envforge.registry import Access


@click.command("diff")
@click.argument("old", type=click.Path())
@click.argument("new", type=click.Path())
@verbose_option
@markdown_option
@engine_option
@access_options
@json_option
def command(
    old: str, new: str, verbose: bool, markdown: bool, engine: str | None, access: Access, as_json: bool
) -> None:
    """Show what changed between two locks or images, and what that costs.

    Each is a lock file, a local image or a published one. Nothing is pulled.
    """
    with TerminalProgress() as progress:
        before, after = (read_contents(name, access=access, engine=engine, progress=progress) for name in (old, new))
    comparison = compare(before, after)
    output.note(f"From the {before.kind} {old} to the {after.kind} {new}:")
    if markdown:
        output.say(as_markdown(comparison))
    else:
        show_comparison(comparison, verbose=verbose)
    if as_json:
        old_side, new_side = ({"name": side.name, "kind": side.kind} for side in (before, after))
        output.print_json({"old": old_side, "new": new_side, **comparison_json(comparison)})
