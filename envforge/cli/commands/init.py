from __future__ import annotations

import contextlib
import os
from pathlib import Path

import click

from envforge.catalog import load_catalog
from envforge.cli import output
from envforge.cli.options import driver_option, gpu_option, index_options, json_option, option
from envforge.errors import ExternalError, InputError
from envforge.lock.as_of import Proposal
from envforge.lock.releases import Releases
from envforge.recipe.dockerignore import starter_dockerignore
from envforge.request import Request
from envforge.request.config import CONFIG_FILE, find_config, with_flags
from envforge.request.hardware import local_gpus
from envforge.request.names import find_gpu
from envforge.support.files import write_atomically
from envforge.support.progress import Progress
from envforge.values.indexes import Indexes
from envforge.workflows.starter import Starter


@click.command("init")
@click.argument("folder", type=click.Path(exists=True, file_okay=False, path_type=Path), default=".")
@gpu_option
@driver_option
@option("--force", is_flag=True, help="Replace an existing envforge.toml.")
@option("--dockerignore", "only_ignore", is_flag=True, help="Write only .dockerignore, and leave the config alone.")
@index_options
@json_option
def command(
    folder: Path,
    gpu: tuple[str, ...],
    driver: str | None,
    force: bool,
    only_ignore: bool,
    indexes: Indexes,
    as_json: bool,
) -> None:
    """Write a commented envforge.toml and a .dockerignore from what a repository already has."""
    if only_ignore and (gpu or driver or force):
        raise InputError("--dockerignore writes no config, so it does not go with --gpu, --driver or --force")
    config, project = (None, folder) if only_ignore else _write_config(folder, gpu, driver, force, indexes)
    ignore = _write_dockerignore(project)
    if as_json:
        output.print_json({"config": config, "dockerignore": ignore})


def _write_config(
    folder: Path, gpu: tuple[str, ...], driver: str | None, force: bool, indexes: Indexes
) -> tuple[str, Path]:
    """Its path, and the folder of the project that it names."""
    path = folder / CONFIG_FILE
    if not force and (existing := path if path.exists() else find_config(folder)):
        raise InputError(
            f"{existing} already holds a config",
            fix="Pass --force to start again, or --dockerignore to write only that file.",
        )
    if not gpu:
        with contextlib.suppress(InputError):
            cards, local_driver = local_gpus()
            gpu, driver = tuple(cards), driver or local_driver
    request, catalog = with_flags(Request(), {"gpu": gpu, "driver": driver}), load_catalog()
    families = sorted({find_gpu(name, catalog).family for name in request.gpu})
    starter = Starter.of(folder)
    as_of = _propose_day(starter, indexes)
    write_atomically(path, starter.config(families, request.driver, as_of))
    if starter.folder != folder:
        output.say(f"The project is the package in {starter.folder}. Code outside that folder is not in the image.")
    if choices := starter.choices():
        output.say(f"Dependencies come from {', '.join(choices)}.")
    if as_of:
        output.say(
            f"What is not pinned will be taken as of {as_of.day}, {as_of.reason}. "
            "For the newest releases, remove `as-of` from the config."
        )
    for warning in starter.warnings:
        output.say(f"warning: {warning}", "yellow")
    output.say(f"Wrote {path}. Next: {'' if families else 'name your GPUs in it, then '}`envforge lock`.")
    return str(path), starter.folder


def _propose_day(starter: Starter, indexes: Indexes) -> Proposal | None:
    if not starter.requirements and not starter.lists_dependencies:
        return None
    releases = Releases(indexes, Progress())
    if not releases.are_dated():
        output.note("No `as-of` date is proposed: the package index cannot be reached, or gives no upload dates.")
        return None
    return starter.day_it_worked(releases)


def _write_dockerignore(folder: Path) -> str | None:
    path = folder / ".dockerignore"
    if os.path.lexists(path):
        output.say(f"Kept your {path}.")
        return None
    try:
        text, left_out = starter_dockerignore(folder)
    except ExternalError as error:
        output.note(f"warning: {path} was not written: {error}", "yellow")
        return None
    write_atomically(path, text)
    output.say(f"Wrote {path}, which keeps what git ignores out of the image{':' if left_out else '.'}")
    if left_out:
        output.say("\n".join([*left_out, "If the image needs one of these, add !NAME at the end of that file."]))
    return str(path)
