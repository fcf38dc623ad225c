"""What commands tell the user. A name from a file is only ever plain text."""

import contextlib
import sys
import time
from collections.abc import Iterable, Iterator
from typing import NoReturn

import typer
from rich import progress as bars
from rich.console import Console

from boxwise.labels.arguments import Progress
from boxwise.labels.fields import CONTROL

_LOG_SECONDS = 2.0


def say(text: str, *, aside: bool = False) -> None:
    """Print a line, to standard error if `aside`. What a terminal would obey or cannot show is escaped."""
    stream = sys.stderr if aside else sys.stdout
    text = CONTROL.sub(lambda match: ascii(match[0])[1:-1], text)
    encoding = stream.encoding or "utf-8"
    print(text.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


def fail(cause: str, status: int = 1) -> NoReturn:
    """End a command with an error."""
    say(f"Error: {cause}", aside=True)
    raise typer.Exit(status)


def say_notes(notes: Iterable[str]) -> None:
    for note in notes:
        say(f"Note: {note}", aside=True)


@contextlib.contextmanager
def showing(task: str) -> Iterator[Progress]:
    """Show progress on standard error: as a bar in a terminal, and elsewhere as a line every few seconds."""
    console = Console(stderr=True)
    if console.is_terminal:
        columns = bars.TextColumn(task, markup=False), bars.BarColumn(), bars.MofNCompleteColumn()
        with bars.Progress(*columns, bars.TimeElapsedColumn(), console=console, transient=True) as bar:
            handle = bar.add_task(task, total=None)
            yield lambda done, total: bar.update(handle, completed=done, total=total)
        return
    last = time.monotonic()

    def log(done: int, total: int) -> None:
        nonlocal last
        if time.monotonic() - last >= _LOG_SECONDS:
            last = time.monotonic()
            say(f"{task}: {done:,} of {total:,}", aside=True)

    yield log
