import pytest
import torch

from tests.backends import Backend


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Real devices, for stand-ins that have no kernel of their own for Triton's interpreter to test."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return Backend("torch" if request.param == "cpu" else "triton", request.param)


@pytest.fixture(autouse=True)
def _only_on_a_real_gpu(request):
    if any(
        name in request.fixturenames and request.getfixturevalue(name).interpreted for name in ("backend", "tensors")
    ):
        pytest.skip("a stand-in has no kernel of its own, and the interpreter is slow")
