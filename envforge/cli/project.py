"""The request and the lock that a command works from: flags, over the config file, over what is at hand."""

from __future__ import annotations

import contextlib
import functools
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from envforge.cli import output
from envforge.cli.options import (
    EXISTING_FILE,
    FILE,
    Command,
    driver_option,
    gpu_option,
    index_options,
    option,
    text_list_option,
)
from envforge.cli.progress import TerminalProgress
from envforge.errors import EnvforgeError, InputError, NoStackError
from envforge.inputs import Inputs, read_inputs
from envforge.lock import LOCK_FILE, Lock, lock
from envforge.probe.protocol.words import some
from envforge.request import Request
from envforge.request.config import find_config, read_config, with_flags
from envforge.request.hardware import local_gpus
from envforge.resolve import Resolution, Stack
from envforge.resolve.from_inputs import resolve_inputs
from envforge.resolve.keeping import KEPT, explained_offline
from envforge.resolve.wishes import added_and_dropped, wishes_of
from envforge.values.indexes import Indexes

locked_option = option("--locked", is_flag=True, help="Fail if the lock is missing or was made for another request.")


@dataclass(frozen=True)
class Project:
    flags: dict[str, Any]
    config: Path | None
    lock_file: Path
    indexes: Indexes

    @functools.cached_property
    def saved_lock(self) -> Lock | None:
        saved = Lock.read(self.lock_file) if self.lock_file.exists() else None
        if saved and saved.written_tokens:
            output.note(
                f"warning: {self.lock_file} holds the token of a URL. `envforge lock` takes it out. "
                "If the file or an image built from it was shared, revoke the token.",
                "yellow",
            )
        return saved

    @functools.cached_property
    def request(self) -> Request:
        config = self.config or find_config(Path()) or find_config(Path(self.flags["project"] or ""))
        request = with_flags(read_config(config) if config else Request(), self.flags)
        if request.gpu:
            return request
        if self.saved_lock:
            saved = self.saved_lock.request
            output.note(f"No --gpu: taking the request from {self.lock_file}, which is for {', '.join(saved.gpu)}.")
            if config:
                return request.replace(gpu=saved.gpu, driver=request.driver or saved.driver)
            return with_flags(saved, self.flags)
        cards, driver = local_gpus()
        output.note(f"No --gpu: this machine has {', '.join(cards)}, with driver {driver}.")
        return request.replace(gpu=cards, driver=request.driver or driver)

    @functools.cached_property
    def inputs(self) -> Inputs:
        return read_inputs(
            self.request, self.indexes, is_locked=lambda own: bool(self.saved_lock and self.saved_lock.is_for(own))
        )

    @property
    def fresh_lock(self) -> Lock | None:
        return self.saved_lock if self.saved_lock and self.saved_lock.is_for(self.inputs) else None

    def require_fresh_lock(self) -> Lock:
        fix = "Run `envforge lock` with the same request, and commit the result."
        if not self.saved_lock:
            raise InputError(f"--locked: there is no {self.lock_file}", fix=fix)
        if not self.fresh_lock:
            raise InputError(f"--locked: {self._staleness(self.saved_lock)}", fix=fix)
        return self.saved_lock

    def check(self, *, locked: bool) -> None:
        """Raises what `current_lock` would raise before it asks the indexes."""
        if locked:
            self.require_fresh_lock()
        elif not self.fresh_lock:
            resolve_inputs(self.inputs)

    def current_lock(self, *, locked: bool, otherwise: Lock | None = None) -> Lock:
        """The saved lock if it is fresh, or else a new one near it. Only `envforge lock` writes the file.

        `otherwise` takes the place of a lock that was never saved.
        """
        if locked or self.fresh_lock:
            fresh = self.require_fresh_lock()
            output.note(f"Using {self.lock_file}.")
            return fresh
        if self.saved_lock:
            output.note(
                f"{self._staleness(self.saved_lock)}. Using a new lock for this run only; `envforge lock` saves one.",
                "yellow",
            )
        elif otherwise and otherwise.is_for(self.inputs):
            output.note("Keeping the versions that are installed. `envforge lock` chooses them afresh.")
            return otherwise
        with TerminalProgress() as progress:
            return lock(self.inputs, previous=self.saved_lock or otherwise, progress=progress)

    def as_of_today(self, locked: Lock) -> Resolution:
        """A saved lock's stack, with reasons that are still true."""
        with contextlib.suppress(NoStackError, InputError):
            if locked == self.saved_lock:
                return explained_offline(locked.resolution, self.inputs, locked.reasons)
        return locked.resolution

    def _staleness(self, saved: Lock) -> str:
        old, new = (
            [*map(str, wishes_of(side.request)), *side.declared.lines] for side in (saved.without_tokens(), self.inputs)
        )
        changes = added_and_dropped(old, new)
        what = some(changes, 6) if changes else "has other hashes, recipes, template or project name"
        return f"{self.lock_file} is stale: the request {what}"


