"""The manual against the code.

Blocks marked `python` run, those of a page in one namespace, and a comment after `print` is what it must print.
Then the `boxwise` commands in blocks marked `sh` run. Signatures and synopses are marked `text`.
Blocks that are also marked `frameworks` run in `frameworks/test_guides.py`.
"""

import dataclasses
import importlib
import inspect
import math
import re
import runpy
import shlex
import sys
import tomllib
from xml.etree import ElementTree

import numpy as np
import pytest
import typer
from PIL import Image

import boxwise
from boxwise.cli import app
from tests.manual import BLOCK, DOCS, PAGES, ROOT, only, read, run_python, write_files
from tests.references.signatures import MODULES

COMMANDS = typer.main.get_command(app).commands

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def sections(page):
    """The text under each heading, by the anchor that GitHub gives it."""
    parts = re.split(r"^#+ (.*)$", BLOCK.sub(lambda block: block[0].replace("\n", "\n "), read(page)), flags=re.M)
    anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in parts[1::2]]
    return dict(zip(anchors, parts[2::2], strict=True))


@each_page
def test_examples_run_and_print_what_they_say(page, command):
    write_files()
    run_python("python", page)
    for line in only("sh", page):
        if line.startswith("boxwise "):
            status, text = command(*shlex.split(line, comments=True)[1:])
            assert status == 0, f"{line}: {text}"


@each_page
def test_blocks_say_what_they_hold(page):
    marks = {"python", "sh", "text", "python frameworks", "sh frameworks"}
    assert {block[1] for block in BLOCK.finditer(read(page))} <= marks


@pytest.mark.parametrize("page", [*PAGES, ROOT / "CHANGELOG.md"], ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", BLOCK.sub("", read(page))):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in sections(target), f"{path}#{anchor}"


def test_the_readme_leads_to_every_page():
    links = read(PAGES[0]).replace("](docs/", "](")
    assert [page.name for page in PAGES[1:] if f"]({page.name})" not in links] == []


def test_the_oldest_pytorch_is_the_same_in_the_extra_the_manual_and_its_test():
    (extra,) = tomllib.loads(read(ROOT / "pyproject.toml"))["project"]["optional-dependencies"]["torch"]
    floor = extra.removeprefix("torch>=")
    for page in ROOT / "README.md", DOCS / "pytorch.md":
        assert re.findall(r"PyTorch ([\d.]+) or later", read(page)) == [floor], page.name
    assert re.findall(r"'torch==([\d.]+)\.0'", read(ROOT / "Makefile")) == [floor]


def parameters(function):
    every = inspect.signature(function).parameters.values()
    return [(each.name, each.kind, each.default) for each in every if each.name not in ("self", "cls")]


def states(text, name, function):
    """Whether the text has the signature of a function, with all its defaults."""
    for written in re.findall(rf"\b{name}\(((?:[^()]|\([^()]*\))*)\)", text):
        try:
            if parameters(eval(f"(lambda {written}: None)", {"log": math.log})) == parameters(function):
                return True
        except (SyntaxError, NameError):  # a call
            continue
    return False


@pytest.mark.parametrize("module", MODULES)
def test_the_index_leads_to_the_signature_of_every_public_name(module):
    rows = re.findall(rf"^\| `{module}` \| \[.*\]\(([^)#]*).*\) \| (.*) \|$", read(DOCS / "reference.md"), re.M)
    texts = {name: read(DOCS / path) for path, names in rows for name in re.findall(r"\w+", names)}
    module = importlib.import_module(module)
    assert sorted(texts) == sorted(module.__all__)
    for name, text in texts.items():
        value = getattr(module, name)
        if dataclasses.is_dataclass(value) or hasattr(value, "_fields"):
            assert [field for field in inspect.signature(value).parameters if f"`{field}`" not in text] == []
        else:
            assert states(text, name, value) if callable(value) else f"`{name}`" in text, name
        for method in vars(value) if inspect.isclass(value) else ():
            if method[0] != "_" and inspect.isroutine(getattr(value, method)):
                assert states(text, method, getattr(value, method)), f"{name}.{method}"


@pytest.mark.parametrize("name", COMMANDS)
def test_each_command_is_in_the_index_and_its_synopsis_has_its_flags(name):
    assert f"`{name}`" in sections(DOCS / "reference.md")["commands"]
    synopsis = "".join(re.findall(r"```text(.*?)```", sections(DOCS / "commands.md")[f"boxwise-{name}"], re.DOTALL))
    flags = {flag for each in COMMANDS[name].params for flag in (*each.opts, *each.secondary_opts) if flag[0] == "-"}
    assert set(re.findall(r"(?<![\w-])-[\w-]+", synopsis)) == flags


@pytest.mark.parametrize("fmt", ["obb_deg", "obb_deg_ccw"])
def test_the_drawing_of_the_angle_has_the_corners_that_convert_gives(fmt):
    points = ElementTree.parse(DOCS / "angle.svg").find(f".//*[@id='{fmt}']").get("points")
    corners = boxwise.convert(np.float32([200, 160, 200, 100, 30]), fmt, "quad")
    np.testing.assert_allclose(np.float32(re.split("[ ,]", points)), corners, atol=0.05)


def test_the_readme_picture_can_be_made_again(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["picture.py", str(tmp_path / "picture.webp")])
    runpy.run_path(DOCS / "picture.py")
    with Image.open(sys.argv[1]) as made, Image.open(DOCS / "picture.webp") as shown:
        assert made.size == shown.size
