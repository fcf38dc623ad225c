"""`tile`: cut a folder of scenes and their labels into tiles."""

import contextlib
import dataclasses
import itertools
import math
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from boxwise.core.checks import choice, flag, real, whole
from boxwise.labels.arguments import PathLike, Progress, as_path, check_progress
from boxwise.labels.files import FileError, stem
from boxwise.labels.formats import dota
from boxwise.labels.images import ImageFolder, lost_in_loading, read_size
from boxwise.labels.not_kept import not_kept
from boxwise.labels.numbering import only_classes
from boxwise.labels.output import check_folder, check_replaceable, make_folder, other_files, write_text
from boxwise.labels.spelling import as_file_word, base_name, respell
from boxwise.labels.table import Labels, rows_by
from boxwise.labels.wording import counted, some
from boxwise.scenes.cutting import cut_objects
from boxwise.scenes.patches import MAX_SCALE, MIN_SCALE, Patch, lay_patches, scaled, starts
from boxwise.scenes.pixels import IMAGE_FORMATS, Pixels

MAX_SIZE = 8192
MAX_TILES = 1_000_000
"""For one scene."""

IMAGES, LABELS = "images", "labelTxt"


class Tiles(NamedTuple):
    labels: Labels
    """What was written: the tiles as images, with their objects."""
    notes: list[str]
    """A sentence for each kind of input that is in no tile, or was changed."""


@dataclasses.dataclass(frozen=True)
class Layout:
    """The checked options of `tile`."""

    size: int
    overlap: int
    scales: tuple[float, ...]
    min_visible: float

    @classmethod
    def checked(cls, size: int, overlap: int, scales: float | Sequence[float], min_visible: float) -> "Layout":
        if whole("size", size, 1) > MAX_SIZE:
            raise ValueError(f"size must be at most {MAX_SIZE}, got {size}")
        if whole("overlap", overlap) >= size:
            raise ValueError(f"overlap must be less than size, {size}, got {overlap}")
        given: Any = scales if np.iterable(scales) else [scales]
        if not (unique := tuple(dict.fromkeys(real("scale", scale, MIN_SCALE, MAX_SCALE) for scale in given))):
            raise ValueError("scales must hold at least one scale, got none")
        return cls(int(size), int(overlap), unique, real("min_visible", min_visible, 0, 1))

    def patches(self, path: Path, name: str, height: int, width: int) -> list[Patch]:
        count = sum(
            math.prod(len(starts(scaled(side, scale), self.size, self.overlap)) for side in (height, width))
            for scale in self.scales
        )
        if count > MAX_TILES:
            raise FileError(path, f"would make {count:,} tiles, over the limit of {MAX_TILES:,} for a scene")
        laid = (lay_patches(name, height, width, scale, self.size, self.overlap) for scale in self.scales)
        return list(itertools.chain.from_iterable(laid))


def _pair(images: Path, labels: Labels, notes: list[str]) -> dict[Path, np.ndarray]:
    """Return each image's file with its rows of `labels`."""
    folder = ImageFolder(images)
    paths = [path for name in folder.names() if (path := folder.find(name))]
    if not paths:
        raise FileError(images, "holds no images")
    rows: dict[Path, np.ndarray] = {}
    absent = []
    for name, own in zip(labels.images, rows_by(labels.image_index, len(labels.images)), strict=True):
        if (path := folder.find(name, alone=len(labels.images) == 1)) is None:
            absent.append(name)
        elif rows.setdefault(path, own) is not own:
            raise FileError(path, f"the labels name this image twice, once as {some([name])}")
        elif base_name(name) != stem(path):
            notes.append(f"Took the labels of {some([name])} for the image {some([path.name])}.")
    if absent and not rows:
        raise FileError(images, f"holds none of the labelled images, {some(absent)}")
    if absent:
        notes.append(f"Left out the labels of {counted(len(absent), 'scene')} with no image: {some(absent)}.")
    if labels.images and (bare := [path.name for path in paths if path not in rows]):
        notes.append(f"Found no labels for {counted(len(bare), 'image')}, taken as empty: {some(bare)}.")
    return {path: rows.get(path, np.empty(0, np.int64)) for path in paths}


def _plan(path: Path, name: str, objects: Labels, layout: Layout, skip_empty: bool) -> tuple[list[Patch], Labels, int]:
    """Return the tiles of one scene, their objects, and how many of the scene's lie in none."""
    height, width = read_size(path)
    patches = layout.patches(path, name, height, width)
    cut, shown = cut_objects(objects, patches, height, width, layout.size, layout.min_visible)
    if skip_empty:
        used, index = np.unique(cut.image_index, return_inverse=True)
        patches = [patches[at] for at in used]
        cut = dataclasses.replace(cut, image_index=index, images=[cut.images[at] for at in used], sizes=cut.sizes[used])
    return patches, cut, len(objects) - len(np.unique(shown))


