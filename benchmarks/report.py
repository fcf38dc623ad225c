"""Print the tables of runs that `python -m benchmarks --json` saved, and draw their chart."""

import argparse
import json
from pathlib import Path

from benchmarks.harness import tables


def merged(paths):
    """One run for each device and set-up. Of two rows with the same name, the later file's counts."""
    runs = {}
    for path in paths:
        run = json.loads(path.read_text())
        rows = runs.setdefault((run["device"], tuple(run["setup"].items())), {})
        rows.update({(row["family"], row["name"]): row for row in run["rows"]})
    return [(device, dict(setup), list(rows.values())) for (device, setup), rows in runs.items()]


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="python -m benchmarks.report", description=__doc__)
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--chart", type=Path, metavar="FILE", help="draw the chart here, as .svg or .png")
    options = parser.parse_args(arguments)
    runs = merged(options.files)
    print("\n\n".join("\n".join(tables.lines(*run)) for run in runs))
    if options.chart:
        from benchmarks.harness import chart

        chart.draw(runs, options.chart)


if __name__ == "__main__":
    main()
