"""The back ends that one test body serves."""

from dataclasses import dataclass

import numpy as np
import torch


@dataclass(frozen=True)
class Backend:
    """Moves NumPy data to a back end and back. `name` is "numpy", "torch" (CPU tensors) or "triton"."""

    name: str
    device: str = "cpu"

    @property
    def interpreted(self):
        """True in Triton's interpreter, which is slow: keep inputs small."""
        return self.name == "triton" and self.device == "cpu"

    def put(self, values, dtype=None):
        """A copy of `values` on this back end. Python floats become float32 unless `dtype` says otherwise."""
        array = np.array(values, dtype)
        if dtype is None and array.dtype == np.float64 and not isinstance(values, np.ndarray):
            array = array.astype(np.float32)
        return array if self.name == "numpy" else torch.from_numpy(array).to(self.device)

    def get(self, result):
        """`result` as a NumPy array, once it is known to be of this back end's kind and device."""
        if self.name == "numpy":
            assert isinstance(result, np.ndarray)
            return result
        assert result.device.type == self.device
        return result.numpy(force=True)

    def run(self, function, *args, **options):
        """Call `function` with each NumPy argument moved here, and bring the result, or each part of it, back."""

        def moved(value):
            return self.put(value) if isinstance(value, np.ndarray) else value

        result = function(*map(moved, args), **{name: moved(value) for name, value in options.items()})
        if isinstance(result, (tuple, list)):
            return tuple(None if part is None else self.get(part) for part in result)
        return self.get(result)


def with_peak_bytes(call):
    """The result of `call`, and the most GPU memory that it asked for at once. A reused block may be 1 MiB larger."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_stats()["requested_bytes.all.current"]
    result = call()
    return result, torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
