"""What holds for every function under PyTorch's tracers, modes and streams."""

import io
import math
import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch.utils._python_dispatch import TorchDispatchMode

import boxwise
import boxwise.nn
from tests.backends import Backend
from tests.calls import CALLS, DIFFERENTIABLE, NEVER_WAIT, assert_same, parts
from tests.records import Inputs, inputs

# Tracing never runs a kernel, so the interpreter would add nothing here.
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
put = Backend("torch", DEVICE).put
NO_MIN_SCORE = -math.inf if torch.__version__ < (2, 9) else None  # 2.8 cannot save the NaN that stands for None


@pytest.fixture(autouse=True)
def _results_of_varying_length():
    """Before 2.10, PyTorch must be told to trace them, even with `fullgraph`."""
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=torch.__version__ < (2, 10)):
        yield


def tracked(name, count=9):
    given = inputs(put, count)
    if name in DIFFERENTIABLE:
        getattr(given, DIFFERENTIABLE[name]).requires_grad_()
    return given


def with_gradient(name, function, given):
    """The parts of the result, and then the gradient if there is one."""
    results = parts(function(given))
    if name in DIFFERENTIABLE:
        results += torch.autograd.grad(results[0].square().sum(), getattr(given, DIFFERENTIABLE[name]))
    return results


def registered():
    return {name for name in torch._C._dispatch_get_all_op_names() if name.startswith("boxwise::")}


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def __torch_dispatch__(self, operator, types, args, kwargs=None):
        if operator.namespace == "boxwise":
            self.calls.setdefault(operator, args)
        return operator(*args, **kwargs or {})


def test_every_operator_passes_opcheck():
    with Recorder() as recorder:
        for name, function in CALLS.items():
            with_gradient(name, function, tracked(name))
        images = inputs(put).images
        boxwise.flip(images, out=(images, None))
    assert registered() - {operator.name() for operator in recorder.calls} <= {"boxwise::without_gradient"}
    for operator, args in recorder.calls.items():
        backward = operator.name().endswith(("gradient", "backward"))

        def fresh(tensor, backward=backward):
            return tensor.detach().requires_grad_(tensor.requires_grad and not backward)

        torch.library.opcheck(operator, torch.utils._pytree.tree_map_only(torch.Tensor, fresh, args))


@pytest.mark.parametrize("name", CALLS)
def test_compiles_whole_and_once_for_all_box_counts(name):
    torch.compiler.reset()
    counter = CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(CALLS[name], fullgraph=True, backend=counter)
    for count in (9, 11, 14):
        expected = with_gradient(name, CALLS[name], tracked(name, count))
        assert_same(with_gradient(name, compiled, tracked(name, count)), expected)
    assert counter.frame_count <= 2  # PyTorch first compiles for the very sizes that it sees


def test_functions_do_not_share_a_limit_on_compilations():
    torch.compiler.reset()
    boxes = inputs(put).anchors
    with torch._dynamo.config.patch(recompile_limit=1):
        for function, args in (boxwise.area, [boxes]), (boxwise.iou, [boxes, boxes]):
            assert_same(torch.compile(function, fullgraph=True, backend="eager")(*args), function(*args))


class SecondStage(torch.nn.Module):
    """After NMS, the number of boxes depends on their values."""

    def forward(self, images, anchors, deltas, scores):
        boxes = boxwise.decode(deltas, anchors, coder="midpoint", fmt="obb")
        boxes = boxes[boxwise.nms(boxes, scores, 0.1, min_score=NO_MIN_SCORE, fmt="obb")]
        images, boxes = boxwise.flip(images[:1], boxes, fmt="obb")
        crops = boxwise.roi_align(images, boxes, None, 2, fmt="obb")
        return crops, boxwise.iou(boxes, boxes, fmt="obb"), boxwise.draw(images, boxes, colors="#abc", fmt="obb")


def second_stage_inputs(count):
    given = inputs(put, count)
    return given.images, given.anchors, given.deltas, given.scores


def test_inductor():
    torch.compiler.reset()
    compiled = torch.compile(SecondStage(), fullgraph=True, dynamic=True)
    for count in (9, 14):
        assert_same(compiled(*second_stage_inputs(count)), SecondStage()(*second_stage_inputs(count)))


def test_a_graph_may_break_at_a_result_of_varying_length():
    torch.compiler.reset()
    with torch._dynamo.config.patch(capture_dynamic_output_shape_ops=False):
        compiled = torch.compile(SecondStage(), backend="eager")
        assert_same(compiled(*second_stage_inputs(9)), SecondStage()(*second_stage_inputs(9)))


