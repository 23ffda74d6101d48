"""The command line: parse, wire, hand over. Commands import what they need when they run, so --help is quick."""

import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from warpsmith import __version__
from warpsmith.cli import browsing, capturing, judging, machine, running, shipping
from warpsmith.cli.settings import CONFIG_FILE, defaults_from
from warpsmith.errors import Error
from warpsmith.text import printable

app = typer.Typer(
    help="Have a language model write faster GPU kernels for PyTorch code, and check that they are.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # it would print local variables, the API key among them
    rich_markup_mode=None,
)
for module in (running, capturing, judging, browsing, shipping, machine):
    app.add_typer(module.commands)


def _show_version(wanted: bool) -> None:
    if wanted:
        print(f"warpsmith {__version__}")
        raise typer.Exit


@app.callback()
def _before(
    context: typer.Context,
    config: Annotated[
        Path | None, typer.Option(envvar="WARPSMITH_CONFIG", help=f"Settings file.  [default: {CONFIG_FILE}]")
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_show_version, help="Show the version.")] = False,
) -> None:
    context.default_map = defaults_from(config, context)


def main() -> None:
    try:
        app(prog_name="warpsmith")
    except Error as error:
        print(f"error: {printable(str(error))}", file=sys.stderr)
        code = 2
    except SystemExit as done:
        code = done.code if isinstance(done.code, int) else 0
    try:
        sys.stdout.flush()
    except BrokenPipeError:
        code = 141
    # All is stored by now. Threads may still be waiting on a model or a compiler, and children die with us.
    os._exit(code)
