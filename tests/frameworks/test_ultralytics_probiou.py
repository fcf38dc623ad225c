"""ProbIoU and its gradient are Ultralytics', up to the epsilons there."""

import numpy as np
import torch

import boxwise
from benchmarks.inputs import clusters


def test_the_matrix(ultralytics):
    from ultralytics.utils.metrics import batch_probiou

    boxes = np.float64(clusters(200, 300)[0])
    ours, theirs = boxwise.iou(boxes, boxes, mode="probiou", fmt="obb"), batch_probiou(boxes, boxes).numpy()
    np.testing.assert_allclose(theirs.diagonal(), 0.9995, atol=1e-4)
    np.fill_diagonal(theirs, 1)
    np.testing.assert_allclose(ours, theirs, atol=1e-5)


def test_the_loss_and_its_gradient(ultralytics):
    from ultralytics.utils.metrics import probiou

    boxes = torch.from_numpy(clusters(200, 300)[0]).double()
    pred, target = boxes[1:].clone().requires_grad_(), boxes[:-1]
    ours = boxwise.iou_loss(pred, target, mode="probiou", reduction="none", fmt="obb")
    theirs = 1 - probiou(pred, target)[:, 0]
    torch.testing.assert_close(ours, theirs, atol=1e-5, rtol=0)
    torch.testing.assert_close(
        *(torch.autograd.grad(loss.sum(), pred) for loss in (ours, theirs)), atol=1e-6, rtol=1e-3
    )
