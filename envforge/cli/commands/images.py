from __future__ import annotations

from datetime import datetime, timezone
from typing import Any

import click

from envforge.cli import output
from envforge.cli.cluster import refuse
from envforge.cli.engine import engine_option
from envforge.cli.options import json_option, option
from envforge.cli.progress import TerminalProgress
from envforge.cli.registry import access_options, evidence_json, show_signer, trust_options
from envforge.engine import connect_builder
from envforge.registry import Access, Evidence, Trust, list_images
from envforge.workflows.local_images import LocalImage, local_images


@click.command("images")
@option("--from", "source", metavar="REPO", help="List the images in this repository, with their evidence.")
@engine_option
@trust_options
@access_options
@json_option
def command(source: str | None, engine: str | None, trust: Trust | None, access: Access, as_json: bool) -> None:
    """List envforge's images on this machine, or a repository's, newest first."""
    if source is None:
        refuse("goes with --from", "key", "identity", "issuer", "plain_http", "ca_bundle")
        listed = _local(engine)
    else:
        refuse("does not go with --from", "engine")
        listed = _published(source, trust, access)
    if as_json:
        output.print_json({"images": listed})


def _published(source: str, trust: Trust | None, access: Access) -> list[dict[str, Any]]:
    found = list_images(source, trust=trust, access=access, progress=TerminalProgress())
    if found:
        output.table(["built", "oldest driver", "evidence", "tags"], map(_published_row, found))
        show_signer(found[0].signer)
    else:
        output.say(f"{source} has no images.")
    return [evidence_json(evidence) for evidence in found]


def _published_row(evidence: Evidence) -> list[str]:
    standings = ", ".join(map(str, evidence.standings())) or "none"
    return [f"{evidence.image.created:%Y-%m-%d}", evidence.min_driver or "-", standings, " ".join(evidence.image.tags)]


def _local(engine: str | None) -> list[dict[str, Any]]:
    found = local_images(connect_builder(engine))
    if found:
        output.table(["id", "stack", "size", "age", "last result", "names"], map(_local_row, found))
    else:
        output.say("The engine has no image of envforge's. `envforge build` makes one.")
    return [
        {name: value for name, value in vars(image).items() if name != "layers"}
        | {
            "created": image.created and image.created.isoformat(timespec="seconds"),
            "last_validation": (last := image.last_validation)
            and last.model_dump(include={"level", "created", "whole"}),
        }
        for image in found
    ]


def _local_row(image: LocalImage) -> list[str | tuple[str, str]]:
    last = image.last_validation
    result = f"{last.level}{'' if last.whole else ', in part'}" if last else "none here"
    notes = [*(["(in use)"] if image.in_use else []), *(["(built on an envforge image)"] if image.derived else [])]
    return [
        image.id.partition(":")[2][:12],
        image.stack,
        output.size(image.size),
        _age(image.created) if image.created else "-",
        (result, "red" if last and last.level == "failed" else ""),
        " ".join([*(image.tags or image.digests or ["-"]), *notes]),
    ]


def _age(created: datetime) -> str:
    minutes = int((datetime.now(timezone.utc) - created).total_seconds()) // 60
    return (
        f"{minutes} min" if minutes < 120 else f"{minutes // 60} hours" if minutes < 2880 else f"{minutes // 1440} days"
    )
