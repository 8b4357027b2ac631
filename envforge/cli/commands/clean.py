from __future__ import annotations

import contextlib
from collections.abc import Sequence

import click

from envforge.cli import output
from envforge.cli.engine import engine_option
from envforge.cli.options import json_option, option
from envforge.engine import Apptainer, connect_builder, engine_named
from envforge.errors import ExternalError
from envforge.recipe.cache import nothing_being_made
from envforge.workflows.cleaning import Leftover, in_the_engine, named_images, on_this_machine


@click.command("clean")
@click.argument("images", nargs=-1, metavar="[IMAGE]...")
@option("--keep-caches", is_flag=True, help="Leave the caches, which make the next build or install fast.")
@option("--dry-run", is_flag=True, help="Show what would be removed, and remove nothing.")
@engine_option
@json_option
def command(images: Sequence[str], keep_caches: bool, dry_run: bool, engine: str | None, as_json: bool) -> int:
    """Remove envforge's superseded images, caches and old logs.

    An image that has a tag or a container stays, unless you name it. With names, only those go.
    """
    with contextlib.nullcontext() if dry_run or images else nothing_being_made():
        found, kept = (
            ([*named_images(connect_builder(engine), images)], []) if images else _unnamed(engine, not keep_caches)
        )
        if found:
            rows = ([one.kind, "?" if one.size is None else output.size(one.size), one.name] for one in found)
            output.table(["", "size", "what"], rows)
            total = output.size(sum(one.size or 0 for one in found))
            output.say(f"That frees about {total}.")
        for line in kept:
            output.say(f"Keeping {line}.")
        errors = [None if dry_run else _removed(one) for one in found]
    if not found:
        output.say("There is nothing to remove.")
    elif not dry_run:
        output.say(f"Removed {errors.count(None)} of {len(found)}.")
    if as_json:
        items = [
            {"kind": one.kind, "name": one.name, "size": one.size, "removed": not (dry_run or error), "error": error}
            for one, error in zip(found, errors, strict=True)
        ]
        output.print_json({"items": items, "kept": kept})
    return ExternalError.exit_code if any(errors) else 0


def _unnamed(engine: str | None, caches: bool) -> tuple[list[Leftover], list[str]]:
    here = [*on_this_machine(caches=caches)]
    if engine_named(engine) is Apptainer:
        return here, []
    try:
        docker = connect_builder(engine)
    except ExternalError as error:
        if engine:
            raise
        # A login node has none.
        return here, [f"whatever the engine holds: {error}"]
    found, kept = in_the_engine(docker, caches=caches)
    return [*found, *here], kept


def _removed(leftover: Leftover) -> str | None:
    """The error, if there is one."""
    try:
        leftover.remove()
    except (ExternalError, OSError) as error:
        output.note(f"Could not remove {leftover.name}: {error}", "yellow")
        return str(error)
    return None
