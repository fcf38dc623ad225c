"""Machine code for a level of the instruction set, which any host of that level runs, whatever its model.

Numba would use all that the host has. The code is still scheduled for the host that compiles it.
"""

import functools
from typing import Any

from numba.core.codegen import JITCPUCodegen
from numba.core.registry import cpu_target

# Each level adds to those before it.
_X86_LEVELS = {
    "x86-64": "64bit cmov cx8 fxsr mmx sse sse2",
    "x86-64-v2": "crc32 cx16 popcnt sahf sse3 sse4.1 sse4.2 ssse3",
    "x86-64-v3": "avx avx2 bmi bmi2 f16c fma lzcnt movbe xsave",
    "x86-64-v4": "avx512bw avx512cd avx512dq avx512f avx512vl",
}
_IMPLIED = {"evex512"}  # some versions of LLVM list this apart from avx512f


def host() -> tuple[str, str, str]:
    """The system, the model and the features for which Numba itself compiles."""
    return cpu_target.target_context.codegen().magic_tuple()


def level_of(features: str) -> tuple[str, str]:
    """Return the name of the highest level within LLVM's list of `features`, and that list cut down to the level."""
    listed = [feature[1:] for feature in features.split(",")]
    present = {feature[1:] for feature in features.split(",") if feature.startswith("+")}
    name, allowed = None, set(_IMPLIED)
    for level, additions in _X86_LEVELS.items():
        if not present.issuperset(additions.split()):
            break
        name, allowed = level, allowed.union(additions.split())
    if name is None:  # another architecture, where the features themselves are the level
        return features or host()[1], features
    return name, ",".join("-+"[feature in allowed & present] + feature for feature in listed)


@functools.cache
def level() -> str:
    """The level of this host."""
    return level_of(host()[2])[0]


class PortableCodegen(JITCPUCodegen):
    def _customize_tm_features(self) -> str:
        return level_of(host()[2])[1]


@functools.cache
def portable_codegen() -> Any:
    return PortableCodegen("boxwise")
