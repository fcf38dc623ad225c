"""Signatures as text."""

import inspect
import pkgutil

import boxwise.compat

MODULES = ["boxwise", "boxwise.nn", "boxwise.labels", "boxwise.scenes"] + [
    module.name
    for module in pkgutil.iter_modules(boxwise.compat.__path__, "boxwise.compat.")
    if not module.name.rpartition(".")[2].startswith("_")
]


def written(function):
    """The parameters and defaults of a function or class, without annotations."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))
