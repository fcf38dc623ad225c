"""Run the workloads through the public API: check each result, then time it, its peers and its floor.

`python -m benchmarks.report` prints the tables again, and draws a chart, from the files that --json writes.
"""

import argparse
import importlib
import importlib.metadata
import json
import os
import sys
import traceback
from pathlib import Path

from benchmarks.harness import tables

FAMILIES = (
    "iou", "pairs", "assign", "dynamic_assign", "matching", "nms", "multiclass", "points", "boxes", "proposals", "roi",
    "deform", "flip", "warp", "draw", "scenes", "detector", "steps", "small", "threads", "startup", "accuracy", "sweep",
    "scaling", "onnx",
)  # fmt: skip
ONLY_ON = {"scenes": "cpu", "small": "cpu", "threads": "cpu", "onnx": "cpu", "detector": "cuda", "steps": "cuda"}
PEERS = (
    "torchvision", "powerboxes", "lsnms", "opencv-python-headless", "opencv-python", "pycocotools", "hotcoco",
    "scipy", "lap", "torch-linear-assignment", "onnxruntime", "mmcv", "ultralytics", "kornia",
)  # fmt: skip


def parse(arguments):
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("families", nargs="*", metavar="FAMILY", help=f"any of {', '.join(FAMILIES)}; default: all")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--threads", type=int, default=1, help="for Boxwise and its peers alike; default: 1")
    parser.add_argument("-k", action="append", metavar="TEXT", help="only rows whose name holds this; may be repeated")
    parser.add_argument("--seconds", type=float, default=0.3, help="how long to repeat each call; default: 0.3")
    parser.add_argument("--largest", type=int, metavar="BOXES", help="where sweep and scaling end; default: 1e6, 1e7")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures here")
    options = parser.parse_args(arguments)
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"no family {', '.join(sorted(unknown))}; choose from {', '.join(FAMILIES)}")
    for family in options.families:
        if ONLY_ON.get(family, options.device) != options.device:
            parser.error(f"the family {family} needs --device {ONLY_ON[family]}")
    if options.threads < 1:
        parser.error(f"--threads must be at least 1, got {options.threads}")
    if options.json and (options.json.is_dir() or not options.json.parent.is_dir()):
        parser.error(f"--json must name a file in a folder that exists, got {options.json}")
    return options


def set_up(device, threads):
    """Give every library the same threads, and describe the machine and the versions."""
    for variable in ("RAYON_NUM_THREADS", "OMP_NUM_THREADS", "NUMBA_NUM_THREADS"):  # peers read these on import
        os.environ[variable] = str(threads)
    import torch

    import boxwise
    from benchmarks.harness.rows import optional
    from boxwise.cli.info import describe

    if device == "cuda" and not torch.cuda.is_available():
        sys.exit("--device cuda needs a GPU, and PyTorch finds none.")
    boxwise.set_num_threads(threads)
    torch.set_num_threads(threads)
    if cv2 := optional("cv2"):
        cv2.setNumThreads(threads)
    return describe() | {peer: found.version for peer in PEERS for found in importlib.metadata.distributions(name=peer)}


def rows(family, options):
    """A row has a `name`, and a `measure(device, seconds)` that gives what its family's table shows."""
    if ONLY_ON.get(family, options.device) != options.device:
        return []
    limits = {"largest": options.largest} if options.largest and family in ("sweep", "scaling") else {}
    every = importlib.import_module(f"benchmarks.{family}").rows(options.device, **limits)
    return (row for row in every if any(text in row.name for text in options.k or [""]))


def results(options, failed):
    """Measure each row. One that raises is added to `failed`, and the others go on."""
    row = None
    for family in options.families or FAMILIES:
        for row in rows(family, options):
            try:
                yield {"family": family, "name": row.name, **row.measure(options.device, options.seconds)}
            except Exception:
                traceback.print_exc()
                failed.append(row.name)
    if row is None:
        sys.exit(f"No row's name holds {' or '.join(map(repr, options.k))}.")


def saved(results, path, run):
    """Pass the results on, and keep them all in the file, so that a run that is cut short leaves what it measured."""
    partial = path.with_name(path.name + ".partial")
    for result in results:
        run["rows"].append(result)
        partial.write_text(json.dumps(run))
        partial.replace(path)
        yield result


def main(arguments=None):
    options, failed = parse(arguments), []
    setup = set_up(options.device, options.threads)
    measured = results(options, failed)
    if options.json:
        measured = saved(measured, options.json, {"device": options.device, "setup": setup, "rows": []})
    for line in tables.lines(options.device, setup, measured):
        print(line, flush=True)
    if failed:
        sys.exit("\n  ".join(["These rows failed:", *failed]))


if __name__ == "__main__":
    main()
