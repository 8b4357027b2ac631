"""Flags that several commands share."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from envforge.cli import output
from envforge.values.indexes import Indexes

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]

FILE = click.Path(dir_okay=False, path_type=Path)
EXISTING_FILE = click.Path(exists=True, dir_okay=False, resolve_path=True, path_type=Path)


class _Lines(click.types.StringParamType):
    """In the flag's variable, newlines separate values."""

    envvar_list_splitter = "\n"


def option(
    flag: str, *names: str, help: str, unset: str = "", also: tuple[str, ...] = (), **settings: Any
) -> Decorator:
    """A flag that also reads ENVFORGE_<NAME>, and then the variables in `also`.

    `unset` says what happens without the flag, where its default value does not show that.
    """
    variable = "ENVFORGE_" + flag.removeprefix("--").partition("/")[0].upper().replace("-", "_")
    default = unset or settings.get("default")
    help += " Can be repeated." * settings.get("multiple", False) + (f" [default: {default}]" if default else "")
    return click.option(flag, *names, envvar=[variable, *also], help=help, **settings)


def text_list_option(flag: str, *names: str, metavar: str, help: str) -> Decorator:
    """A repeating flag whose values may hold spaces."""
    return option(flag, *names, multiple=True, type=_Lines(), callback=_after_the_profiles, metavar=metavar, help=help)


def _after_the_profiles(context: click.Context, parameter: click.Parameter, given: Sequence[str]) -> Sequence[str]:
    if context.get_parameter_source(str(parameter.name)) is ParameterSource.DEFAULT_MAP:
        return given
    return (*(context.default_map or {}).get(str(parameter.name), ()), *given)


def _remember_json(_context: click.Context, _parameter: click.Parameter, value: bool) -> bool:
    output.mode.json = value
    return value


json_option = option(
    "--json", "as_json", is_flag=True, is_eager=True, callback=_remember_json, help="Print one JSON object on stdout."
)
gpu_option = text_list_option(
    "--gpu",
    metavar="GPU",
    help="The GPU that the image is for: a family (a100), nvidia-smi name, cloud instance type or compute capability.",
)
driver_option = option("--driver", metavar="VERSION", help="The oldest NVIDIA driver that the image must run on.")
jobs_option = option(
    "--jobs", type=click.IntRange(min=1), metavar="N", help="Run N compilers at once.", unset="by cores and memory"
)
min_free_option = option(
    "--min-free-gb", type=click.FloatRange(min=0), metavar="GB", help="Start only with this much free disk space."
)
offline_option = option(
    "--offline", is_flag=True, help="Ask no index, download nothing, and leave out what that would tell."
)
ca_bundle_option = option(
    "--ca-bundle",
    type=EXISTING_FILE,
    also=("SSL_CERT_FILE",),
    help="Trust the certificate authorities in this PEM file.",
    unset="$SSL_CERT_FILE",
)


def gpu_names(flags: Sequence[str]) -> tuple[str, ...]:
    return tuple(name.strip() for names in flags for name in names.split(","))


def index_options(command: Command) -> Command:
    """Passes the command `indexes`."""

    @option("--index-url", metavar="URL", also=("UV_DEFAULT_INDEX", "PIP_INDEX_URL"), help="Use this mirror of PyPI.")
    @option(
        "--extra-index-url",
        multiple=True,
        metavar="URL",
        also=("PIP_EXTRA_INDEX_URL",),
        help="Look for packages in this private index before PyPI.",
    )
    @option("--torch-index-url", metavar="URL", help="Use this mirror of PyTorch's index (the parent of cu126/).")
    @option("--conda-channel", metavar="URL", help="Use this mirror of conda-forge.")
    @option("--github-url", metavar="URL", help="Use this mirror of GitHub for wheels such as flash-attn's.")
    @ca_bundle_option
    @functools.wraps(command)
    def wrapper(
        index_url: str | None,
        extra_index_url: tuple[str, ...],
        torch_index_url: str | None,
        conda_channel: str | None,
        github_url: str | None,
        ca_bundle: Path | None,
        **rest: Any,
    ) -> Any:
        indexes = Indexes(index_url, torch_index_url, conda_channel, ca_bundle, extra_index_url, github_url=github_url)
        return command(indexes=indexes, **rest)

    return wrapper
