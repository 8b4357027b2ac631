from __future__ import annotations

import click

from envforge.cli import output
from envforge.cli.engine import engine_option
from envforge.cli.options import json_option
from envforge.cli.progress import TerminalProgress
from envforge.cli.registry import access_options
from envforge.contents.reading import read_contents, sbom_of
from envforge.lock import LOCK_FILE
from envforge.registry import Access


@click.command("sbom")
@click.argument("subject", default=LOCK_FILE, type=click.Path(), metavar="[LOCK_OR_IMAGE]")
@engine_option
@access_options
@json_option
def command(subject: str, engine: str | None, access: Access, as_json: bool) -> None:
    """Print the CycloneDX bill of materials of a lock or an image.

    It is JSON with or without --json. By default it is that of envforge.lock.
    """
    with TerminalProgress() as progress:
        contents = read_contents(subject, access=access, engine=engine, progress=progress)
    click.echo(sbom_of(contents))
    base = " A lock does not list the base image's packages: the built image does." if contents.kind == "lock" else ""
    output.note(f"That is of the {contents.kind} {subject}.{base}")
