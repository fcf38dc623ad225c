"""The configs that MMRotate and MMDetection ship, made small."""

from pathlib import Path

WIDTHS = (
    "in_channels", "out_channels", "feat_channels", "point_feat_channels", "conv_out_channels", "fc_out_channels",
)  # fmt: skip
COUNTS = {"nms_pre": 200, "max_per_img": 50, "num": 64, "num_queries": 60, "num_layers": 2, "stacked_convs": 1}
NARROWER = 4


def shipped(package, folder="configs"):
    return Path(package.__file__).parent / ".mim" / folder


def _shrink(value, narrower):
    if isinstance(value, dict):
        for key, part in value.items():
            if key in WIDTHS:
                value[key] = part // narrower if isinstance(part, int) else [each // narrower for each in part]
            elif key in COUNTS:
                value[key] = min(part, COUNTS[key])
            elif key == "score_thr":
                value[key] = 0.0  # an untrained model is sure of nothing
        value = list(value.values())
    for part in value if isinstance(value, (list, tuple)) else ():
        _shrink(part, narrower)


def small(path):
    """The config with a narrow model that needs no weights. Its heads, losses and assigners stay what they are."""
    from mmengine.config import Config

    config = Config.fromfile(path, import_custom_modules=False)
    model = config.model
    if "ConvNeXt" in model.backbone.type:  # which is another package's
        model.backbone, model.neck.in_channels = {"type": "mmdet.ResNet", "depth": 50}, [256, 512, 1024, 2048]
    resnet = "ResNet" in model.backbone.type  # the others come in a small size
    if resnet:
        model.backbone.update(base_channels=64 // NARROWER, stem_channels=64 // NARROWER, frozen_stages=-1)
    model.backbone.init_cfg = None
    if model.type == "DINO":  # whose layers have widths of their own
        model.neck.in_channels = [width // NARROWER for width in model.neck.in_channels]
    _shrink(model, NARROWER if resnet and model.type != "DINO" else 1)
    return config
