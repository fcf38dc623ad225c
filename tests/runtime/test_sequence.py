import pytest
import torch


def test_a_sequence_repeats_its_launches_directly_but_only_on_aligned_tensors(monkeypatch):
    sequence, calls = pytest.importorskip("boxwise.runtime.triton.sequence"), []
    monkeypatch.setattr(sequence, "device_and_stream", lambda: (lambda: -1, lambda device: "stream"))

    def launch(grid, *arguments, **constants):
        calls.append((grid, len(arguments), constants))
        return lambda *values: calls.append(values), ("middle",)

    launches, (a, b, c) = sequence.Sequence(), (torch.empty(8) for _ in range(3))
    launches.add(launch, 5, 2, "fixed", WIDTH=4)
    launches.add(launch, 6, 1, warps=8)
    for tensors in (a[1:], b), (a, b), (a, c[1:]), (c, a):
        launches.run(*tensors)
    assert calls == [
        *[(5, 3, {"WIDTH": 4}), (6, 1, {"warps": 8})] * 3,
        (5, 1, 1, "stream", "middle", c.data_ptr(), a.data_ptr(), "fixed", 4),
        (6, 1, 1, "stream", "middle", c.data_ptr()),
    ]
