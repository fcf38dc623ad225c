"""Deformable attention, forward and with its backward."""

import functools

import torch

import boxwise
from benchmarks import mmcv_peers
from benchmarks.harness.rows import Row, Target, deferred, optional
from tests.deform.reference import with_grid_sample

SHAPES = [(100, 167), (50, 84), (25, 42), (13, 21)]
HEADS, CHANNELS, POINTS, LAYERS = 8, 32, 4, 6
MICROS = {"encoder": (280, 1500), "decoder": (100, 400)}


def workload(part, device, dtype=torch.float32):
    """Values, locations, weights and a gradient. The encoder has a query on each pixel, and the decoder 900 anywhere.

    With a half `dtype`, the types are those that autocast gives.
    """
    seeded = {"device": device, "generator": torch.Generator(device).manual_seed(0)}
    centres = [torch.cartesian_prod((torch.arange(h) + 0.5) / h, (torch.arange(w) + 0.5) / w) for h, w in SHAPES]
    pixels = torch.cat(centres).flip(1).to(device)
    references = pixels.expand(2, -1, -1) if part == "encoder" else torch.rand(8, 900, 2, **seeded)
    points = *references.shape[:2], HEADS, len(SHAPES), POINTS
    offsets = 2 * torch.randn(*points, 2, **seeded) / torch.tensor(SHAPES, device=device).flip(1)[:, None]
    weights = torch.randn(points, **seeded).flatten(3).softmax(3).view(points)
    values = torch.randn(len(references), len(pixels), HEADS, CHANNELS, **seeded)
    gradient = torch.randn(*points[:2], HEADS * CHANNELS, **seeded)
    return values.to(dtype), references[:, :, None, None, None] + offsets, weights, gradient.to(dtype)


def _grid_sample(values, shapes, locations, weights):
    return with_grid_sample(values.float(), shapes, locations, weights).to(values.dtype)


def _mmcv(device):
    """Its kernels are for CUDA, and only in builds that were compiled."""
    if device != "cuda" or not mmcv_peers.ops():
        return None
    function = optional("mmcv.ops.multi_scale_deform_attn").MultiScaleDeformableAttnFunction
    sides = torch.tensor(SHAPES, device=device)
    starts = sides.prod(1).cumsum(0) - sides.prod(1)
    return lambda values, _, locations, weights: function.apply(values, sides, starts, locations, weights, 64)


def _step(attend, values, locations, weights, gradient):
    """A call of `attend`, with its backward if there is a gradient."""
    if gradient is None:
        return lambda: (attend(values, SHAPES, locations, weights),)
    leaves = [each.detach().requires_grad_() for each in (values, locations, weights)]

    def run():
        result = attend(leaves[0], SHAPES, *leaves[1:])
        return result, *torch.autograd.grad(result, leaves, gradient)

    return run


def _on_one_thread(attend, *arrays):
    """Without the handover to autograd's thread and back, which a training step pays once for all its operators."""
    step = _step(attend, *arrays)

    def run():
        with torch.autograd.set_multithreading_enabled(False):
            return step()

    return run


def _layers(attend, values, locations, weights, gradient):
    """A decoder's layers and one backward. A training step, too, starts autograd and waits for the GPU only once."""
    layers = [[each.detach().requires_grad_() for each in (values, locations, weights)] for _ in range(LAYERS)]
    leaves, gradients = [leaf for layer in layers for leaf in layer], [gradient] * LAYERS

    def run():
        results = [attend(layer[0], SHAPES, *layer[1:]) for layer in layers]
        return results[0], *torch.autograd.grad(results, leaves, gradients)[:3]

    return run


def _check(peer, locations, found):
    """The gradient of a location jumps at the centre of a pixel, and rounding decides on which side a point lies."""
    at = locations * torch.tensor(SHAPES, device=locations.device).flip(1)[:, None] - 0.5
    smooth = (at - at.round()).abs() > 1e-4
    for part, wanted in zip(found, peer(), strict=True):
        if part.shape == locations.shape:
            part, wanted = part * smooth, wanted * smooth
        assert (part - wanted).abs().max() <= max(1e-4, torch.finfo(part.dtype).eps) * wanted.abs().max()


@deferred
def _attention(name, device, part, backward, target=None, dtype=torch.float32, deterministic=False, step=_step):
    *arrays, gradient = workload(part, device, dtype)
    ours = boxwise.deform_attention
    if deterministic:
        ours = functools.partial(ours, deterministic=True)
    ours, peer, mmcv = (
        attend and step(attend, *arrays, gradient if backward else None)
        for attend in (ours, _grid_sample, _mmcv(device))
    )
    return Row(
        name, ours, functools.partial(_check, peer, arrays[1]), {"grid_sample": peer, "mmcv": mmcv}, target=target
    )


def rows(device):
    for part, micros in MICROS.items():
        name, on_gpu = f"deformable attention, {part}", device == "cuda"
        targets = [Target(micros=each) for each in micros] if on_gpu else [None, Target(speedup=5)]
        yield _attention(name, device, part, False, targets[0])
        yield _attention(f"{name}, with backward", device, part, True, targets[1])
        if on_gpu:
            yield _attention(f"{name}, with backward, float16", device, part, True, dtype=torch.float16)
            yield _attention(f"{name}, with backward, deterministic", device, part, True, deterministic=True)
    if device == "cuda":
        name = "deformable attention, decoder, with backward on the calling thread"
        yield _attention(name, device, "decoder", True, step=_on_one_thread)
        name = f"deformable attention, {LAYERS} decoder layers, with backward"
        yield _attention(name, device, "decoder", True, step=_layers)
