"""The entry point: sets up the terminal display, and maps errors to exit statuses."""

import io
import sys
from typing import Annotated

import typer

from substitch.cli.commands import commands
from substitch.core.errors import InputError, SubstitchError
from substitch.core.version import __version__
lazy from substitch.cli.display import use_terminal_display


def build_app() -> typer.Typer:
    """Return the Typer application, with every subcommand."""
    app = typer.Typer(
        help="Assess robotic suturing from video. Start with `substitch demo`.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        callback=_set_up_display,
    )
    app.add_typer(commands)
    return app


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"substitch {__version__}")
        raise typer.Exit


def _set_up_display(
    context: typer.Context,
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    context.with_resource(use_terminal_display())


def main() -> None:
    """Run the command. The exit status is 0 on success, 2 for invalid input and otherwise 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="surrogateescape")  # prints a path that is not valid UTF-8
    try:
        build_app()(prog_name="substitch")
    except (SubstitchError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, InputError) else 1)
