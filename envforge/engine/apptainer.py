"""Apptainer: no daemon and no image store, and a container that is the user's own process."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import re
import shutil
import signal
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from envforge.engine import sif
from envforge.engine.base import Details, Engine, Route, error_text
from envforge.engine.container import Container, Mount
from envforge.errors import ExternalError, InputError
from envforge.support.processes import running, scratch_folder
from envforge.support.progress import Progress

_PREFIX = "APPTAINERENV_"
# --cleanenv lets these through.
_PREFIXES = (_PREFIX, "SINGULARITYENV_")
_HOST_PYTHON = [prefix + name for prefix in _PREFIXES for name in ("PYTHONPATH", "PYTHONHOME")]
_HOST_MOUNTS = re.compile(r"(APPTAINER|SINGULARITY)_(BIND|BINDPATH|MOUNT|OVERLAY|OVERLAYIMAGE)")
# Slurm says in it which cards are this job's, and --nv shows every card.
_WITH_GPUS = ("CUDA_VISIBLE_DEVICES",)
# --nv succeeds on a machine with no driver. /dev/dxg is WSL's device. A site that has --nv use
# nvidia-container-cli gets the driver in the loader's cache.
_HAS_GPU = """
set -- /dev/nvidia[0-9]*
[ -e "$1" ] || [ -e /dev/dxg ] || { echo "this machine has no NVIDIA device"; exit 1; }
[ -e /.singularity.d/libs/libcuda.so.1 ] || /sbin/ldconfig -p 2>/dev/null | grep -q libcuda.so.1 ||
    { echo "--nv did not find the driver's libcuda.so.1"; exit 1; }
