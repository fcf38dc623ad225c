"""Work on whole scenes and data sets."""

from boxwise.scenes.detection import detect
from boxwise.scenes.evaluate_labels import evaluate
from boxwise.scenes.evaluation import Evaluation
from boxwise.scenes.evaluator import Evaluator
from boxwise.scenes.merging import merge
from boxwise.scenes.tiling import Tiles, tile

__all__ = ["Evaluation", "Evaluator", "Tiles", "detect", "evaluate", "merge", "tile"]
