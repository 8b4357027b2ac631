"""Context to Image."""

from __future__ import annotations

import os
import re
import shlex
import time
from dataclasses import dataclass
from pathlib import Path

import platformdirs

from envforge.diagnose import diagnose_text, load_causes
from envforge.engine import COMPRESSIONS, BuildJob, Docker
from envforge.errors import ExternalError, InputError
from envforge.image.context import render
from envforge.image.preflight import preflight
from envforge.image.repeatability import unrepeatable_additions, with_base_digest
from envforge.lock import Lock
from envforge.request.names import check_known
from envforge.support.processes import scratch_folder
from envforge.support.progress import Progress
from envforge.support.text import redact
from envforge.support.urls import keep_url_secret, token_variable, without_token
from envforge.values.indexes import Indexes

LOGS_KEPT = 20
_NETWORK_TROUBLE = re.compile(
    "failure resolving|name resolution|dns error|network is unreachable|failed to fetch|sending request"
    "|certificate verif|peer certificate|connection (refused|reset)|timed out"
)
_NETWORK_FIX = (
    "If the build cannot reach an index: try --network host; behind a proxy, --ca-bundle; "
    "for mirrors, --index-url, --conda-channel and --github-url."
)


@dataclass(frozen=True)
class BuildOptions:
    indexes: Indexes = Indexes()  # noqa: RUF009 (frozen)
    network: str | None = None
    no_cache: bool = False
    min_free_gb: float | None = None
    engine: str | None = None
    cache_from: tuple[str, ...] = ()
    """Images in a registry, built by envforge, whose layers may be reused."""
    jobs: int | None = None
    """Compilers to run at once. By default, as many as the cores and memory allow."""
    cache_to: str | None = None
    """A name in a registry under which to keep the build's cache. It needs Docker's containerd store."""
    compression: str = "gzip"
    """Of the layers: `gzip` or `zstd`, which needs Docker's containerd store."""


def build_image(lock: Lock, docker: Docker, options: BuildOptions, progress: Progress) -> str:
    """The id of the new image, which has no tag."""
    tokens, lock = _tokens(lock, options.indexes), lock.without_tokens()
    require_support(docker, options)
    arguments = preflight(lock, docker, progress, min_free_gb=options.min_free_gb, no_cache=options.no_cache)
    if docker.has_containerd_store and (reasons := unrepeatable_additions(lock)):
        progress.note(f"Another build of this lock may get another digest: {'; '.join(reasons)}.")
    with scratch_folder(within=docker.scratch_parent) as folder:
        for warning in render(with_base_digest(lock, docker)).write(folder / "context"):
            progress.note(f"warning: {warning}")
        job = BuildJob(
            folder / "context",
            folder / "id",
            options.network or _default_network(docker, progress),
            arguments,
            _secrets(lock, options, tokens, folder),
            options.no_cache,
            options.cache_from,
            options.cache_to,
            options.compression,
        )
        _follow(docker, job, progress)
        return docker.built_id(job)


def require_support(docker: Docker, options: BuildOptions) -> None:
    check_known("compression", options.compression, [*COMPRESSIONS])
    docker.require_buildx()
    for flag, given in (("--compression zstd", options.compression == "zstd"), ("--cache-to", options.cache_to)):
        if given and not docker.has_containerd_store:
            raise InputError(
                f"{flag} needs Docker with the containerd image store, which this engine does not use",
                fix="Leave the flag out, or turn that store on: https://docs.docker.com/engine/storage/containerd/",
            )


def _default_network(docker: Docker, progress: Progress) -> str:
    if docker.has_bridge():
        return "default"
    progress.note("This engine has no bridge network, so the build downloads through the host's.")
    return "host"


def _tokens(lock: Lock, indexes: Indexes) -> dict[str, str]:
    """The values of the variables that stand in the packages' URLs."""
    known, tokens = {**lock.written_tokens, **indexes.tokens}, {}
    for package in lock.pypi:
        if package.url and package.needs_token:
            variable, url = token_variable(package.name), without_token(package.url, package.name).partition("#")[0]
            if not (token := known.get(url) or os.environ.get(variable)):
                raise InputError(
                    f"{package.name}'s URL needs a token, which the lock does not keep",
                    fix=f"Set {variable} to the URL's query. In Python, pass BuildOptions(inputs.indexes).",
                )
            keep_url_secret(f"?{token}")
            tokens[variable] = token
    return tokens


