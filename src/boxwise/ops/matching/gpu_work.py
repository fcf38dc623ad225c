"""The int64 scratch of one problem, through which threads and launches hand values to one another.

It has a row of `pitch` for each field, and then two notes: whether the sources are columns, and the bits of the slack
of the warm pass, or -1 if it has no kin.
"""

import triton.language as tl

from boxwise.runtime.triton.compiler import Block, Int, Pointer

CHOICES, LEAST_COSTS, TWINS, KIN, OWNERS, PRICES, START_PRICES, FIELDS = range(8)
"""`TWINS` has each root's first twin, which may be itself, and UNMATCHED for any other source.

For each source that made a choice, two steps through `KIN` lead to its first kin. The others have UNMATCHED.
"""
BY_COLUMNS, SLACK = range(2)
NOTES = 3  # odd: for aligned rows Triton chooses a second layout, and each search would convert between the two
PREVIOUS, DISTANCES = CHOICES, LEAST_COSTS
"""The searches need no choices, and take their rows."""

FREE = 1 << 62
"""The owner of a target that has none: above every `as_owner`."""
SOURCE_BITS = 31


def as_owner(source: Block, twin: Block) -> Block:
    return twin << SOURCE_BITS | source


def source_of(owner: Block) -> Block:
    return owner & (1 << SOURCE_BITS) - 1


def work_of(work: Pointer, problem: Int, rows: Int, columns: Int) -> tuple[Pointer, Int]:
    """A problem's own part, and its pitch."""
    pitch = tl.maximum(rows, columns)
    return work + problem * (FIELDS * pitch + NOTES), pitch


def reals_at(work: Pointer, pitch: Int, FIELD: tl.constexpr) -> Pointer:
    return (work + FIELD * pitch).to(tl.pointer_type(tl.float64))


def sides_of(work: Pointer, pitch: Int, rows: Int, columns: Int) -> tuple[Block, Int, Int]:
    """Whether the sources are columns, how many they are, and how many the targets are."""
    by_columns = tl.load(work + FIELDS * pitch + BY_COLUMNS) != 0
    return by_columns, tl.where(by_columns, columns, rows), tl.where(by_columns, rows, columns)
