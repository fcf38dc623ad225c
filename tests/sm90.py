"""Compile kernels for an H100 with no GPU present, since the interpreter accepts much that the compiler refuses.

`record` notes each specialisation that tests launch. Then, in a process without TRITON_INTERPRET,

    python -m tests.sm90 FOLDER [--every] [--sass]

compiles the first specialisation of each kernel variant, or every one, and prints its use of registers.
"""

import importlib
import itertools
import os
import pickle
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from types import ModuleType

import boxwise


def _name(thing):
    return (thing.__name__, None) if isinstance(thing, ModuleType) else (thing.__module__, thing.__name__)


def _named(module, attribute):
    found = importlib.import_module(module)
    return found if attribute is None else getattr(found, attribute)


def record(folder):
    """From now on, append each new specialisation that the interpreter runs to a file in `folder`."""
    from boxwise.runtime.triton.compiler import Kernel

    interpret, seen = Kernel._interpret, set()
    Path(folder).mkdir(parents=True, exist_ok=True)

    def noting(self, grid, args, warps, constants):
        variant = (_name(self._function), tuple((_name(old), _name(new)) for old, new in self._substitutes))
        launch = (variant, self.kinds_of(args), tuple(constants.items()), warps)
        if launch not in seen:
            seen.add(launch)
            with Path(folder, f"{os.getpid()}.launches").open("ab") as file:
                pickle.dump(launch, file)
        interpret(self, grid, args, warps, constants)

    Kernel._interpret = noting


def _recorded(folder):
    launches = set()
    for path in Path(folder).glob("*.launches"):
        with path.open("rb") as file:
            while file.peek(1):
                launches.add(pickle.load(file))
    return sorted(launches, key=repr)


def _resources(kernel):
    import triton

    with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
        file.write(kernel.asm["cubin"])
        file.flush()
        report = subprocess.check_output([triton.knobs.nvidia.cuobjdump.path, "-res-usage", file.name], text=True)
    return re.search(r"REG:\d+ STACK:\d+", report).group()


def _compile(launch, with_sass):
    from triton.backends.compiler import GPUTarget

    from boxwise.runtime.triton.compiler import Kernel

    (function, substitutes), kinds, constants, warps = launch
    kernel = Kernel(_named(*function), tuple((_named(*old), _named(*new)) for old, new in substitutes))
    names = [".".join(function), *(new[1] or new[0].rpartition(".")[2] for _, new in substitutes)]
    label = f"{' '.join(names)} {kinds[0]} {dict(constants)}"
    try:
        binary = kernel.compile(kinds, dict(constants), warps, True, GPUTarget("cuda", 90, 32))
    except Exception as error:  # Triton's own errors do not all pickle
        raise RuntimeError(f"{label} does not compile") from error
    return f"{label} {_resources(binary)}" + (f"\n{binary.asm['sass']}" if with_sass else "")


def main(folder, *flags):
    launches = _recorded(folder)
    if "--every" not in flags:
        launches = [next(same) for _, same in itertools.groupby(launches, lambda launch: launch[0])]
    with ProcessPoolExecutor(min(boxwise.get_num_threads(), 8)) as pool:
        for line in pool.map(_compile, launches, itertools.repeat("--sass" in flags)):
            print(line, flush=True)
    print(f"{len(launches)} kernels compile for sm_90")


if __name__ == "__main__":
    main(*sys.argv[1:])
