"""Counts and lists of names in messages."""

from collections.abc import Iterable

import numpy as np


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"


def some(names: Iterable[str]) -> str:
    """Return the first few names, quoted."""
    quoted = [repr(name if len(name) <= 80 else name[:77] + "...") for name in names]
    return ", ".join(quoted[:3]) + (f" and {len(quoted) - 3:,} more" if len(quoted) > 3 else "")
