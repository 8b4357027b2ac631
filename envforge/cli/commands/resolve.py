from __future__ import annotations

import click

from envforge.catalog import load_catalog
from envforge.cli import output
from envforge.cli.options import json_option
from envforge.cli.project import Project, project_options, show_stack
from envforge.errors import InputError
from envforge.inputs import Inputs
from envforge.resolve import Resolution
from envforge.resolve.from_inputs import resolve_inputs
from envforge.resolve.keeping import KEPT, differing, explained_offline, has_packages, resolve_near


@click.command("resolve")
@project_options
@json_option
def command(project: Project, as_json: bool) -> None:
    """Choose a compatible stack and say why. Works offline."""
    resolution = _as_lock_would(project)
    if as_json:
        output.print_json(resolution.model_dump())
    else:
        show_stack(resolution)


def _as_lock_would(project: Project) -> Resolution:
    inputs = project.inputs
    try:
        saved = project.saved_lock
    except InputError as error:
        output.note(f"warning: the lock cannot be read, so this is the stack of a new one: {error}", "yellow")
        saved = None
    if saved and saved.is_for(inputs):
        output.note(f"This is the stack in {project.lock_file}, which is for this request.")
        return project.as_of_today(saved)
    if has_packages(inputs):
        output.note("Your packages may need another stack, which only the index can tell: `envforge lock --dry-run`.")
    if not saved or saved.request.as_of != inputs.request.as_of:
        return resolve_inputs(inputs)
    near = resolve_near(inputs, saved.stack, load_catalog())
    # What a package needed, it still needs, as long as no requirement has been dropped.
    none_dropped = {*Inputs(saved.request, saved.declared).requirements} <= {*inputs.requirements}
    unmoved = saved.reasons.keys() - differing(near, saved) if none_dropped else ()
    earlier = {part: saved.reasons[part] for part in unmoved if not saved.reasons[part].startswith(KEPT)}
    return explained_offline(near, inputs, earlier)
