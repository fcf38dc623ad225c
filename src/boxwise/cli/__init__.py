"""The `boxwise` command."""

import sys
from typing import Annotated

import typer

import boxwise
from boxwise.cli import demo, info
from boxwise.labels.files import FileError

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(info.info)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"boxwise {boxwise.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
    """Exact, fast box operators for object detection: upright and rotated, on CPU and GPU."""


def main() -> None:
    """Run the command line. A file that cannot be read or written ends it with a message and status 1."""
    try:
        app(prog_name="boxwise")
    except FileError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
