"""The files that a recipe's steps read, and the settings that every environment holds."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from envforge.catalog.features import features_named
from envforge.lock.model import CondaPackage, Lock
from envforge.recipe import additions, layers
from envforge.recipe.context import Context
from envforge.recipe.places import CACHE_KEY, CONSTRAINTS, LOCK, Places
from envforge.recipe.steps import CONDA_LIST, LONGER_CONDA_LIST, Recipe, has_more_conda
from envforge.support.templates import TEMPLATES, render_template


def context_for(lock: Lock, places: Places, own_files: Mapping[str, str], settings_folder: str) -> Context:
    """What is in `settings_folder` belongs in the prefix."""
    user, code = layers.user_layers(lock), lock.declared.code
    lists = (*layers.stack_layers(lock), layers.deepspeed_layer(lock), *user)
    installers = (f"features/{own.installer}" for own in features_named(lock.request.feature) if own.installer)
    files = {
        **own_files,
        **_build_scripts(),
        **{name: (TEMPLATES / name).read_text() for name in installers},
        CONDA_LIST: _conda_list(package for package in lock.conda if package.group == "stack"),
        **({LONGER_CONDA_LIST: _conda_list(lock.conda)} if has_more_conda(lock) else {}),
        **{layer.file: layer.requirements(places.context) for layer in lists},
        **{source.file: source.recipe for source in additions.sources(lock)},
        **{f"{settings_folder}/{name}": text for name, text in _settings(lock, places).items()},
    }
    wheels = {place: path for layer in user for place, path in layer.local_wheels.items()}
    return Context(files, wheels, Path(code.folder) if code else None)


def site_packages(lock: Lock) -> str:
    return f"lib/python{lock.stack.python}/site-packages"


def is_guarded(package: str) -> bool:
    """Whether a later install is kept from replacing it."""
    return bool(re.fullmatch(r"torch|triton|deepspeed|ninja|cuda-toolkit|nvidia-(?!ml-py).*", package))


def toolchain_id(lock: Lock) -> str:
    """Two environments with the same one share their large files, and their compilers and headers."""
    inputs = [package.sha256 for package in lock.conda if package.group == "stack"]
    guarded = (package for package in lock.pypi if package.group == "stack" and is_guarded(package.name))
    inputs += [digest for package in guarded for digest in package.sha256]
    inputs += _build_scripts().values()
    return hashlib.sha256(" ".join([lock.base_image, *inputs]).encode()).hexdigest()[:16]


def package_digests(lock: Lock, recipe: Recipe) -> dict[str, str]:
    """Of what decides each Python package's files. They are the same in any folder."""
    stack, digests = lock.stack, {}
    for step in recipe.after_conda:
        for package in step.packages:
            inputs: list[object] = [stack.python, package.model_dump(exclude={"group", "layer", "needs", "size"})]
            if step.wheel_from:
                inputs += [toolchain_id(lock), stack.archs]
                inputs += [lock.versions.get("numpy")] if package.build else [stack.ops, stack.cpu]
                inputs += [] if step.needs_torch else [other.sha256 for other in lock.conda]
            digests[package.name] = hashlib.sha256(repr(inputs).encode()).hexdigest()
    return digests


def _build_scripts() -> dict[str, str]:
    return {f"build/{path.name}": path.read_text() for path in sorted((TEMPLATES / "build").glob("*.*"))}


def _conda_list(packages: Iterable[CondaPackage]) -> str:
    return "".join(f"{package.location} {package.sha256}\n" for package in packages)


def _settings(lock: Lock, places: Places) -> dict[str, str]:
    pins = [f"{name}=={version}" for name, version in lock.versions.items() if is_guarded(name)]
    programs = (name for feature in features_named(lock.request.feature) for name in feature.programs)
    return {
        **{f"bin/{name}": (TEMPLATES / "features" / name).read_text() for name in programs},
        LOCK: lock.dumps(),
        CACHE_KEY: f"{lock.digest}\n",
        CONSTRAINTS: "".join(f"{line}\n" for line in (*pins, *lock.constraints)),
        "pip.conf": render_template("runtime/pip.conf.j2", constraints_path=f"{places.prefix}/{CONSTRAINTS}"),
        f"{site_packages(lock)}/envforge_defaults.py": (TEMPLATES / "runtime/envforge_defaults.py").read_text(),
        f"{site_packages(lock)}/envforge_defaults.pth": "import envforge_defaults\n",
    }
