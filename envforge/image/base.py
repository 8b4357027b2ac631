"""The base image: making one with no registry, and measuring one before a build."""

from __future__ import annotations

import re
import shutil
from dataclasses import dataclass

from envforge.catalog import load_catalog
from envforge.engine import Container, Docker
from envforge.errors import ExternalError, InputError
from envforge.lock import Lock
from envforge.support.processes import running, scratch_folder
from envforge.support.progress import Progress
from envforge.support.text import redact
from envforge.values.versions import parts

LOCAL_BASE = "localhost/envforge-base:debian12"
# The first releases whose python3 is new enough for py-rattler.
_CAN_RUN_INSTALLERS = {"debian": (12,), "ubuntu": (22, 4)}
_MEASURE = """
echo "glibc=$(getconf GNU_LIBC_VERSION 2>/dev/null | cut -d' ' -f2)"
echo "free_kb=$(df -Pk / | tail -n 1 | tr -s ' ' | cut -d' ' -f4)"
echo "nvcc=$(/usr/local/cuda/bin/nvcc --version 2>/dev/null | sed -n 's/.*release \\([0-9.]*\\),.*/\\1/p')"
cat /etc/os-release 2>/dev/null || true
"""


@dataclass(frozen=True)
class Base:
    glibc: str | None
    free_bytes: int
    """Where the engine keeps its layers, which need not be on this machine."""
    runs_installers: bool
    nvcc: str | None = None
    """The CUDA version of the one in /usr/local/cuda."""


def measure_base(docker: Docker, image: str) -> Base:
    facts = dict(re.findall(r'^(\w+)="?([^"\n]*)', docker.capture(Container(image), _MEASURE), re.MULTILINE))
    oldest = _CAN_RUN_INSTALLERS.get(facts.get("ID", ""))
    # Debian testing has no version.
    recent = oldest is not None and parts(facts.get("VERSION_ID") or "99") >= oldest
    return Base(facts["glibc"] or None, int(facts["free_kb"]) * 1024, recent, facts.get("nvcc") or None)


def require_nvcc(base: Base, lock: Lock) -> None:
    """For a stack that takes it from the base. torch and DeepSpeed accept another minor of CUDA 11."""
    if not base.nvcc or parts(base.nvcc)[0] != parts(lock.stack.cuda)[0]:
        has = f"nvcc {base.nvcc}" if base.nvcc else "no nvcc"
        raise InputError(
            f"{lock.base_image} has {has} in /usr/local/cuda, and this torch needs nvcc {lock.stack.cuda}",
            fix=f"Use an nvidia/cuda devel image of CUDA {lock.stack.cuda}, which is the default for this torch.",
        )


def make_base(docker: Docker, name: str, mirror: str | None, progress: Progress) -> None:
    """Debian 12 from its own packages, which apt verifies."""
    if not shutil.which("mmdebstrap"):
        raise ExternalError("mmdebstrap, which makes the base, is not installed", fix="apt-get install mmdebstrap")
    step = "make Debian 12 from its packages"
    with scratch_folder(within=docker.scratch_parent) as folder:
        archive, output = folder / "base.tar", []
        command = [
            *("mmdebstrap", "--variant=minbase"),
            # debian:12-slim has no certificates either. mmdebstrap adds them for a mirror that is https.
            '--customize-hook=chroot "$1" dpkg --purge ca-certificates openssl',
            # mmdebstrap copies these from this machine.
            '--customize-hook=rm -f "$1/etc/resolv.conf" "$1/etc/hostname"',
            *("--", "bookworm", str(archive), *([mirror] if mirror else [])),
        ]
        with running(command) as process:
            assert process.stdout
            for line in process.stdout:
                output.append(redact(line.rstrip()))
                progress.working(step, output[-1])
            if process.wait():
                raise ExternalError(
                    "\n".join(["mmdebstrap failed:", *output[-12:]]),
                    fix="It needs root or user namespaces, debian-archive-keyring, and a Debian mirror (--mirror).",
                )
        docker.import_rootfs(archive, name)
    progress.finished(step, "done")


def on_local_base(lock: Lock, docker: Docker, progress: Progress) -> Lock:
    """Where `envforge base` has been run, its image stands in for the default one. The image's own lock says so."""
    default = load_catalog().tools.base_image
    if lock.request.base_image or lock.base_image != default or not docker.inspect(LOCAL_BASE):
        return lock
    progress.note(f"Using {LOCAL_BASE}, which `envforge base` made, in place of {default}.")
    return lock.model_copy(update={"base_image": LOCAL_BASE})
