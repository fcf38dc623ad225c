import pytest
import torch

from tests.backends import Backend


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    """Real devices, for stand-ins that have no kernel of their own for Triton's interpreter to test."""
    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    return Backend("torch" if request.param == "cpu" else "triton", request.param)
