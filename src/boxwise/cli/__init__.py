"""The `boxwise` command."""

import logging
import signal
import sys
import warnings
from typing import Annotated

import typer

import boxwise
from boxwise.cli import convert, demo, draw, eval, info, merge, run, tile, warmup
from boxwise.cli.messages import say
from boxwise.labels.files import FileError
from boxwise.runtime.status import LOGGER

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
app.command()(demo.demo)
app.command()(draw.draw)
app.command()(convert.convert)
app.command()(tile.tile)
app.command()(merge.merge)
app.command()(eval.eval)
app.command(context_settings={"allow_interspersed_args": False})(run.run)  # later options are the program's
app.command()(warmup.warmup)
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


class _Aside(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        say(record.getMessage(), aside=True)


def main() -> None:
    """Run the command line. A file that cannot be read or written ends it with a message and status 1."""
    # Leaving by an exception, as Ctrl-C does, removes a file that is half written.
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    handler, level = _Aside(), LOGGER.level
    LOGGER.addHandler(handler)  # a command always says when it is compiling
    LOGGER.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", module=r"PIL\.")  # of flaws in metadata that do not touch the pixels
            app(prog_name="boxwise")
    except (FileError, OSError) as error:
        say(f"Error: {error}", aside=True)
        sys.exit(1)
    except MemoryError:
        say("Error: out of memory", aside=True)
        sys.exit(1)
    finally:
        signal.signal(signal.SIGTERM, before)
        LOGGER.removeHandler(handler)
        LOGGER.setLevel(level)
