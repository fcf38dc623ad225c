"""The options with which `tile` and `draw` read images."""

from collections.abc import Callable
from typing import Annotated, TypeVar

import typer

T = TypeVar("T")

Bands = Annotated[
    str | None, typer.Option("--bands", metavar="R,G,B", help="The bands to take, counted from 1, such as 3,2,1.")
]
ScaleLabels = Annotated[
    bool, typer.Option("--scale-labels", help="Scale labels that state another size than their image has.")
]


def numbers(texts: list[str], kind: Callable[[str], T], option: str, example: str) -> list[T]:
    """Return the numbers of an option, which lists them with commas."""
    try:
        return [kind(field) for text in texts for field in text.split(",")]
    except ValueError:
        given = " ".join(texts)
        raise typer.BadParameter(f"expected numbers such as {example}, got {given!r}", param_hint=option) from None


def parse_bands(text: str | None) -> list[int] | None:
    if text is None:
        return None
    if min(bands := numbers([text], int, "--bands", "3,2,1")) < 1:
        raise typer.BadParameter(f"bands count from 1, got {text!r}", param_hint="--bands")
    return bands
