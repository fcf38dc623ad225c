"""The YAML file that describes an Ultralytics data set: its classes, its keypoints and where its splits lie."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from boxwise.labels.fields import CONTROL
from boxwise.labels.files import FileError, read_text

_SPLITS = ("train", "val", "valid", "validation", "test")


def is_yaml(path: Path) -> bool:
    return path.suffix.lower() in (".yaml", ".yml")


@dataclasses.dataclass(frozen=True)
class DataYaml:
    path: Path
    entries: dict[str, Any]

    @classmethod
    def read(cls, path: Path) -> "DataYaml":
        import yaml

        try:
            document = yaml.load(read_text(path), yaml.BaseLoader)  # only strings: a class may be called "no"
        except (yaml.YAMLError, RecursionError) as error:
            mark = getattr(error, "problem_mark", None)
            raise FileError(path, f"not YAML: {getattr(error, 'problem', error)}", mark and mark.line + 1) from None
        return cls(path, document if isinstance(document, dict) else {})

    def names(self) -> list[str]:
        names = self.entries.get("names")
        if isinstance(names, dict):
            names = [names.get(str(index)) for index in range(len(names))]
        if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
            raise FileError(self.path, "expected `names:` with a list of classes, or classes numbered from 0")
        return names

    def keypoint_fields(self) -> int:
        """Return how many numbers follow the box in a pose row, or 0 for a data set without keypoints."""
        match self.entries.get("kpt_shape"):
            case None | "":
                return 0
            case [str(count), "2" | "3" as axes] if count.isdecimal() and len(count) < 10:
                return int(count) * int(axes)
        raise FileError(self.path, "expected `kpt_shape:` with the number of keypoints and 2 or 3, such as [17, 3]")

    def splits(self) -> dict[str, list[str]]:
        """Return the entries of each split: folders of images, images, or text files that list images."""
        splits = {}
        for name in filter(self.entries.get, _SPLITS):
            splits[name] = listed if isinstance(listed := self.entries[name], list) else [listed]
            if not all(isinstance(entry, str) and not CONTROL.search(entry) for entry in splits[name]):
                raise FileError(self.path, f"expected a path or a list of paths after `{name}:`")
        return splits

    def resolve(self, entry: str) -> Path:
        """Return where an entry lies: under `path:`, or else beside this file, as in a data set that was moved."""
        home, entry = self.path.parent, entry.replace("\\", "/")
        given = self.entries.get("path")
        root = home / given if isinstance(given, str) and not CONTROL.search(given) else home
        places = [root / entry, home / entry]
        if entry.startswith("../"):  # Roboflow writes ../train/images for the folder beside this file
            places.insert(0, root / entry[3:])
        return next((place for place in places if _has_labels_or_exists(place)), places[0])


def counterpart(path: Path, old: str, new: str) -> Path:
    """Replace the last folder called `old`, as Ultralytics does to go from `images` to `labels`."""
    parts = list(path.parts)
    if old in parts:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def _has_labels_or_exists(place: Path) -> bool:
    return os.path.exists(place) or os.path.exists(counterpart(place, "images", "labels"))
