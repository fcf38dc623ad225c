"""`tile`: cut a folder of scenes and their labels into tiles."""

import concurrent.futures
import contextlib
import dataclasses
import itertools
from collections.abc import Generator, Iterable, Sequence
from concurrent.futures import Executor
from pathlib import Path
from typing import NamedTuple

import numpy as np

from boxwise.labels.arguments import PathLike, Progress, as_path, check_progress
from boxwise.labels.files import FileError
from boxwise.labels.numbering import classes_like, joined, only_classes
from boxwise.labels.output import check_folder, one_result, write_new
from boxwise.labels.rasters import open_raster
from boxwise.labels.reading import ClassNames
from boxwise.labels.spelling import as_file_word, respell
from boxwise.labels.table import CUT, Labels, rows_by
from boxwise.labels.wording import counted
from boxwise.labels.writing import file_texts, prepare
from boxwise.scenes.cutting import cut_objects
from boxwise.scenes.pairing import fitted, pair
from boxwise.scenes.patches import Patch, lay_scene
from boxwise.scenes.pixels import Pixels, is_ordinary, pixel_notes
from boxwise.scenes.tile_options import TileOptions, check_executor
from boxwise.scenes.tile_set import DATA_YAML, TileSet


class Tiles(NamedTuple):
    """What `tile` returns.

    Example:
        >>> from PIL import Image
        >>> from boxwise import scenes
        >>> Image.new("RGB", (100, 60)).save("a.png")
        >>> scenes.tile("a.png", None, "set", size=64, overlap=8)
        Tiles(labels=<Labels: 0 objects, 2 images, 0 classes>, notes=[])
    """

    labels: Labels
    """What was written: the tiles as images, with their objects."""
    notes: list[str]
    """A sentence for each kind of input that is in no tile, or was changed."""


class _Scene(NamedTuple):
    pixels: Pixels
    patches: list[Patch]
    objects: Labels
    """Those of its tiles, with the tiles as images."""
    unseen: int
    """How many objects lie in no tile."""
    only_cut: int
    """How many are flagged as cut in every tile that shows them."""


def _plan(path: Path, name: str, objects: Labels, options: TileOptions, for_yolo: bool) -> _Scene:
    raster = open_raster(path.absolute())  # an executor's workers have their own working folder
    objects = fitted(objects, path, (raster.height, raster.width), options.scale_labels)
    patches = lay_scene(raster, name, options.scales, options.size, options.overlap)
    pixels = Pixels.planned(raster, options.bands, options.stretch, options.image_format, for_yolo)
    cut, shown = cut_objects(objects, patches, raster.height, raster.width, options.size, options.min_visible)
    seen, whole = len(np.unique(shown)), len(np.unique(shown[cut.difficulty != CUT]))
    if options.skip_empty:
        used = np.unique(cut.image_index[(cut.difficulty != CUT) | (options.to == "dota")])
        cut, patches = cut.select(np.isin(cut.image_index, used)), [patches[at] for at in used]
        index, images = np.searchsorted(used, cut.image_index), [patch.name for patch in patches]
        cut = dataclasses.replace(cut, image_index=index, images=images, sizes=cut.sizes[used])
    return _Scene(pixels, patches, cut, len(objects) - seen, seen - whole)


def _all_tiles(scenes: list[_Scene], source: Labels, size: int) -> Labels:
    tiles = joined([scene.objects for scene in scenes])
    return dataclasses.replace(
        tiles,
        class_ids=source.class_ids,
        sizes=np.full((len(tiles.images), 2), size),
        file_names=[f"{name}.{scene.pixels.format}" for scene in scenes for name in scene.objects.images],
        unread=source.unread,
    )


def _scene_notes(scenes: list[_Scene], source: Labels, to: str) -> list[str]:
    notes = ["Not kept: scores."] * (source.scores is not None) + list(pixel_notes([scene.pixels for scene in scenes]))
    if count := sum(scene.unseen for scene in scenes):
        notes.append(f"Left out {counted(count, 'object')} lying wholly off the image.")
    if to != "dota" and (count := sum(scene.only_cut for scene in scenes)):
        notes.append(
            f"No tile shows enough of {counted(count, 'object')} to train on; "
            "a greater overlap, a further, smaller scale or a lower --min-visible would keep more."
        )
    return notes


def _channels(scenes: list[_Scene]) -> int:
    """Return how many bands a trainer is to read. It reads grey as three, and drops alpha."""
    profiles = {scene.pixels.raster.path: scene.pixels.rendering.profile for scene in scenes}
    counts = {3 if is_ordinary(profile) else len(profile.colors): path for path, profile in profiles.items()}
    if len(counts) > 1:
        (count, path), (other_count, other) = list(counts.items())[:2]
        raise FileError(path, f"has {counted(count, 'band')} and {other.name} {other_count}; --bands makes them alike")
    return next(iter(counts))


def _write_images(
    scenes: list[_Scene], size: int, folder: Path, executor: Executor | None
) -> Generator[int, None, None]:
    """Yield how many more tiles are done, whenever some are."""
    if executor is None:
        for scene in scenes:
            yield from scene.pixels.write_in_threads(scene.patches, size, folder)
        return
    counts = {}
    try:
        for scene in scenes:
            task = executor.submit(scene.pixels.write, scene.patches, size, folder.absolute())
            counts[task] = len(scene.patches)
        for task in concurrent.futures.as_completed(counts):
            task.result()
            yield counts[task]
    finally:
        for task in counts:
            task.cancel()


