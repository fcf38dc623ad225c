"""What Ultralytics saves when it tracks: a box or four corners, perhaps a score, and the track's id."""

from boxwise.labels.formats import yolo
from boxwise.labels.rows import are_scores, are_whole
from boxwise.labels.source import Source
from boxwise.labels.table import Labels

FORM = "class cx cy w h [score] id"

_ROTATED = "class x1 y1 x2 y2 x3 y3 x4 y4 [score] id"


def fits(source: Source) -> bool:
    """Ids count from 1. A column that never passes 1 is taken for scores, if the rows have no others."""
    if not (yolo.has_classes(rows := source.rows) and rows.width in (6, 7, 10, 11)):
        return False
    end, ids = 5 if rows.width < 9 else 9, rows.table[:, -1]
    return (
        bool(are_whole(ids).all() and ids.max() > (rows.width == end + 1))
        and are_scores(rows.table[:, end:-1])
        and yolo.are_fractions(rows.table[:, 1:end])
    )


def read(source: Source) -> Labels:
    rows = source.rows
    end = 5 if len(rows.first) < 9 else 9
    table = rows.checked(FORM if end == 5 else _ROTATED)
    rows.refuse(~are_whole(table[:, -1]), lambda fields: f"id must be a whole number, got {fields[-1]}")
    boxes = yolo.in_pixels(source, rows, table[:, 1:end])
    columns = yolo.upright(boxes) if end == 5 else {"quads": boxes}
    scores = yolo.column_or_none(table[:, :-1], end)
    return yolo.as_labels(source, rows, "yolo-track", scores=scores, unread=("track id",), **columns)
