"""Report which configs of MMRotate or MMDetection need an operator of mmcv that Boxwise lacks.

    python examples/check_mm_configs.py mmrotate mmdet    # the configs that these packages ship
    python examples/check_mm_configs.py configs/mine.py   # your own, or a folder of them

It builds no model. From each class that a config names, it follows the calls in the frameworks' source down to
`mmcv._ext`. So it also counts a call that the config's options would never reach. The status is 1 if any config
needs such an operator or cannot be read.
"""

import argparse
import ast
import functools
import importlib
import importlib.util
import inspect
import sys
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import boxwise

PACKAGES = ("mmdet", "mmrotate")


def configs_in(source: str) -> list[Path]:
    """A package's shipped configs, those in a folder, or one file. The parts in `_base_` do not count."""
    if source in PACKAGES and (spec := importlib.util.find_spec(source)) and spec.origin:
        path = Path(spec.origin).parent / ".mim" / "configs"
    else:
        path = Path(source)
    if path.is_file():
        return [path]
    return sorted(file for file in path.rglob("*.py") if "_base_" not in file.relative_to(path).parts)


def types_in(value: Any) -> Iterator[Any]:
    if isinstance(value, Mapping):
        if "type" in value:
            yield value["type"]
        value = list(value.values())
    for part in value if isinstance(value, (list, tuple)) else ():
        yield from types_in(part)


@functools.cache
def registered() -> Mapping[str, set[Any]]:
    """What each name can stand for, in any scope. RoI layers are looked up in `mmcv.ops` itself."""
    import mmcv.ops
    import mmengine.registry

    for package in filter(importlib.util.find_spec, PACKAGES):
        importlib.import_module(f"{package}.utils").register_all_modules(init_default_scope=False)
    found = defaultdict(set, {name: {getattr(mmcv.ops, name)} for name in mmcv.ops.__all__})
    for root in vars(mmengine.registry).values():
        for registry in [root, *root.children.values()] if isinstance(root, mmengine.registry.Registry) else ():
            for name, value in registry.module_dict.items():
                found[name].add(value)
    return found


def named(name: Any) -> list[Any]:
    """What a `type` can stand for. A config in pure Python holds the class itself."""
    return list(registered().get(name.rpartition(".")[2], ())) if isinstance(name, str) else [name]


@functools.cache
def source_of(module: str) -> ast.Module:
    return ast.parse(inspect.getsource(sys.modules[module]))


@functools.cache
def newer_operators(module: str) -> Mapping[str, str]:
    """What a module tries to import from `mmcv.ops` and this mmcv does not have, by the name that it would get."""
    imports = [node for node in ast.walk(source_of(module)) if getattr(node, "module", None) == "mmcv.ops"]
    names = [name for node in imports for name in node.names if not hasattr(sys.modules["mmcv.ops"], name.name)]
    return {name.asname or name.name: name.name for name in names}


def resolved(node: ast.expr, module: str) -> Any:
    if isinstance(node, ast.Attribute):
        return getattr(resolved(node.value, module), node.attr, None)
    return vars(sys.modules[module]).get(node.id) if isinstance(node, ast.Name) else None


def runs(value: Any) -> Any:
    """For the `apply` of an autograd function, that is its class."""
    return getattr(inspect.unwrap(value), "__self__", value) if inspect.isroutine(value) else value


@functools.cache
def uses(value: Any) -> tuple[set[str], list[Any]]:
    """The lacking operators that a class or function calls itself, and the other things that it builds on."""
    module, extension = getattr(value, "__module__", None) or "", sys.modules["mmcv._ext"]
    if module.partition(".")[0] not in ("mmcv", *PACKAGES):
        return set(), []
    lacking, others = set(), list(getattr(value, "__bases__", ()))
    definitions: list[Any] = [source_of(module)]
    for name in value.__qualname__.split("."):
        definitions = [node for tree in definitions for node in tree.body if getattr(node, "name", None) == name]
    nodes = [node for tree in definitions for node in ast.walk(tree)]
    for node in nodes:
        if isinstance(node, ast.keyword) and node.arg == "type" and isinstance(node.value, ast.Constant):
            others += named(node.value.value)  # a part that it builds by default
    for called in (node.func for node in nodes if isinstance(node, ast.Call)):
        owner = resolved(called.value, module) if isinstance(called, ast.Attribute) else None
        if owner is extension:
            lacking |= {called.attr} - vars(extension).keys()
        elif isinstance(called, ast.Name) and called.id in newer_operators(module):
            lacking.add(newer_operators(module)[called.id])
        else:
            others.append(runs(resolved(called, module)))
    return lacking, [other for other in others if inspect.isclass(other) or inspect.isfunction(other)]


def lacking_in(path: Path) -> set[str]:
    """The names of the operators that a config needs and Boxwise lacks."""
    from mmengine.config import Config

    config = Config.fromfile(path, import_custom_modules=False)
    waiting = [value for name in types_in(dict(config)) for value in named(name)]
    lacking, seen = set(), set()
    while waiting:
        if (value := runs(waiting.pop())) not in seen:
            seen.add(value)
            lacking |= uses(value)[0]
            waiting += uses(value)[1]
    return lacking


def report(source: str, paths: list[Path]) -> bool:
    """Print the configs that will not run, and return whether all will."""
    needy = unread = 0
    for path in paths:
        name = f"{path.parent.name}/{path.name}"
        try:
            lacking = lacking_in(path)
        except Exception as error:  # a config is a program
            unread += 1
            print(f"{name}: cannot be read ({type(error).__name__}: {error})")
        else:
            if lacking:
                needy += 1
                print(f"{name}: {', '.join(sorted(lacking))}")
    summary = f"{needy} of {len(paths)} configs ({needy / len(paths):.1%}) need an operator that Boxwise lacks"
    print(f"{source}: {summary}" + (f"; {unread} cannot be read" if unread else ""))
    return not (needy or unread)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sources", nargs="+", help="mmrotate, mmdet, a folder of configs, or one config")
    sources = {source: configs_in(source) for source in parser.parse_args(arguments).sources}
    if empty := [source for source, paths in sources.items() if not paths]:
        parser.error(f"found no config in {', '.join(empty)}")
    boxwise.patch("mmcv")
    registered()
    outcomes = [report(source, paths) for source, paths in sources.items()]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
