"""What every engine does: find an image, and start a container of it."""

from __future__ import annotations

import dataclasses
import os
import re
import shutil
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from envforge.engine.container import Container
from envforge.errors import ExternalError
from envforge.support.processes import run_to_end, running
from envforge.support.progress import Progress
from envforge.support.text import printable

Details = dict[str, Any]
"""An image as `docker image inspect` gives it. Every engine fills in `Id` and `Config`."""


@dataclass(frozen=True)
class Route:
    """How envforge itself reached a registry. Docker's daemon has its own settings, and takes no notice."""

    plain_http: bool = False
    ca_bundle: Path | None = None


class Engine(ABC):
    program: ClassVar[str]
    how_to_install: ClassVar[str]
    how_to_log_in: ClassVar[str]
    """With `{host}` for the registry."""
    how_to_trust: ClassVar[str] = ""
    """For a registry with a private CA or no TLS, where envforge's own flags do not reach the engine."""
    remark: ClassVar[str] = ""
    """What the reader of a report should know of this engine."""

    def __init__(self) -> None:
        if not shutil.which(self.program):
            raise ExternalError(f"no container engine: there is no `{self.program}` on PATH", fix=self.how_to_install)

    @abstractmethod
    def inspect(self, image: str) -> Details | None:
        """None if it is not here."""

    @abstractmethod
    def obtain(self, image: str, *, fix: str, progress: Progress | None = None) -> Details:
        """Inspects an image, after pulling it if it is not here."""

    @abstractmethod
    def pull(self, reference: str, progress: Progress, route: Route | None = None) -> Details:
        """The same for an image that is named by digest."""

    @abstractmethod
    def tag(self, image: str, name: str) -> None:
        """Gives an image that is here another local name."""

    @abstractmethod
    def start(
        self, container: Container, script: str, *arguments: str
    ) -> AbstractContextManager[subprocess.Popen[str]]:
        """Runs a shell script in a container that is gone afterwards, however the block ends."""

    @abstractmethod
    def run_argv(self, container: Container, command: Sequence[str], *, terminal: bool = False) -> list[str]:
        """The command line of a user's job: in the foreground, and as that user unless `container` names another."""

    @classmethod  # noqa: B027 (most engines take them all)
    def check(cls, wishes: Container) -> None:
        """Raises `InputError` for a setting that the user chose and this engine cannot give. It needs no image."""

    def require_zstd(self) -> None:  # noqa: B027 (most engines can)
        """Raises `ExternalError` if it cannot pull layers that are compressed so."""

    def has_bridge(self) -> bool:
        """Without one, a container on the default network reaches nothing."""
        return True

    def container_of(self, details: Mapping[str, Any], progress: Progress | None = None) -> Container:
        """A plain container of an inspected image, by a name that goes on meaning it where a tag can move."""
        return Container(details["Id"])

    def capture(self, container: Container, script: str, *arguments: str) -> str:
        """All that a short script prints."""
        with self.start(container, script, *arguments) as process:
            output = process.communicate()[0]
        if process.returncode:
            raise ExternalError(f"a container of {container.image} failed: {error_text(output)}")
        return output

    def refusal(self, container: Container, script: str = "true") -> str:
        """Why the engine will not start a container so, if it will not."""
        try:
            self.capture(container, script)
        except ExternalError as error:
            return str(error).partition(": ")[2] or "it gave no reason"
        return ""

    def gpu_refusal(self, image: str) -> str:
        """Why a container of this image gets no GPU, if it gets none."""
        return self.refusal(Container(image, gpus=True))

    def with_gpus_and_memlock(self, container: Container) -> tuple[Container, str]:
        """With the GPUs and the locked memory that can be had here, and the reason if that is no GPU."""
        refusal = self.gpu_refusal(container.image)
        # A rootless or nested engine may not raise it; launch.memlock then reports what there is.
        unlimited = not self.refusal(Container(container.image, unlimited_memlock=True))
        return dataclasses.replace(container, gpus=not refusal, unlimited_memlock=unlimited), refusal

    def _attempt(self, *arguments: str) -> subprocess.CompletedProcess[str]:
        return run_to_end([self.program, *arguments])

    def ask(self, *arguments: str) -> str:
        """What the client prints. It is for the modules of this folder."""
        answer = self._attempt(*arguments)
        if answer.returncode:
            raise ExternalError(f"{self.program} {arguments[0]} failed: {error_text(answer.stderr)}")
        return answer.stdout.strip()

    def _transfer(self, arguments: Sequence[str], name: str, progress: Progress, route: Route | None) -> str:
        """A pull or a push of the image `name`. Returns the client's last line."""
        step, last = f"{arguments[0]} the image", ""
        trusted = {"SSL_CERT_FILE": str(route.ca_bundle)} if route and route.ca_bundle else {}
        progress.working(step)
        with running([self.program, *arguments], environment=os.environ | trusted) as process:
            assert process.stdout
            for line in filter(str.strip, process.stdout):
                progress.working(step, last := line.strip())
            if process.wait():
                host = name.removeprefix("docker://").partition("/")[0]
                raise ExternalError(
                    f"{self.program} {arguments[0]} failed: {error_text(last)}", fix=self._cure(last, host)
                )
        progress.finished(step, "done")
        return last

    def _cure(self, error: str, host: str) -> str:
        if re.search(r"unauthori[sz]ed|authenticat|denied|no basic auth|\b40[13]\b", error, re.IGNORECASE):
            log_in = self.how_to_log_in.format(host=host)
            return f"{self.program.capitalize()} must be logged in to this registry too: run {log_in}."
        return self.how_to_trust.format(host=host) if re.search("x509|HTTP response to HTTPS", error) else ""


def labels_of(details: Mapping[str, Any]) -> Mapping[str, str]:
    return details["Config"].get("Labels") or {}


def error_text(output: str) -> str:
    noise = ("WARNING", "INFO:", "Run 'docker", "Trying to pull", 'time="')
    lines = (line for line in printable(output).splitlines() if line.strip() and not line.startswith(noise))
    prefixes = r"(docker: )?Error response from daemon: |^Error: |unable to start container \w{64}: |FATAL: +"
    return re.sub(prefixes, "", " ".join(lines))
