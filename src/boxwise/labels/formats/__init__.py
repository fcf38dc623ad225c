"""The table of formats. Each has a file here that recognises it, reads it and perhaps writes it."""

from functools import partial

from boxwise.labels.formats import (
    coco,
    coco_results,
    cvat,
    dota,
    dota_results,
    geojson,
    icdar,
    labelme,
    score_first,
    voc,
    yolo,
    yolo_angle,
    yolo_obb,
    yolo_pose,
    yolo_seg,
    yolo_track,
)
from boxwise.labels.formats.coco_shapes import DETECTRON2, RADIANS
from boxwise.labels.formats.format import Format, Holds

_NAMED = Holds.ROTATION | Holds.NAMES | Holds.DIFFICULTY
_COCO = Holds.ROTATION | Holds.UNUSED_CLASSES | Holds.IDS

# fmt: off
TABLE = {
    "dota": Format("text", dota.FORM, dota.fits, dota.read, dota.write, _NAMED, results="dota-results"),
    "dota-results": Format(
        "text", dota_results.FORM, dota_results.fits, dota_results.read, dota_results.write,
        Holds.ROTATION | Holds.NAMES | Holds.UNUSED_CLASSES, "class",
    ),
    "yolo": Format(
        "text", yolo.FORM, yolo.fits, yolo.read, yolo.write, Holds.UNUSED_CLASSES, for_trainers=True, protocol="coco"
    ),
    "yolo-obb": Format(
        "text", yolo_obb.FORM, yolo_obb.fits, yolo_obb.read, yolo_obb.write, Holds.ROTATION | Holds.UNUSED_CLASSES,
        for_trainers=True,
    ),
    "coco": Format(
        "json", "COCO annotations", coco.fits, coco.read, coco.write, _COCO | Holds.CROWDS | Holds.SIZES, "set",
        results="coco-results", for_trainers=True, protocol="coco",
    ),
    "coco-results": Format("json", "COCO results", coco_results.fits, coco.read, coco_results.write, _COCO, "set"),
    "voc": Format("xml", "Pascal VOC", voc.fits, voc.read, voc.write, _NAMED | Holds.SIZES),
    "geojson": Format(
        "json", "longitude and latitude", geojson.fits, geojson.read, geojson.write, _NAMED | Holds.UNUSED_CLASSES,
        "scenes",
    ),
    "cvat": Format("xml", "CVAT's XML", cvat.fits, cvat.read, None, _NAMED, "set"),
    "labelme": Format("json", "LabelMe or X-AnyLabeling", labelme.fits, labelme.read, None, _NAMED),
    "icdar": Format("text", icdar.FORM, icdar.fits, icdar.read, None, _NAMED),
    "yolo-seg": Format("text", yolo_seg.FORM, yolo_seg.fits, yolo_seg.read, protocol="coco"),
    "yolo-pose": Format("text", yolo_pose.FORM, yolo_pose.fits, yolo_pose.read, protocol="coco"),
    "yolo-track": Format(
        "text", "the last column is a track id", yolo_track.fits, yolo_track.read, must_be_named=True, protocol="coco"
    ),
    **{
        f"yolo-{unit}": Format(
            "text", f"the sixth column is an angle, clockwise in {unit}", partial(yolo_angle.fits, unit=unit),
            partial(yolo_angle.read, unit=unit), must_be_named=True,
        )
        for unit in ("degrees", "radians")
    },
    "yolo-obb-pixels": Format(
        "text", "YOLO-OBB in pixels, with the class first", yolo_obb.fits_pixels, yolo_obb.read_pixels,
        must_be_named=True,
    ),
    **{
        name: Format(
            "text", form, partial(score_first.fits, format=name), partial(score_first.read, format=name),
            must_be_named=True, protocol="coco",
        )
        for name, form in score_first.FORMS.items()
    },
    "detectron2": Format("json", "COCO, with degrees", None, partial(coco.read, angles=DETECTRON2), file_holds="set"),
    "coco-radians": Format("json", "COCO, with radians", None, partial(coco.read, angles=RADIANS), file_holds="set"),
    "geojson-pixels": Format(
        "json", "GeoJSON in pixels", None, partial(geojson.read, in_pixels=True), None, _NAMED, "scenes"
    ),
}
# fmt: on

FORMATS = tuple(TABLE)
WRITABLE = tuple(name for name, format in TABLE.items() if format.write)


def counts_classes(format: str | None) -> bool:
    """Tell whether a class's number is its position in the table's list. So it is in one that a user made."""
    return format not in TABLE or Holds.NAMES not in TABLE[format].holds


def is_yolo(format: str | None) -> bool:
    """Tell whether a format is YOLO's or one like it: text with a class's number, which a list beside it names."""
    return format in TABLE and TABLE[format].syntax == "text" and counts_classes(format)