def inputs_of(locked: Lock, indexes: Indexes, *, offline: bool = False) -> Inputs:
    """What a lock was made from. Its files add line numbers, indexes and logins, if they are here and unchanged."""
    # Reading a project can mean fetching its build back end.
    if not (offline and locked.declared.code):
        with contextlib.suppress(EnvforgeError):
            if locked.is_for(inputs := read_inputs(locked.request, indexes, is_locked=locked.is_for)):
                return inputs
        output.note("The dependency files that were locked are not here, or differ. This is about the lock as it is.")
    locked = locked.without_tokens()
    return Inputs(locked.request, locked.declared, indexes=indexes)


def project_options(command: Command) -> Command:
    """Passes the command `project`."""

    @gpu_option
    @driver_option
    @option("--torch", metavar="VERSION", help="Use this torch: 2.5 means 2.5.*, and '>=2.5,<2.8' works too.")
    @option("--cuda", metavar="VERSION", help="Use the torch build, and the nvcc, for this CUDA version.")
    @option("--deepspeed", metavar="VERSION", help="Use this DeepSpeed version, or one in this range.")
    @option("--python", metavar="VERSION", help="Use this Python: 3.11, 3.11.9 or a range.")
    @option("--ninja", metavar="VERSION", help="Use this ninja version, or one in this range.")
    @option("--ops", multiple=True, metavar="NAMES", help="Prebuild these DeepSpeed ops: a,b or default, all or none.")
    @option("--cpu", metavar="BASELINE", help="The oldest CPU that the prebuilt ops must run on.", unset="x86-64-v3")
    @text_list_option("--with", "requirements", metavar="REQ", help="Add this Python package, written as for pip.")
    @text_list_option(
        "--requirement-file", "-r", metavar="FILE", help="Add the packages in this pip, conda, pixi, uv or Poetry file."
    )
    @text_list_option("--constrain", metavar="REQ", help="Limit a package's version, without adding the package.")
    @option("--as-of", metavar="DATE", help="Choose unpinned packages as they were on this day, such as 2024-03-01.")
    @option("--project", metavar="DIR", help="Put the code in this folder, and its dependencies, in the image.")
    @option("--extra", multiple=True, metavar="NAMES", help="Install these extras of the project.")
    @option("--group", multiple=True, metavar="NAMES", help="Install these dependency groups of the project.")
    @option("--feature", multiple=True, metavar="NAMES", help="Add these optional parts: ssh, mpi, efa.")
    @text_list_option("--conda", metavar="SPEC", help="Add this conda-forge package.")
    @option("--apt", multiple=True, metavar="NAME", help="Add this apt package, whose version is not locked.")
    @text_list_option("--image-env", metavar="NAME=VALUE", help="Set this variable in the image.")
    @option("--template", metavar="FILE", help="Add the Dockerfile instructions in this Jinja file.")
    @option("--base-image", metavar="IMAGE", help="Build on top of this image.", unset="debian:12-slim")
    @option("--allow", multiple=True, metavar="RULE", help="Accept versions that this known-bad rule keeps out.")
    @option(
        "--config",
        type=EXISTING_FILE,
        help="Read the request from this file.",
        unset="envforge.toml, or [tool.envforge] in pyproject.toml",
    )
    @option("--lock-file", type=FILE, default=LOCK_FILE, help="Keep the lock in this file.")
    @index_options
    @functools.wraps(command)
    def wrapper(config: Path | None, lock_file: Path, indexes: Indexes, **rest: Any) -> Any:
        flags = {name: rest.pop(name, None) for name in Request.model_fields}
        return command(project=Project(flags, config, lock_file, indexes), **rest)

    return wrapper


def show_stack(resolution: Resolution) -> None:
    stack = resolution.stack
    pins = {name: getattr(stack, name) for name in ("python", "torch", "cuda", "nccl", "gcc", "deepspeed", "ninja")}
    pins |= {"min_driver": stack.min_driver, "archs": " ".join(stack.archs)}
    rows: list[list[str | tuple[str, str]]] = [
        [name.replace("min_driver", "oldest driver"), (pin, "bold"), resolution.reasons.get(name, "")]
        for name, pin in pins.items()
    ]
    built = (
        f"{', '.join(stack.ops)}. {resolution.reasons.get('ops', '')}" if stack.ops else "each compiles on first use"
    )
    rows.append(["ops", str(len(stack.ops)), built])
    output.say(f"Stack for {', '.join(stack.gpus)} ({stack.machine}):")
    output.table(["", "", ""], rows)
    show_notices(resolution)


def show_notices(resolution: Resolution, *, holds: bool = False) -> None:
    """`holds` adds the parts of the stack that only the lock keeps from moving."""
    for name, reason in resolution.reasons.items():
        if name not in Stack.model_fields:
            output.say(f"Held back: {reason}.")
        elif holds and reason.startswith(KEPT):
            output.say(f"{name} {getattr(resolution.stack, name)} is {reason}.")
    for warning in resolution.warnings:
        output.say(f"warning: {warning}", "yellow")
