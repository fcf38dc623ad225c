"""Modules for `torch.nn` models. Importing this registers every operator, as `torch.export.load` needs."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from boxwise import iou_loss, letterbox, mosaic, random_affine, random_flip, roi_align, roi_sample
from boxwise.core.checks import real
from boxwise.core.draws import NoDraw
from boxwise.core.formats import Formats
from boxwise.core.images import image_of_each
from boxwise.core.loading import load
from boxwise.core.results import Crops, Letterboxed, Mosaics, RandomlyFlipped, RandomlyWarped
from boxwise.ops import families
from boxwise.ops.warp.api import Numbers

__all__ = ["IoULoss", "Letterbox", "Mosaic", "RandomAffine", "RandomFlip", "RoIAlign", "RoISample"]

for _family in families():
    load(f"{_family}.torch_ops")


class OptionsModule(torch.nn.Module):
    """A module with no weights, which keeps the options of a function as attributes."""

    def __init__(self, **options: Any) -> None:
        super().__init__()
        self._option_names = tuple(options)
        for name, value in options.items():
            setattr(self, name, value)

    def _options(self) -> dict[str, Any]:
        """Return the options as they now stand, by name."""
        return {name: getattr(self, name) for name in self._option_names}

    def extra_repr(self) -> str:
        return ", ".join(f"{name}={value!r}" for name, value in self._options().items())


class RoIAlign(OptionsModule):
    """`boxwise.roi_align` as a module, on one map or on a pyramid with a list of scales.

    It is built with that function's options, and called with its `features`, `boxes`, `index` and `levels`.

    Example:
        >>> from boxwise.nn import RoIAlign
        >>> pool = RoIAlign(7, scale=[1 / 8, 1 / 16])
        >>> pool([torch.ones(1, 3, 32, 32), torch.ones(1, 3, 16, 16)], torch.tensor([[8.0, 8, 40, 40]])).shape
        torch.Size([1, 3, 7, 7])
    """

    def __init__(
        self, output_size: int | Sequence[int], *, scale: float | Sequence[float] = 1.0, sampling_ratio: int = 0,
        aligned: bool = True, canonical_size: float = 224, canonical_scale: float = 1 / 16,
        layout: str | None = None, deterministic: bool | None = None, fmt: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            output_size=output_size, scale=scale, sampling_ratio=sampling_ratio, aligned=aligned,
            canonical_size=canonical_size, canonical_scale=canonical_scale, layout=layout, deterministic=deterministic,
            fmt=fmt,
        )  # fmt: skip

    def forward(
        self, features: Tensor | Sequence[Tensor], boxes: Tensor, index: Tensor | None = None,
        levels: Tensor | None = None,
    ) -> Tensor:  # fmt: skip
        return roi_align(features, boxes, index, levels=levels, **self._options())


class RoISample(OptionsModule):
    """`boxwise.roi_sample` as a module.

    It is built with that function's options, and called with its `images`, `boxes` and `index`.

    Example:
        >>> from boxwise.nn import RoISample
        >>> RoISample(2)(torch.arange(16.0).reshape(1, 1, 4, 4), torch.tensor([[1.0, 1, 3, 3]])).tolist()
        [[[[5.0, 6.0], [9.0, 10.0]]]]
    """

    def __init__(
        self, output_size: int | Sequence[int], *, interpolation: str = "bilinear", padding: str = "border",
        return_mask: bool = False, layout: str | None = None, deterministic: bool | None = None, fmt: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            output_size=output_size, interpolation=interpolation, padding=padding, return_mask=return_mask,
            layout=layout, deterministic=deterministic, fmt=fmt,
        )  # fmt: skip

    def forward(self, images: Tensor, boxes: Tensor, index: Tensor | None = None) -> Tensor | Crops:
        return roi_sample(images, boxes, index, **self._options())


class IoULoss(OptionsModule):
    """`boxwise.iou_loss` as a module.

    It is built with that function's options, and called with its `pred`, `target` and `weight`.

    Example:
        >>> from boxwise.nn import IoULoss
        >>> IoULoss(mode="giou")(torch.tensor([[0.0, 0, 10, 10]]), torch.tensor([[0.0, 0, 10, 7.5]]))
        tensor(0.2500)
    """

    def __init__(
        self, *, mode: str = "iou", form: str = "linear", eps: float = 1e-6, reduction: str = "mean",
        fmt: Formats = None,
    ) -> None:  # fmt: skip
        super().__init__(mode=mode, form=form, eps=eps, reduction=reduction, fmt=fmt)

    def forward(self, pred: Tensor, target: Tensor, weight: Tensor | None = None) -> Tensor:
        return iou_loss(pred, target, weight=weight, **self._options())


class RandomFlip(OptionsModule):
    """`boxwise.random_flip` as a module. Like dropout, it acts only in training: after `eval()` it flips nothing.

    It is built with that function's options, and called with its `images`, `boxes`, `index`, `sizes` and `generator`.

    Example:
        >>> from boxwise.nn import RandomFlip
        >>> flip, images = RandomFlip(p=1.0), torch.tensor([[[[1, 2, 3]]]])
        >>> flip(images).images, flip.eval()(images).images
        (tensor([[[[3, 2, 1]]]]), tensor([[[[1, 2, 3]]]]))
    """

    def __init__(
        self, p: float = 0.5, *, direction: str = "horizontal", layout: str | None = None, normalized: bool = False,
        fmt: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(p=real("p", p, 0, 1), direction=direction, layout=layout, normalized=normalized, fmt=fmt)

    def forward(
        self, images: Tensor | None, boxes: Tensor | None = None, index: Tensor | None = None, *,
        sizes: Any = None, generator: torch.Generator | None = None,
    ) -> RandomlyFlipped:  # fmt: skip
        source = generator if self.training else NoDraw()
        return random_flip(images, boxes, index, sizes=sizes, generator=source, **self._options())


class Letterbox(OptionsModule):
    """`boxwise.letterbox` as a module.

    It is built with that function's options, and called with its `images`, `boxes`, `index` and `sizes`.

    Example:
        >>> from boxwise.nn import Letterbox
        >>> Letterbox(64)([torch.ones(3, 20, 40), torch.ones(3, 90, 70)]).images.shape
        torch.Size([2, 3, 64, 64])
    """

    def __init__(
        self, output_size: int | Sequence[int], *,
        interpolation: str = "bilinear", antialias: bool = True, fill: Numbers = 0, mean: Numbers | None = None,
        std: Numbers | None = None, dtype: Any = None, layout: str | None = None, fmt: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            output_size=output_size,
            interpolation=interpolation, antialias=antialias, fill=fill, mean=mean, std=std, dtype=dtype, layout=layout,
            fmt=fmt,
        )  # fmt: skip

    def forward(
        self, images: Tensor | Sequence[Tensor], boxes: Tensor | None = None, index: Tensor | None = None, *,
        sizes: Any = None,
    ) -> Letterboxed:  # fmt: skip
        return letterbox(images, boxes=boxes, index=index, sizes=sizes, **self._options())


class _RandomWarp(OptionsModule):
    def __init__(
        self, output_size: int | Sequence[int] | None = None, *, degrees: Numbers = 0, scale: Sequence[float] = (1, 1),
        translate: Numbers = 0, shear: Numbers = 0, flip: float = 0,
        interpolation: str = "bilinear", antialias: bool = True, fill: Numbers = 0, mean: Numbers | None = None,
        std: Numbers | None = None, dtype: Any = None, layout: str | None = None, fmt: str | None = None,
    ) -> None:  # fmt: skip
        super().__init__(
            output_size=output_size, degrees=degrees, scale=scale, translate=translate, shear=shear, flip=flip,
            interpolation=interpolation, antialias=antialias, fill=fill, mean=mean, std=std, dtype=dtype, layout=layout,
            fmt=fmt,
        )  # fmt: skip


class RandomAffine(_RandomWarp):
    """`boxwise.random_affine` as a module. After `eval()` it draws nothing, and only centres and normalises.

    It is built with that function's options, and called with its `images`, `boxes`, `index`, `sizes` and `generator`.

    Example:
        >>> from boxwise.nn import RandomAffine
        >>> turn, image = RandomAffine(degrees=(180, 180)), torch.tensor([[1, 2, 3]])
        >>> turn(image).images, turn.eval()(image).images
        (tensor([[3, 2, 1]]), tensor([[1, 2, 3]]))
    """

    def forward(
        self, images: Tensor | Sequence[Tensor], boxes: Tensor | None = None, index: Tensor | None = None, *,
        sizes: Any = None, generator: torch.Generator | None = None,
    ) -> RandomlyWarped:  # fmt: skip
        source = generator if self.training else NoDraw()
        return random_affine(images, boxes, index, sizes=sizes, generator=source, **self._options())


class Mosaic(_RandomWarp):
    """`boxwise.mosaic` as a module. After `eval()` it joins nothing: each image comes out as from `RandomAffine`.

    It is built with that function's options, and called with its `images`, `boxes`, `index`, `sizes` and `generator`.

    Example:
        >>> from boxwise.nn import Mosaic
        >>> Mosaic(64, translate=0.25)(torch.ones(8, 3, 48, 48)).images.shape
        torch.Size([2, 3, 64, 64])
    """

    def forward(
        self, images: Tensor | Sequence[Tensor], boxes: Tensor | None = None, index: Tensor | None = None, *,
        sizes: Any = None, generator: torch.Generator | None = None,
    ) -> Mosaics:  # fmt: skip
        if self.training:
            return mosaic(images, boxes, index, sizes=sizes, generator=generator, **self._options())
        apart = random_affine(images, boxes, index, sizes=sizes, generator=NoDraw(), **self._options())
        owners = None if boxes is None else image_of_each(apart.visible[..., None], index)
        return Mosaics(apart.images, apart.boxes, owners, apart.visible, apart.matrices)
