"""Tell what a patch did."""

import contextlib
import logging
import warnings
from unittest import mock

import boxwise
from boxwise.integrations.api import unpatch
from boxwise.runtime.status import LOGGER


@contextlib.contextmanager
def watching():
    """Yield a list that ends up with the names of the functions that Boxwise took over. None may hand a call back."""
    names = []
    with mock.patch.object(LOGGER, "isEnabledFor"), mock.patch.object(LOGGER, "handle") as handle:
        with warnings.catch_warnings():
            warnings.filterwarnings("error", "Boxwise leaves")
            yield names
        records = [call.args[0] for call in handle.call_args_list]
    assert [record.getMessage() for record in records if record.levelno == logging.DEBUG] == []
    names += sorted(record.args[0].name for record in records if record.msg == "Boxwise replaces %s")


def stock_and_patched(call, replaced):
    """The results of `call` without a patch and with one, under which just the functions `replaced` ran on Boxwise."""
    unpatch()
    expected = call()
    with watching() as names:
        boxwise.patch()
        found = call()
    assert names == sorted(replaced)
    return expected, found
