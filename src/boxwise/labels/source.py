"""What a reader is given: the files, what they hold, and what the caller knows about their images and classes."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from boxwise.labels.arguments import Progress, reporting
from boxwise.labels.class_lists import class_list_beside, classes_in, yaml_beside
from boxwise.labels.data_yaml import DataYaml
from boxwise.labels.files import FileError, parse_json, read_text
from boxwise.labels.images import ImageFolder, images_beside, read_size
from boxwise.labels.locating import Split
from boxwise.labels.rows import Rows
from boxwise.labels.xml_files import Element, parse_xml


@dataclasses.dataclass
class Source:
    """Whatever recognition has parsed is kept, so that the reader does not parse it again."""

    splits: list[Split]
    images: Path | None = None
    image_size: tuple[int, int] | None = None
    known_sizes: dict[str, list[int]] = dataclasses.field(default_factory=dict)
    given_classes: list[str] | None = None
    """A list from the caller, which wins over the files' own."""
    borrowed_classes: list[str] | None = None
    """Another data set's list, for files that have none."""
    yaml: Path | None = None
    """The `data.yaml` that the caller named."""
    progress: Progress | None = None

    def __post_init__(self) -> None:
        self.files = [file for split in self.splits for file in split.files]
        self._folders: dict[Path | None, ImageFolder] = {}

    @classmethod
    def of_file(cls, path: Path) -> "Source":
        return cls([Split([path], path.parent, is_whole=False)])

    def _name(self, split: Split, name: str) -> str:
        return f"{split.name}/{name}" if len(self.splits) > 1 else name

    @functools.cached_property
    def names(self) -> list[str]:
        """The image of each file. With several splits, a name begins with its split."""
        return [self._name(split, split.image_name(file)) for split in self.splits for file in split.files]

    def each(self) -> Iterator[tuple[Path, str]]:
        """Yield each file with the name of its image, and report progress."""
        return reporting(list(zip(self.files, self.names, strict=True)), self.progress)

    def backgrounds(self) -> dict[str, tuple[int, int]]:
        """Return the sizes, by name, of the data set's images that have no label file."""
        found = {self._name(split, name): path for split in self.splits for name, path in split.backgrounds().items()}
        return {name: self.image_size or read_size(path) for name, path in found.items()}

    @functools.cached_property
    def text(self) -> str:
        """The text of the first file."""
        return read_text(self.files[0])

    @property
    def is_json_list(self) -> bool:
        """Whether the first file is a JSON list, or empty. Results may be huge, and are never parsed just to tell."""
        return self.text[:4096].lstrip()[:1] == "[" or not self.text or self.text.isspace()

    @functools.cached_property
    def _first_json(self) -> Any:
        return parse_json(self.files[0], self.text)

    @functools.cached_property
    def _first_xml(self) -> Element:
        return parse_xml(self.files[0], self.text)

    def json(self, path: Path | None = None) -> Any:
        """Return the value in a file, by default the first."""
        return self._first_json if path is None or path == self.files[0] else parse_json(path, read_text(path))

    def xml(self, path: Path | None = None) -> Element:
        """Return the root of a file, by default the first."""
        return self._first_xml if path is None or path == self.files[0] else parse_xml(path, read_text(path))

    @functools.cached_property
    def rows(self) -> Rows:
        return Rows(self.files)

    @functools.cached_property
    def classes(self) -> list[str] | None:
        """What class numbers stand for, if any list says."""
        if self.given_classes is not None:
            return self.given_classes
        return classes_in(self.yaml) or self._own_classes() or self.borrowed_classes

    def _own_classes(self) -> list[str]:
        """Each folder may have its list. One may be longer than another, but no number may mean two things."""
        paths = dict.fromkeys(map(class_list_beside, {file.parent: file for file in self.files}.values()))
        lists = {path: classes_in(path) or [] for path in paths if path}
        longest = max(lists, key=lambda path: len(lists[path]), default=None)
        for path, classes in lists.items():
            if longest and classes != lists[longest][: len(classes)]:
                raise FileError(
                    path, f"numbers the classes otherwise than {longest}; read each --split or folder alone"
                )
        return lists[longest] if longest else []

    @functools.cached_property
    def keypoint_fields(self) -> int | None:
        """How many numbers the data set's `data.yaml` puts after a box, or None without such a file."""
        path = self.yaml or yaml_beside(self.files[0])
        return None if path is None else DataYaml.read(path).keypoint_fields()

    def image_of(self, file: Path, name: str, alone: bool) -> Path | None:
        """Return the image called `name`, among `images` or else beside `file`. If `alone`, any single image is it."""
        if (place := file.parent if self.images is None else None) not in self._folders:
            self._folders[place] = images_beside(file) if self.images is None else ImageFolder(self.images)
        return self._folders[place].find(name, alone)

    @functools.cached_property
    def sizes(self) -> np.ndarray:
        """The (height, width) for each file: the one given for all, else a known one, else its image's, else zeros."""
        return np.array([self._size_of(file, name) for file, name in self.each()], np.int64)

    def _size_of(self, file: Path, name: str) -> tuple[int, int]:
        height, width = self.image_size or self.known_sizes.get(name, (0, 0))
        if height and width:
            return height, width
        image = self.image_of(file, name, len(self.files) == 1)
        return (0, 0) if image is None else read_size(image)


@contextlib.contextmanager
def naming(path: Path, part: str = "") -> Iterator[None]:
    """Give a `ValueError` the file, and the part of it that is to blame."""
    try:
        yield
    except FileError:
        raise
    except ValueError as error:
        raise FileError(path, f"{part}: {error}" if part else str(error)) from None
