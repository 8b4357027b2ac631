"""A first envforge.toml, from what a repository already has. It runs none of the repository's code."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path

import jinja2
import tomli_w

from envforge.files import read_loosely
from envforge.image.context import TEMPLATES
from envforge.inputs.metadata import Pyproject

# Extras by which a project asks for the stack itself.
_STACK_EXTRAS = ("deepspeed", "torch")
_APT_INSTALL = re.compile(r"\bapt(?:-get)?(?: +-\S+)* +install +([^&;|\n]*)")


def starter_config(folder: Path, gpus: Sequence[str], driver: str | None) -> str:
    pyproject = Pyproject.read(folder)
    project = pyproject.project
    extras = [*project.optional_dependencies] if project else []
    lists = sorted(
        path.relative_to(folder).as_posix()
        for pattern in ("requirements*.txt", "requirements/*.txt")
        for path in folder.glob(pattern)
    )
    # A setup.py usually reads requirements.txt itself, and reading it twice does no harm.
    usual = [] if project and project.dependencies else ["requirements.txt"]
    chosen = [name for name in lists if name in usual or Path(name).stem in _STACK_EXTRAS]
    jinja = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
    )
    jinja.filters["toml"] = _as_toml
    return jinja.get_template("envforge.toml.j2").render(
        gpus=list(gpus),
        driver=driver,
        python=_python_version(folder),
        files=chosen,
        other_files=[name for name in lists if name not in chosen],
        extras=[name for name in extras if name in _STACK_EXTRAS],
        other_extras=[name for name in extras if name not in _STACK_EXTRAS],
        groups=[*pyproject.dependency_groups],
        apt=_apt_packages(folder),
    )


def _as_toml(value: str | list[str]) -> str:
    """On one line, so that a # before it comments out all of it."""
    if isinstance(value, list):
        return f"[{', '.join(map(_as_toml, value))}]"
    return tomli_w.dumps({"a": value}).removeprefix("a = ").strip()


def _python_version(folder: Path) -> str | None:
    path = folder / ".python-version"
    version = re.search(r"\b3\.[0-9]+", read_loosely(path)) if path.is_file() else None
    return version[0] if version else None


def _apt_packages(folder: Path) -> list[str]:
    dockerfiles = [path for place in ("", "docker*/") for path in folder.glob(f"{place}Dockerfile") if path.is_file()]
    commands = (
        words for path in dockerfiles for words in _APT_INSTALL.findall(re.sub(r"\\\s*\n", " ", read_loosely(path)))
    )
    return sorted({word for words in commands for word in words.split() if re.fullmatch(r"[a-z0-9][a-z0-9+.-]+", word)})
