"""The command line. Each command is the `command` of its module in `commands`."""

from __future__ import annotations

import atexit
import gc
import importlib
import signal
import sys

import click

from envforge._version import __version__
from envforge.cli import output
from envforge.errors import EnvforgeError

TASKS = {
    "Choose versions": ("init", "resolve", "lock", "why", "gpus"),
    "Build": ("build", "install", "render", "export", "base"),
    "Check and run": ("validate", "doctor", "run", "explain"),
    "Review": ("diff", "sbom", "audit"),
    "Share": ("publish", "promote", "verify", "pull", "save", "load"),
    "Look after": ("images", "clean", "catalog", "matrix", "schema"),
}
COMMANDS = tuple(name for names in TASKS.values() for name in names)
INTERRUPTED = 130


class _Commands(click.Group):
    """Imports a command only when it runs, so that `resolve` does not wait for the solvers."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"envforge.cli.commands.{cmd_name}").command
        # click would cut a long first sentence short, where it could wrap.
        command.short_help = command.get_short_help_str(limit=200)
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for task, names in TASKS.items():
            commands = ((name, self.get_command(ctx, name)) for name in names)
            with formatter.section(task):
                formatter.write_dl([(name.ljust(width), own.short_help or "") for name, own in commands if own])


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="envforge")
def cli() -> None:
    """Pin, build and validate DeepSpeed training images. Every flag also reads ENVFORGE_<NAME>."""


def main() -> None:
    # Spares the last garbage collection, which takes a fifth of a short command's time.
    atexit.register(gc.freeze)
    # CI runners cancel with SIGTERM and a closed terminal sends SIGHUP: both should clean up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # A script's background job starts with SIGINT ignored. buildx would inherit that, and SIGINT is what stops it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, signal.default_int_handler)
    try:
        sys.exit(cli.main(prog_name="envforge", standalone_mode=False))
    except EnvforgeError as error:
        output.error(error)
        sys.exit(error.exit_code)
    except click.ClickException as error:
        error.show()
        if isinstance(error, click.NoSuchOption) and error.ctx and error.ctx.info_name == "run":
            output.note("If that flag is your command's own, put the command after --.")
        sys.exit(error.exit_code)
    except (click.Abort, KeyboardInterrupt):
        output.note("Interrupted.")
        sys.exit(INTERRUPTED)
