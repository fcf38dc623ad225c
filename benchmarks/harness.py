"""What a benchmark row is, and how it is timed."""

import importlib
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import torch


@dataclass(frozen=True)
class Target:
    """A time in µs, a multiple of the floor, or a speed-up over the best peer (or over the one named)."""

    micros: float | None = None
    floors: float | None = None
    speedup: float | None = None
    peer: str | None = None

    def allowed(self, floor, peers):
        """The longest time that meets the target, or None if its peer did not run."""
        if self.speedup is None:
            return self.micros or self.floors * floor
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


def optional(module):
    """The module, or None if it is not installed."""
    try:
        return importlib.import_module(module)
    except ImportError:
        return None


def put(array, device):
    """Boxwise's input: NumPy on the CPU, a tensor on the GPU."""
    return array if device == "cpu" else torch.from_numpy(array).to(device)


def get(result):
    return result if isinstance(result, np.ndarray) else result.numpy(force=True)


def median_micros(function, device, seconds):
    """Wall time of a call, synchronised and with its allocations: the median of at least three, after one more."""
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    function()
    wait()
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        started = time.perf_counter()
        function()
        wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e6


def peak_megabytes(function):
    """The most GPU memory that a call holds, its result included."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    function()
    return (torch.cuda.max_memory_allocated() - before) / 1e6


def measure(row, device, seconds):
    row.check(row.ours())
    peers = {name: peer for name, peer in row.peers.items() if peer is not None}
    result = {
        "name": row.name,
        "boxwise": median_micros(row.ours, device, seconds),
        "peers": {name: median_micros(peer, device, seconds) for name, peer in peers.items()},
        "floor": row.floor and median_micros(row.floor, device, seconds),
    }
    result["target"] = row.target and row.target.allowed(result["floor"], result["peers"])
    if device == "cuda":
        result["megabytes"] = {name: peak_megabytes(call) for name, call in {"boxwise": row.ours, **peers}.items()}
    return result
