"""Make the manual's mosaic from the demo's generated scene: python docs/mosaic.py docs/mosaic.webp"""

import sys

import numpy as np
from PIL import Image

import boxwise
from boxwise.cli.demo.scene import generate_scene

pixels, quads, _ = generate_scene()
boxes = np.tile(boxwise.convert(np.float32(quads), "quad", "obb"), (4, 1, 1))
options = {"output_size": (360, 640), "degrees": (20, 20), "scale": (0.5, 0.5), "fill": 114, "fmt": "obb"}
images, boxes, _, visible, _ = boxwise.mosaic([pixels] * 4, boxes, **options)
picture = boxwise.draw(images[0], boxes[visible > 0.5], colors="#46ff8c", width=1, fmt="obb")
Image.fromarray(picture).save(sys.argv[1], quality=72, method=6)
