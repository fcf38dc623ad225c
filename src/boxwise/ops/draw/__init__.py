"""Drawing."""

from boxwise.ops.draw.api import draw  # noqa: F401  (the path in the pickles of 0.1.0)
