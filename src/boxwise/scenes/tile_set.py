"""The folders and files of a set of tiles."""

import dataclasses
import json
import os
import re
from collections.abc import Callable, Collection, Iterable, Sequence
from pathlib import Path

from boxwise.labels.class_lists import CLASS_LIST, read_classes
from boxwise.labels.files import FileError, list_folder, read_text
from boxwise.labels.images import EXTENSIONS
from boxwise.labels.output import UNFINISHED, Part
from boxwise.labels.spelling import as_line
from boxwise.scenes.patches import is_tile_name

TARGETS = {"dota": "labelTxt", "yolo-obb": "labels", "yolo": "labels", "coco": "annotations"}
"""The folder of each format of labels."""
SPLITS = ("train", "val", "test")
IMAGES, DATA_YAML = "images", "data.yaml"

_UNSPLIT_JSON = "tiles.json"
_FIRST_IMAGE = re.compile(r'"images": \[\]|"file_name": "([^"]*)\.\w+"')
_SIGNATURE = "# Written by boxwise tile."


def _is_tile_file(path: Path) -> bool:
    return is_tile_name(path.stem) or path.name == CLASS_LIST


def _ending_in(suffixes: Collection[str]) -> Callable[[Path], bool]:
    return lambda path: path.suffix.lower() in suffixes


def _named(names: Iterable[str]) -> Callable[[Path], bool]:
    known = set(names)
    return lambda path: path.name in known


def _tile_files(folder: Path, suffixes: Collection[str]) -> list[str]:
    """Return the files of earlier tiles in a folder. A class list counts only beside them."""
    held = list_folder(folder) if os.path.isdir(folder) else []
    names = [path.name for path in held if path.suffix.lower() in suffixes and _is_tile_file(path)]
    return [] if names == [CLASS_LIST] else names


@dataclasses.dataclass(frozen=True)
class TileSet:
    """`out/images`, and labels in the folder of their format. A split has a folder of its own in each."""

    out: Path
    to: str | None
    """The format of the labels, or None if there are none."""
    split: str | None

    @property
    def is_yolo(self) -> bool:
        return self.to in ("yolo", "yolo-obb")

    @property
    def images(self) -> Path:
        return self.out / IMAGES / (self.split or "")

    @property
    def labels(self) -> Path:
        """The folder of the labels, or COCO's file."""
        assert self.to is not None
        if self.to == "coco":
            return self.out / TARGETS["coco"] / (f"{self.split}.json" if self.split else _UNSPLIT_JSON)
        return self.out / TARGETS[self.to] / (self.split or "")

    @property
    def has_own_yaml(self) -> bool:
        return os.path.isfile(path := self.out / DATA_YAML) and read_text(path).startswith(_SIGNATURE)

    def _other_splits(self) -> list[str]:
        """Return those that have finished YOLO labels."""
        folders = (self.out / TARGETS["yolo"] / split for split in SPLITS if self.split and split != self.split)
        return [each.name for each in folders if (each / CLASS_LIST).is_file() and not (each / UNFINISHED).exists()]

    def earlier_classes(self) -> list[str]:
        """Return the classes that the splits written so far have numbered."""
        lists = (read_classes(self.out / TARGETS["yolo"] / split / CLASS_LIST) for split in self._other_splits())
        return max(lists, key=len, default=[])

    def data_yaml(self, classes: Sequence[str], channels: int, notes: list[str]) -> str:
        """Return Ultralytics' description of the set. It has no `path`, so the set may move."""
        present = [split for split in SPLITS if split in (self.split, *self._other_splits())]
        folders = {split: f"{IMAGES}/{split}" for split in present}
        stand_in = next(iter(folders.values()), IMAGES)
        lines = [_SIGNATURE]
        if not {"train", "val"} <= folders.keys():
            notes.append(f"{DATA_YAML} validates on the tiles that it trains on, until --split gives it both.")
        lines += [f"{split}: {folder}" for split, folder in ({"train": stand_in, "val": stand_in} | folders).items()]
        lines += [f"channels: {channels}"] * (channels != 3)
        names = [*classes, *self.earlier_classes()[len(classes) :]]
        lines += [
            "names:",
            *(f"  {at}: {json.dumps(as_line(name), ensure_ascii=False)}" for at, name in enumerate(names)),
        ]
        return "\n".join(lines) + "\n"

    def _check(self) -> None:
        """Refuse what is in the way and is not for `overwrite` to remove."""
        foreign = "was not written by tile, and will not be replaced; name another folder"
        if self.is_yolo and os.path.lexists(self.out / DATA_YAML) and not self.has_own_yaml:
            raise FileError(self.out / DATA_YAML, foreign)
        if self.to == "coco" and os.path.lexists(self.labels) and not _lists_tiles(self.labels):
            raise FileError(self.labels, foreign)
        if not self.split and (held := [split for split in SPLITS if _tile_files(self.images / split, EXTENSIONS)]):
            raise FileError(self.out, f"holds the split {held[0]}; give --split, or name another folder")
        if self.is_yolo and os.path.isdir(self.images) and (inner := [*filter(Path.is_dir, list_folder(self.images))]):
            raise FileError(inner[0], "is a folder whose images a trainer would take for tiles; name another output")

    def parts(self, pictures: Sequence[str], texts: Sequence[str]) -> list[Part]:
        """Return the parts of the result: `out`, the images, any labels, and where else an earlier run left tiles."""
        self._check()
        parts = [
            Part(self.out, [DATA_YAML] * self.is_yolo, _named([DATA_YAML] * self.has_own_yaml), lambda _: True),
            Part(self.images, pictures, _ending_in(EXTENSIONS), _is_tile_file),
        ]
        if self.to not in (None, "coco"):
            parts.append(Part(self.labels, texts, _ending_in([".txt"]), _is_tile_file))
        folder, documents = self.out / TARGETS["coco"], [_UNSPLIT_JSON, *[f"{self.split}.json"] * bool(self.split)]
        if self.to == "coco" or _is_bare(folder) or any((folder / name).exists() for name in documents):
            parts.append(Part(folder, texts if self.to == "coco" else [], _named(documents), _lists_tiles))
        for name in IMAGES, TARGETS["dota"], TARGETS["yolo"]:
            for folder in self.out / name / (self.split or ""), self.out / name:
                earlier = _tile_files(folder, EXTENSIONS if name == IMAGES else [".txt"])
                if (earlier or _is_bare(folder)) and folder not in [part.folder for part in parts]:
                    parts.append(Part(folder, [], _named(earlier), _is_tile_file))
        return parts


def _is_bare(folder: Path) -> bool:
    """A killed run may leave a folder of labels with only hidden files, which a reader would prefer to the new ones."""
    return os.path.isdir(folder) and not list_folder(folder)


def _lists_tiles(path: Path) -> bool:
    """Tell whether a COCO file's first image is a tile, or it has none."""
    first = _FIRST_IMAGE.search(read_text(path))
    return first is not None and (first[1] is None or is_tile_name(first[1]))
