"""`write`: any format, with an account of what it cannot hold."""

import dataclasses
import reprlib
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from boxwise.core.checks import choice
from boxwise.labels import coco, dota, yolo
from boxwise.labels.fields import CONTROL, MAX_COORDINATE
from boxwise.labels.files import FileError, check_output, list_folder, make_folder, write_text
from boxwise.labels.naming import CLASS_LIST, as_file_name, as_word, base_name, read_classes
from boxwise.labels.reading import FORMATS, PathLike, Progress, as_path, check_progress, reporting
from boxwise.labels.table import Labels, count_slanted, rows_by

_IGNORES_CASE = sys.platform in ("darwin", "win32")


def counted(count: int | np.integer, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith(('s', 'x')) else 's'}"


def some(names: Iterable[str]) -> str:
    """Return the first few names, quoted."""
    quoted = [repr(name if len(name) <= 80 else name[:77] + "...") for name in names]
    return ", ".join(quoted[:3]) + (f" and {len(quoted) - 3:,} more" if len(quoted) > 3 else "")


def respell(path: Path, kind: str, names: Sequence[str], spell: Callable[[str], str], notes: list[str]) -> list[str]:
    """Return the names as a format can hold them. Note the changes, and refuse two names that become one."""
    spelled = list(map(spell, names))
    first: dict[str, int] = {}
    for at, name in enumerate(spelled):
        if (other := first.setdefault(name.casefold() if _IGNORES_CASE else name, at)) != at:
            pair = " and ".join(reprlib.repr(names[k]) for k in (other, at))
            raise FileError(path, f"the {kind} names {pair} would both be written as {reprlib.repr(name)}")
    if changed := [(old, new) for old, new in zip(names, spelled, strict=True) if old != new]:
        old, new = changed[0]
        notes.append(
            f"Respelled {counted(len(changed), f'{kind} name')} to fit, such as {some([old])} as {some([new])}."
        )
    return spelled


def other_files(folder: Path, written: Iterable[str], *suffixes: str) -> list[str]:
    """Return a note if the folder holds files that a reader would take for part of the output."""
    others = sorted({path.name for path in list_folder(folder) if path.suffix.lower() in suffixes} - set(written))
    return [f"{folder} also holds {counted(len(others), 'earlier file')}: {some(others)}."] if others else []


def target_format(labels: Labels, format: str) -> str:
    """Detections go into result files, unless they came as COCO annotations and stay so."""
    choice("format", format, dict.fromkeys(FORMATS))
    if labels.scores is None or format not in ("dota", "coco") or format == labels.format == "coco":
        return format
    return f"{format}-results"


def losses(labels: Labels, format: str) -> Iterator[str]:
    """Yield a sentence for each kind of thing in `labels` that `format` cannot hold."""
    is_coco, is_yolo = format.startswith("coco"), format.startswith("yolo")
    count: int | np.integer
    if (format == "yolo" or is_coco) and (count := count_slanted(labels.quads)):
        kept = "; the corners are kept as a segmentation" if is_coco else ""
        yield f"Boxes are upright in {format}: {counted(count, 'rotated box')} grew to fit{kept}."
    if format != "dota" and (count := np.count_nonzero(labels.difficulty)):
        fate = 'kept under the key "difficult", which COCO tools ignore' if format == "coco" else "lost"
        yield f"There is no difficulty flag in {format}: that of {counted(count, 'object')} is {fate}."
    if format != "coco" and (count := np.count_nonzero(labels.crowd)):
        fate = "difficult" if format == "dota" else "ordinary"
        yield f"There is no crowd flag in {format}: {counted(count, 'crowd region')} became {fate}."
    if is_yolo:
        far = np.tile(labels.sizes[labels.image_index, ::-1], 4)
        if count := np.count_nonzero(((labels.quads < -1e-6) | (labels.quads > far + 1e-6)).any(1)):
            yield f"Coordinates leave the range 0 to 1 for {counted(count, 'box')} not wholly on the image."
    if format == "coco" and (count := np.count_nonzero(~labels.sizes.all(1))):
        yield f"No height and width are known for {counted(count, 'image')}; --images gives them."
    if format == "coco" and labels.images and not labels.file_names:
        yield "No image files are known, so their names are given the extension .png."
    if format == "coco-results" and labels.classes and labels.class_ids is None:
        numbered = some(f"{at} {name}" for at, name in enumerate(labels.classes, 1))
        yield f"There are no class names in {format}: they are numbered {numbered}. --names gives a data set's ids."
    if labels.format == "coco-results" and not is_coco and any(name.isdecimal() for name in labels.classes):
        yield "COCO results hold only ids, which serve as names; --names with the annotation file gives the real ones."
    from_coco = labels.format in ("coco", "coco-results")
    lost = {
        "COCO ids": from_coco and not is_coco,
        "areas": format != "coco" and labels.area is not None,
        "image sizes": format != "coco" and labels.format == "coco" and labels.sizes.any(),
        "classes without objects": format == "dota" and len(np.unique(labels.class_index)) < len(labels.classes),
    }
    if words := [word for word, is_lost in lost.items() if is_lost] + [some([key]) for key in labels.unread[:20]]:
        yield f"Not kept: {', '.join(words)}{' and more' if len(labels.unread) > 20 else ''}."


