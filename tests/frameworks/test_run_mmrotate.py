"""`boxwise run` on MMRotate's own training script."""

import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image

import boxwise
from tests.frameworks.mm_configs import shipped, small

SIDE, IMAGES, EPOCHS = 96, 4, 30
STEPS = IMAGES // 2  # of an epoch


def write_data_set(rng):
    """Red planes and green ships, where MMRotate's configs look for DOTA."""
    root = Path("data/split_ss_dota/trainval")
    for folder in "images", "annfiles":
        (root / folder).mkdir(parents=True)
    for name in range(IMAGES):
        boxes = np.array([[28, 28, 36, 20, 0], [68, 68, 36, 20, 0]]) + rng.uniform(-1, 1, (2, 5)) * [4, 4, 4, 3, 0.6]
        image = rng.integers(0, 60, (SIDE, SIDE, 3), np.uint8)
        image = boxwise.draw(image, boxes, colors=[[255, 0, 0], [0, 255, 0]], fill=1.0, fmt="obb")
        Image.fromarray(image).save(root / f"images/{name}.png")
        quads = zip(boxwise.convert(boxes, "obb", "quad").round(), ["plane", "ship"], strict=True)
        lines = [f"{' '.join(map(str, quad))} {label} 0\n" for quad, label in quads]
        (root / f"annfiles/{name}.txt").write_text("".join(lines))


def write_config(mmrotate):
    config = small(shipped(mmrotate) / "oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py")
    config.model.backbone.depth, config.model.neck.in_channels = 18, [16, 32, 64, 128]
    for loader in config.train_dataloader, config.val_dataloader:
        loader.num_workers = 1
        next(step for step in loader.dataset.pipeline if step.type == "mmdet.Resize").scale = SIDE, SIDE
    config.optim_wrapper.optimizer = {"type": "AdamW", "lr": 1e-3}
    config.param_scheduler, config.randomness = [], {"seed": 0}
    config.default_hooks.checkpoint.interval = config.train_cfg.val_interval = EPOCHS
    config.default_hooks.logger.interval, config.log_processor.window_size = 1, 1
    config.dump("config.py")


def scalars_of(run):
    return [json.loads(line) for line in (run / "vis_data/scalars.json").read_text().splitlines()]


def test_oriented_rcnn_trains_resumes_and_validates(mmrotate, start, rng):
    """Its mAP is computed in a spawned pool, which hangs unless the patch reaches it."""
    write_data_set(rng)
    write_config(mmrotate)
    script = shipped(mmrotate, "tools") / "train.py"
    train = "-m", "boxwise", "run", sys.executable, script, "config.py", "--work-dir", "runs"
    unvalidated = "val_cfg=None", "val_dataloader=None", "val_evaluator=None"
    logged = start(*train, "--cfg-options", f"train_cfg.max_epochs={EPOCHS // 2}", *unvalidated)
    assert [name for name in ("MaxIoUAssigner.assign", "batched_nms") if f".{name}\n" not in logged] == []
    logged = start(*train, "--resume", "--cfg-options", f"train_cfg.max_epochs={EPOCHS}")
    assert logged.count("Boxwise supplies mmcv._ext") > 1

    first, (*second, validation) = (scalars_of(run) for run in sorted(Path("runs").iterdir()) if run.is_dir())
    assert [len(first), *(row["iter"] for row in second)] == list(range(STEPS * EPOCHS // 2, STEPS * EPOCHS + 1))
    assert second[0]["loss_cls"] < first[0]["loss_cls"] / 3  # the weights came back
    assert np.mean([row["loss"] for row in second]) < 0.75 * first[0]["loss"]  # more matches add to the boxes' part
    assert validation["dota/mAP"] > 0.5
