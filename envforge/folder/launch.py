"""The command line that starts a program in a folder, where an image would have a container."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from envforge.engine import Container
from envforge.errors import InputError


def activated_argv(wishes: Container, command: Sequence[str]) -> list[str]:
    """`wishes.image` is what holds `activate`. Pure: it may be written here and run on another machine."""
    _refuse_container_settings(wishes)
    lines = [
        *(f'kept_{name}="${{{name}-}}"' for name in wishes.inherited),
        '. "$0"',
        *(f'[ -z "$kept_{name}" ] || export {name}="$kept_{name}"' for name in wishes.inherited),
        *(f"export {name}={shlex.quote(value)}" for name, value in wishes.environment.items()),
        *(['ulimit -l "$(ulimit -Hl)"'] if wishes.unlimited_memlock else []),
        *([f"cd {shlex.quote(wishes.workdir)} || exit"] if wishes.workdir else []),
        'exec "$@"',
    ]
    return ["/bin/sh", "-c", "; ".join(lines), f"{wishes.image}/activate", *command]


def _refuse_container_settings(wishes: Container) -> None:
    moved = [mount for mount in wishes.mounts if mount.read_only or str(mount.source) != mount.target]
    for flag, given in (
        ("--user", wishes.user),
        ("--shm-size", wishes.shm_size),
        ("--network", wishes.network not in (None, "host")),
        ("--publish", wishes.ports),
        ("--name", wishes.name),
        ("--engine-option", wishes.engine_options),
        ("--read-only", wishes.read_only),
        (f"a mount at {moved[0].target}" if moved else "", moved),
    ):
        if given:
            raise InputError(
                f"{flag} needs a container, and a folder has none: a job runs as you, with the machine's own files",
                fix="Leave it out, or use an image.",
            )
