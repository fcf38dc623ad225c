"""`boxwise run`: start a program with its frameworks patched."""

import enum
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
from typing import Annotated

import typer

from boxwise.cli.messages import fail
from boxwise.integrations import children
from boxwise.integrations.api import FRAMEWORKS, chosen

Framework = enum.StrEnum("Framework", FRAMEWORKS)  # type: ignore[misc]

_CANNOT_START, _NOT_FOUND = 126, 127  # as in a shell


def run(
    command: Annotated[list[str], typer.Argument(help="The program and its arguments.", show_default=False)],
    only: Annotated[list[Framework] | None, typer.Option(help="Patch only this framework; may be repeated.")] = None,
) -> None:
    """Run a program, such as `yolo train`, with the box work of its frameworks on Boxwise."""
    name, environment = command[0], os.environ | children.variables(chosen(map(str, only or ())))
    program = shutil.which(name) or shutil.which(name, path=sysconfig.get_path("scripts"))
    if program is None:
        there = os.path.isfile(name)
        hint = f"; for a script, write: boxwise run python {name}" if there else ""
        fail(f"found no program {name!r}{hint}", _CANNOT_START if there else _NOT_FOUND)
    try:
        _become(program, command[1:], environment)
    except OSError as error:
        fail(f"cannot start {program}: {error.strerror}", _CANNOT_START)


def _become(program: str, arguments: list[str], environment: dict[str, str]) -> None:
    """The program takes this process over, so that its signals and its status are its own."""
    if sys.platform == "win32":  # where `exec` would return to the shell at once
        signal.signal(signal.SIGINT, lambda *_: None)  # the program gets Ctrl-C too
        raise typer.Exit(subprocess.call([program, *arguments], env=environment))
    for ignored in signal.SIGPIPE, signal.SIGXFSZ:  # by Python, and the program would inherit that
        signal.signal(ignored, signal.SIG_DFL)
    os.execve(program, [program, *arguments], environment)
