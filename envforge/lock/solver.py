"""Asks uv which versions go together, for the image's platform and not this machine's."""

from __future__ import annotations

import dataclasses
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli
import tomli_w
from packaging.requirements import Requirement
from uv import find_uv_bin

from envforge.catalog import Catalog
from envforge.errors import InputError
from envforge.inputs import Inputs
from envforge.lock.as_of import Cutoffs
from envforge.lock.failures import ROOT, BuildFailure, NoSolution, failure, named_in
from envforge.lock.releases import Releases, is_pin, usable_tags
from envforge.lock.source_builds import older_tools
from envforge.request.limits import ABI, name_of
from envforge.support.processes import run_to_end, scratch_folder
from envforge.support.progress import Progress
from envforge.support.text import redact
from envforge.support.urls import split_query
from envforge.values.indexes import Indexes

_NVIDIAS = re.compile("nvidia-|cuda-|triton$")
Solution = dict[str, dict[str, Any]]
"""The entries of a pylock.toml, by name."""


@dataclass(frozen=True)
class Problem:
    python: str
    """With its patch."""
    machine: str
    glibc: str
    requirements: Sequence[str]
    """The earlier a package comes, the sooner it gets its newest version."""
    constraints: Sequence[str] = ()
    prefer: Mapping[str, str] = field(default_factory=dict)
    metadata: Sequence[Mapping[str, Any]] = ()
    """What releases require, so that uv need not run their setup.py to learn it."""
    sources: Mapping[str, str] = field(default_factory=dict)
    """The URL of the only index to take a package from, by name."""
    dated: bool = True
    """Whether the request's date applies."""

    @property
    def minor(self) -> str:
        return self.python.rpartition(".")[0]


