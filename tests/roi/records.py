import numpy as np

import boxwise
from tests.records import FIRST, LAST, SIDE, Record, near
from tests.roi import reference


def _pooled(x, weights, **options):
    return np.einsum("kijyx,yxc->kijc", [weights(box, (2, 2), SIDE, SIDE, **options) for box in x.boxes], x.maps[0])


RECORDS = [
    Record(
        "roi_sample",
        thorough=lambda x: boxwise.roi_sample(
            x.images, x.boxes, x.index, (2, 3), return_mask=True, deterministic=True, **FIRST
        ),
        plain=lambda x: boxwise.roi_sample(x.maps, x.boxes, None, 2, **LAST),
        check=lambda x, found: near(found, _pooled(x, reference.sample_matrix)),
        gradient="images",
    ),
    Record(
        "roi_align",
        thorough=lambda x: boxwise.roi_align(
            [x.images, x.images[..., ::2, ::2]],
            x.boxes,
            x.index,
            2,
            scale=[1, 0.5],
            canonical_size=100,
            deterministic=True,
            **FIRST,
        ),
        plain=lambda x: boxwise.roi_align(x.maps, x.boxes, None, 2, sampling_ratio=2, **LAST),
        check=lambda x, found: near(found, _pooled(x, reference.align_matrix, sampling_ratio=2)),
        gradient="images",
    ),
]
