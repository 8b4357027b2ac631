"""A cluster's flags under a name, in the config file's `[profile.NAME]`."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BeforeValidator, ConfigDict

from envforge.request import Request
from envforge.request.ignored import AuditSettings
from envforge.values.model import Value

Several = Annotated[tuple[str, ...] | None, BeforeValidator(lambda given: [given] if isinstance(given, str) else given)]


class Profile(Value):
    """Each key is the flag of that name, of `validate` and `run`."""

    model_config = ConfigDict(alias_generator=lambda name: name.replace("_", "-"))

    on: Literal["slurm", "kubernetes"]
    nodes: int | None = None
    gpus_per_node: int | None = None
    cpus_per_node: int | None = None
    time_limit: int | None = None
    exclude: Several = None
    net_plugin: Several = None
    fast_network: bool | None = None

    runtime: str | None = None
    partition: str | None = None
    account: str | None = None
    sbatch_option: Several = None

    kube_context: str | None = None
    namespace: str | None = None
    runtime_class: str | None = None
    service_account: str | None = None
    gpu_resource: str | None = None
    node_selector: Several = None
    toleration: Several = None
    pull_secret: Several = None
    resource: Several = None
    label: Several = None
    annotation: Several = None
    claim: Several = None
    env_secret: Several = None

    env: Several = None
    shm_size: str | None = None
    network: str | None = None
    user: str | None = None

    # Only `run` has these.
    mount: Several = None
    launcher: str | None = None
    preflight: bool | None = None
    preflight_timeout: float | None = None


class Config(Request):
    """What an image is for and holds, and the clusters that it runs on."""

    profile: dict[str, Profile] = {}
    """Clusters, by the name that --profile takes."""
    audit: AuditSettings = AuditSettings()
    """What `envforge audit` may ignore."""

    @property
    def request(self) -> Request:
        given = self.model_fields_set & Request.model_fields.keys()
        return Request.model_construct(**{name: getattr(self, name) for name in given})
