"""The public Python API: the command line's steps, as functions. Every other module is private."""

from envforge.audit import Audit, Database, audit
from envforge.catalog import Catalog
from envforge.cluster import (
    Cluster,
    Submitted,
    read_validation,
    run_on,
    training_job,
    validate_on,
    validate_on_and_attach,
    validation_job,
)
from envforge.contents import Contents
from envforge.contents.comparison import Comparison, compare
from envforge.contents.reading import read_contents, sbom_of
from envforge.diagnose import Finding
from envforge.diagnose import diagnose_text as explain
from envforge.engine import Mount
from envforge.errors import EnvforgeError, EvidenceError, ExternalError, InputError, NoStackError
from envforge.folder.options import InstallOptions
from envforge.image import rendering
from envforge.image.build import BuildOptions
from envforge.inputs import Inputs, read_inputs
from envforge.lock import Lock, lock
from envforge.recipe.context import Context
from envforge.recipe.exporting import Exported, export
from envforge.registry import (
    Access,
    Evidence,
    Loaded,
    Need,
    Published,
    Saved,
    Signer,
    Trust,
    list_images,
    load,
    promote,
    publish,
    pull,
    save,
    validate_and_attach,
    verify,
)
from envforge.request import Request
from envforge.request.config import read_config
from envforge.resolve import Conflict, Resolution, Stack
from envforge.resolve.from_inputs import resolve_inputs
from envforge.run import RunSettings, run_argv
from envforge.support.progress import Progress
from envforge.validate import CheckOptions, LaunchOptions, Report, doctor, validate
from envforge.values.indexes import Indexes
from envforge.workflows.build import Built, build
from envforge.workflows.install import Installed, install

__all__ = [
    "Access",
    "Audit",
    "BuildOptions",
    "Built",
    "CheckOptions",
    "Cluster",
    "Comparison",
    "Conflict",
    "Contents",
    "Context",
    "Database",
    "EnvforgeError",
    "Evidence",
    "EvidenceError",
    "Exported",
    "ExternalError",
    "Finding",
    "Indexes",
    "InputError",
    "Inputs",
    "InstallOptions",
    "Installed",
    "LaunchOptions",
    "Loaded",
    "Lock",
    "Mount",
    "Need",
    "NoStackError",
    "Progress",
    "Published",
    "Report",
    "Request",
    "Resolution",
    "RunSettings",
    "Saved",
    "Signer",
    "Stack",
    "Submitted",
    "Trust",
    "audit",
    "build",
    "compare",
    "doctor",
    "explain",
    "export",
    "install",
    "list_images",
    "load",
    "lock",
    "promote",
    "publish",
    "pull",
    "read_config",
    "read_contents",
    "read_inputs",
    "read_validation",
    "render",
    "resolve",
    "run_argv",
    "run_on",
    "save",
    "sbom_of",
    "training_job",
    "validate",
    "validate_and_attach",
    "validate_on",
    "validate_on_and_attach",
    "validation_job",
    "verify",
]


def resolve(request: Request, catalog: Catalog | None = None) -> Resolution:
    """The best stack for a request and the files that it names. Raises `Conflict` when none fits."""
    return resolve_inputs(read_inputs(request), catalog)


def render(lock: Lock, catalog: Catalog | None = None) -> Context:
    """A Dockerfile and its files. A token that an earlier release left in the lock stays out of them."""
    return rendering.render(lock.without_tokens(), catalog)
