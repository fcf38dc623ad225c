"""RoI sampling in ONNX. The standard's own RoiAlign knows only upright boxes on one map.

The pixels of all levels and images become the rows of one table, and a last row of zeros stands for any pixel of weight
zero. One loop takes a few boxes at a time, and another the rows of samples in their bins, so that little is gathered
at once.
"""

from collections.abc import Sequence

from boxwise.geometry import sampling
from boxwise.geometry.boxes import Row, is_finite
from boxwise.ops.roi import formula as roi
from boxwise.ops.roi.formula import Grid, Span
from boxwise.runtime.onnx.compiler import in_onnx
from boxwise.runtime.onnx.graph import FLOAT32, FLOAT64, INT64, Number, Value
from boxwise.spatial.onnx import taken

_AT_ONCE = 2**18  # numbers gathered


class _Plans:
    """Where the samples of each box lie. Each part is made of columns, with one number for each box."""

    def __init__(
        self, boxes: Value, index: Value | None, levels: Value | None, images: Number,
        sides: Sequence[tuple[Number, Number]], pyramid: Sequence[float], size: list[int], options: Sequence[int],
    ) -> None:  # fmt: skip
        graph, row, count, (fmt, rule, ratio) = boxes.graph, boxes.columns(), boxes.size(), options
        image = graph.range(0, count) // (count // images) if index is None else index
        level = _levels_by_area(row, fmt, pyramid).expand(count) if levels is None else levels
        usable = is_finite(row) & (image >= 0) & (image < images) & (level >= 0) & (level < len(sides))
        image, level = graph.where(usable, image, 0), graph.where(usable, level, 0)
        self.height, self.width = (graph.vector(*each).take(level) for each in zip(*sides, strict=True))
        starts: list[Number] = [0]
        for height, width in sides[:-1]:
            starts.append(starts[-1] + images * height * width)
        self.first_pixel = graph.vector(*starts).take(level) + image * self.height * self.width
        scale = graph.value(list(pyramid[::3]), boxes.dtype).take(level)
        bins = (graph.value(each, boxes.dtype) for each in size)
        self.grid = in_onnx(roi.grid_of)(row, scale, *bins, fmt, rule, ratio)
        self.span = in_onnx(roi.span_of)(
            self.grid, usable, self.height.to(scale.dtype), self.width.to(scale.dtype), ratio
        )


