"""Locks the Python packages of a stack, and the user's beside them."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote, urlsplit

from packaging.requirements import Requirement
from packaging.utils import parse_wheel_filename

from envforge.errors import ExternalError, NoStackError
from envforge.lock.layering import groups_by_size, is_users_wheel
from envforge.lock.model import Build, PythonPackage
from envforge.lock.releases import usable_tags
from envforge.lock.solver import Problem, Solution, Solver, public, versions_of
from envforge.lock.source_builds import compiles_against_torch, older_tools
from envforge.lock.undeclared import UndeclaredLimits
from envforge.request.limits import name_of
from envforge.resolve import Resolution, Stack
from envforge.resolve.from_inputs import search_for, targets_for
from envforge.support.urls import without_token
from envforge.values.fields import url_file_name
from envforge.values.versions import satisfies

# DeepSpeed asks for nvidia-ml-py only once it is being built for CUDA; the rest build and install packages.
_ALWAYS = ("nvidia-ml-py", "pip", "setuptools", "wheel")
_NVCC_EXTRAS = "nvcc,nvvm,crt,cccl,curand,cuobjdump,profiler"


def stack_requirements(stack: Stack) -> list[str]:
    local = f"+{stack.variant}" if stack.torch_index == "pytorch" else ""
    requirements = [f"torch=={stack.torch}{local}", f"deepspeed=={stack.deepspeed}", f"ninja=={stack.ninja}", *_ALWAYS]
    if stack.nvcc == "wheels":
        requirements.append(f"cuda-toolkit[{_NVCC_EXTRAS}]=={stack.cuda}.*")
        # Its wheels, and that extra, begin with CUDA 13.2. A later cuobjdump reads earlier code.
        requirements.append(f"nvidia-cuda-cuobjdump~={stack.cuda}")
    elif stack.nvcc == "conda":
        # A header that the inference ops include. conda-forge's package of it would bring a second libcudart.
        requirements.append(f"nvidia-cuda-profiler-api-cu{stack.cuda_major}=={stack.cuda}.*")
    return requirements


class PythonLocker:
    def __init__(self, resolution: Resolution, solver: Solver) -> None:
        self.resolution, self.stack, self.solver = resolution, resolution.stack, solver
        self.inputs, self.catalog = solver.inputs, solver.catalog
        self.glibc = self.catalog.tools.glibc_of(resolution.base_image)
        self.limits = UndeclaredLimits(solver, usable_tags(self.stack.python, self.stack.machine, self.glibc))

    def lock(self, keep: Mapping[str, str]) -> tuple[PythonPackage, ...]:
        """Versions in `keep` stay where the requirements let them."""
        alone = self._stack_problem(keep)
        whole, solution = self._with_the_users(alone)
        # Solving the stack alone at the same versions tells which packages belong in its layers.
        at_those_versions = dataclasses.replace(alone, prefer=versions_of(solution), dated=False)
        in_stack = self.solver.solve(at_those_versions) if self.inputs.requirements else solution
        packages = [self._locked(package, name in in_stack) for name, package in solution.items()]
        groups = groups_by_size({package.name: package.size for package in packages if is_users_wheel(package)})
        dependents = self.solver.dependents(whole, solution)
        needs = {name: tuple(other for other in solution if name in dependents.get(other, ())) for name in solution}
        return tuple(p.model_copy(update={"layer": groups.get(p.name, 0), "needs": needs[p.name]}) for p in packages)

    def _stack_problem(self, keep: Mapping[str, str]) -> Problem:
        stack = self.stack
        deepspeed = next(release for release in self.catalog.deepspeed if release.version == stack.deepspeed)
        companions = map(str, self.catalog.packages.companions(stack.torch, stack.cuda))
        return Problem(
            search_for(self.inputs, self.catalog).patches(stack.python)[-1],
            stack.machine,
            self.glibc,
            stack_requirements(stack),
            constraints=[*self.resolution.constraints, *companions],
            prefer=keep,
            metadata=[{"name": "deepspeed", "version": stack.deepspeed, "requires-dist": deepspeed.requires}],
            sources={"torch": self.inputs.indexes.torch_index(stack.variant)} if stack.torch_index == "pytorch" else {},
        )

    def _with_the_users(self, alone: Problem) -> tuple[Problem, Solution]:
        problem = dataclasses.replace(
            alone,
            requirements=[*alone.requirements, *map(public, self.inputs.requirements)],
            constraints=[*alone.constraints, *map(public, self.inputs.constraints)],
        )
        solution = self.solver.solve(problem)
        following = [name for name in self.catalog.packages.follow_torch if name in solution]
        if problem.sources and following:
            # uv sends only direct requirements to another index.
            sources = dict.fromkeys(["torch", *following], problem.sources["torch"])
            problem = dataclasses.replace(problem, requirements=[*problem.requirements, *following], sources=sources)
            solution = self.solver.solve(problem)
        return problem, self.limits.applied(problem, solution)

    def _locked(self, package: dict[str, Any], in_stack: bool) -> PythonPackage:
        name, version = package["name"], package.get("version", "0")
        url = self._url(package)
        hashes, is_wheel = ((), False) if "vcs" in package else self._files(package, url)
        if url and is_wheel:
            self._check_platform(name, url_file_name(url))
        stack = in_stack and not url
        return PythonPackage(
            name=name,
            version=version,
            group="stack" if stack else "user",
            sha256=hashes,
            url=url,
            size=_size(package),
            build=None if is_wheel or stack else self._build(name, None if url else version),
        )

    def _check_platform(self, name: str, wheel: str) -> None:
        """uv takes a wheel that is given by URL on trust."""
        platforms = {tag.platform for tag in parse_wheel_filename(wheel)[3]}
        if not any(re.fullmatch(rf"any|(many)?linux.*_{self.stack.machine}", platform) for platform in platforms):
            raise NoStackError(f"{self.inputs.origin_of(name)}: {wheel} is not for Linux on {self.stack.machine}")

    def _url(self, package: dict[str, Any]) -> str | None:
        if git := package.get("vcs"):
            folder = f"#subdirectory={git['subdirectory']}" if git.get("subdirectory") else ""
            return f"git+{_without_login(git['url'])}@{git['commit-id']}{folder}"
        if archive := package.get("archive"):
            folder = f"#subdirectory={archive['subdirectory']}" if archive.get("subdirectory") else ""
            return self._as_asked(package["name"], archive.get("url", "")).partition("#")[0] + folder
        return None

    def _as_asked(self, name: str, found: str) -> str:
        """uv tidies a URL, and the build finds a token by the user's own spelling."""
        urls = (
            Requirement(text).url
            for text in (*self.inputs.requirements, *self.inputs.constraints)
            if name_of(text) == name
        )
        asked = [url for url in urls if url]
        if asked and asked[0].startswith("file:"):
            return asked[0]
        same = (url for url in asked if "${" in url and _place(url) == _place(found))
        return next(same, without_token(_without_login(found), name))

    def _files(self, package: dict[str, Any], url: str | None) -> tuple[tuple[str, ...], bool]:
        """The hashes of the files that may be installed, and whether they are wheels."""
        name, version = package["name"], package["version"]
        allowed = self.inputs.allowed_hashes(name, version)
        kinds = (
            [([package["archive"]], ".whl" in url)]
            if url
            else [(package.get("wheels", []), True), ([package.get("sdist", {})], False)]
        )
        offered = False
        for files, is_wheel in kinds:
            digests = {digest for file in files if (digest := file.get("hashes", {}).get("sha256"))}
            offered |= bool(digests)
            if usable := digests & allowed if allowed else digests:
                return tuple(sorted(usable)), is_wheel
        if offered:
            origin = self.inputs.origin_of(name) or "your constraint"
            raise ExternalError(
                f"no file of {name} {version} for this image has a hash that {origin} allows",
                fix="Hashes made for another platform or Python need making again. Otherwise, distrust the index.",
            )
        raise ExternalError(
            f"the index gives no sha256 for {name} {version}",
            fix="Use an index that publishes hashes, or the file's URL.",
        )

    def _build(self, name: str, version: str | None) -> Build:
        recipe = self.inputs.recipes(self.catalog).get(name)
        is_isolated = not (recipe and recipe.needs_torch)
        release = self.solver.releases.find(name, version) if version and is_isolated else None
        if not recipe and release and compiles_against_torch(release):
            # The usual way to say that the kernels are wanted though no GPU is in sight.
            return Build(needs_torch=True, env={"FORCE_CUDA": "1"})
        tools = tuple(older_tools(release, self.catalog.tools))
        if not recipe:
            return Build(tools=tools)
        archs = ";".join(arch.replace(".", "") for arch in targets_for(self.inputs, name, recipe, self.stack))
        return Build(
            needs_torch=recipe.needs_torch,
            env={variable: value.replace("{archs}", archs) for variable, value in recipe.env.items()},
            settings=recipe.settings,
            edits=tuple(edit for edit in recipe.edits if satisfies(self.stack.torch, edit.torch or "")),
            gb_per_job=recipe.gb_per_job,
            tools=tools,
        )


def _size(package: dict[str, Any]) -> int:
    """0 where the index does not say."""
    return max((wheel.get("size", 0) for wheel in package.get("wheels", [])), default=0)


def _place(url: str) -> tuple[str | None, str]:
    return urlsplit(url).hostname, unquote(urlsplit(url).path)


def _without_login(url: str) -> str:
    return re.sub(r"(?<=://)[^/]*@", "", url)
