"""An evaluation as tables or as JSON."""

import json
import math

import numpy as np
from rich import box
from rich.console import Console
from rich.table import Column, Table

from boxwise.cli.messages import say
from boxwise.scenes import Evaluation

_COUNTS = ("truths", "ignored", "detections")
_IGNORED = {"dota": "Difficult", "coco": "Crowds"}
_HEADINGS = {"ap": "AP", "ap_all_points": "All-point AP", "recall": "Recall", "ap50": "AP50", "ap75": "AP75"}


def print_json(result: Evaluation, title: str) -> None:
    def known(scores: dict[str, float]) -> dict[str, float | None]:
        return {key: value if math.isfinite(value) else None for key, value in scores.items()}

    document = {
        "protocol": result.protocol,
        "description": title,
        **known({"map": result.map}),
        "metrics": known(result.metrics),
        "classes": {name: known(scores) for name, scores in result.classes.items()},
        "notes": result.notes,
        "best_f1": {name: known(scores) for name, scores in result.best_f1.items()},
        **({} if result.confusion is None else {"confusion": result.confusion.tolist()}),
    }
    print(json.dumps(document, indent=1))


def _figure(value: float) -> str:
    return "-" if math.isnan(value) else f"{value:.4f}"


def _table(first: str, *others: str) -> Table:
    return Table(first, *(Column(heading, justify="right") for heading in others), box=box.SIMPLE)


def _print_table(table: Table) -> None:
    # The terminal's own width could cut digits off.
    console = Console(width=10_000, color_system=None, markup=False, highlight=False, emoji=False)
    with console.capture() as drawn:
        console.print(table)
    for line in drawn.get().splitlines():
        say(line.rstrip())


def _print_best_f1(result: Evaluation, overlap: str) -> None:
    table = _table("Class", "Keep from score", "F1", "Precision", "Recall")
    for name, best in result.best_f1.items():
        score = float(np.floor(round(best["score"] * 1e4, 6))) / 1e4  # rounded up, it would drop its own detection
        table.add_row(name, *map(_figure, (score, best["f1"], best["precision"], best["recall"])))
    say(f"Best F1{f', at {overlap} 0.5' * (result.protocol == 'coco')}:")
    _print_table(table)


def _print_confusion(result: Evaluation, counts: np.ndarray) -> None:
    """A list of the cells that are not 0, since a matrix of 80 classes fits no terminal."""
    names, table = [*result.classes, "(none)"], _table("Truth", "Detected as", "Count")
    for row, column in np.argwhere(counts):
        table.add_row(names[row], names[column], f"{counts[row, column]:,}")
    say("Confusion:")
    _print_table(table)


def print_tables(result: Evaluation, title: str, images: int, overlap: str) -> None:
    keys = [key for key in result.metrics if key in _HEADINGS]
    table = _table("Class", "Truths", _IGNORED[result.protocol], "Detections", *(_HEADINGS[key] for key in keys))
    totals = {key: sum(scores[key] for scores in result.classes.values()) for key in _COUNTS}
    rows = [(name, scores) for name, scores in result.classes.items() if any(scores[key] for key in _COUNTS)]
    for name, scores in *rows, ("all", totals | result.metrics):
        table.add_row(name, *(f"{scores[key]:,}" for key in _COUNTS), *(_figure(scores[key]) for key in keys))
    table.rows[max(len(rows) - 1, 0)].end_section = True

    say(f"Protocol: {title}")
    _print_table(table)
    if result.best_f1:
        _print_best_f1(result, overlap)
    if result.confusion is not None:
        _print_confusion(result, result.confusion)
    if result.protocol == "coco":
        for kind in "ap", "ar":
            parts = {key[2:].replace("_", " "): value for key, value in result.metrics.items() if key.startswith(kind)}
            say("   ".join(f"{kind.upper()}{part} {_figure(value)}" for part, value in parts.items()))
    say(f"mAP {_figure(result.map)}; classes scored: {len(result.curves):,}; images: {images:,}")
