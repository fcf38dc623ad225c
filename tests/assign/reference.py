"""Assignment from the whole matrix."""


def match(overlaps, low, high, low_quality=None):
    """`overlaps` is (anchors, truths)."""
    matches, tops = [], overlaps.max(0)
    for row in overlaps:
        ties = row[(row == tops) & (row > 0)]
        if not len(row):
            matches.append(-1)
        elif row.max() >= high or (low_quality is not None and any(iou >= low_quality for iou in ties)):
            matches.append(row.argmax())
        else:
            matches.append(-1 if row.max() < low else -2)
    return matches