def _text_files(
    labels: Labels, path: Path, format: str, notes: list[str]
) -> tuple[list[str], np.ndarray, Callable[[Labels], str]]:
    """Return the names of the files, the file of each row, and what makes the text of a file's rows."""
    if format == "dota-results":
        images = respell(path, "image", labels.images, as_word, notes)
        stems = respell(path, "class", labels.classes, lambda name: as_file_name(as_word(name)), notes)
        return [f"Task1_{stem}.txt" for stem in stems], labels.class_index, lambda part: dota.results_text(part, images)

    # A trainer looks for an image's labels under its bare name, so folders go unless they tell images apart.
    bare = base_name if len(set(map(base_name, labels.images))) == len(labels.images) else str
    stems = respell(path, "image", labels.images, lambda name: as_file_name(bare(name)), notes)
    names = [f"{stem}.txt" for stem in stems]
    if CLASS_LIST in map(str.lower, names):
        raise FileError(path, f"an image's labels cannot be written as {CLASS_LIST}, which is the list of classes")
    if format == "dota":
        words = respell(path, "class", labels.classes, dota.class_word, notes)
        return names, labels.image_index, lambda part: dota.labels_text(part, words)
    if unknown := [labels.images[at] for at in np.unique(labels.image_index) if not labels.sizes[at].all()]:
        raise FileError(path, f"no size is known for {some(unknown)}. {yolo.NEEDS_SIZE}")
    return names, labels.image_index, lambda part: yolo.labels_text(part, format)


def _write_texts(labels: Labels, path: Path, format: str, progress: Progress | None, notes: list[str]) -> None:
    names, owners, text_of = _text_files(labels, path, format, notes)
    is_yolo = format.startswith("yolo")
    if path.suffix.lower() == ".txt" and not path.is_dir():
        if len(names) != 1:
            raise FileError(path, f"these labels make {counted(len(names), 'file')} in {format}; name a folder")
        check_output(path, [])
        write_text(path, text_of(labels))
        if format == "dota-results" and path.name != names[0]:
            notes.append(f"A result file's name tells its class: this one would be {some(names)}.")
        if is_yolo and labels.classes:
            numbered = some(f"{at} {name}" for at, name in enumerate(labels.classes))
            notes.append(f"There are no class names in a single {format} file: they are numbered {numbered}.")
        return
    classes = labels.classes if is_yolo else []
    classes = respell(path, "class", classes, lambda name: " ".join(CONTROL.sub("_", name).split()) or "_", notes)
    make_folder(path)
    others = other_files(path, [*names, CLASS_LIST], ".txt")
    if is_yolo:
        earlier = read_classes(path / CLASS_LIST) if others and (path / CLASS_LIST).is_file() else []
        if classes[: len(earlier)] != earlier:
            raise FileError(path, f"holds earlier labels, whose classes a new {CLASS_LIST} would change; name another")
        write_text(path / CLASS_LIST, "".join(f"{name}\n" for name in classes))
    for name, rows in reporting(list(zip(names, rows_by(owners, len(names)), strict=True)), progress):
        write_text(path / name, text_of(labels.select(rows)))
    notes += others


def write(labels: Labels, path: PathLike, format: str, *, progress: Progress | None = None) -> list[str]:
    """Write `labels` in one of `FORMATS`, and return a sentence for each kind of thing that it cannot hold.

    COCO's formats are one file. The others are a folder, or one file if `path` ends in `.txt`. Detections in `dota`
    or `coco` become result files. Each file appears whole or not at all. `progress` is called as by `read`.
    """
    if not isinstance(labels, Labels):
        raise TypeError(f"labels must be a Labels, got {type(labels).__name__}")
    check_progress(progress)
    path, format = as_path("path", path), target_format(labels, format)
    for name in "quads", "scores", "xywh", "area":
        if (column := getattr(labels, name)) is not None and not (np.abs(column) <= MAX_COORDINATE).all():
            raise FileError(path, f"{name} must be finite and at most {MAX_COORDINATE:g} to be written")
    if format.endswith("-results") and labels.scores is None:
        if len(labels):
            raise FileError(path, f"{format} needs scores, and these labels have none")
        labels = dataclasses.replace(labels, scores=np.empty(0))
    notes = list(losses(labels, format))
    try:
        if format.startswith("coco"):
            make_folder(path.parent)
            check_output(path, [])
            write_text(path, coco.annotations_text(labels) if format == "coco" else coco.results_text(labels))
        else:
            _write_texts(labels, path, format, progress, notes)
    except OSError as error:
        raise FileError(path, error.strerror or str(error)) from None
    return notes
