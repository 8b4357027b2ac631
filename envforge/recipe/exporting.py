"""A lock in other tools' formats."""

from __future__ import annotations

import re
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote

import rattler
import tomli_w

from envforge.catalog.refresh.index import Index, Session
from envforge.errors import ExternalError, InputError
from envforge.lock.model import Lock, PythonPackage
from envforge.probe.protocol.words import some
from envforge.recipe.layers import follows_torchs_variant
from envforge.request.names import check_known
from envforge.support.urls import mask_urls
from envforge.values.indexes import PYTORCH_INDEX, Indexes

SIGNATURE = "Exported by envforge"
_PAGES_AT_ONCE = 8


@dataclass(frozen=True)
class Exported:
    text: str
    left_out: tuple[str, ...]
    """What an image or a folder would have, and this file cannot carry. The text begins with the same."""


def export(lock: Lock, format: str, indexes: Indexes | None = None) -> Exported:
    """Only `pylock` asks the indexes, for the addresses of the locked files."""
    check_known("format", format, [*FORMATS])
    lock, stack, indexes = lock.without_tokens(), lock.stack, (indexes or Indexes()).for_build()
    left_out = tuple(_left_out(lock, format, indexes))
    header = [
        f"{SIGNATURE}: {stack.name}, for Python {stack.python} on Linux {stack.machine}.",
        "It does not carry:",
        *(f"- {line}" for line in left_out),
    ]
    return Exported("".join(f"# {line}\n" for line in header) + FORMATS[format](lock, indexes), left_out)


def _left_out(lock: Lock, format: str, indexes: Indexes) -> list[str]:
    request, ops = lock.request, lock.stack.ops
    recipes = [p.name for p in lock.pypi if p.build and p.build.model_dump(exclude_defaults=True)]
    in_git = [package.name for package in lock.pypi if not package.sha256]
    signed = [package.name for package in lock.pypi if package.needs_token]
    unnamed = format == "requirements" and (indexes.extra_index_urls or indexes.find_links)
    two_indexes = format == "requirements" and lock.stack.torch_index == "pytorch"
    if format == "conda":
        own = [f"the {len(lock.pypi)} Python packages, torch and DeepSpeed among them: see --format pylock"]
    else:
        own = [
            "Python, gcc, libaio and the other conda packages: see --format conda",
            *([f"how to build {some(recipes)} from source"] if recipes else []),
            *([f"a hash of {some(in_git)}, pinned by commit, which pip refuses beside hashes"] if in_git else []),
            *([f"the tokens in the URLs of {some(signed)}"] if signed else []),
            *(["your private indexes, which the installer must be given"] if unnamed else []),
            *(["uv's --index-strategy unsafe-first-match, which PyTorch's index needs"] if two_indexes else []),
        ]
    return [
        *own,
        *([f"the prebuilt ops, which will compile on first use: {', '.join(ops)}"] if ops else []),
        "the CUDA_HOME that joins nvcc to torch's libraries",
        *(["your project's code"] if lock.declared.code else []),
        *([f"the apt packages {some(list(request.apt))}"] if request.apt else []),
        *(f"{archive.name} {archive.version}" for archive in lock.archive),
        *(["the variables of --image-env"] if request.image_env else []),
        *(["the template"] if lock.declared.template else []),
        *(["the base image"] if request.base_image or lock.stack.nvcc == "base" else []),
    ]


def _requirements(lock: Lock, indexes: Indexes) -> str:
    lines = [f"--extra-index-url {PYTORCH_INDEX}/{lock.stack.variant}"] if lock.stack.torch_index == "pytorch" else []
    for package in lock.pypi:
        url = _own_url(package)
        pin = f"{package.name} @ {url}" if url else f"{package.name}=={package.version}"
        lines.append(" \\\n    ".join([pin, *(f"--hash=sha256:{digest}" for digest in package.sha256)]))
    return "".join(f"{line}\n" for line in lines)


