"""`boxwise warmup`: compile the usual kernels ahead of their first call."""

import logging
import multiprocessing
import signal
import time
from concurrent.futures import Future, ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from typing import Annotated, NamedTuple

import typer

import boxwise
from boxwise.cli.devices import Device
from boxwise.cli.info import gpu_status
from boxwise.cli.messages import fail, say, showing
from boxwise.core.container import host_bytes
from boxwise.core.loading import load
from boxwise.ops import families
from boxwise.ops.samples import Samples
from boxwise.runtime import status

_PROCESS_BYTES = 2**31  # with PyTorch and a CUDA context
_PROCESS_GPU_BYTES = 2**30
_MAX_PROCESSES = 16


class Job(NamedTuple):
    """The `warm_up` of one module, on the samples of one device and type."""

    module: str
    device: str
    dtype: str

    def run(self) -> None:
        load(self.module).warm_up(Samples(self.device, self.dtype))


def jobs(device: str) -> list[Job]:
    """Commands compute on the CPU in float64, so those kernels are always among them. The GPU's take longest."""
    places = [("cuda", "float32")] * (device == "cuda") + [("cpu", "float32"), ("cpu", "float64")]
    of_operators = [Job(f"{family}.warmup", *place) for place in places for family in families()]
    of_commands = [Job("boxwise.scenes.warmup", "cpu", "float64"), Job("boxwise.cli.demo.warmup", device, "float32")]
    return of_operators + of_commands


def _process_count(device: Device) -> int:
    """One for each core, if the memory of the host and of the card holds so many."""
    limits = [boxwise.get_num_threads(), _MAX_PROCESSES, host_bytes() // _PROCESS_BYTES]
    if device is Device.CUDA:
        limits.append(load("torch").cuda.mem_get_info()[0] // _PROCESS_GPU_BYTES)
    return max(1, min(limits))


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # Ctrl-C ends it at once, with no traceback
    status.LOGGER.setLevel(logging.ERROR)


def _work(job: Job) -> list[str]:
    job.run()
    return sorted(status.UNWRITABLE)


def _check(job: Job, future: Future[list[str]]) -> None:
    if isinstance(error := future.exception(), BrokenProcessPool):
        fail("a compiling process was killed or crashed; if memory is short, set OMP_NUM_THREADS to start fewer")
    if error:
        fail(f"{job.module} failed for {job.dtype} on {job.device}: {type(error).__name__}: {error}")
    if unwritable := future.result():
        fail(f"kernels cannot be kept in {', '.join(unwritable)}; set NUMBA_CACHE_DIR")


def warmup(
    device: Annotated[Device, typer.Option(help="With cuda, the GPU's kernels too.")] = Device.CPU,
) -> None:
    """Compile the usual kernels now, so that later calls and commands need not."""
    if device is Device.CUDA and not (state := gpu_status()).startswith("works"):
        raise typer.BadParameter(f"the GPU back end is {state}", param_hint="--device")
    todo, started = jobs(device.value), time.monotonic()
    pool = ProcessPoolExecutor(_process_count(device), multiprocessing.get_context("spawn"), _start_worker)
    try:
        with showing("Compiling") as progress:
            progress(0, len(todo))
            futures = {pool.submit(_work, job): job for job in todo}
            for done, future in enumerate(as_completed(futures), 1):
                _check(futures[future], future)
                progress(done, len(todo))
    finally:
        pool.shutdown(cancel_futures=True)
    say(f"The usual kernels are compiled and cached. That took {time.monotonic() - started:.0f} s.")
