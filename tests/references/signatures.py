"""Signatures as text."""

import inspect


def written(function):
    """The parameters and defaults of a function or class, without annotations."""
    bare = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    return str(inspect.Signature(bare))
