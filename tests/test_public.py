"""What a release promises. `public.txt` may gain lines and options; a change to what it holds breaks users' programs.

`python -m tests.test_public` prints the file as it should be.
"""

import enum
import importlib
import inspect
import typing
from pathlib import Path

import torch
import typer

import boxwise
from boxwise.cli import app
from boxwise.ops.boxes.rows import FORMULAS
from tests.references.signatures import MODULES, written

# `torch.export` stores calls of the operators, with options as these numbers.
# Each set keeps the label under which it was pinned, wherever its module moves.
CODES = {
    "core.formats": ("core.formats", "CODES"),
    "formulas.angles": ("geometry.angles", "RULES ANY_ANGLE"),
    "formulas.coding": ("ops.boxes.formula_coding", "CODERS"),
    "formulas.draw": ("ops.draw.formula", "PIXELS NORMALIZED TENSORFLOW"),
    "formulas.dynamic_assign": ("ops.dynamic_assign.formula_simota", "COSTS"),
    "formulas.flip": ("ops.flip.formula", "DIRECTIONS"),
    "formulas.gradient": ("ops.iou.formula", "IOF_OF_OTHER"),
    "formulas.ink": ("ops.draw.formula_pixels", "INTEGER FLOAT FLOAT16 BFLOAT16"),
    "formulas.matching": ("ops.matching.formula_costs", "CLASS_COSTS"),
    "formulas.multiclass": ("ops.multiclass.formula", "METHODS"),
    "formulas.warp": ("ops.warp.formula", "LETTERBOX AFFINE MOSAIC"),
    "formulas.overlap": ("geometry.overlap", "MODES"),
    "formulas.roi": (
        "geometry.sampling",
        "NEAREST_BORDER NEAREST_ZERO BILINEAR_BORDER BILINEAR_ZERO ALIGNED UNALIGNED",
    ),
    "formulas.shapes": ("geometry.shapes", "UPRIGHT RECTANGLES QUADS SOLIDS"),
    "formulas.suppress": ("ops.nms.formula", "METHODS"),
}


def fields_of_result(function):
    result = function.__annotations__.get("return")
    kinds = [typing.get_origin(kind) or kind for kind in (result, *typing.get_args(result))]
    return "".join(f" -> {', '.join(kind._fields)}" for kind in kinds if hasattr(kind, "_fields"))


def names():
    for module in map(importlib.import_module, MODULES):
        for name in sorted(module.__all__):
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if inspect.isfunction(value):
                yield f"{path}{written(value)}{fields_of_result(value)}"
            elif inspect.isclass(value):
                yield f"{path}{written(value)}"
                for member, method in inspect.getmembers(value, inspect.isroutine):
                    ours = (getattr(method, "__module__", None) or "").startswith("boxwise")
                    if ours and not member.startswith(("_", "extra_repr")):
                        yield f"{path}.{member}{written(method)}"
            else:
                yield f"{path} = {value!r}"


def choices(kind):
    if isinstance(kind, enum.EnumType):
        return f" of {', '.join(kind)}"
    return "".join(map(choices, typing.get_args(kind)))


def commands():
    for name, command in sorted(typer.main.get_command(app).commands.items()):
        kinds = typing.get_type_hints(inspect.unwrap(command.callback))
        for parameter in command.params:
            default = "" if parameter.required else f" = {getattr(parameter.default, 'value', parameter.default)}"
            yield f"boxwise {name} {'/'.join(parameter.opts)}{default}{choices(kinds[parameter.name])}"


def stored():
    importlib.import_module("boxwise.nn")
    for name in sorted(torch._C._dispatch_get_all_op_names()):
        if name.startswith("boxwise::"):
            yield str(getattr(torch.ops.boxwise, name.partition("::")[2]).default._schema)
    for label, (module, constants) in CODES.items():
        for name in constants.split():
            yield f"{label}.{name} = {getattr(importlib.import_module(f'boxwise.{module}'), name)}"
    for name, formula in FORMULAS.items():  # `map_rows` stores the name, and the options in this order
        yield f"map_rows {name}({', '.join(list(inspect.signature(formula).parameters)[4:])})"


def surface():
    return [*names(), *commands(), *stored()]


def test_the_public_surface_is_as_promised():
    assert surface() == Path(__file__).with_name("public.txt").read_text().splitlines()


def test_annotations_give_results_the_kind_of_the_first_argument():
    for name in set(boxwise.__all__) - {"get_num_threads", "patch", "set_num_threads"}:
        first, *_, result = getattr(boxwise, name).__annotations__.values()
        assert "~Kind" in repr(first), name
        assert "~Kind" in repr(result), name


if __name__ == "__main__":
    print(*surface(), sep="\n")
