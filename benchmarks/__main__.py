"""Run the workloads through the public API: check each result, then time it, its peers and its floor."""

import argparse
import importlib
import json
import os
from pathlib import Path

FAMILIES = ("overlap", "suppress", "coding", "propose", "roi", "flip", "draw", "evaluate", "detector")


def arguments():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(FAMILIES)}; default: all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for Boxwise and its peers alike; default: 1")
    parser.add_argument("-k", default="", metavar="TEXT", help="only rows whose name holds this")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to repeat each call")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no family {', '.join(sorted(unknown))}; choose from {', '.join(FAMILIES)}")
    return options


def line(result):
    def cost(name, micros):
        memory = result.get("megabytes", {}).get(name)
        return f"{micros:,.{0 if micros >= 100 else 1}f}" + (f" ({memory:,.0f} MB)" if memory and memory >= 1 else "")

    ours, floor, target = result["boxwise"], result["floor"], result["target"]
    peers = "; ".join(f"{name} {cost(name, micros)}, {micros / ours:.1f}×" for name, micros in result["peers"].items())
    verdict = target and f"{cost('', target)}: " + ("met" if ours <= target else f"missed, {ours / target:.2f}×")
    cells = result["name"], cost("boxwise", ours), peers, cost("", floor) if floor else "", verdict or ""
    return f"| {' | '.join(cells)} |"


def main():
    options = arguments()
    for variable in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):  # peers read these on import
        os.environ[variable] = str(options.threads)
    import torch

    import boxwise
    from benchmarks.harness import measure, optional
    from boxwise.cli.info import describe

    boxwise.set_num_threads(options.threads)
    torch.set_num_threads(options.threads)
    if cv2 := optional("cv2"):
        cv2.setNumThreads(options.threads)
    setup = describe()
    print("; ".join(f"{name}: {value}" for name, value in setup.items()), end="\n\n")
    print(f"| Workload on {options.device}, µs | Boxwise | Peers | Floor | Target |\n|---|---|---|---|---|")
    results = []
    for family in options.families or FAMILIES:
        for row in importlib.import_module(f"benchmarks.{family}").rows(options.device):
            if options.k in row.name:
                results.append(measure(row, options.device, options.seconds))
                print(line(results[-1]), flush=True)
    if options.json:
        partial = options.json.with_name(options.json.name + ".partial")
        partial.write_text(json.dumps({"device": options.device, "setup": setup, "rows": results}, indent=1))
        partial.replace(options.json)


if __name__ == "__main__":
    main()