class Solver:
    def __init__(self, inputs: Inputs, catalog: Catalog, progress: Progress) -> None:
        self.inputs, self.catalog, self._progress = inputs, catalog, progress
        self.releases = Releases(inputs.indexes, progress)
        self._older_tools: dict[str, list[str]] = {}
        pins = [
            text for text in (*inputs.requirements, *inputs.constraints, *inputs.declared.preferred) if is_pin(text)
        ]
        day = inputs.request.as_of
        if day and self.releases.of("pip") and not self.releases.are_dated():
            raise InputError(
                f"cannot lock as of {day}: the package index gives no upload dates",
                fix="Remove `as-of`, or pass an --index-url that gives them, as PyPI does.",
            )
        self.cutoffs = Cutoffs.of(day, map(name_of, pins), catalog) if day else None

    def solve(self, problem: Problem) -> Solution:
        """As of the request's date. Packages for which no release of that day will do move as little later as helps."""
        cutoffs = self.cutoffs if problem.dated else None
        undated: Solution = {}
        while True:
            try:
                packages = tomli.loads(self._compile(problem, cutoffs, "pylock.toml")).get("packages", [])
            except NoSolution as error:
                if not cutoffs:
                    raise
                undated = undated or self.solve(dataclasses.replace(problem, dated=False))
                cutoffs = self._later(cutoffs, error, undated)
            else:
                self.cutoffs = cutoffs or self.cutoffs
                return {package["name"]: package for package in packages}

    def dependents(self, problem: Problem, solution: Solution) -> dict[str, list[str]]:
        """The packages that require each one. Only uv's other format tells."""
        # Preferred and not pinned: a mirror's servers can disagree about a release that has just come out.
        listing = self._compile(dataclasses.replace(problem, prefer=versions_of(solution)), None, "requirements.txt")
        lines = re.findall(r"^(\w[\w.-]*).*? # via (.*)", listing, re.MULTILINE)
        return {
            name: [other for other in via.split(", ") if other in solution and other != name] for name, via in lines
        }

    def _later(self, cutoffs: Cutoffs, error: NoSolution, undated: Solution) -> Cutoffs:
        filtered = re.findall(r"`([\w.-]+)` was filtered by", error.output)
        # A later torch pins some twenty of them, and uv would name one at a time.
        nvidias = dict.fromkeys(name for name in undated if _NVIDIAS.match(name) and cutoffs.last_day(name))
        if nvidias.keys() & filtered:
            return dataclasses.replace(cutoffs, others=cutoffs.others | nvidias)
        for names in (filtered, named_in(error.output) & undated.keys(), undated):
            if (later := cutoffs.later_for(names, self.releases)) != cutoffs:
                return later
        raise error

    def _compile(self, problem: Problem, cutoffs: Cutoffs | None, file_name: str) -> str:
        glibc = problem.glibc.replace(".", "_")
        with scratch_folder() as folder:
            Path(folder, "pyproject.toml").write_text(tomli_w.dumps(self._project(problem, cutoffs)), encoding="utf-8")
            output = Path(folder, file_name)
            # uv prefers what its output file already holds.
            if output.suffix == ".toml":
                pins = [{"name": name, "version": version} for name, version in problem.prefer.items()]
                output.write_text(tomli_w.dumps({"lock-version": "1.0", "created-by": "envforge", "packages": pins}))
            else:
                output.write_text("".join(f"{name}=={version}\n" for name, version in problem.prefer.items()))
            result = run_to_end(
                [
                    *(find_uv_bin(), "pip", "compile", "pyproject.toml", "--output-file", output.name, "--quiet"),
                    *("--python", sys.executable, "--python-version", problem.python),
                    *("--python-platform", f"{problem.machine}-manylinux_{glibc}"),
                    *("--color", "never", "--only-binary", "torch", "--annotation-style", "line"),
                ],
                cwd=folder,
                environment=self._environment(),
                each_second=lambda: self._progress.working("choose the packages' versions", f"Python {problem.minor}"),
            )
            if not result.returncode:
                return output.read_text(encoding="utf-8")
        usable = usable_tags(problem.minor, problem.machine, problem.glibc)
        error = failure(redact(result.stderr.strip()), problem.minor, usable, self.inputs, self.releases)
        if isinstance(error, BuildFailure) and error.name not in self._older_tools:
            self._older_tools[error.name] = older_tools(error.release, self.catalog.tools)
            if self._older_tools[error.name] and not error.needs_torch:
                return self._compile(problem, cutoffs, file_name)
        raise error

    def _environment(self) -> dict[str, str]:
        """Without uv's own settings, which would lock what the build then cannot install."""
        harmless = ("UV_CACHE_DIR", "UV_NO_CACHE", "UV_HTTP_TIMEOUT", "UV_HTTP_RETRIES")
        indexes = self.inputs.indexes
        inherited = {
            name: value for name, value in indexes.environment().items() if name[:3] != "UV_" or name in harmless
        }
        return inherited | indexes.uv_variables() | {"UV_NO_WRAP": "1", "GIT_TERMINAL_PROMPT": "0"}

    def _project(self, problem: Problem, cutoffs: Cutoffs | None) -> dict[str, Any]:
        code, indexes = self.inputs.declared.code, self.inputs.indexes
        not_packages = ("python", "cuda", ABI)
        sources = {**indexes.sources, **problem.sources}
        index_names = {url: f"index-{number}" for number, url in enumerate(sources.values())}
        settings = {
            "constraint-dependencies": [
                with_access(text, indexes) for text in problem.constraints if name_of(text) not in not_packages
            ],
            # A plugin may depend on the project, whose own code is what goes in the image.
            "exclude-dependencies": [code.name] if code and code.name else [],
            "dependency-metadata": [*problem.metadata, *self._recipe_metadata(problem.requirements)],
            "index": [{"name": name, "url": url, "explicit": True} for url, name in index_names.items()],
            "sources": {package: {"index": index_names[url]} for package, url in sources.items()},
            "extra-build-dependencies": self._older_tools,
            **(cutoffs.uv_settings() if cutoffs else {}),
        }
        requirements = [with_access(text, indexes) for text in problem.requirements]
        return {"project": {"name": ROOT, "version": "0", "dependencies": requirements}, "tool": {"uv": settings}}

    def _recipe_metadata(self, requirements: Iterable[str]) -> list[dict[str, Any]]:
        wheels = {name_of(text) for text in requirements if ".whl" in text}
        return [
            {"name": name, "requires-dist": requires, **({"version": version} if version else {})}
            for name, recipe in self.inputs.recipes(self.catalog).items()
            for version, requires in recipe.requirements_by_version().items()
            if name not in wheels
        ]


def with_access(text: str, indexes: Indexes) -> str:
    """With the login, the token or the whole path that the lock leaves out."""
    requirement = Requirement(text)
    if requirement.url:
        # Given a hash, uv would repeat it and not work it out.
        requirement.url = re.sub(r"sha256=\w+&?", "", requirement.url).rstrip("#&")
        if token := indexes.tokens.get(requirement.url.partition("#")[0]):
            before, _, after = split_query(requirement.url)
            requirement.url = before + token + after
    url = urlsplit(requirement.url or "")
    if url.scheme == "file":
        requirement.url = Path(unquote(url.path)).resolve().as_uri()
    elif login := indexes.logins.get(url.hostname or ""):
        requirement.url = url._replace(netloc=f"{login}@{url.netloc}").geturl()
    return str(requirement)


def versions_of(solution: Solution) -> dict[str, str]:
    return {name: package["version"] for name, package in solution.items() if "version" in package}


def public(requirement: str) -> str:
    """PyPI's wheel of a variant does not say +cu124, as the same build on PyTorch's index does."""
    return re.sub(r"^(torch\w*(?:\[.*\])?===?[\w.]+)\+cu[0-9]+\b", r"\1", requirement, flags=re.IGNORECASE)
