import boxwise
from tests.deform import reference
from tests.records import SIDE, Record, near


def _thorough(x):
    """Three heads of two channels, with three points on two levels."""
    values = x.images.reshape(2, -1, 3, 2)
    locations = 2 * x.deltas.reshape(1, -1, 1, 3, 2) + values[:, :1, :, None]
    weights = locations[..., 0] * locations[..., 1]
    shapes = [(16, 20), (8, 8)]
    return boxwise.deform_attention(values, shapes, locations, weights, points_per_level=[1, 2], deterministic=True)


def _plain(x):
    """Each box is a query with one point."""
    values, locations = x.maps.reshape(1, -1, 1, 8), x.batch_deltas[:, :, None, None, :2]
    return values, [(48, SIDE)], locations, x.batch_scores[:, :, None, None]


RECORDS = [
    Record(
        "deform_attention",
        thorough=_thorough,
        plain=lambda x: boxwise.deform_attention(*_plain(x)),
        check=lambda x, found: near(found, reference.attention(*_plain(x))),
        gradient="images",
    ),
]
