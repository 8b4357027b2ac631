"""Tells the format of a dependency file, and finds those that a folder has."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from envforge.errors import InputError
from envforge.inputs.formats import ENVIRONMENTS, format_by_name
from envforge.inputs.requirement_files import LIST_FOLDER, read_as_pip
from envforge.support.files import MAX_INPUT_BYTES, read_loosely

_PIP_NAME = re.compile(r"(.*(requirement|constraint|freeze).*|reqs?([-_.].*)?)\.(txt|in|lock|pip)|spec-file\.txt")
_CONDA_LIST = re.compile(r"^(@EXPLICIT|\w[\w.-]*=[^=\s]+=\w\S*\s*$)", re.MULTILINE)
_ENVIRONMENT = re.compile(r"""^["']?dependencies["']? *:(?:\s|#.*\n)*(\[|-(?! +\w+: +\w))""", re.MULTILINE)
_NOT_SEARCHED = re.compile(r"\..*|docs?|tests?|node_modules|venv|build|dist|.*\.egg-info")
# A larger YAML file is data, and no environment.
_MAX_YAML_BYTES = 256 * 1024
_FOR_GPUS = re.compile(r"gpu|cuda|cu1[0-9]|linux|train|deepspeed")
_FOR_OTHER_WORK = re.compile(
    r"(?<![a-z])(cpu|mac|macos|osx|mps|m1|win|windows|rocm|amd|npu|xpu|tpu"
    r"|docs?|dev|tests?|lint|ci|demo|constraints?)(?![a-z])"
)
_INCLUDES_THE_REST = re.compile(
    r"""^ *- *["']?((-e|--editable) +)?\.\.?/?(\[.*\])?["']? *(#.*)?$"""
    r"""|^ *- .*-r *\S*requirements\.txt|path *= *["']\./?["']""",
    re.MULTILINE,
)


def format_of(path: Path) -> str:
    if by_name := format_by_name(path):
        return by_name
    # A pipe can be read only once.
    return "conda-list" if path.is_file() and _CONDA_LIST.search(read_as_pip(path)) else "pip"


def dependency_files(folder: Path) -> list[Path]:
    """Those of the folder itself, and of its `requirements`, `envs` and their like."""
    places = [folder, *(path for path in _children(folder) if LIST_FOLDER.fullmatch(path.name.lower()))]
    return [path for place in places for path in _children(place) if _lists_dependencies(path, place != folder)]


def files_one_folder_down(folder: Path) -> list[Path]:
    places = [path for path in _children(folder) if not _NOT_SEARCHED.fullmatch(path.name.lower())]
    packages = [path for place in places for name in ("pyproject.toml", "setup.py") if _is_file(path := place / name)]
    return sorted([*packages, *(path for place in places for path in dependency_files(place))])


def names_deepspeed(path: Path) -> bool:
    """A file that cannot be read does not, and stops nothing: nobody asked for it."""
    return "deepspeed" in _text(path, MAX_INPUT_BYTES).lower()


def build_files(folder: Path) -> str:
    """The text of those that say how the project is packaged."""
    paths = [folder / name for name in ("pyproject.toml", "setup.py", "setup.cfg")]
    return re.sub(r"#.*", "", "".join(read_loosely(path) for path in paths if _is_file(path)))


def best_of(paths: Iterable[Path], folder: Path) -> Path | None:
    """The one whose name suits training on a GPU best, and else the plainest."""

    def rank(path: Path) -> tuple[bool, bool, int, int]:
        name = os.path.relpath(path, folder).lower()
        return (
            is_for_other_work(name),
            not _FOR_GPUS.search(name),
            len(path.parts),
            len(name) * ("environment." not in name),
        )

    return min(paths, key=rank, default=None)


def is_for_other_work(name: str) -> bool:
    return bool(_FOR_OTHER_WORK.search(name.lower()))


def environment_among(paths: Sequence[Path], folder: Path, *, is_listed_elsewhere: bool) -> Path | None:
    """The pixi or conda file to read. Beside another list, only one that includes the project or that list."""
    for kind in ENVIRONMENTS:
        own = [path for path in paths if format_by_name(path) == kind]
        if best := best_of((p for p in own if not is_listed_elsewhere or _INCLUDES_THE_REST.search(_text(p))), folder):
            return best if not (is_listed_elsewhere and is_for_other_work(os.path.relpath(best, folder))) else None
    return None


def _lists_dependencies(path: Path, in_list_folder: bool) -> bool:
    if not _is_file(path):
        return False
    if (kind := format_by_name(path)) != "conda":
        return kind != "project" and bool(
            kind or _PIP_NAME.fullmatch(path.name.lower()) or (in_list_folder and path.suffix == ".txt")
        )
    # One with the usual name counts even if it is broken, so that the mistake is shown.
    return (path.stem == "environment" and "dependencies" in _text(path)) or bool(_ENVIRONMENT.search(_text(path)))


def _text(path: Path, limit: int = _MAX_YAML_BYTES) -> str:
    try:
        return read_as_pip(path).replace("\r", "") if path.stat().st_size <= limit else ""
    except InputError:
        return "dependencies"


def _is_file(path: Path) -> bool:
    return os.path.isfile(path)  # noqa: PTH113 (this never raises)


def _children(folder: Path) -> list[Path]:
    """Nothing for a file, or for a folder that may not be read."""
    return sorted(folder.glob("*"))