class Everything(torch.nn.Module):
    def forward(self, *given):
        return [part for function in CALLS.values() for part in parts(function(Inputs(*given)))]


def test_export():
    program = torch.export.export(Everything(), tuple(inputs(put)))
    assert_same(program.module()(*inputs(put, seed=1)), Everything()(*inputs(put, seed=1)))


def test_a_program_that_returns_a_named_tuple_can_be_saved():
    images, file = inputs(put).images, io.BytesIO()
    torch.export.save(torch.export.export(boxwise.nn.RandomFlip(1.0), (images,)), file)
    file.seek(0)
    assert_same(torch.export.load(file).module()(images).images, images.flip(3))


def test_importing_nn_lets_a_new_process_run_an_exported_program_on_any_box_count(tmp_path):
    count = {0: torch.export.Dim("count")}
    program = torch.export.export(SecondStage(), second_stage_inputs(9), dynamic_shapes=(None, count, count, count))
    torch.export.save(program, tmp_path / "stage.pt2")
    torch.save(second_stage_inputs(14), tmp_path / "inputs.pt")
    script = (
        "import sys, torch, boxwise.nn\n"
        f"assert {registered()} <= set(torch._C._dispatch_get_all_op_names())\n"
        "torch.save(torch.export.load('stage.pt2').module()(*torch.load('inputs.pt')), sys.stdout.buffer)"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path)
    assert_same(torch.load(io.BytesIO(output)), SecondStage()(*second_stage_inputs(14)))


@pytest.mark.parametrize("name", CALLS)
def test_autocast_and_inference_mode_change_nothing(name):
    expected = with_gradient(name, CALLS[name], tracked(name))
    with torch.autocast(DEVICE, torch.bfloat16):
        assert_same(with_gradient(name, CALLS[name], tracked(name)), expected)
    with torch.inference_mode():
        results = parts(CALLS[name](inputs(put)))
    assert_same(results, expected[: len(results)])


def test_backward_runs_under_hooks_on_saved_tensors():
    given = tracked("decode")
    expected = torch.autograd.grad(CALLS["decode"](given).square().sum(), given.deltas, create_graph=True)
    with torch.autograd.graph.save_on_cpu():
        assert_same(torch.autograd.grad(CALLS["decode"](given).square().sum(), given.deltas), expected)


@pytest.mark.filterwarnings("ignore:.*torch.jit.script")
def test_jvp_raises_rather_than_giving_zeros():
    given = inputs(put)
    with pytest.raises(RuntimeError, match="no forward-mode gradients"):
        torch.func.jvp(boxwise.area, (given.anchors,), (torch.ones_like(given.anchors),))
    ones = torch.ones_like(given.scores)
    _, tangent = torch.func.jvp(lambda x: x * boxwise.area(given.anchors), (given.scores,), (ones,))
    assert torch.equal(tangent, boxwise.area(given.anchors))


def test_eager_calls_stay_out_of_the_dispatcher():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for function in CALLS.values():
            function(inputs(put))
    assert not [event.name for event in profile.events() if event.name.startswith("boxwise::")]


@pytest.mark.parametrize("name", CALLS)
def test_side_streams(cuda, name):
    given, fresh = inputs(cuda.put), inputs(cuda.put, seed=1)
    expected = CALLS[name](fresh)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(20_000_000)  # a kernel on any other stream would see the old values
        torch._foreach_copy_(given, fresh)
        assert_same(CALLS[name](given), expected)


@pytest.mark.parametrize("name", NEVER_WAIT)
def test_no_wait_and_cuda_graphs(cuda, name):
    given, fresh = inputs(cuda.put), inputs(cuda.put, seed=1)
    expected, training = CALLS[name](fresh), tracked(name)
    torch.cuda.set_sync_debug_mode("error")
    try:
        with_gradient(name, CALLS[name], training)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = CALLS[name](given)
    torch._foreach_copy_(given, fresh)
    graph.replay()
    assert_same(result, expected)


@pytest.mark.parametrize("name", ["iou", "nms", "roi_align"])
def test_a_small_call_is_one_launch(cuda, name):
    x = inputs(cuda.put)
    call = {
        "iou": lambda: boxwise.iou(x.boxes, x.boxes, fmt="obb"),
        "nms": lambda: boxwise.nms(x.boxes, x.scores, 0.5, fmt="obb"),
        "roi_align": lambda: boxwise.roi_align(x.images, x.boxes, x.index, 2, fmt="obb"),
    }[name]
    call()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    assert sum(event.device_type == torch.autograd.DeviceType.CUDA for event in profile.events()) == 1
