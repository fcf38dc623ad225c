"""Flips of images and boxes."""

from boxwise.ops.flip.api import flip, random_flip  # noqa: F401  (the path in the pickles of 0.1.0)
