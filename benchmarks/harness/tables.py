"""Results as Markdown tables."""

import itertools

from benchmarks.harness import cliffs


def figure(micros):
    return f"{micros:,.{0 if micros >= 100 else 1}f}"


def _line(cells):
    return f"| {' | '.join(cells)} |"


def _verdict(found, most, shown):
    return f"{shown}: " + ("met" if found <= most else f"missed, {found / most:.2f}×")


def _timed(result, device):
    def cost(name, micros):
        megabytes = result["megabytes"][name] or 0
        return figure(micros) + (f" ({megabytes:,.0f} MB)" if megabytes >= 1 else "")

    ours, floor, verdicts = result["boxwise"], result["floor"], []
    if most := result["target"]:
        verdicts.append(_verdict(ours, most, figure(most)))
    if (most := result["target_megabytes"]) and result["megabytes"]["boxwise"] is not None:
        verdicts.append(_verdict(result["megabytes"]["boxwise"], most, f"{most} MB"))
    peers = (f"{name} {cost(name, micros)}, {micros / ours:.1f}×" for name, micros in result["peers"].items())
    return {
        f"Workload on {device}, µs": result["name"],
        "Boxwise": cost("boxwise", ours),
        "Peers": "; ".join(peers),
        "Floor": figure(floor) if floor else "",
        "Target": "; ".join(verdicts),
    }


def _threads(result, device):
    cells = {"Workload": result["name"], "One thread, µs": figure(result["micros"])}
    for count, gain in result["gains"].items():
        cells[f"{count} threads"] = f"{gain:.2f}× (arithmetic {result['arithmetic_gains'][count]:.2f}×)"
    least = result["target"]
    verdict = least and f"{least}×: {'met' if result['gains']['2'] >= least else 'missed'}"
    return cells | {"Target for 2": verdict or ""}


def _startup(result, device):
    def cell(when):
        if when not in result["seconds"]:
            return ""
        found, most = result["seconds"][when], result["targets"][when]
        return f"{found:.{3 if most < 0.1 else 2}f}; " + _verdict(found, most, f"target {most:g}")

    return {f"Start-up on {device}, s": result["name"], "First ever": cell("ever"), "In a later process": cell("later")}


def _accuracy(result, device):
    errors = {name: f"{wrong} ({worst:.0e})" for name, (wrong, worst) in result["errors"].items()}
    title = f"Of {result['pairs']} pairs, wrong by over {result['tolerance']} (worst error); Boxwise on {device}"
    return {title: result["name"], **errors}


def _sweep(result, device):
    marks = dict.fromkeys(result["sizes"], "")
    for mark, findings in ("↑", cliffs.jumps), ("†", cliffs.faster_peers):
        for count in {finding.count for finding in findings(result["points"])}:
            marks[count] += mark
    times = {point["count"]: figure(point["boxwise"]) for point in result["points"]}
    cells = {f"{count:,}": times.get(count, "") + marks[count] for count in result["sizes"]}
    return {f"Boxes on {device}, µs": result["name"], **cells}


def _scaling(result, device):
    sizes, times = result["sizes"], result["times"]
    ratios = [micros / before for before, micros in itertools.pairwise(times)]
    cells = {f"Boxes on {device}, µs": result["name"], f"{sizes[0]:,}": figure(times[0])}
    for count, micros, ratio in zip(sizes[1:], times[1:], ratios, strict=True):
        cells[f"{count:,}"] = f"{figure(micros)} ({ratio:.1f}×)"
    return cells | {"Target": _verdict(max(ratios, default=0), result["most"], f"{result['most']}×")}


def _sizes(findings):
    return ", ".join(f"{found.count:,} ({found.ratio:.1f}×)" for found in findings)


def _sweep_notes(results):
    faster, jumps = [], []
    for result in results:
        by_peer = {}
        for found in cliffs.faster_peers(result["points"]):
            by_peer.setdefault(found.peer, []).append(found)
        if by_peer:
            faster.append(
                f"- {result['name']}: " + "; ".join(f"{peer} at {_sizes(at)}" for peer, at in by_peer.items())
            )
        if steps := cliffs.jumps(result["points"]):
            jumps.append(f"- {result['name']}, the time for {result['unit']}: at {_sizes(steps)}")
    peers = sorted({peer for result in results for point in result["points"] for peer in point["peers"]})
    yield from ("", "A series ends where the next size would take too much time or memory.")
    yield f"Peers, each until it gets slow: {', '.join(peers) or 'none'}."
    for result in results:
        for point in result["points"]:
            yield from (f"{peer} failed on {result['name']}, at {point['count']:,}." for peer in point["failed"])
    yield from ("", "† A peer is faster, by this factor:", "", *(faster or ["- nowhere"]))
    yield from ("", f"↑ A unit of work takes over {cliffs.JUMP} times as long as at the size before:", "")
    yield from jumps or ["- nowhere"]


_CELLS = {"threads": _threads, "startup": _startup, "accuracy": _accuracy, "sweep": _sweep, "scaling": _scaling}


def lines(device, setup, results):
    """The lines of a run's tables, each as soon as its result comes."""
    yield "; ".join(f"{name}: {value}" for name, value in setup.items())
    for cells_of, group in itertools.groupby(results, lambda result: _CELLS.get(result["family"], _timed)):
        shown, header = [], None
        for result in group:
            cells = cells_of(result, device)
            if list(cells) != header:
                header = list(cells)
                yield from ("", _line(header), "|---" * len(header) + "|")
            yield _line(cells.values())
            shown.append(result)
        if cells_of is _sweep:
            yield from _sweep_notes(shown)
