"""What a benchmark row is, and how it is measured."""

import functools
import importlib
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch

from benchmarks.harness.memory import peak_megabytes
from benchmarks.harness.timing import interleaved


@dataclass(frozen=True)
class Target:
    """A time in µs, a multiple of the floor, or a speed-up over the best peer (or over the one named).

    `megabytes` also limits the peak memory.
    """

    micros: float | None = None
    floors: float | None = None
    speedup: float | None = None
    peer: str | None = None
    megabytes: float | None = None

    def allowed(self, floor, peers):
        """The longest time that meets the target, or None if its peer did not run."""
        if self.speedup is None:
            return self.floors * floor if self.floors else self.micros
        times = [micros for name, micros in peers.items() if self.peer in (None, name)]
        return min(times) / self.speedup if times else None


@dataclass(frozen=True)
class Row:
    """One workload. `check` gets what `ours` returned, and raises if that is wrong. A peer may be None."""

    name: str
    ours: Callable
    check: Callable
    peers: dict[str, Callable | None] = field(default_factory=dict)
    floor: Callable | None = None
    target: Target | None = None

    def measure(self, device, seconds):
        self.check(self.ours())
        peers = {name: peer for name, peer in self.peers.items() if peer is not None}
        calls = {"boxwise": self.ours, **peers}
        times = interleaved(calls | ({"floor": self.floor} if self.floor else {}), device, seconds)
        ours, floor = times.pop("boxwise"), times.pop("floor", None)
        return {
            "boxwise": ours,
            "peers": times,
            "floor": floor,
            "megabytes": {name: peak_megabytes(call, device) for name, call in calls.items()},
            "target": self.target and self.target.allowed(floor, times),
            "target_megabytes": self.target and self.target.megabytes,
        }


@dataclass(frozen=True)
class _Deferred:
    name: str
    make: Callable

    def measure(self, device, seconds):
        return self.make().measure(device, seconds)


def deferred(make):
    """Put off `make(name, ...)`, which returns a row of that name, until the row is measured."""
    return lambda name, *args, **options: _Deferred(name, functools.partial(make, name, *args, **options))


@functools.cache
def optional(module):
    """The module, or None if it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def put(array, device):
    """Boxwise's input: NumPy on the CPU, a tensor on the GPU."""
    return array if device == "cpu" else torch.from_numpy(array).to(device)


def copy_of(array):
    """The floor of a call that reads `array` and writes as much."""
    return array.copy if isinstance(array, np.ndarray) else array.clone


def get(result):
    return result if isinstance(result, np.ndarray) else result.numpy(force=True)
