"""`concatenate`: several tables as one."""

import collections
import dataclasses
from collections.abc import Iterable

from boxwise.labels.numbering import joined
from boxwise.labels.table import Labels
from boxwise.labels.wording import some


def concatenate(tables: Iterable[Labels]) -> Labels:
    """Join the tables of different images, such as those that `scenes.detect` gives for the scenes of a set.

    Args:
        tables: One or more, all with scores or all without. No image may be in two. Classes match by name.

    Returns:
        A table with the images and rows of all, in their order. It has no ids of images or annotations.

    Example:
        >>> from boxwise import labels
        >>> row = dict(quads=[[0, 0, 4, 0, 4, 2, 0, 2]], image_index=[0], class_index=[0], classes=["ship"])
        >>> labels.concatenate(labels.Labels(**row, images=[name]) for name in "ab")
        <Labels: 2 objects, 2 images, 1 class>
    """
    parts = list(tables) if isinstance(tables, Iterable) else []
    if not parts or not all(isinstance(part, Labels) for part in parts):
        came = some(type(part).__name__ for part in parts) if parts else repr(tables)
        raise TypeError(f"tables must be a list of one Labels or more, got {came}")
    counts = collections.Counter(name for part in parts for name in set(part.images))
    if repeated := sorted(name for name, count in counts.items() if count > 1):
        raise ValueError(f"tables must be of different images, got {some(repeated)} in several; give each its name")
    if len({part.scores is None for part in parts if len(part)}) > 1:
        raise ValueError("tables must all have scores, or none")
    whole = joined(parts)
    return whole if all(part.format == whole.format for part in parts) else dataclasses.replace(whole, format=None)