"""


def exec_argv(container: Container, command: Sequence[str], flags: Sequence[str] = (), log: str = "quiet") -> list[str]:
    """Runs `command` in `container.image`, a file or a URI. Pure: it may be written here and run on another machine.

    Of that machine's variables only `container.inherited` get in. Its /dev/shm, /tmp and home folder are shared, and
    the root is read-only. Apptainer ignores an image's WORKDIR, so give `container.workdir`.
    """
    Apptainer.check(dataclasses.replace(container, shm_size=None))
    # The home folder is there, and ~/.local would come before the image's own packages.
    environment = {"PYTHONNOUSERSITE": "1", **container.environment}
    inherited = [*container.inherited, *(_WITH_GPUS if container.gpus else ())]
    preparation = [
        f"unset {' '.join(_HOST_PYTHON)}",
        *(['ulimit -l "$(ulimit -Hl)"'] if container.unlimited_memlock else []),
        *([f"ulimit -Sn {container.open_files[0]} || exit"] if container.open_files else []),
        *(f'[ -z "${{{name}+set}}" ] || export {_PREFIX}{name}="${name}"' for name in dict.fromkeys(inherited)),
    ]
    return [
        *("sh", "-c", "; ".join([*preparation, 'exec "$@"']), "sh"),
        # Not --env, which splits a value at commas and strips its quotes.
        *("env", *(f"{_PREFIX}{name}={value}" for name, value in environment.items())),
        *("apptainer", f"--{log}", "exec", "--cleanenv", "--no-eval", "--no-mount=cwd", *flags),
        *(["--nv"] if container.gpus else []),
        *(["--net", "--network=none", "--hostname=localhost"] if container.network == "none" else []),
        *(mount.flag() for mount in container.mounts),
        f"--pwd={container.workdir or '/'}",
        *(*container.engine_options, "--", container.image, *command),
    ]


def _without_the_users_additions() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not (name.startswith(_PREFIXES) or _HOST_MOUNTS.fullmatch(name))
    }


class Apptainer(Engine):
    program = "apptainer"
    how_to_install = "Install Apptainer (https://apptainer.org), or load your cluster's module of it."
    how_to_log_in = "`apptainer registry login docker://{host}`"
    remark = "It ran under Apptainer, with this host's /dev/shm and limits."

    def __init__(self) -> None:
        super().__init__()
        self._flags: tuple[str, ...] = ()
        self._containers: dict[str, Container] = {}

    @classmethod
    def check(cls, wishes: Container) -> None:
        if wishes.user:
            raise InputError("--user: Apptainer runs a container as the user who starts it", fix="Leave --user out.")
        if wishes.shm_size:
            raise InputError("--shm-size: Apptainer shares this host's /dev/shm", fix="Leave --shm-size out.")
        if wishes.network not in (None, "default", "host", "none"):
            raise InputError(f"--network: Apptainer gives an ordinary user `host` or `none`, not {wishes.network!r}")
        if wishes.ports or wishes.name:
            flag = "--publish" if wishes.ports else "--name"
            raise InputError(
                f"{flag}: under Apptainer a job is your own process, on this host's network", fix="Leave it out."
            )
        if "HOME" in wishes.environment:
            raise InputError("--env: Apptainer does not let --env set HOME", fix="Set APPTAINER_HOME to a folder.")

    def inspect(self, image: str) -> Details | None:
        """A tag is never here: it may have moved, and a file would not show that."""
        if sif.is_path(image):
            return self._describe(Path(image).absolute())
        digest = sif.digest_in(image)
        return self._describe(file, digest) if digest and (file := sif.kept(digest, ".sif")).exists() else None

    def obtain(self, image: str, *, fix: str, progress: Progress | None = None) -> Details:
        try:
            return self.pull(image, progress or Progress())
        except ExternalError as error:
            error.fix = f"{fix} An image in the local Docker engine is docker-daemon:NAME:TAG."
            raise

    def pull(self, reference: str, progress: Progress, route: Route | None = None) -> Details:
        if details := self.inspect(reference):
            return details
        digest, source = sif.digest_in(reference), sif.source_of(reference)
        # Apptainer's cache makes a tag's second pull a copy. A digest is pulled once, and would only be stored twice.
        flags = [*(["--disable-cache"] if digest else []), *(["--no-https"] if route and route.plain_http else [])]
        with sif.making(file := sif.kept(digest or source, ".sif")) as partial:
            self._transfer(["pull", *flags, "--", str(partial), source], source, progress, route)
        return self._describe(file, digest)

    def tag(self, image: str, name: str) -> None:
        details = self.obtain(image, fix="Try again.")
        with sif.making(Path(name).absolute()) as partial:
            # Not a link: an edit of this file must not change what the digest names.
            shutil.copy(details["Path"], partial)

    def build(
        self, definition: Path, file: Path, mounts: Mapping[Path, Path], scratch: Path, *, needs_root: bool
    ) -> contextlib.AbstractContextManager[subprocess.Popen[str]]:
        """An ordinary user is root in a user namespace. `needs_root` is for steps that also change files' owners."""
        flags = [Mount(source, str(target)).flag() for source, target in mounts.items()]
        # The fakeroot command is this machine's, and fails on a base with an older glibc.
        flags += [] if needs_root or os.getuid() == 0 else ["--ignore-fakeroot-command"]
        environment = {"APPTAINER_TMPDIR": str(scratch), **_without_the_users_additions()}
        command = [self.program, "build", *flags, "--", str(file), str(definition)]
        return running(command, environment=environment, stop=signal.SIGTERM)

    def convert(self, oci_archive: Path, file: Path) -> None:
        self.ask("pull", "--disable-cache", "--", str(file), f"oci-archive:{oci_archive}")

    def container_of(self, details: Mapping[str, Any], progress: Progress | None = None) -> Container:
        """Finds a way in which this machine can start the image."""
        if (path := details["Path"]) not in self._containers:
            container = Container(path, network=None, workdir=details["Config"].get("WorkingDir"))
            refusal = self._choose_flags(path)
            if details["Id"] and re.search("fuse|loop device", refusal):
                container = dataclasses.replace(container, image=self._unpacked(details, progress or Progress()))
                refusal = self._choose_flags(container.image)
            if refusal:
                raise ExternalError(f"Apptainer cannot start {path}: {refusal}")
            self._containers[path] = container
        return self._containers[path]

    def gpu_refusal(self, image: str) -> str:
        return self.refusal(Container(image, network=None, gpus=True), _HAS_GPU)

    def with_gpus_and_memlock(self, container: Container) -> tuple[Container, str]:
        """Any user may raise a limit as far as its hard limit."""
        refusal = self.gpu_refusal(container.image)
        return dataclasses.replace(container, gpus=not refusal, unlimited_memlock=True), refusal

    @contextlib.contextmanager
    def start(self, container: Container, script: str, *arguments: str) -> Iterator[subprocess.Popen[str]]:
        """The image alone is what is checked: it gets its own home and /tmp, and none of the user's additions."""
        with scratch_folder() as folder:
            for name in ("home", "tmp"):
                (folder / name).mkdir()
            private = dataclasses.replace(container, mounts=(Mount(folder / "tmp", "/tmp"), *container.mounts))
            # Every process in a PID namespace ends with its first.
            flags = [*self._flags, "--pid", "--no-mount=tmp", f"--home={folder}/home:/home/envforge"]
            argv = exec_argv(private, ["/bin/sh", "-c", script, "sh", *arguments], flags, log="silent")
            with running(argv, environment=_without_the_users_additions(), stop=signal.SIGTERM) as process:
                yield process

    def run_argv(self, container: Container, command: Sequence[str], *, terminal: bool = False) -> list[str]:
        return exec_argv(dataclasses.replace(container, image=sif.source_of(container.image)), command, self._flags)

    def _choose_flags(self, image: str) -> str:
        """Root inside another container can lack capabilities that Apptainer asks for. A user namespace has them."""
        refusals = []
        for flags in ((), ("--userns",)):
            self._flags = flags
            if not (refusal := self.refusal(Container(image, network=None))):
                return ""
            refusals.append(refusal)
        return "; with --userns: ".join(dict.fromkeys(refusals))

    def _unpacked(self, details: Mapping[str, Any], progress: Progress) -> str:
        """Once, where --unsquash would do it at every start."""
        if not (folder := sif.kept(details["Id"], ".sandbox")).exists():
            progress.note(f"This user cannot mount a SIF file here, so it is unpacked in {folder}.")
            with sif.making(folder) as partial:
                self.ask("build", "--fix-perms", "--sandbox", "--", str(partial), details["Path"])
        return str(folder)

    def _describe(self, path: Path, digest: str | None = None) -> Details:
        """A folder has no id: nothing says that it is tomorrow what it was today."""
        answer = self._attempt("--silent", "inspect", "--json", "--labels", "--", str(path))
        if answer.returncode:
            why = error_text(answer.stderr) if os.path.lexists(path) else "there is no such file"
            raise InputError(f"{path} is not an Apptainer image: {why}")
        config = {"Labels": json.loads(answer.stdout)["data"]["attributes"].get("labels")}
        if path.is_dir():
            return {"Id": None, "Path": str(path), "Config": config}
        return {"Id": digest or sif.digest_of(path), "Path": str(path), "Config": self._oci_config(path) | config}

    def _oci_config(self, file: Path) -> Details:
        """Of the image that the file was made from. It holds the WORKDIR."""
        for number in re.findall(r"^(\d+) .*JSON", self._attempt("sif", "list", str(file)).stdout, re.MULTILINE):
            if "oci-config.json" in self.ask("sif", "info", number, str(file)):
                return dict(json.loads(self.ask("sif", "dump", number, str(file))))
        return {}
