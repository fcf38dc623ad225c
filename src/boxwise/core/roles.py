"""What an argument or a result is to an operator. A parameter with no role is a named option."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from boxwise.core.formats import CODES, WIDTHS, split_formats

Arguments = dict[str, Any]
"""All the arguments of one call, by name."""


@dataclass(frozen=True)
class Role:
    """An argument that a plan gets anew at each call."""


@dataclass(frozen=True)
class Setting(Role):
    """An option that varies with the data, such as a size, a count or colours. It may be a list beside tensors."""


@dataclass(frozen=True)
class Out(Role):
    """The array that receives the result, or a pair for a result of two parts."""


@dataclass(frozen=True, kw_only=True)
class Data(Role):
    """An array, such as scores or an index. All those of a call are of one kind, and on one device."""

    optional: bool = False
    levels: int = 0
    """If not 0, this may also be a list that has an array of so many axes for each level of a pyramid."""


@dataclass(frozen=True, kw_only=True)
class Images(Data):
    """Images or feature maps."""

    colored: bool | Callable[[Arguments], bool] = True
    """Whether the values matter as colours, so that a picture with a palette must be converted first."""
    batched: bool = False
    """Whether one picture needs a batch axis and a channel axis."""
    interpolated: Callable[[Arguments], bool] | None = None
    """Whether this call needs a picture's pixels as floats."""
    for_masks: tuple[tuple[str, Any], ...] = ()
    """The options that torchvision's `Mask` sets, whatever the call says."""


@dataclass(frozen=True, kw_only=True)
class Boxes(Data):
    """Boxes, whose format is named by an `option`: by the name at `place`, if that holds a pair."""

    option: str = "fmt"
    place: int = 0
    implied: Callable[[Arguments], str | None] | None = None
    """Gives the format instead, where it depends on more than the option."""
    quads: bool = True
    """Whether these may be shaped (..., 4, 2). Deltas, whose width varies, must not."""
    canvas: str | None = None
    """The argument that gives the size of the image on which these lie, where a call changes that."""

    def format_in(self, given: Arguments) -> str | None:
        return self.implied(given) if self.implied else split_formats(given[self.option])[self.place]

    def width_in(self, given: Arguments) -> int:
        """The columns that the call implies. A format that is unknown is for the operator to refuse."""
        return WIDTHS[CODES.get(str(self.format_in(given)), 0)]


def is_pyramid(role: Role, value: Any) -> bool:
    """Tell a list of levels from a list of numbers, or of images."""
    levels = role.levels if isinstance(role, Data) else 0
    return levels > 0 and type(value) in (list, tuple) and len(value) > 0 and getattr(value[0], "ndim", -1) >= levels
