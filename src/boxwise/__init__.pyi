"""The public names. Each is imported from here at its first use."""

# ruff: noqa: I001
from .core.threads import get_num_threads as get_num_threads, set_num_threads as set_num_threads
from .integrations.api import patch as patch
from .ops.assign.api import assign as assign
from .ops.boxes.api import area as area, clip as clip, convert as convert, normalize_angle as normalize_angle
from .ops.boxes.api_coding import decode as decode, encode as encode
from .ops.deform.api import deform_attention as deform_attention
from .ops.draw.api import draw as draw
from .ops.dynamic_assign.api import assign_simota as assign_simota, assign_task_aligned as assign_task_aligned
from .ops.flip.api import flip as flip, random_flip as random_flip
from .ops.iou.api import iou as iou, iou3d as iou3d, iou_loss as iou_loss
from .ops.matching.api import assign_hungarian as assign_hungarian, linear_assignment as linear_assignment
from .ops.multiclass.api import multiclass_nms as multiclass_nms
from .ops.nms.api import nms as nms, nms_padded as nms_padded, soft_nms as soft_nms
from .ops.pairs.api import overlapping_pairs as overlapping_pairs
from .ops.points.api import locate_points as locate_points, min_area_box as min_area_box
from .ops.points.api import points_in_boxes as points_in_boxes
from .ops.proposals.api import propose as propose
from .ops.roi.api import roi_align as roi_align, roi_sample as roi_sample
from .ops.warp.api import letterbox as letterbox, mosaic as mosaic, random_affine as random_affine
from .ops.warp.api import transform as transform, warp as warp

__version__: str
