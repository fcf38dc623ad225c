"""`python -m benchmarks.first_call FUNCTION DEVICE` prints the seconds that the function's first call takes."""

import sys
import time

import boxwise
from tests.calls import RECORDS
from tests.records import Scene, scene

COUNT = 1000
# These would otherwise flip boxes alone, and compile less than most callers do.
WITH_IMAGES = {
    "flip": lambda x: boxwise.flip(x.picture, x.boxes, layout="channels_last", fmt="obb"),
    "random_flip": lambda x: boxwise.random_flip(x.picture, x.boxes, p=1.0, layout="channels_last", fmt="obb"),
}


def main(function, device):
    """The time includes importing Numba or Triton, and leaves out importing PyTorch and starting CUDA."""
    x, wait = scene(COUNT), lambda: None
    if device == "cuda":
        import torch

        x, wait = Scene(*(torch.from_numpy(array).cuda() for array in x)), torch.cuda.synchronize
    wait()
    started = time.perf_counter()
    WITH_IMAGES.get(function, RECORDS[function].plain)(x)
    wait()
    print(time.perf_counter() - started)


if __name__ == "__main__":
    main(*sys.argv[1:])
