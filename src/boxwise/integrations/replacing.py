"""Decide, call by call, between a replacement and its original."""

import contextlib
import inspect
import sys
import threading
import warnings
from collections.abc import Hashable, Iterator
from types import ModuleType
from typing import Any

from boxwise.core.loading import load
from boxwise.integrations.calls import Call, tensors_in
from boxwise.integrations.redirect import can_redirect, redirect, restore
from boxwise.runtime.devices import has_kernels
from boxwise.runtime.status import LOGGER
from boxwise.runtime.torch.state import eager_state


class _Thread(threading.local):
    wants_originals = False


_thread = _Thread()


@contextlib.contextmanager
def originals() -> Iterator[None]:
    """Run the frameworks' own code in this thread, for a while."""
    before, _thread.wants_originals = _thread.wants_originals, True
    try:
        yield
    finally:
        _thread.wants_originals = before


def needs_originals() -> bool:
    """What is traced, compiled or exported must hold the framework's own operators, so as to run without Boxwise."""
    return eager_state() is None or _thread.wants_originals


class Replacement:
    """The function or method `name` of `module`, and the class that stands for its calls."""

    def __init__(self, module: str, name: str, kind: type[Call]) -> None:
        self.module, self.name, self.kind = module, name, kind
        self._functions: list[Any] = []

    def __str__(self) -> str:
        return f"{self.module}.{self.name}"

    def install(self, module: ModuleType) -> None:
        found: Any = module
        for name in self.name.split("."):
            found = getattr(found, "__dict__", {}).get(name)
        function = inspect.unwrap(found, stop=self._functions.__contains__)  # decorators stay around it
        if function in self._functions:
            return
        if found is None:
            self.warn("this version has no such function")
        elif not can_redirect(function) or function.__globals__ is not vars(module):
            self.warn("it has moved, or something else has replaced it")
        else:
            switch = _Switch(self)
            switch.original = redirect(function, switch)
            self._functions.append(function)

    def uninstall(self) -> None:
        while self._functions:
            restore(self._functions.pop())

    def warn(self, reason: str) -> None:
        package = self.module.partition(".")[0]
        version = getattr(sys.modules.get(package), "__version__", "of unknown version")
        message = f"Boxwise leaves {self} as it is in {package} {version}, since {reason}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)


class _Switch:
    """Gets the calls of one function."""

    original: Any

    def __init__(self, replacement: Replacement) -> None:
        self.replacement, self.stepped_aside = replacement, False
        self.agreed: set[Hashable] = set()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if needs_originals() or self.stepped_aside:
            return self.original(*args, **kwargs)
        if (place := _place_of([*map(self.replacement.kind.contents, (*args, *kwargs.values()))])) is None:
            return self.original(*args, **kwargs)
        try:
            call = self.replacement.kind(*args, **kwargs)
            case = call.case()
        except (TypeError, LookupError, AttributeError) as error:
            misfit = f"it takes a call that Boxwise does not know ({error})"
        else:
            if case is not None and self._agrees(call, case, *place):
                try:
                    return call.run()
                except (TypeError, ValueError) as error:  # the original may take this input, or has its own error
                    LOGGER.debug("Boxwise leaves a call of %s to it: %s", self.replacement, error)
            return self.original(*args, **kwargs)
        result = self.original(*args, **kwargs)  # if that raises too, the mistake is the caller's
        if kwargs.keys() <= inspect.signature(self.original).parameters.keys():  # the rest is meant for subclasses
            self._step_aside(misfit)
        return result

    def _agrees(self, call: Call, case: Hashable, device: Any, gradients: bool) -> bool:
        if (key := (case, device, gradients)) in self.agreed:
            return True
        capturing = device.type == "cuda" and sys.modules["torch"].cuda.is_current_stream_capturing()
        if capturing or not has_kernels(device):
            return False
        with originals():
            reason = load("boxwise.integrations.comparison").difference(call, self.original, device, gradients)
        if reason:
            self._step_aside(reason)
            return False
        if not self.agreed:
            LOGGER.info("Boxwise replaces %s", self.replacement)
        self.agreed.add(key)
        return True

    def _step_aside(self, reason: str) -> None:
        if not self.stepped_aside:
            self.stepped_aside = True
            self.replacement.warn(reason)


def _place_of(arguments: Any) -> tuple[Any, bool] | None:
    """Return the device of a call and whether it needs gradients; or None, unless its tensors are all plain ones."""
    torch = sys.modules["torch"]
    tensors, plain = list(tensors_in(arguments, torch.Tensor)), (torch.Tensor, torch.nn.Parameter)
    if not tensors or any(type(tensor) not in plain or tensor.is_meta for tensor in tensors):
        return None
    return tensors[0].device, torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)
