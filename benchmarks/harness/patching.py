"""A framework's patch for the length of one row."""

import contextlib
import os
from unittest import mock

import boxwise
from boxwise.integrations.api import unpatch


@contextlib.contextmanager
def patched(framework):
    """Other families time the framework as a peer, and start processes, so the patch must end."""
    with mock.patch.dict(os.environ):
        boxwise.patch(framework)
        try:
            yield
        finally:
            unpatch()
