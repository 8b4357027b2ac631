from __future__ import annotations

from pathlib import Path

import click

from envforge.cli import output
from envforge.cli.cluster import refuse
from envforge.cli.engine import engine_option
from envforge.cli.options import FILE, json_option, option
from envforge.cli.progress import TerminalProgress
from envforge.cli.registry import access_options, evidence_json, local_tag_option, show_evidence, trust_options
from envforge.registry import Access, Trust, load


@click.command("load")
@click.argument("file", type=FILE)
@option("--to", metavar="REPO", help="Put the image and its evidence in this repository.", unset="the engine")
@local_tag_option
@engine_option
@trust_options
@access_options
@json_option
def command(
    file: Path, to: str | None, tag: str | None, engine: str | None, trust: Trust | None, access: Access, as_json: bool
) -> None:
    """Check a file that `save` wrote, and put its image in the engine or a registry."""
    if to is not None:
        refuse("does not go with --to, which uses no engine", "engine")
    else:
        refuse("goes with --to", "plain_http", "ca_bundle")
    with TerminalProgress() as progress:
        loaded = load(file, to=to, tag=tag, trust=trust, access=access, engine=engine, progress=progress)
    show_evidence(loaded.evidence)
    output.say(f"Loaded {loaded.name}")
    if as_json:
        own = {"image": loaded.name, "digest": loaded.evidence.image.digest}
        output.print_json(evidence_json(loaded.evidence) | own)