def _pixel_losses(paths: Iterable[Path], suffix: str) -> Iterator[str]:
    lost = [(path.name, *lost_in_loading(path, suffix)) for path in paths]
    if names := [name for name, depth, _ in lost if depth]:
        yield (
            f"The tiles of {counted(len(names), 'deeper image')} have 8 bits a channel: {some(names)}. "
            "Only grey keeps its depth: 16 bits in png or tif, and 32 in tif."
        )
    if names := [name for name, _, channels in lost if channels]:
        yield f"Alpha or a further channel is lost in the tiles of {counted(len(names), 'image')}: {some(names)}."


def _joined(parts: list[Labels], size: int, suffix: str) -> Labels:
    offsets = np.cumsum([0, *(len(part.images) for part in parts)])
    images = [name for part in parts for name in part.images]
    columns = ("quads", "class_index", "difficulty", "crowd")
    return Labels(
        **{name: np.concatenate([getattr(part, name) for part in parts]) for name in columns},  # type: ignore[arg-type]
        image_index=np.concatenate([part.image_index + offset for part, offset in zip(parts, offsets, strict=False)]),
        images=images,
        classes=parts[0].classes,
        sizes=np.full((len(images), 2), size),
        file_names=[name + suffix for name in images],
    )


def _run(jobs: list[Pixels], executor: Executor | None) -> Generator[tuple[int, range], None, None]:
    """Write the pictures. Yield a scene's position and some of its tiles whenever those are done."""
    if executor is None:
        for scene, job in enumerate(jobs):
            yield from ((scene, range(at, at + 1)) for at in job.in_threads())
        return
    futures = {}
    try:
        for scene, job in enumerate(jobs):
            futures[executor.submit(job.run)] = scene
        for future in as_completed(futures):
            future.result()
            yield futures[future], range(len(jobs[futures[future]].patches))
    finally:
        for future in futures:
            future.cancel()


def _write(
    jobs: list[Pixels], parts: list[Labels], folder: Path | None, words: list[str],
    executor: Executor | None, progress: Progress | None,
) -> None:  # fmt: skip
    """Write each tile's picture and then, if there is a `folder` for them, its labels: so none lack their image."""
    done, total = 0, sum(len(job.patches) for job in jobs)
    rows = [rows_by(part.image_index, len(part.images)) for part in parts]
    with contextlib.closing(_run(jobs, executor)) as finished:
        for scene, positions in finished:
            if folder is not None:
                for at in positions:
                    text = dota.labels_text(parts[scene].select(rows[scene][at]), words)
                    write_text(folder / f"{parts[scene].images[at]}.txt", text)
            done += len(positions)
            if progress:
                progress(done, total)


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
    image_format: str = "png",
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Tiles:
    """Cut an image, or a folder of them, into square tiles in `out/images`, with DOTA labels in `out/labelTxt`.

    Each scene is cut once at each of `scales`. An object is moved whole into every tile that shows some of it, and is
    flagged 2 where less than `min_visible` of its area shows. `skip_empty` leaves out tiles without objects.

    `executor` gets a task for each scene, and its workers must see the same files. Without one, scenes are cut one
    after another, on Boxwise's number of threads. `progress` is called with the tiles done and their total.
    """
    layout = Layout.checked(size, overlap, scales, min_visible)
    suffix = choice("image_format", image_format, IMAGE_FORMATS)
    if labels is not None and not isinstance(labels, Labels):
        raise TypeError(f"labels must be a Labels, as boxwise.labels.read returns, or None; got {labels!r}")
    if executor is not None and not hasattr(executor, "submit"):
        raise TypeError(f"executor must be a concurrent.futures executor or None, got {executor!r}")
    check_progress(progress)
    if flag("skip_empty", skip_empty) and labels is None:
        raise ValueError("skip_empty needs labels, or every tile would be left out")
    out, objects = as_path("out", out), only_classes([]) if labels is None else labels
    notes = list(not_kept(objects, "dota")) + ["Not kept: scores."] * (objects.scores is not None)
    scenes = _pair(as_path("images", images), objects, notes)
    check_folder(out / IMAGES, scenes)
    names = respell(out, "image", [path.stem for path in scenes], as_file_word, notes)
    words = respell(out, "class", objects.classes, dota.class_word, notes)

    jobs, parts, unseen = [], [], 0
    for name, (path, rows) in zip(names, scenes.items(), strict=True):
        patches, part, missed = _plan(path, name, objects.select(rows), layout, skip_empty)
        unseen += missed
        parts.append(part)
        jobs.append(Pixels(path.absolute(), patches, layout.size, (out / IMAGES).absolute(), suffix))
    notes += _pixel_losses(scenes, suffix)
    if unseen:
        notes.append(f"Left out {counted(unseen, 'object')} lying wholly off the image.")

    tiles = _joined(parts, layout.size, suffix)
    pictures, texts = tiles.file_names or [], [] if labels is None else [f"{name}.txt" for name in tiles.images]
    make_folder(out / IMAGES)
    if labels is not None:
        make_folder(out / LABELS)
    check_replaceable(out / IMAGES, pictures)
    check_replaceable(out / LABELS, texts)
    _write(jobs, parts, None if labels is None else out / LABELS, words, executor, progress)
    notes += other_files(out / IMAGES, pictures, *IMAGE_FORMATS.values())
    if (out / LABELS).is_dir():
        notes += other_files(out / LABELS, texts, ".txt")
    return Tiles(tiles, notes)
