"""Finds in a second what would fail an install in minutes."""

from __future__ import annotations

import os
import platform
import re

from envforge.catalog import load_catalog
from envforge.catalog.features import features_named
from envforge.errors import ExternalError, InputError
from envforge.folder.activation import FIXED_VARIABLES
from envforge.folder.layout import Folder
from envforge.folder.options import InstallOptions
from envforge.lock import Lock
from envforge.recipe.cache import compiled_in
from envforge.recipe.needs import DOWNLOADS_GB, glibc_needed, nearest, require_free
from envforge.request import Request
from envforge.support.progress import Progress
from envforge.values.versions import parts

# Beside the downloads: a folder's own files with the compilers' temporary ones, and with nothing to compile.
COMPILING_GB, LINKING_GB = 3, 1
# conda's packages leave room for a prefix of 255 bytes.
MAX_PATH = 200
# gcc's specs, nvcc and DeepSpeed's builders pass a path on without quotes.
_UNSAFE_IN_PATH = re.compile(r"[^A-Za-z0-9_.+@/-]")


def check_request(request: Request, folder: Folder) -> None:
    """What can be refused before there is a lock."""
    if platform.system() != "Linux":
        raise ExternalError(f"a folder needs Linux, and this is {platform.system()}", fix="Build an image with Docker.")
    taken = [name for text in request.image_env if (name := text.partition("=")[0]) in ("PATH", *FIXED_VARIABLES)]
    archives = [feature.name for feature in features_named(request.feature) if feature.archive]
    for flag, given, instead in (
        (f"--image-env {', '.join(taken)}", taken, "Leave it out"),
        ("--apt", request.apt, "Take the packages from conda-forge with --conda"),
        (f"--feature {','.join(archives)}", archives, "Take the nodes' own plugin with --net-plugin"),
        ("--template", request.template, "Leave it out"),
        ("--base-image", request.base_image, "Leave it out"),
    ):
        if given:
            raise InputError(
                f"a folder cannot have {flag}, which only an image can", fix=f"{instead}, or build an image."
            )
    if unsafe := _UNSAFE_IN_PATH.search(str(folder.path)):
        raise InputError(
            f"the compilers do not work under {folder.path}, whose path holds {unsafe[0]!r}",
            fix="Choose a path of only ASCII letters, digits and _ . + @ / -",
        )
    if len(str(folder.path)) > MAX_PATH:
        raise InputError(f"the folder's path is longer than the limit of {MAX_PATH} characters")
    folder.require_ours()
    if not os.access(found := nearest(folder.path), os.W_OK):
        raise InputError(f"cannot install in {folder.path}: no permission to write in {found}")
    if os.statvfs(found).f_flag & os.ST_NOEXEC:
        raise InputError(f"{found} is mounted noexec, so no program there can run", fix="Choose another folder.")


def preflight(lock: Lock, folder: Folder) -> None:
    check_request(lock.request, folder)
    stack = lock.stack
    if stack.nvcc == "base":
        raise InputError(
            f"a folder cannot have CUDA {stack.cuda}, whose nvcc comes from a base image",
            fix="Choose a torch for CUDA 12 or later, or build an image.",
        )
    if platform.machine() != stack.machine:
        raise ExternalError(
            f"this stack is for Linux on {stack.machine}, and this machine is {platform.machine()}",
            fix="Install it on a node of that kind.",
        )
    (library, version), needed = platform.libc_ver(), glibc_needed(lock, load_catalog())
    if library != "glibc" or parts(version) < parts(needed):
        has = f"glibc {version}" if library == "glibc" else "no glibc"
        raise ExternalError(
            f"this machine has {has}, and the stack needs {needed}",
            fix="Use an image here: Apptainer runs one with no root.",
        )


def require_space(lock: Lock, folder: Folder, options: InstallOptions, progress: Progress) -> None:
    cache = folder.path if options.no_cache else options.cache
    cold = options.no_cache or not compiled_in(cache, lock).exists()
    needs = [(cache, DOWNLOADS_GB if cold else 0), (folder.path, COMPILING_GB if cold else LINKING_GB)]
    if nearest(cache).stat().st_dev != folder.path.stat().st_dev:
        progress.note(f"{cache} is on another file system, so its files are copied. --cache-dir moves it.")
        needs.append((folder.path, DOWNLOADS_GB if cold or not folder.current else LINKING_GB))
    fix = "Free some, name another --cache-dir, or lower the limit with --min-free-gb."
    require_free(needs, options.min_free_gb, "install", fix)
