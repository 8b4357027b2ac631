"""Request to Inputs: reads the requirements files, project and template that a request names."""

from __future__ import annotations

from pathlib import Path

from envforge.errors import InputError
from envforge.files import from_here, read_text
from envforge.indexes import Indexes
from envforge.inputs.gathering import Gathering, expand_variables
from envforge.inputs.model import Code, Declared, Inputs
from envforge.request import Request

__all__ = ["Code", "Declared", "Inputs", "read_inputs"]


def read_inputs(request: Request, indexes: Indexes | None = None) -> Inputs:
    """Needs the network only for a project whose dependencies its build back end must work out."""
    request = request.moved(from_here)
    found = Gathering(indexes or Indexes())
    for flag, texts in (("--with", request.requirements), ("--constrain", request.constrain)):
        for text in texts:
            if " @ " in text:
                found.add(expand_variables(text, flag), flag, constraint=flag == "--constrain")
    code = _read_files(request, found) if request.requirement_file or request.project else None
    if not code and (request.extra or request.group):
        raise InputError(f"{'--extra' if request.extra else '--group'} needs --project")
    declared = Declared(
        requirements=tuple(found.requirements),
        constraints=tuple(found.constraints),
        code=code,
        template=read_text(Path(request.template)).replace("\r\n", "\n") if request.template else None,
    )
    hashes, warnings = dict(found.hashes), tuple(found.warnings)
    return Inputs(request.without_tokens(), declared, found.origins, hashes, found.indexes, warnings)


def _read_files(request: Request, found: Gathering) -> Code | None:
    # Slow to import, and most requests name no file.
    from envforge.inputs.project import Project
    from envforge.inputs.requirement_files import RequirementFiles

    files = RequirementFiles(found, Path(request.project or ""))
    for path in request.requirement_file:
        files.read(Path(path))
    folder = request.project or next((line.path for line in files.folders), None)
    if not folder:
        return None
    project, usual = Project(Path(folder), found), Path(folder, "requirements.txt")
    if not project.lists_dependencies and usual.exists():
        files.read(usual)
    elif project.needs_poetry and not request.requirement_file:
        raise InputError(
            f"{Path(folder, 'pyproject.toml')}: only Poetry can read these dependencies",
            fix="List them under [project], or run `poetry export -o requirements.txt`.",
        )
    extras = [*request.extra, *(extra for line in files.folders if line.path == folder for extra in line.extras)]
    code = project.gather(extras, request.group)
    if other := next((line for line in files.folders if line.path != folder), None):
        raise InputError(
            f"{other.origin}: {other.path} is a second local project beside {folder}, and an image holds one",
            fix="Build a wheel of it and list that, or give it by git URL.",
        )
    return code
