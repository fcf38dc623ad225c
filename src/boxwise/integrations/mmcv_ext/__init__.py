"""What stands in for the functions of mmcv's compiled module, `mmcv._ext`. Importing this imports PyTorch.

Each has the name and the parameters of the compiled one, and like it writes into the tensors that its caller made.
Here are only those conventions; the operators are in `compat.mmcv`.
"""

from collections.abc import Callable
from typing import Any

from boxwise.integrations.mmcv_ext import boxes, layers, masked, points, rois

FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: function
    for module in (boxes, layers, masked, points, rois)
    for name, function in vars(module).items()
    if getattr(function, "__module__", None) == module.__name__ and not name.startswith("_")
}
