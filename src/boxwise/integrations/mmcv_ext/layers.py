"""Losses, attention and convolutions. The tensors `columns` and `ones` are scratch that is not needed here."""

import functools

from torch import Tensor

from boxwise.compat import mmcv
from boxwise.compat.mmcv._focal_loss import focal_grads, focal_losses
from boxwise.integrations.filling import add_grads, add_linear_grad, fill


def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    fill(output, focal_losses(input, target, weight if weight.numel() else None, gamma, alpha))


def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    fill(grad_input, focal_grads(input, target, weight if weight.numel() else None, gamma, alpha))


def ms_deform_attn_forward(
    value: Tensor, value_spatial_shapes: Tensor, value_level_start_index: Tensor,
    sampling_locations: Tensor, attention_weights: Tensor, im2col_step: int,
) -> Tensor:  # fmt: skip
    levels = value_spatial_shapes, value_level_start_index
    return mmcv.ms_deform_attn(value, *levels, sampling_locations, attention_weights).detach()


def ms_deform_attn_backward(
    value: Tensor, value_spatial_shapes: Tensor, value_level_start_index: Tensor,
    sampling_locations: Tensor, attention_weights: Tensor, grad_output: Tensor,
    grad_value: Tensor, grad_sampling_loc: Tensor, grad_attn_weight: Tensor, im2col_step: int,
) -> None:  # fmt: skip
    def attend(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        return mmcv.ms_deform_attn(value, value_spatial_shapes, value_level_start_index, locations, weights)

    grads = grad_value, grad_sampling_loc, grad_attn_weight
    add_grads(grads, attend, (value, sampling_locations, attention_weights), grad_output)


def active_rotated_filter_forward(input: Tensor, indices: Tensor, output: Tensor) -> None:
    fill(output, mmcv.active_rotated_filter(input, indices))


def active_rotated_filter_backward(grad_out: Tensor, indices: Tensor, grad_in: Tensor) -> None:
    add_linear_grad(grad_in.zero_(), lambda filters: mmcv.active_rotated_filter(filters, indices), grad_out)


def deform_conv_forward(
    input: Tensor, weight: Tensor, offset: Tensor, output: Tensor, columns: Tensor, ones: Tensor,
    kW: int, kH: int, dW: int, dH: int, padW: int, padH: int, dilationW: int, dilationH: int,
    group: int, deformable_group: int, im2col_step: int,
) -> None:  # fmt: skip
    options = (dH, dW), (padH, padW), (dilationH, dilationW), group, deformable_group
    fill(output, mmcv.deform_conv2d(input, offset, weight, *options))


def deform_conv_backward_input(
    input: Tensor, offset: Tensor, gradOutput: Tensor, gradInput: Tensor, gradOffset: Tensor,
    weight: Tensor, columns: Tensor,
    kW: int, kH: int, dW: int, dH: int, padW: int, padH: int, dilationW: int, dilationH: int,
    group: int, deformable_group: int, im2col_step: int,
) -> None:  # fmt: skip
    rest = weight.detach(), (dH, dW), (padH, padW), (dilationH, dilationW), group, deformable_group
    grads = gradInput, gradOffset
    add_grads(grads, lambda maps, moves: mmcv.deform_conv2d(maps, moves, *rest), (input, offset), gradOutput)


def deform_conv_backward_parameters(
    input: Tensor, offset: Tensor, gradOutput: Tensor, gradWeight: Tensor, columns: Tensor, ones: Tensor,
    kW: int, kH: int, dW: int, dH: int, padW: int, padH: int, dilationW: int, dilationH: int,
    group: int, deformable_group: int, scale: float, im2col_step: int,
) -> None:  # fmt: skip
    convolve = functools.partial(mmcv.deform_conv2d, input.detach(), offset.detach())
    options = (dH, dW), (padH, padW), (dilationH, dilationW), group, deformable_group
    add_linear_grad(gradWeight, lambda weight: convolve(weight, *options), gradOutput * scale)


def modulated_deform_conv_forward(
    input: Tensor, weight: Tensor, bias: Tensor, ones: Tensor, offset: Tensor, mask: Tensor,
    output: Tensor, columns: Tensor,
    kernel_h: int, kernel_w: int, stride_h: int, stride_w: int, pad_h: int, pad_w: int,
    dilation_h: int, dilation_w: int, group: int, deformable_group: int, with_bias: bool,
) -> None:  # fmt: skip
    options = (stride_h, stride_w), (pad_h, pad_w), (dilation_h, dilation_w), group, deformable_group
    fill(output, mmcv.modulated_deform_conv2d(input, offset, mask, weight, bias if with_bias else None, *options))


def modulated_deform_conv_backward(
    input: Tensor, weight: Tensor, bias: Tensor, ones: Tensor, offset: Tensor, mask: Tensor, columns: Tensor,
    grad_input: Tensor, grad_weight: Tensor, grad_bias: Tensor, grad_offset: Tensor, grad_mask: Tensor,
    grad_output: Tensor,
    kernel_h: int, kernel_w: int, stride_h: int, stride_w: int, pad_h: int, pad_w: int,
    dilation_h: int, dilation_w: int, group: int, deformable_group: int, with_bias: bool,
) -> None:  # fmt: skip
    convolve = functools.partial(
        mmcv.modulated_deform_conv2d, stride=(stride_h, stride_w), padding=(pad_h, pad_w),
        dilation=(dilation_h, dilation_w), groups=group, deform_groups=deformable_group,
    )  # fmt: skip
    add_grads((grad_input, grad_offset, grad_mask, grad_weight), convolve, (input, offset, mask, weight), grad_output)
    if with_bias:
        grad_bias.add_(grad_output.sum((0, 2, 3)))
