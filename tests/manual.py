"""Read the manual's examples, and make the files that they speak of."""

import re
import sys
from pathlib import Path

from PIL import Image

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
BLOCK = re.compile(r"^```([\w ]*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def read(page):
    return page.read_text(encoding="utf-8")


def only(mark, page):
    """The lines of a page, blank outside the blocks with one mark, so that a traceback gives the page's line."""
    text = read(page)
    lines = [""] * text.count("\n")
    for block in BLOCK.finditer(text):
        if block[1] == mark:
            first, code = text.count("\n", 0, block.start(2)), block[2].splitlines()
            lines[first : first + len(code)] = code
    return lines


def run_python(mark, page):
    """Run a page's blocks in one namespace, and return it. A comment after `print` is what it must print."""
    lines = only(mark, page)

    def checked_print(*values):
        _, _, comment = lines[sys._getframe(1).f_lineno - 1].partition("  # ")
        printed = " ".join(map(str, values))
        assert not comment or re.findall(r"[][]|[^][\s]+", printed) == re.findall(r"[][]|[^][\s]+", comment), printed

    names = {"print": checked_print}
    exec(compile("\n".join(lines), page, "exec"), names)
    return names


def write_files():
    """For each split a scene of two tiles with its labels, and detections in the scene and in its tiles."""
    ship, other_ship, plane = "10 10 50 10 50 30 10 30", "900 20 940 10 944 26 904 36", "80 5 110 5 110 35 80 35"
    objects = f"{plane} plane 0\n{ship} ship 0\n{other_ship} ship 0\n"
    files = {
        "classes.txt": "plane\nship\n",
        "train/labelTxt/P0000.txt": objects,
        "val/labelTxt/P0001.txt": objects,
        "results/Task1_ship.txt": f"P0001 0.9 {ship}\n",
        "tile-results/Task1_ship.txt": f"P0001__1__0___0 0.9 {ship}\n",
    }
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for name in "train/images/P0000.png", "val/images/P0001.png":
        Path(name).parent.mkdir()
        Image.new("RGB", (1100, 40), "navy").save(name)
