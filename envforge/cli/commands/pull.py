from __future__ import annotations

import contextlib
import dataclasses

import click

from envforge.cli import output
from envforge.cli.engine import engine_option
from envforge.cli.options import json_option, option
from envforge.cli.progress import TerminalProgress
from envforge.cli.registry import (
    access_options,
    evidence_json,
    local_tag_option,
    need_options,
    show_evidence,
    trust_options,
)
from envforge.errors import InputError
from envforge.registry import Access, Need, Trust, pull
from envforge.request.hardware import local_gpus


@click.command("pull")
@option("--from", "source", required=True, metavar="REPO", help="Pull from this repository, or pull this one image.")
@need_options
@local_tag_option
@engine_option
@trust_options
@access_options
@json_option
def command(
    source: str, need: Need, tag: str | None, engine: str | None, trust: Trust | None, access: Access, as_json: bool
) -> None:
    """Pull the newest image that passed validation on your kind of GPU.

    --gpu and --driver default to this machine's.
    """
    with TerminalProgress() as progress:
        evidence = pull(
            source, _for_this_machine(need), tag=tag, trust=trust, access=access, engine=engine, progress=progress
        )
    show_evidence(evidence)
    output.say(f"Pulled {evidence.image.reference}{f' as {tag}' if tag else ''}")
    if as_json:
        output.print_json(evidence_json(evidence))


def _for_this_machine(need: Need) -> Need:
    if not need.gpus:
        cards, driver = local_gpus()
        output.note(f"No --gpu: this machine has {', '.join(cards)}, with driver {driver}.")
        return dataclasses.replace(need, gpus=tuple(cards), driver=need.driver or driver)
    if need.driver:
        return need
    with contextlib.suppress(InputError):
        need = dataclasses.replace(need, driver=local_gpus()[1])
    output.note(f"No --driver: this machine has {need.driver or 'none, so no driver version is checked'}.")
    return need