def _levels_by_area(row: Row, fmt: int, pyramid: Sequence[float]) -> Value:
    graph = row[0].graph
    level = graph.value(0)
    for other in range(1, len(pyramid) // 3):
        level = graph.where(in_onnx(roi.in_band)(row, fmt, *pyramid[3 * other + 1 : 3 * other + 3]), other, level)
    return level


def _spread(columns: Sequence[Value]) -> tuple[Value, ...]:
    """Give columns the axes of the samples: box, row of bins, column of bins, sample across the bin."""
    return tuple(column.unsqueeze(1, 2, 3) for column in columns)


def _bins(span: Span, grid: Grid, size: list[int]) -> Span:
    """The samples of each bin, along those axes."""
    rows, columns = (span[0].graph.range(0, count).to(span[0].dtype) for count in size)
    return in_onnx(roi.in_bin)(span, grid, rows.unsqueeze(1, 2), columns.unsqueeze(1))


def _taps(
    grid: Grid, image: Sequence[Value], i: Value, j: Value, counted: Value, fmt: int, rule: int, like: Value
) -> list[tuple[Value, Value]]:
    """For each of a sample's four pixels, its row of the table and its weight. `nearest` needs only the first."""
    (first_pixel, height, width), graph, taps = image, i.graph, in_onnx(sampling.taps)
    y, x = in_onnx(roi.position)(grid, i, j, fmt)
    # Where a box has no samples, their position is NaN.
    row, upper, lower = taps(graph.where(counted, y, 0.0), height.to(y.dtype), rule, like)
    column, left, right = taps(graph.where(counted, x, 0.0), width.to(x.dtype), rule, like)
    pixel, used = first_pixel + row.to(INT64) * width + column.to(INT64), counted.to(like.dtype)
    upper, lower = upper * used, lower * used
    places = pixel, pixel + 1, pixel + width, pixel + width + 1
    weights = upper * left, upper * right, lower * left, lower * right
    return [(graph.where(weight > 0.0, place, -1), weight) for place, weight in zip(places, weights, strict=True)]


def pool_rois(
    maps: list[Value], boxes: Value, index: Value | None, levels: Value | None,
    scales: list[float], canonical: list[float], size: list[int], options: list[int],
    interleaved: bool, deterministic: bool | None,
) -> Value:  # fmt: skip
    graph, dtype, images, channels = boxes.graph, maps[0].dtype, maps[0].size(0), maps[0].size(1)
    sides, (fmt, rule, _) = [(each.size(2), each.size(3)) for each in maps], options
    plans = _Plans(boxes, index, levels, images, sides, roi.pyramid(tuple(scales), *canonical), size, options)
    pixels = [
        each.transpose(0, 2, 3, 1).reshape(images * height * width, channels)
        for each, (height, width) in zip(maps, sides, strict=True)
    ]
    table = graph.concatenate([*pixels, graph.full(0, dtype, 1, channels)])
    if rule <= sampling.NEAREST_ZERO:
        grid, image = _spread(plans.grid), _spread((plans.first_pixel, plans.height, plans.width))
        i, end_i, j, end_j = _bins(_spread(plans.span), grid, size)
        (place, _), *_ = _taps(grid, image, i, j, (i < end_i) & (j < end_j), fmt, rule, boxes)
        values = table.take(place.reshape(boxes.size(), *size))
    else:
        values = _averages(table.to(FLOAT64 if dtype == FLOAT64 else FLOAT32), plans, size, options).to(dtype)
    return values.transpose(0, 3, 1, 2)


def _averages(table: Value, plans: _Plans, size: list[int], options: list[int]) -> Value:
    """The (K, h, w, C) bins of all boxes."""
    graph, count, channels, (fmt, rule, ratio) = table.graph, plans.height.size(), table.size(1), options
    # Boxes that go together all take as many samples as the largest of them.
    together = graph.value(_AT_ONCE) // (4 * ratio * size[0] * size[1] * channels) if ratio else graph.value(1)
    together = graph.maximum(graph.minimum(together, count), 1)

    def some_boxes(turn: Value) -> tuple[Value]:
        chosen = graph.minimum(turn * together + graph.range(0, together), count - 1)
        own = plans.grid, plans.span, (plans.first_pixel, plans.height, plans.width)
        grid, span, image = (_spread(taken(columns, chosen)) for columns in own)
        first_i, end_i, first_j, end_j = _bins(span, grid, size)
        down, across = (graph.maximum(each.reduce("Max").to(INT64), 0) for each in (end_i - first_i, end_j - first_j))
        j = first_j + graph.range(0, across).to(first_j.dtype)

        def one_row(step: Value, sums: Value) -> tuple[None, Value]:
            i = first_i + step.to(first_i.dtype)
            taps = _taps(grid, image, i, j, (i < end_i) & (j < end_j), fmt, rule, table)
            places, weights = (graph.concatenate(each, 3) for each in zip(*taps, strict=True))
            return None, sums + graph.node("MatMul", weights.unsqueeze(3), table.take(places))

        zeros = graph.full(0, table.dtype, together, *size, 1, channels)
        (sums,) = graph.repeat(graph.where(across > 0, down, 0), one_row, zeros)
        return (sums * in_onnx(roi.share)(grid, table).unsqueeze(4),)

    turns = (count + together - 1) // together
    (bins,) = graph.collect(turns, some_boxes, [together, *size, 1, channels])
    return bins.reshape(turns * together, *size, channels).slice(0, count)


def mask_rois(
    boxes: Value, index: Value | None, images: Number, height: Number, width: Number, size: list[int], fmt: int
) -> Value:
    pyramid, options = roi.pyramid((1.0,), 1.0, 1.0), (fmt, sampling.NEAREST_ZERO, 1)
    plans = _Plans(boxes, index, None, images, [(height, width)], pyramid, size, options)
    grid, (heights, widths) = _spread(plans.grid), _spread((plans.height, plans.width))
    i, end_i, j, end_j = _bins(_spread(plans.span), grid, size)
    y, x = in_onnx(roi.position)(grid, i, j, fmt)
    on_map = sampling.within(y, heights.to(y.dtype)) & sampling.within(x, widths.to(x.dtype))
    return (on_map & (i < end_i) & (j < end_j)).reshape(boxes.size(), *size)