def write_tiles(
    images: Path, labels: Labels | None, out: Path, options: TileOptions, names: ClassNames,
    executor: Executor | None, progress: Progress | None, inputs: Sequence[Path] = (),
) -> Tiles:  # fmt: skip
    """Do the work of `tile`, with checked options. All that can be refused is, before anything is written."""
    source, notes = only_classes([]) if labels is None else labels, list[str]()
    target = TileSet(out, None if labels is None else options.to, options.split)
    paths = pair(images, source, notes)
    check_folder(target.images, paths)
    stems = respell(out, "image", [path.stem for path in paths], as_file_word, notes)
    rows = rows_by(source.image_index, len(source.images))
    scenes = [
        _plan(path, stem, source.select([] if at is None else rows[at]), options, target.is_yolo)
        for stem, (path, at) in zip(stems, paths.items(), strict=True)
    ]
    tiles = _all_tiles(scenes, source, options.size)
    notes += _scene_notes(scenes, source, options.to)

    files: list[str] = []
    texts: Iterable[str] = []
    data_yaml = None
    if labels is not None:
        if target.is_yolo and options.split and names is None:  # a split may add classes to those of the others
            tiles = classes_like(tiles, only_classes(target.earlier_classes()))
            names = tiles.classes
        tiles, changes = prepare(tiles, target.labels, options.to, names)
        notes += changes
        files, texts = file_texts(tiles, target.labels, options.to, notes)
        data_yaml = target.data_yaml(tiles.classes, _channels(scenes), notes) if target.is_yolo else None

    parts = target.parts(tiles.file_names or [], files)
    with one_result(*parts, overwrite=options.overwrite, inputs=[*paths, *inputs]) as stages:
        if data_yaml:
            write_new(stages[0] / DATA_YAML, data_yaml)
        for name, text in zip(files, texts, strict=True):
            write_new(stages[2] / name, text)
        with contextlib.closing(_write_images(scenes, options.size, stages[1], executor)) as counts:
            for done, _ in enumerate(itertools.chain.from_iterable(map(range, counts)), 1):
                if progress:
                    progress(done, len(tiles.images))
    return Tiles(tiles, notes)


def tile(
    images: PathLike,
    labels: Labels | None,
    out: PathLike,
    *,
    size: int = 1024,
    overlap: int = 200,
    scales: float | Sequence[float] = 1.0,
    min_visible: float = 0.7,
    skip_empty: bool = False,
    to: str = "dota",
    split: str | None = None,
    names: ClassNames = None,
    image_format: str | None = None,
    bands: Sequence[int] | None = None,
    stretch: bool | tuple[float, float] = False,
    scale_labels: bool = False,
    overwrite: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Tiles:
    """Cut an image, or a folder of them, into square tiles in `out/images`, with their labels beside them.

    An object is moved whole into every tile that shows some of it. Tiles keep the scene's bands, type, nodata and
    georeferencing. However the call ends, `out` holds its earlier result or the new one, or is refused as unfinished.

    Args:
        images: An image, or a folder of them.
        labels: Their objects, as `labels.read` returns them, or None.
        out: The folder of the set.
        size: The side of a tile, in pixels.
        overlap: The pixels that neighbouring tiles share.
        scales: Each scene is cut once at each of these.
        min_visible: An object that shows less of its area in a tile is flagged 2 there.
        skip_empty: Leave out tiles without objects.
        to: "dota" writes `labelTxt`. "yolo-obb" and "yolo" write `labels` and `data.yaml`, and "coco" writes
            `annotations`; these three are for training, and leave out what is flagged 2.
        split: "train", "val" or "test" adds that split to the set, with the class numbers of the others.
        names: The classes in the order of their numbers, as for `labels.write`.
        image_format: "png", "jpg" or "tif". None takes PNG if it holds all that the scene has, and else TIFF.
        bands: The bands to keep, counted from 1.
        stretch: Make 8-bit tiles. True stretches each band between the scene's percentiles 0.5 and 99.5, and a pair
            gives the levels that become black and white.
        scale_labels: Scale labels that state another size than their image has. Otherwise they are refused.
        overwrite: Remove earlier tiles that would pass for part of this set. Otherwise they are refused.
        executor: Gets a task for each scene; its workers must see the same files. Without one, scenes are cut one
            after another, on Boxwise's number of threads.
        progress: Called with the tiles done and their total.

    Returns:
        The `labels` that were written, with the tiles as images, and `notes` on what was left out or changed.

    Example:
        >>> import pathlib, tempfile
        >>> from PIL import Image
        >>> from boxwise import labels, scenes
        >>> ship = labels.Labels(
        ...     quads=[[70, 5, 90, 5, 90, 15, 70, 15]], image_index=[0], class_index=[0], images=["a"], classes=["ship"]
        ... )
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     Image.new("RGB", (100, 60)).save(scene := pathlib.Path(folder, "a.png"))
        ...     tiles, notes = scenes.tile(scene, ship, pathlib.Path(folder, "set"), size=64, overlap=8, to="yolo-obb")
        >>> tiles.file_names
        ['a__1.0__0___0.png', 'a__1.0__36___0.png']
        >>> tiles.quads.tolist()
        [[34.0, 5.0, 54.0, 5.0, 54.0, 15.0, 34.0, 15.0]]
    """
    if labels is not None and not isinstance(labels, Labels):
        raise TypeError(f"labels must be a Labels, as boxwise.labels.read returns, or None; got {labels!r}")
    check_executor(executor)
    check_progress(progress)
    options = TileOptions(
        size=size, overlap=overlap, scales=scales, min_visible=min_visible, skip_empty=skip_empty, to=to, split=split,
        image_format=image_format, bands=bands, stretch=stretch, scale_labels=scale_labels, overwrite=overwrite,
    ).checked(labels is not None)  # fmt: skip
    return write_tiles(as_path("images", images), labels, as_path("out", out), options, names, executor, progress)
