"""Podman, whose client takes Docker's words. Here is only where it differs."""

from __future__ import annotations

import contextlib
import functools
import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

from envforge.engine.base import Details, Route, error_text
from envforge.engine.building import BuildJob
from envforge.engine.buildlog import BuildahLog, BuildLog
from envforge.engine.container import Container
from envforge.engine.docker import Docker, own_ids
from envforge.engine.dockerfile import for_podman
from envforge.engine.seccomp import allowing_async_io
from envforge.errors import ExternalError, InputError
from envforge.support.processes import running, scratch_folder


class Podman(Docker):
    program = "podman"
    how_to_install = "Install Podman 4.3 or later (https://podman.io/docs/installation)."
    how_to_log_in = "`podman login {host}`"
    how_to_trust = ""
    has_containerd_store = has_buildx = False
    # Podman 4 accepts --gpus and ignores it.
    gpu_flags = ("--device", "nvidia.com/gpu=all")
    # Its --force would delete the image's containers too.
    forced_removal_flags = ()
    # Its warnings would land in what the script prints.
    _attach = ("--log-level=error", *Docker._attach)
    # It would first wait ten seconds for the container to stop.
    _remove = (*Docker._remove, "--time=0")

    def _architecture(self) -> str:
        answer = self._attempt("info", "--format=json")
        if answer.returncode:
            raise ExternalError(
                f"Podman does not work here: {error_text(answer.stderr)}", fix="`podman info` must succeed."
            )
        self._host = json.loads(answer.stdout)["host"]
        return str(self._host["arch"])

    def inspect(self, image: str) -> Details | None:
        details = super().inspect(image)
        return details and details | {"Id": f"sha256:{details['Id'].removeprefix('sha256:')}"}

    def history(self, image_id: str) -> list[tuple[int, str]]:
        """With a template, it rounds the sizes whatever it is told."""
        steps = json.loads(self.ask("history", "--no-trunc", "--format=json", image_id))
        return [(step["size"], step.get("CreatedBy", "")) for step in reversed(steps)]

    def has_bridge(self) -> bool:
        """Podman makes its own when it is first needed."""
        return True

    def require_zstd(self) -> None:
        """Every release that envforge supports reads it."""

    def require_buildx(self) -> None:
        """Its builder is built in."""

    @contextlib.contextmanager
    def build(self, job: BuildJob) -> Iterator[subprocess.Popen[str]]:
        if job.cache_from:
            raise InputError("--cache-from needs Docker: Podman cannot take its cache from an image")
        # Podman passes the proxy variables on by itself. As arguments, they would be kept in the image's history.
        network = [] if job.network == "default" else [f"--network={job.network}"]
        with scratch_folder() as folder:
            (dockerfile := folder / "Dockerfile").write_text(for_podman(job.context), encoding="utf-8")
            command = [self.program, "build", "--layers", "--format=docker", "--pull=never", f"--file={dockerfile}"]
            with running([*command, *network, f"--iidfile={job.id_file}", *self._build_flags(job)]) as process:
                yield process

    def identity(self) -> str:
        return self.ask("info", "--format", "{{.Host.Hostname}} {{.Host.Kernel}} {{.Version.Version}} {{.Host.CPUs}}")

    def build_log(self) -> BuildLog:
        return BuildahLog()

    def flags(self, container: Container) -> list[str]:
        # SELinux would keep it from the devices, and from the user's folders unless they were relabelled for good.
        unconfined = ["--security-opt=label=disable"] if container.gpus or container.mounts else []
        # Docker sets no limit. Podman's, 2048 threads, is too few for eight ranks and their data loaders.
        return ["--pids-limit=-1", *unconfined, *self._seccomp, *super().flags(container)]

    @functools.cached_property
    def _seccomp(self) -> list[str]:
        security = self._host["security"]
        profile = security.get("seccompEnabled") and allowing_async_io(Path(security.get("seccompProfilePath", "")))
        return [f"--security-opt=seccomp={profile}"] if profile else []

    def _as_this_user(self) -> list[str]:
        if not self._host["security"]["rootless"]:
            return own_ids()
        # Only crun can keep the user's other groups.
        return [
            "--userns=keep-id",
            *(["--group-add=keep-groups"] if self._host["ociRuntime"]["name"] == "crun" else []),
        ]

    def _route_flags(self, route: Route | None) -> list[str]:
        return ["--tls-verify=false"] if route and route.plain_http else []