def _conda(lock: Lock, indexes: Indexes) -> str:
    channel = _shareable(rattler.Channel(indexes.channel).base_url)
    # Installers take them in order, and a noarch package needs its Python.
    packages = sorted(lock.conda, key=lambda package: package.name != "python")
    return "".join(f"{line}\n" for line in ["@EXPLICIT", *(f"{channel}{p.location}#{p.sha256}" for p in packages)])


def _pylock(lock: Lock, indexes: Indexes) -> str:
    session, stack = Session(indexes.ca_bundle), lock.stack

    def entry(package: PythonPackage) -> dict[str, Any]:
        if url := _own_url(package):
            return _direct(package, url)
        if follows_torchs_variant(package, lock):
            urls: list[str | None] = [indexes.torch_index(stack.variant)]
        else:
            urls = [*indexes.extra_index_urls, indexes.index_url]
        return _from_an_index(package, [Index(url, session) for url in urls])

    with ThreadPoolExecutor(_PAGES_AT_ONCE) as pool:
        packages = list(pool.map(entry, lock.pypi))
    return tomli_w.dumps(
        {
            "lock-version": "1.0",
            "created-by": "envforge",
            "requires-python": f"=={stack.python}.*",
            "environments": [f"sys_platform == 'linux' and platform_machine == '{stack.machine}'"],
            "packages": packages,
        }
    )


def _from_an_index(package: PythonPackage, indexes: list[Index]) -> dict[str, Any]:
    for index in indexes:
        found = [
            {"name": file.filename, "url": _shareable(file.url), "hashes": {"sha256": file.digests["sha256"]}}
            for file in index.files(package.name, yanked_too=True)
            if file.digests.get("sha256") in package.sha256
        ]
        if found:
            wheels = [file for file in found if str(file["name"]).endswith(".whl")]
            own = {"wheels": wheels} if wheels else {"sdist": found[0]}
            return {"name": package.name, "version": package.version, **own}
    raise ExternalError(
        f"no index lists the locked file of {package.name} {package.version} with its hash",
        fix="Name the index that has it, or use --format requirements, which needs no addresses.",
    )


def _direct(package: PythonPackage, url: str) -> dict[str, Any]:
    if package.needs_token:
        raise InputError(
            f"{package.name}'s URL needs a token, and a pylock.toml cannot name a variable for it",
            fix="Use --format requirements.",
        )
    address, _, fragment = url.partition("#")
    inside = {name: value for name, value in parse_qsl(fragment) if name == "subdirectory"}
    if address.startswith("git+"):
        repository, _, commit = address.removeprefix("git+").rpartition("@")
        own: dict[str, Any] = {"vcs": {"type": "git", "url": repository, "commit-id": commit, **inside}}
    else:
        place = {"path": unquote(address.removeprefix("file://"))} if address.startswith("file:") else {"url": address}
        own = {"archive": {**place, "hashes": {"sha256": package.sha256[0]}, **inside}}
    return {"name": package.name, "version": package.version, **own}


def _own_url(package: PythonPackage) -> str | None:
    """A local wheel's is absolute, since tools disagree on what a relative one is relative to."""
    if package.url and package.url.startswith("file:"):
        return Path(unquote(package.url.removeprefix("file:"))).resolve().as_uri()
    return package.wheel.url if package.wheel else package.url


def _shareable(url: str) -> str:
    """Without its login. The tool that reads the file takes that from .netrc."""
    plain = re.sub(r"(?<=://)[^/]*@", "", url)
    if mask_urls(plain) != plain:
        raise InputError(
            f"the address {mask_urls(plain)} may hold a token, which an export would give away",
            fix="Export with the public index, or one that takes its login from .netrc.",
        )
    return plain


FORMATS: dict[str, Callable[[Lock, Indexes], str]] = {"pylock": _pylock, "requirements": _requirements, "conda": _conda}
