"""The records of all families, for the tests and benchmarks that hold for every public function."""

import importlib

from boxwise.ops import families

RECORDS = {
    record.name: record
    for family in families()
    for record in importlib.import_module(f"tests.{family.rpartition('.')[2]}.records").RECORDS
}
CALLS = {name: record.thorough for name, record in RECORDS.items()}
NEVER_WAIT = [name for name, record in RECORDS.items() if not record.waits]
DIFFERENTIABLE = {name: record.gradient for name, record in RECORDS.items() if record.gradient}


def parts(result):
    return list(result) if isinstance(result, (tuple, list)) else [result]


def assert_same(result, expected):
    import torch  # the benchmarks time first calls without it

    for part, wanted in zip(parts(result), parts(expected), strict=True):
        torch.testing.assert_close(torch.as_tensor(part), torch.as_tensor(wanted), check_device=False)
