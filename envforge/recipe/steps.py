"""Lock to Recipe: each step as a line of shell. The scripts that they call are in `templates/build`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import dataclass

from envforge.catalog import Catalog
from envforge.catalog.features import features_named
from envforge.errors import InputError
from envforge.lock.model import Lock, PythonPackage
from envforge.recipe import additions, layers
from envforge.recipe.places import Places
from envforge.request.names import check_known
from envforge.values.versions import parts

CONDA_LIST, LONGER_CONDA_LIST = "packages/conda.txt", "packages/more-conda.txt"
_PIP_INSTALL = "pip install --isolated --no-cache-dir --no-compile --no-index --no-deps"
_MOST_BYTECODE_COMPILERS = 8
_NEXT_LINE = " \\\n        "
# gcc 10 and earlier do not know the x86-64 levels by name.
_MARCH_BEFORE_GCC_11 = {"x86-64-v2": "nehalem", "x86-64-v3": "haswell", "x86-64-v4": "skylake-avx512"}


@dataclass(frozen=True)
class Step:
    purpose: str
    command: str
    reads: tuple[str, ...] = ()
    """Paths in the context, beside the scripts."""
    packages: tuple[PythonPackage, ...] = ()
    """Those that it installs."""
    wheel_from: tuple[Step, ...] = ()
    """The steps that first build its one package."""
    needs_torch: bool = False
    """Whether that package is compiled against the stack."""


@dataclass(frozen=True)
class Recipe:
    """In the order of the steps, from what changes least to what changes most."""

    conda: Step
    stack: tuple[Step, ...]
    toolchain: Step
    deepspeed: Step
    against_torch: tuple[Step, ...]
    more_conda: Step | None
    archives: tuple[Step, ...]
    wheels: tuple[Step, ...]
    other_sources: tuple[Step, ...]
    project: Step | None

    @property
    def after_conda(self) -> tuple[Step, ...]:
        """Up to the project, whose code and settings must be put in place first."""
        added = (*self.against_torch, *self.archives, *self.wheels, *self.other_sources)
        return (*self.stack, self.toolchain, self.deepspeed, *added)


def recipe_for(lock: Lock, places: Places, catalog: Catalog) -> Recipe:
    sources = [_from_source(source, lock, places) for source in additions.sources(lock)]
    loader = "ldconfig" if places.owns_system else "python"
    return Recipe(
        conda=_conda(
            f"Python, gcc {lock.stack.gcc}{', nvcc' * (lock.stack.nvcc == 'conda')}, libaio and the RDMA libraries, "
            "from conda-forge.",
            CONDA_LIST,
            places,
        ),
        stack=tuple(_wheels(layer, lock, places) for layer in layers.stack_layers(lock)),
        toolchain=Step(
            "One toolkit of nvcc and torch's own CUDA libraries, which gcc and the loader can find.",
            f"python {places.context}/build/link_toolchain.py --nvcc {lock.stack.nvcc} --loader {loader}",
        ),
        deepspeed=_deepspeed(lock, places, catalog),
        against_torch=tuple(step for step in sources if step.needs_torch),
        more_conda=_conda("Your conda-forge packages.", LONGER_CONDA_LIST, places) if has_more_conda(lock) else None,
        archives=tuple(_archives(lock, places)),
        wheels=tuple(_wheels(layer, lock, places) for layer in layers.user_layers(lock)),
        other_sources=tuple(step for step in sources if not step.needs_torch),
        project=_project(lock, places),
    )


def has_more_conda(lock: Lock) -> bool:
    return any(package.group == "user" for package in lock.conda)


def compile_bytecode(lock: Lock, places: Places, jobs: int | None) -> Step:
    """Other users, and nodes that cannot write, could keep none. A Dockerfile's steps each compile their own."""
    jobs = jobs or min(len(os.sched_getaffinity(0)), _MOST_BYTECODE_COMPILERS)
    # Some packages ship files that are not valid Python.
    folder = f"{places.prefix}/lib/python{lock.stack.python}/site-packages"
    return Step("Bytecode.", f"python -m compileall -qq -j {jobs} {folder} || true")