def _secrets(lock: Lock, options: BuildOptions, tokens: dict[str, str], folder: Path) -> dict[str, Path]:
    """Mirrors travel so because a URL can hold a password, and the settings because they must change no layer."""
    indexes = options.indexes.for_build()
    mirrors = {
        "INDEX_URL": indexes.index_url,
        "TORCH_INDEX_URL": indexes.torch_index_url,
        "CONDA_CHANNEL": indexes.conda_channel,
        "GITHUB_URL": indexes.github_url,
    }
    variables = {name: url.rstrip("/") for name, url in mirrors.items() if url} | tokens
    if indexes.extra_index_urls or indexes.find_links:
        variables |= indexes.uv_variables() | {
            "PIP_EXTRA_INDEX_URL": " ".join(indexes.extra_index_urls),
            "PIP_FIND_LINKS": " ".join(indexes.find_links),
            # The hashes have already chosen the files, so any index may serve them.
            "UV_INDEX_STRATEGY": "unsafe-first-match",
        }
    urls = (package.wheel.url if package.wheel else package.url for package in lock.pypi)
    secrets = {
        "indexes": "".join(f"{name}={shlex.quote(value)}\n" for name, value in variables.items()).encode(),
        "netrc": indexes.netrc(filter(None, urls)).encode(),
        "ca": indexes.ca_bundle.read_bytes() if indexes.ca_bundle else b"",
        "jobs": str(options.jobs or "").encode(),
        "afresh": b"1" if options.no_cache else b"",
    }
    # Copied here because the user's own path may hold a comma.
    for name, content in secrets.items():
        (folder / name).write_bytes(content)
    return {name: folder / name for name, content in secrets.items() if content}


def _follow(docker: Docker, job: BuildJob, progress: Progress) -> None:
    log, log_path = docker.build_log(), _new_log()
    with log_path.open("w", encoding="utf-8", buffering=1) as log_file, docker.build(job) as process:
        assert process.stdout
        for line in map(redact, process.stdout):
            log_file.write(line)
            if (step := log.feed(line)) and step.outcome:
                progress.finished(step.title, step.outcome)
            elif step:
                progress.working(step.title, step.output[-1] if step.output else "")
        if process.wait():
            lines = log.failure.lines_that_matter()
            raise ExternalError(
                "\n".join([f"the build failed in `{log.failure.title}`:", *(f"  {line}" for line in lines)]),
                fix="\n".join([*_advice("\n".join(log.failure.output)), f"The full log is {log_path}"]),
            )
    if job.cache_from and not job.no_cache and not log.used_a_cache:
        progress.note(
            "warning: --cache-from gave no layer. It must name what --cache-to wrote, or an image from Docker's "
            "classic store, for the same base and stack."
        )


def _advice(output: str) -> list[str]:
    findings, output = diagnose_text(output), output.lower()
    if "no space left" in output:
        return ["The engine's disk is full: `docker builder prune` frees some."]
    if "hash mismatch" in output or "do not match the hashes" in output:
        return ["The index served a file other than the one in the lock. Do not use it until you know why."]
    if re.search("40[13] (client error|unauthorized|forbidden)", output):
        return ["A server refused the login or the token. A signed URL may have expired: give a new one."]
    if _NETWORK_TROUBLE.search(output):
        return [_NETWORK_FIX]
    return [f"Likely cause: {finding.cause}. {load_causes()[finding.cause].fix}" for finding in findings[:1]]


def _new_log() -> Path:
    folder = platformdirs.user_log_path("envforge")
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for old in sorted(folder.glob("build-*.log"))[:-LOGS_KEPT]:
            old.unlink(missing_ok=True)
        path = folder / f"build-{time.strftime('%Y%m%d-%H%M%S')}-{os.getpid()}.log"
        path.touch()
    except OSError as error:
        raise InputError(
            f"cannot write a build log in {folder}: {error.strerror}", fix="Set XDG_STATE_HOME."
        ) from error
    return path
