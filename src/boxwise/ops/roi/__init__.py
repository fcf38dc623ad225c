"""RoI sampling."""

from boxwise.ops.roi.api import roi_align, roi_sample  # noqa: F401  (the path in the pickles of 0.1.0)
