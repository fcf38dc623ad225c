"""Make the README's picture from the demo's generated scene: python docs/picture.py docs/picture.webp"""

import sys

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import boxwise
from boxwise.cli.demo.scene import generate_scene

VIEW, CROP, GAP, TITLE = np.s_[110:470, 110:760], 87, 8, 44

pixels, quads, _ = generate_scene()
truths, rng = boxwise.convert(np.float32(quads), "quad", "obb"), np.random.default_rng(0)
anchors = truths.repeat(8, 0)
errors = rng.random((len(anchors), 1)) * rng.normal(0, (0.07, 0.1, 0.1, 0.1, 0.14), anchors.shape)
boxes = boxwise.decode(np.float32(errors), anchors, fmt="obb")
kept = boxes[boxwise.nms(boxes, boxwise.iou(boxes, anchors, paired=True, fmt="obb"), 0.2, fmt="obb")]

shown = kept[np.argsort(kept[:, 2])[np.linspace(len(kept) - 1, 0, 12).astype(int)]]
windows = np.float32([[x, y, 1.25 * w, 1.25 * w, angle + np.pi / 2] for x, y, w, _, angle in shown])
crops = boxwise.roi_sample(np.float32(pixels[None]), windows, None, CROP, fmt="obb").round().astype(np.uint8)
framed = np.pad(crops, [(0, 0), (0, 4), (0, 4), (0, 0)], constant_values=20).reshape(4, 3, CROP + 4, CROP + 4, 3)

panels = {
    "decode, draw": boxwise.draw(pixels, boxes, colors="#ffd23c", fmt="obb")[VIEW],
    "iou, nms": boxwise.draw(pixels, kept, colors="#46ff8c", width=2, fill=0.12, fmt="obb")[VIEW],
    "roi_sample": np.vstack([np.hstack(row) for row in framed])[:-4, :-4],
}
strips = []
for title, panel in panels.items():
    strip = Image.fromarray(np.pad(panel, [(TITLE, GAP), (GAP, GAP), (0, 0)], constant_values=20))
    ImageDraw.Draw(strip).text((GAP, GAP), title, "white", ImageFont.load_default(26))
    strips.append(strip)
Image.fromarray(np.hstack(strips)).save(sys.argv[1], quality=72, method=6)
