from __future__ import annotations

import functools
import os
import shlex
import signal
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NoReturn

import click

from envforge.cli import output
from envforge.cli.cluster import cluster_options, launcher_option, refuse, run_job
from envforge.cli.engine import engine_option
from envforge.cli.options import EXISTING_FILE, FILE, Command, json_option, option, text_list_option
from envforge.cli.progress import TerminalProgress
from envforge.cli.reporting import report_option
from envforge.cluster import Cluster
from envforge.engine import Mount
from envforge.errors import InputError
from envforge.folder.layout import is_folder
from envforge.image.layout import PROJECT_FOLDER
from envforge.run import RunSettings, run_argv
from envforge.run.env_files import can_be_inherited, read_env_file
from envforge.validate import CheckOptions

_KINDS: dict[str, Literal["file", "folder"]] = {"file": "file", "folder": "folder"}


def settings_options(command: Command) -> Command:
    """Passes the command `settings`, and in `unwritten` the values that the job must inherit from the engine."""

    @option(
        "--gpus",
        type=click.Choice(["auto", "all", "none"]),
        default=RunSettings.gpus,
        help="Give the job every GPU, or none. With no GPU, `all` fails and `auto` runs on the CPU.",
    )
    @option("--shm-size", metavar="SIZE", help="The size of /dev/shm, such as 8g.", unset="the size that was validated")
    @option("--network", metavar="NAME", help="Connect the container to this network.", unset="the engine's")
    @text_list_option("--mount", "-v", "mounts", metavar="SRC[:DST][:ro]", help="Mount this file or folder.")
    @option(
        "--project",
        type=click.Path(exists=True, file_okay=False, path_type=Path),
        metavar="DIR",
        help=f"Mount this checkout over the image's own, at {PROJECT_FOLDER}.",
    )
    @text_list_option("--env", "-e", metavar="K[=V]", help="Set this variable, or with no value, pass yours on.")
    @option("--env-file", "env_files", multiple=True, type=FILE, metavar="FILE", help="Set the variables in this file.")
    @option(
        "--publish",
        "-p",
        "ports",
        multiple=True,
        metavar="[ADDRESS:][HOST_PORT:]PORT",
        help="Let this host reach this port, on loopback unless an address is given.",
    )
    @option("--name", metavar="NAME", help="Give the container this name.")
    @text_list_option(
        "--engine-option", "engine_options", metavar="--NAME[=VALUE]", help="Pass this flag to the engine."
    )
    @option("--workdir", "-w", metavar="PATH", help="Start in this folder of the container.", unset="the image's")
    @option("--user", metavar="UID[:GID]", help="Run as this user and group.", unset="yours")
    @functools.wraps(command)
    def wrapper(mounts: Sequence[str], env: Sequence[str], env_files: Sequence[Path], **rest: Any) -> Any:
        typed = {name: value if equals else None for name, equals, value in (text.partition("=") for text in env)}
        filed = {name: value for file in env_files for name, value in read_env_file(file).items() if name not in typed}
        unwritten = {name: value for name, value in filed.items() if value is not None and can_be_inherited(name)}
        variables = filed | dict.fromkeys(unwritten) | typed
        settings = RunSettings(
            mounts=tuple(map(_mount, mounts)),
            environment={name: value for name, value in variables.items() if value is not None},
            inherited=tuple(name for name, value in variables.items() if value is None),
            **{name: rest.pop(name) for name in RunSettings.__dataclass_fields__ if name in rest},
        )
        return command(settings=settings, unwritten=unwritten, **rest)

    return wrapper


@click.command("run")
@click.argument("image")
@click.argument("words", nargs=-1, metavar="[-- CMD...]")
@settings_options
@option("--ca-bundle", type=EXISTING_FILE, help="Have the job trust these certificates, beside the public ones.")
@engine_option
@cluster_options
@launcher_option
@option("--preflight/--no-preflight", help="With --on, check the nodes first, and train only if they pass.")
@option(
    "--preflight-timeout",
    type=click.FloatRange(min=0, min_open=True),
    default=CheckOptions.timeout,
    metavar="SECONDS",
    help="Fail the preflight if a node takes longer than this to start, or to finish a check.",
)
@report_option
@option("--dry-run", is_flag=True, help="Print the engine's command or the cluster job, and start nothing.")
@json_option
def command(
    image: str,
    words: Sequence[str],
    settings: RunSettings,
    unwritten: Mapping[str, str],
    ca_bundle: Path | None,
    engine: str | None,
    cluster: Cluster | None,
    launcher: str | None,
    preflight: bool,
    preflight_timeout: float,
    report_files: Sequence[Path],
    dry_run: bool,
    as_json: bool,
) -> int:
    """Run your command in an image or an installed folder, with the settings that were validated.

    With no command it opens a shell. The exit code is the command's own.
    """
    if is_folder(image):
        refuse(f"is for an image, and {image} is a folder", "engine", "project")
    if not preflight:
        refuse("goes with --preflight", "preflight_timeout", "report_files")
    if cluster:
        refuse("does not go with --on: mount the file, and name it with --env SSL_CERT_FILE=PATH", "ca_bundle")
        if click.get_current_context().params["env_files"]:
            raise InputError("--env-file does not go with --on", fix="Export the variables, and name each with --env.")
        timeout = preflight_timeout if preflight else None
        return run_job(
            image,
            words,
            cluster,
            settings,
            launcher,
            preflight_timeout=timeout,
            report_files=report_files,
            dry_run=dry_run,
        )
    refuse("goes with --on", "launcher", "preflight")
    if as_json and not dry_run:
        raise InputError("--json needs --dry-run: otherwise stdout holds the job's output")
    terminal = os.isatty(0) and os.isatty(1)
    with TerminalProgress() as progress:
        argv = run_argv(
            image,
            words,
            settings,
            engine=engine,
            pull=not dry_run,
            terminal=terminal,
            ca_bundle=ca_bundle,
            progress=progress,
        )
    if not dry_run:
        _become(argv, unwritten)
    if unwritten:
        output.note(f"To run this yourself, first export what --env-file sets: {', '.join(unwritten)}.")
    if as_json:
        output.print_json({"command": argv})
    else:
        click.echo(shlex.join(argv))
    return 0


def _become(argv: list[str], variables: Mapping[str, str]) -> NoReturn:
    """With no process in between, signals, the terminal and the exit code need no passing on."""
    sys.stderr.flush()
    # Python ignores these, and the engine would inherit that.
    for ignored in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored, signal.SIG_DFL)
    os.execvpe(argv[0], argv, {**os.environ, **variables})


def _mount(text: str) -> Mount:
    source, *rest = text.split(":")
    kind = _KINDS[rest.pop()] if rest and rest[-1] in _KINDS else None
    mode = rest.pop() if rest and rest[-1] in ("ro", "rw") else "rw"
    if not source or len(rest) > 1:
        raise InputError(f"--mount: {text!r} is not SRC, SRC:DST or SRC:DST:ro")
    # Links are kept: on a cluster, the name that the user gave is the one that every node knows.
    path = Path(os.path.abspath(os.path.expanduser(source)))  # noqa: PTH100, PTH111
    return Mount(path, rest[0] if rest else str(path), read_only=mode == "ro", kind=kind)
