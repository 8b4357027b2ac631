"""The command line that starts a job on this host."""

from __future__ import annotations

import dataclasses
import shlex
from collections.abc import Sequence
from pathlib import Path

from envforge.engine import Container, Engine, engine_named, labels_of
from envforge.errors import ExternalError, InputError
from envforge.folder.launch import activated_argv
from envforge.folder.layout import Folder, is_folder
from envforge.image.layout import CACHES_LABEL, ENTRY_POINT, PROJECT_FOLDER, PROJECT_LABEL
from envforge.probe.protocol.devices import own_device_files
from envforge.run.certificates import trusting
from envforge.run.settings import RunSettings
from envforge.support.progress import Progress
from envforge.validate.launches import Launch, recall_launch
from envforge.validate.no_gpu import why_no_gpu

CACHES_VOLUME, OPEN_FILES = "envforge-caches", 65536
_SHELL = ("/bin/sh", "-c", "command -v bash >/dev/null && exec bash; exec sh")
_LOOK_AROUND = 'echo "$(ulimit -Sn) $(ulimit -Hn) $([ -w "$HOME" ] && echo home || echo none)"'


def run_argv(
    image: str,
    command: Sequence[str],
    settings: RunSettings | None = None,
    *,
    engine: str | None = None,
    pull: bool = True,
    terminal: bool = False,
    ca_bundle: Path | None = None,
    progress: Progress | None = None,
) -> list[str]:
    """The command line that runs `command`, or else a shell, on this host. It asks the engine, and starts no job."""
    settings, progress = settings or RunSettings(), progress or Progress()
    command = command or _SHELL
    for mount in settings.all_mounts:
        if not mount.source.exists():
            raise InputError(f"cannot mount {mount.source}: there is no such file or folder")
    if is_folder(image):
        return _in_folder(Folder(image), command, settings, ca_bundle, progress)
    if ca_bundle:
        mount, variables = trusting(ca_bundle)
        variables = {name: value for name, value in variables.items() if name not in settings.inherited}
        more = {**variables, **settings.environment}
        settings = dataclasses.replace(settings, mounts=(*settings.mounts, mount), environment=more)
    kind = engine_named(engine)
    kind.check(dataclasses.replace(settings.container(image), shm_size=settings.shm_size))
    connected = kind()
    if settings.network is None and not connected.has_bridge():
        progress.note("This engine has no bridge network, so the job uses the host's.")
        settings = dataclasses.replace(settings, network="host")
    if settings.ports and settings.network in ("host", "none"):
        raise InputError(
            f"--publish does nothing on the network {settings.network}",
            fix="Leave it out. On the host's network a job's ports are the host's, so have it listen on 127.0.0.1.",
        )
    fix = "Check the name, or log in to its registry."
    details = connected.obtain(image, fix=fix, progress=progress) if pull else connected.inspect(image)
    if not details:
        progress.note(f"{image} is not here, so these are the settings that validation asks for by default.")
        return connected.run_argv(settings.container(image), command, terminal=terminal)
    if settings.project and PROJECT_LABEL not in labels_of(details):
        progress.note(f"{image} was built with no project: the checkout is at {PROJECT_FOLDER}, but is not installed.")
    if (entry_point := details["Config"].get("Entrypoint")) and ENTRY_POINT not in entry_point:
        progress.note(
            f"The image's entry point is not used. To use it, start the command with: {shlex.join(entry_point)}"
        )
    launch = recall_launch(connected.program, details["Id"])
    progress.note(_last_validation(image, launch, settings))
    if launch and launch.level != "failed":
        settings = dataclasses.replace(settings, shm_size=settings.shm_size or launch.shm_size)
    plain = connected.container_of(details, progress)
    container = _with_gpus(connected, settings.container(plain.image), settings, launch, progress)
    workdir = container.workdir or plain.workdir or (PROJECT_FOLDER if PROJECT_LABEL in labels_of(details) else None)
    init = not connected.refusal(dataclasses.replace(plain, init=True))
    caches = labels_of(details).get(CACHES_LABEL)
    kept = {CACHES_VOLUME: caches} if caches and caches not in (mount.target for mount in container.mounts) else {}
    container = dataclasses.replace(container, workdir=workdir, init=init, volumes=kept)
    return connected.run_argv(_with_open_files_and_home(connected, container, plain), command, terminal=terminal)


def _in_folder(
    folder: Folder, command: Sequence[str], settings: RunSettings, ca_bundle: Path | None, progress: Progress
) -> list[str]:
    folder.require_whole()
    variables = {"CUDA_VISIBLE_DEVICES": ""} if settings.gpus == "none" else {}
    if settings.gpus != "none" and not own_device_files():
        if settings.gpus == "all":
            raise ExternalError("this machine gives you no GPU", fix="To run on the CPU, pass --gpus none.")
        progress.note("Running with no GPU: this machine gives you none.")
    if ca_bundle:
        mount, names = trusting(ca_bundle)
        variables |= dict.fromkeys(names.keys() - set(settings.inherited), str(mount.source))
    wishes = dataclasses.replace(
        settings.container(str(folder.path)),
        shm_size=settings.shm_size,
        environment={**variables, **settings.environment},
    )
    return activated_argv(wishes, command)


def _with_open_files_and_home(engine: Engine, container: Container, plain: Container) -> Container:
    try:
        seen = engine.capture(dataclasses.replace(plain, user=container.user), _LOOK_AROUND).split()[-3:]
    except ExternalError:
        # An image with no shell may still run its own program.
        return container
    soft, hard = (int(limit) if limit.isdigit() else OPEN_FILES for limit in seen[:2])
    for limits in ((OPEN_FILES, max(OPEN_FILES, hard)), (min(OPEN_FILES, hard), hard)):
        if soft < limits[0] and not engine.refusal(dataclasses.replace(plain, open_files=limits)):
            container = dataclasses.replace(container, open_files=limits)
            break
    if container.user and seen[2] == "none" and "HOME" not in container.inherited:
        container = dataclasses.replace(container, environment={"HOME": "/tmp", **container.environment})
    return container


def _last_validation(image: str, launch: Launch | None, settings: RunSettings) -> str:
    if not launch:
        return f"{image} has not been validated with this engine here: using validation's default settings."
    if launch.level == "failed":
        return f"{image} failed its last validation here, at {launch.created}: using validation's default settings."
    passed = f"{image} passed {f'validation at level {launch.level}' if launch.whole else 'some of the checks'}"
    missing = [name for name in launch.variables if name not in (*settings.environment, *settings.inherited)]
    return f"{passed}, but with --env {', '.join(missing)}, which this run lacks." if missing else f"{passed}."


def _with_gpus(
    engine: Engine, container: Container, settings: RunSettings, launch: Launch | None, progress: Progress
) -> Container:
    container, refusal = engine.with_gpus_and_memlock(container)
    if settings.gpus == "none":
        return dataclasses.replace(container, gpus=False)
    # A job that was meant for GPUs must not crawl along on the CPU.
    if refusal and (settings.gpus == "all" or (launch and launch.gpus)):
        raise ExternalError(
            f"{engine.program} gives this image no GPU: {why_no_gpu(refusal)}",
            fix="`envforge validate` names the cause. To run on the CPU, pass --gpus none.",
        )
    if refusal:
        progress.note(f"Running with no GPU: {why_no_gpu(refusal)}.")
        progress.note("If the job uses DeepSpeed, its first run compiles CPU ops, which takes minutes.")
    return container
