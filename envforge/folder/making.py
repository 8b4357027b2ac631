"""Lock to a whole environment inside a folder, which is not yet the current one."""

from __future__ import annotations

import hashlib
import shutil
from pathlib import Path

from envforge.catalog import load_catalog
from envforge.folder.activation import activation_files
from envforge.folder.layout import Environment, Folder, Receipt
from envforge.folder.options import InstallOptions
from envforge.folder.own_files import list_files, remove_unused
from envforge.folder.preflight import require_space
from envforge.folder.reuse import is_as_made, take_over
from envforge.lock import Lock
from envforge.recipe.cache import compiled_in, turn_to_compile
from envforge.recipe.files import context_for, package_digests
from envforge.recipe.logs import new_log
from envforge.recipe.places import Places
from envforge.recipe.secrets import url_tokens, write_secrets
from envforge.recipe.shell import Shell, for_own_python, step_variables
from envforge.recipe.steps import Recipe, Step, compile_bytecode, recipe_for
from envforge.support.files import write_atomically
from envforge.support.processes import scratch_folder
from envforge.support.progress import Progress

_SETTINGS = "settings"


def make_environment(lock: Lock, folder: Folder, options: InstallOptions, progress: Progress) -> Environment:
    """Or finds the one that an earlier install made from the same inputs. The caller has taken the folder."""
    tokens, lock = url_tokens(lock, options.indexes), lock.without_tokens()
    new, work = folder.new_environment(), folder.work
    places = Places(str(new.prefix), f"{new.prefix}/cuda", f"{new.prefix}/project", str(work), owns_system=False)
    settings = {f"{_SETTINGS}/{name}": text for name, text in activation_files(lock, folder, new).items()}
    for warning in context_for(lock, places, settings, _SETTINGS).write(work):
        progress.note(f"warning: {warning}")
    recipe = recipe_for(lock, places, load_catalog())
    receipt = Receipt(prefix=places.prefix, inputs=_digest_of(work, new), packages=package_digests(lock, recipe))
    if not options.no_cache and (made := _made_before(folder, receipt)):
        progress.note("Nothing has changed." if made == folder.current else "An earlier install made this already.")
        return made
    remove_unused(folder, progress)
    require_space(lock, folder, options, progress)
    cache = work / "cache" if options.no_cache else options.cache
    with scratch_folder() as secrets, new_log(folder.logs).open("w", encoding="utf-8", buffering=1) as log:
        write_secrets(lock, options.indexes, tokens, secrets, jobs=options.jobs, afresh=False)
        compiled = compiled_in(cache, lock)
        variables = step_variables(places, lock, secrets=secrets, cache=cache, jobs=options.jobs)
        shell = Shell("install", variables, work, log, progress)
        (work / "tmp").mkdir()
        shell.run(recipe.more_conda or recipe.conda, for_own_python())
        old = None if options.no_cache else folder.current
        if taken := take_over(old, new, lock, receipt.packages) if old else set():
            progress.note(f"Keeping {len(taken)} of {len(lock.pypi)} Python packages as they are.")
        for step in recipe.after_conda:
            if not step.packages or not {package.name for package in step.packages} <= taken:
                if step.wheel_from:
                    _build_wheel(step, compiled / receipt.packages[step.packages[0].name], places, shell)
                shell.run(step)
        _finish(lock, recipe, places, shell, options.jobs)
    list_files(new)
    write_atomically(new.receipt_file, receipt.model_dump_json())
    return new


def _finish(lock: Lock, recipe: Recipe, places: Places, shell: Shell, jobs: int | None) -> None:
    shutil.copytree(f"{places.context}/{_SETTINGS}", places.prefix, dirs_exist_ok=True)
    if lock.declared.code:
        Path(places.context, "project").rename(places.project)
    if recipe.project:
        shell.run(recipe.project)
    shell.run(compile_bytecode(lock, places, jobs))


def _build_wheel(step: Step, kept: Path, places: Places, shell: Shell) -> None:
    built = Path(places.built(step.packages[0].name))
    with turn_to_compile(kept.parent, shell.progress):
        if kept.exists():
            shutil.copytree(kept, built)
            return
        for building in step.wheel_from:
            shell.run(building)
        shutil.copytree(built, partial := kept.with_suffix(".partial"), dirs_exist_ok=True)
        partial.rename(kept)


def _made_before(folder: Folder, wanted: Receipt) -> Environment | None:
    for environment in folder.environments():
        receipt = environment.receipt
        if (
            receipt
            and (receipt.inputs, receipt.packages) == (wanted.inputs, wanted.packages)
            and is_as_made(environment)
        ):
            return environment
    return None


def _digest_of(context: Path, environment: Environment) -> str:
    """The same for the same files in any environment of this folder."""
    digest = hashlib.sha256()
    for path in sorted(context.rglob("*")):
        if path.is_symlink():
            content = bytes(path.readlink())
        elif path.is_file():
            content = b"%o " % path.stat().st_mode + path.read_bytes().replace(environment.prefix.name.encode(), b"")
        else:
            continue
        digest.update(bytes(path) + hashlib.sha256(content).digest())
    return digest.hexdigest()
