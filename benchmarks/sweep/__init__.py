"""Each operator from 10 boxes to a million, on ordinary and awkward input."""

from benchmarks.sweep.series import rows

__all__ = ["rows"]
