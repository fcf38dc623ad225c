"""Wall time of a call in µs, synchronised and with its allocations."""

import statistics
import time

import torch

ROUNDS = 5
SLOW_ROUNDS = 3  # for a call that outlasts its whole allowance


def once(call, device):
    """One call's time, and its result."""
    if device == "cuda":
        torch.cuda.synchronize()
    started = time.perf_counter()
    result = call()
    if device == "cuda":
        torch.cuda.synchronize()
    return (time.perf_counter() - started) * 1e6, result


def _median(call, device, seconds):
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    times, end = [], time.perf_counter() + seconds
    while (started := time.perf_counter()) < end or not times:
        call()
        wait()
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1e6


def in_turns(calls, device, seconds, rounds):
    """Each call's median over its `rounds`, in each of which it repeats for an equal share of `seconds`.

    The calls take turns, so that a slow spell of the machine falls on them all.
    """
    medians = {name: [] for name in calls}
    for turn in range(max(rounds.values(), default=0)):
        for name, call in calls.items():
            if turn < rounds[name]:
                medians[name].append(_median(call, device, seconds / rounds[name]))
    return {name: statistics.median(times) for name, times in medians.items()}


def interleaved(calls, device, seconds):
    """The median time of each of the named calls, after one call that is not counted."""
    rounds = {name: SLOW_ROUNDS if once(call, device)[0] > seconds * 1e6 else ROUNDS for name, call in calls.items()}
    return in_turns(calls, device, seconds, rounds)
