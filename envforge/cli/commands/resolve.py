from __future__ import annotations

import click

from envforge.catalog import load_catalog
from envforge.cli import output
from envforge.cli.options import json_option
from envforge.cli.project import Project, project_options, show_stack
from envforge.errors import InputError
from envforge.request.limits import STACK_PARTS, name_of
from envforge.resolve import Resolution
from envforge.resolve.from_inputs import resolve_inputs
from envforge.resolve.keeping import differing, resolve_near, with_holds_named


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
    fresh = resolve_inputs(inputs)
    old = saved.stack if saved and saved.request.as_of == inputs.request.as_of else None
    near = resolve_near(inputs, old, load_catalog()) if old else fresh
    if any(name_of(text) not in STACK_PARTS for text in inputs.requirements) or inputs.declared.conda:
        output.note("Your packages may need another stack, which only the index can tell: `envforge lock --dry-run`.")
    return with_holds_named(near, fresh) if differing(near, fresh) else fresh
