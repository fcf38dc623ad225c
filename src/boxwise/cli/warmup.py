"""`boxwise warmup`: compile the usual kernels ahead of their first call."""

import enum
import logging
import multiprocessing
import signal
import time
from concurrent.futures import ProcessPoolExecutor, as_completed
from typing import Annotated, NamedTuple

import typer

import boxwise
from boxwise.cli.info import gpu_status
from boxwise.cli.messages import say, showing
from boxwise.core.container import host_bytes
from boxwise.core.loading import load
from boxwise.ops import families
from boxwise.ops.samples import Samples
from boxwise.runtime import status

_PROCESS_BYTES = 2**31  # with PyTorch and a CUDA context
_MAX_PROCESSES = 16


class Device(enum.StrEnum):
    CPU = "cpu"
    CUDA = "cuda"


class Job(NamedTuple):
    """The `warm_up` of one module, on the samples of one device and type."""

    module: str
    device: str
    dtype: str

    def run(self) -> None:
        load(self.module).warm_up(Samples(self.device, self.dtype))


def jobs(device: str) -> list[Job]:
    """Commands compute on the CPU in float64, so those kernels are always among them."""
    places = [("cpu", "float32"), ("cpu", "float64")] + [("cuda", "float32")] * (device == "cuda")
    of_operators = [Job(f"{family}.warmup", *place) for place in places for family in families()]
    return [Job("boxwise.scenes.warmup", "cpu", "float64"), *of_operators]


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    status.LOGGER.setLevel(logging.ERROR)


def _work(job: Job) -> list[str]:
    job.run()
    return sorted(status.UNWRITABLE)


def warmup(
    device: Annotated[Device, typer.Option(help="With cuda, the GPU's kernels too.")] = Device.CPU,
) -> None:
    """Compile the usual kernels now, so that later calls and commands need not."""
    if device is Device.CUDA and not (state := gpu_status()).startswith("works"):
        say(f"Error: the GPU back end is {state}", aside=True)
        raise typer.Exit(1)
    todo, started, unwritable = jobs(device.value), time.monotonic(), set()
    count = max(1, min(boxwise.get_num_threads(), len(todo), _MAX_PROCESSES, host_bytes() // _PROCESS_BYTES))
    pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), _start_worker)
    try:
        with showing("Compiling") as progress:
            progress(0, len(todo))
            for done, future in enumerate(as_completed([pool.submit(_work, job) for job in todo]), 1):
                if unwritable := set(future.result()):
                    break
                progress(done, len(todo))
    finally:
        pool.shutdown(cancel_futures=True)
    if unwritable:
        say(f"Error: kernels cannot be kept in {', '.join(sorted(unwritable))}; set NUMBA_CACHE_DIR", aside=True)
        raise typer.Exit(1)
    say(f"The usual kernels are compiled and cached. That took {time.monotonic() - started:.0f} s.")
