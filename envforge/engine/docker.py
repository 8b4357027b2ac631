"""Docker, through its own client, so that DOCKER_HOST, contexts, TLS and credentials work as they do for the user."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import json
import os
import re
import shutil
import signal
import subprocess
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from envforge.engine.base import Details, Engine, Route, error_text
from envforge.engine.building import BuildJob
from envforge.engine.buildlog import BuildLog
from envforge.engine.buildx import buildx_flags
from envforge.engine.container import Container
from envforge.errors import ExternalError
from envforge.support.processes import afterwards, running
from envforge.support.progress import Progress

# What envforge's own containers are started with: root keeps only its way into other users' files in the image.
_UNPRIVILEGED = ("--cap-drop=ALL", "--cap-add=DAC_OVERRIDE")


class Pushed(NamedTuple):
    """The manifest that a push ended with."""

    digest: str
    size: int


class Docker(Engine):
    program = "docker"
    how_to_install = "Install Docker (https://docs.docker.com/engine/install/), or run scripts/setup.sh in a checkout."
    how_to_log_in = "`docker login {host}`"
    how_to_trust = "Docker needs a private CA in /etc/docker/certs.d/{host}/ca.crt, or the host in insecure-registries."
    gpu_flags: tuple[str, ...] = ("--gpus", "all")
    forced_removal_flags: tuple[str, ...] = ("--force",)
    _attach: tuple[str, ...] = ("start", "--attach", "--interactive")
    _remove: tuple[str, ...] = ("rm", "--force", "--volumes")

    def __init__(self) -> None:
        super().__init__()
        architecture = self._architecture()
        self.machine = {"amd64": "x86_64", "arm64": "aarch64"}.get(architecture, architecture)

    def _architecture(self) -> str:
        answer = self._attempt("version", "--format", "{{.Server.Arch}}")
        if answer.returncode:
            raise _unreachable(answer.stderr.strip())
        return answer.stdout.strip()

    def inspect(self, image: str) -> Details | None:
        answer = self._attempt("image", "inspect", "--", image)
        return json.loads(answer.stdout)[0] if answer.returncode == 0 else None

    def obtain(self, image: str, *, fix: str, progress: Progress | None = None, machine: str | None = None) -> Details:
        if details := self.inspect(image):
            return details
        if progress:
            progress.note(f"{image} is not in the engine: pulling it.")
        answer = self._attempt(
            "pull", "--quiet", *(["--platform", platform_of(machine)] if machine else []), "--", image
        )
        if details := self.inspect(image):
            return details
        raise ExternalError(f"{image} is not in the engine and cannot be pulled: {error_text(answer.stderr)}", fix=fix)

    def history(self, image_id: str) -> list[tuple[int, str]]:
        """The size and the instruction of each step, oldest first."""
        lines = self.ask("history", "--no-trunc", "--human=false", "--format=@{{.Size}} {{.CreatedBy}}", image_id)
        return [(int(size), made_by) for size, made_by in reversed(re.findall(r"(?m)^@(\d+) ?(.*)", lines))]

    def registry_digest(self, image: str) -> str | None:
        """None if it has never been in the repository that it is named for. The containerd store cannot tell."""
        repository = re.sub(r":[^:/]*$", "", image)
        known = (name.partition("@") for name in (self.inspect(image) or {}).get("RepoDigests") or ())
        return next((digest for name, _, digest in known if _short(name) == _short(repository)), None)

    @functools.cached_property
    def has_containerd_store(self) -> bool:
        """It compresses layers as it builds them, keeps both forms, and calls an image by its manifest's digest."""
        return "io.containerd.snapshotter" in self.ask("info", "--format", "{{.DriverStatus}}")

    @property
    def scratch_parent(self) -> Path | None:
        """Where files for the client must be, if not in the usual temporary folder."""
        if not self._is_snap:
            return None
        (folder := Path.home() / "snap/docker/common").mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def _is_snap(self) -> bool:
        """A snap has a /tmp of its own, and its confinement fails every exec under no-new-privileges."""
        return "/snap/bin/" in (shutil.which(self.program) or "")

    def has_image_labelled(self, labels: Mapping[str, str]) -> bool:
        return bool(
            self.ask("image", "ls", "--quiet", *(f"--filter=label={key}={value}" for key, value in labels.items()))
        )

    def has_bridge(self) -> bool:
        return "bridge" in self.ask("network", "ls", "--format", "{{.Name}}").split()

    def tag(self, image: str, name: str) -> None:
        self.ask("tag", image, name)

    def name_built(self, image_id: str, name: str) -> None:
        self.tag(image_id, name)
        if self.has_containerd_store:
            # It also lists each build as untagged, until the image is given a name that it did not have.
            self.tag(image_id, passing := f"envforge-{uuid.uuid4().hex[:12]}")
            self.ask("rmi", passing)

    def require_zstd(self) -> None:
        version = self.ask("version", "--format", "{{.Server.Version}}")
        if int(version.partition(".")[0]) < 23:
            raise ExternalError(
                f"this image's layers are compressed with zstd, which Docker {version} cannot read",
                fix="Use Docker 23 or later, or build and publish the image without --compression zstd.",
            )

    def pull(self, reference: str, progress: Progress, route: Route | None = None) -> Details:
        if not self.inspect(reference):
            self._transfer(["pull", *self._route_flags(route), "--", reference], reference, progress, route)
        return self.obtain(reference, fix="Try again.")

    def push(self, image_id: str, name: str, progress: Progress, route: Route | None = None) -> Pushed | None:
        """None where the client does not say what it pushed."""
        self.tag(image_id, name)
        try:
            said = self._transfer(["push", *self._route_flags(route), "--", name], name, progress, route)
        finally:
            # Removing an image's only name would remove the image.
            if len((self.inspect(image_id) or {}).get("RepoTags") or []) > 1:
                self._attempt("rmi", "--", name)
        manifest = re.search(r"digest: (sha256:\w+) size: (\d+)", said)
        return Pushed(manifest[1], int(manifest[2])) if manifest else None

    def save(self, image_id: str, archive: Path) -> None:
        self.ask("save", "--output", str(archive), image_id)

    def load(self, archive: Iterable[bytes]) -> None:
        with running([self.program, "load", "--quiet"]) as process:
            assert isinstance(process.stdin, io.TextIOWrapper) and process.stdout
            with contextlib.suppress(BrokenPipeError), process.stdin:
                process.stdin.buffer.writelines(archive)
            said = process.stdout.read()
            # The containerd store reports a layer that it could not unpack, and exits with 0.
            if process.wait() or "Error unpacking" in said:
                raise ExternalError(f"{self.program} load failed: {error_text(said)}")

    def import_rootfs(self, archive: Path, name: str) -> None:
        self.ask("import", str(archive), name)

    @functools.cached_property
    def has_buildx(self) -> bool:
        return not self._attempt("buildx", "version").returncode

    @property
    def builder(self) -> str:
        """The engine's own, which alone sees local base images. It bears the name of the context."""
        return self.ask("context", "inspect", "--format", "{{.Name}}")

    def require_buildx(self) -> None:
        if not self.has_buildx:
            raise ExternalError(
                "Docker's buildx plugin is missing",
                fix="Install it (the package docker-buildx or docker-buildx-plugin), or run scripts/setup.sh.",
            )

    @contextlib.contextmanager
    def build(self, job: BuildJob) -> Iterator[subprocess.Popen[str]]:
        """Starts a build whose plain progress comes on the process's stdout."""
        flags = buildx_flags(job, containerd_store=self.has_containerd_store)
        command = ["docker", "buildx", "build", "--builder", self.builder, *flags]
        # An attestation says when it was made, which would give every build a new digest.
        environment = os.environ | {"BUILDX_NO_DEFAULT_ATTESTATIONS": "1"}
        with running([*command, *self._build_flags(job)], environment=environment) as process:
            yield process

    def built_id(self, job: BuildJob) -> str:
        written = job.id_file.read_text()
        return str(json.loads(written)["containerimage.digest"]) if self.has_containerd_store else written.strip()

    def _build_flags(self, job: BuildJob) -> list[str]:
        return [
            f"--platform={platform_of(self.machine)}",
            *(f"--build-arg={name}={value}" for name, value in job.arguments.items()),
            *(f"--secret=id={name},src={path}" for name, path in job.secrets.items()),
            *(["--no-cache"] if job.no_cache else []),
            str(job.context),
        ]

    def identity(self) -> str:
        """Differs between machines, and after a change of kernel, engine or runtime."""
        return self.ask(
            "info", "--format", "{{.ID}} {{.Name}} {{.KernelVersion}} {{.ServerVersion}} {{.NCPU}} {{json .Runtimes}}"
        )

    def build_log(self) -> BuildLog:
        """A reader of what `build` prints."""
        return BuildLog()

    @contextlib.contextmanager
    def start(self, container: Container, script: str, *arguments: str) -> Iterator[subprocess.Popen[str]]:
        name = f"envforge-{uuid.uuid4().hex[:12]}"
        create = [self.program, "create", "--rm", "--interactive", f"--name={name}", "--entrypoint=/bin/sh"]
        create += [*_UNPRIVILEGED, *(f"--cap-add={name}" for name in container.capabilities)]
        create += [] if self._is_snap else ["--security-opt=no-new-privileges"]
        with afterwards(self.program, *self._remove, name) as removal:
            # Created apart, out of reach of Ctrl-C, and holding the removal back: that must not come too early.
            creating = subprocess.Popen(
                [*create, *self.flags(container), container.image, "-c", script, "sh", *arguments],
                stdout=removal.stdin,
                stderr=subprocess.PIPE,
                encoding="utf-8",
                errors="replace",
                start_new_session=True,
            )
            refusal = creating.communicate()[1]
            if creating.returncode:
                raise ExternalError(f"the engine refused the container: {error_text(refusal)}")
            # The client would pass a gentler signal on to the container, and go on waiting.
            with running([self.program, *self._attach, name], stop=signal.SIGKILL) as process:
                yield process

    def run_argv(self, container: Container, command: Sequence[str], *, terminal: bool = False) -> list[str]:
        # An id that the image does not know gets / for a home, which it cannot write.
        home = {} if container.user or os.getuid() == 0 or "HOME" in container.inherited else {"HOME": "/tmp"}
        container = dataclasses.replace(container, environment={**home, **container.environment})
        return [
            *(self.program, "run", "--rm", "--interactive", *(["--tty"] if terminal else [])),
            *([] if container.user else self._as_this_user()),
            *self.flags(container),
            # It may be a program of its own, which would take the command for its arguments.
            "--entrypoint=",
            *([f"--name={container.name}"] if container.name else []),
            *(f"--publish={port}" for port in container.ports),
            *(*container.engine_options, "--", container.image, *command),
        ]

    def flags(self, container: Container) -> list[str]:
        return [
            *(["--init"] if container.init else []),
            *(["--network", container.network] if container.network else []),
            # With no network the container's own name has no address, and torchrun waits for one.
            *(["--hostname=localhost"] if container.network == "none" else []),
            *(["--shm-size", container.shm_size] if container.shm_size else []),
            # An engine whose default runtime is NVIDIA's would otherwise act on the image's own variables.
            *(self.gpu_flags if container.gpus else ["--env", "NVIDIA_VISIBLE_DEVICES=void"]),
            *(["--ulimit", "memlock=-1"] if container.unlimited_memlock else []),
            *([f"--ulimit=nofile={':'.join(map(str, container.open_files))}"] if container.open_files else []),
            *(f"--mount=type=volume,source={name},destination={path}" for name, path in container.volumes.items()),
            *(["--user", container.user] if container.user else []),
            *(["--read-only", "--tmpfs", "/tmp:exec"] if container.read_only else []),
            *(mount.flag() for mount in container.mounts),
            *(["--workdir", container.workdir] if container.workdir else []),
            *(f"--env={name}" for name in container.inherited),
            *(f"--env={name}={value}" for name, value in container.environment.items()),
        ]

    def _as_this_user(self) -> list[str]:
        # Under a rootless engine, root inside is this user outside.
        if "name=rootless" in self.ask("info", "--format", "{{.SecurityOptions}}"):
            return ["--user", "0:0"]
        return own_ids()

    def _route_flags(self, route: Route | None) -> list[str]:
        return []


def own_ids() -> list[str]:
    """With the other groups too: shared data is often readable only through one."""
    others = sorted(set(os.getgroups()) - {os.getgid()})
    return ["--user", f"{os.getuid()}:{os.getgid()}", *(f"--group-add={group}" for group in others)]


def platform_of(machine: str) -> str:
    return {"x86_64": "linux/amd64", "aarch64": "linux/arm64"}[machine]


def _short(repository: str) -> str:
    return repository.removeprefix("docker.io/").removeprefix("library/")


def _unreachable(message: str) -> ExternalError:
    if "permission denied" in message.lower():
        return ExternalError(
            f"no permission to use the Docker engine: {message}",
            fix="Join the docker group (`sudo usermod -aG docker $USER`, then log in again), or use rootless Docker.",
        )
    return ExternalError(
        f"no Docker engine answers: {message}",
        fix="Start it (`sudo systemctl start docker`), point DOCKER_HOST at one, or run scripts/setup.sh as root.",
    )