def _conda(purpose: str, listing: str, places: Places) -> Step:
    context = places.context
    return Step(purpose, f"sh {context}/build/install-conda.sh {context}/{listing} {places.prefix}", (listing,))


def _archives(lock: Lock, places: Places) -> Iterator[Step]:
    locked, context = {archive.name: archive for archive in lock.archive}, places.context
    for feature in features_named(lock.request.feature):
        if feature.archive:
            if not (archive := locked.get(feature.archive.name)):
                raise InputError(f"the lock lacks {feature.archive.name}", fix="Run `envforge lock --upgrade`.")
            script = f"features/{feature.installer}"
            command = f"sh {context}/build/online.sh sh {context}/{script} {archive.url} {archive.sha256}"
            yield Step(f"For --feature {feature.name}: {archive.name} {archive.version}.", command, (script,))


def _wheels(layer: layers.Layer, lock: Lock, places: Places) -> Step:
    script, arguments = "install-wheels.sh", [lock.stack.variant] if layer.from_torch_index else []
    if layer.hides_its_urls:
        script, arguments = "install-downloaded.sh", [package.name for package in layer.packages]
    command = " ".join([f"sh {places.context}/build/{script}", f"{places.context}/{layer.file}", *arguments])
    reads = (layer.file, layer.wheel_folder) if layer.local_wheels else (layer.file,)
    return Step(layer.purpose, command, reads, layer.packages)


def _deepspeed(lock: Lock, places: Places, catalog: Catalog) -> Step:
    stack, layer, context = lock.stack, layers.deepspeed_layer(lock), places.context
    for name in stack.ops:
        check_known("op", name, [op.name for op in catalog.ops])
    check_known("CPU baseline", stack.cpu, [cpu.name for cpu in catalog.cpus])
    cpu = catalog.cpu(stack.cpu)
    march = _MARCH_BEFORE_GCC_11.get(cpu.march, cpu.march) if parts(stack.gcc) < (11,) else cpu.march
    download = [
        f"sh {context}/build/online.sh pip download --no-deps --no-build-isolation --require-hashes",
        f"--dest {context}/sdist --requirement {context}/{layer.file}",
    ]
    # Without DS_ACCELERATOR, a build with no GPU is recorded as a CPU build, and GPU hosts then ignore its ops.
    build = [
        f"env PYTHONHASHSEED=0 DS_ACCELERATOR=cuda {_archs(lock)} python {context}/build/build_deepspeed.py",
        f"--sdist {context}/sdist/*.tar.gz --output {places.built('deepspeed')} --march {march} --simd {cpu.simd}",
        *(f"--op {name}={catalog.op(name).variable}" for name in stack.ops),
    ]
    wheel_from = (
        Step("DeepSpeed's source.", _NEXT_LINE.join(download), (layer.file,)),
        Step("DeepSpeed's wheel, with its ops.", _NEXT_LINE.join(build)),
    )
    return _install_built(layer.packages[0], wheel_from, places, needs_torch=True)


def _from_source(source: additions.Source, lock: Lock, places: Places) -> Step:
    context, name, needs_torch = places.context, source.package.name, source.build.needs_torch
    command = f"sh {context}/build/online.sh python {context}/build/build_source.py {context}/{source.file}"
    command = f"env {_archs(lock)} {command}" if needs_torch else command
    build = Step(f"The wheel of {name}, from its source.", f"{command} {places.built(name)}", (source.file,))
    return _install_built(source.package, (build,), places, needs_torch=needs_torch)


def _install_built(package: PythonPackage, wheel_from: tuple[Step, ...], places: Places, *, needs_torch: bool) -> Step:
    command = f"{_PIP_INSTALL} --pre --find-links {places.built(package.name)} {package.name}"
    return Step(f"{package.name}.", command, (), (package,), wheel_from, needs_torch)


def _project(lock: Lock, places: Places) -> Step | None:
    if not lock.declared.code or not lock.declared.code.name:
        return None
    variables = "".join(f"env {name}={value} " for name, value in additions.project_variables(lock).items())
    return Step("Your code.", f"{variables}{_PIP_INSTALL} --no-build-isolation --editable {places.project}")


def _archs(lock: Lock) -> str:
    return f'TORCH_CUDA_ARCH_LIST="{";".join(lock.stack.archs)}"'
