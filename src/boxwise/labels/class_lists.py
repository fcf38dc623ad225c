"""The lists that name YOLO's classes."""

import os
import reprlib
from pathlib import Path

from boxwise.labels.data_yaml import DataYaml, is_yaml
from boxwise.labels.fields import clean_name
from boxwise.labels.files import FileError, read_lines

CLASS_LIST = "classes.txt"

_LISTS = CLASS_LIST, "classes.TXT", CLASS_LIST.capitalize(), CLASS_LIST.upper(), "obj.names", "_darknet.labels"
_YAMLS = "data.yaml", "data.yml", "dataset.yaml"


def _first(folders: list[Path], names: tuple[str, ...]) -> Path | None:
    return next(filter(os.path.isfile, (folder / name for folder in folders for name in names)), None)


def yaml_in(folder: Path) -> Path | None:
    return _first([folder], _YAMLS)


def yaml_beside(file: Path) -> Path | None:
    """Return the `data.yaml` beside a YOLO file or one folder up, or in the two folders above its `labels` folder."""
    parents = list(file.absolute().parents)
    names = [folder.name for folder in parents]
    return _first(parents[:2] + (parents[names.index("labels") + 1 :][:2] if "labels" in names else []), _YAMLS)


def class_list_beside(file: Path) -> Path | None:
    """Return the list that lies beside a YOLO file or one folder up, or else its data set's `data.yaml`."""
    return _first(list(file.absolute().parents[:2]), _LISTS) or yaml_beside(file)


def read_classes(path: Path) -> list[str]:
    """Read one name a line, or the `names` of an Ultralytics data set's YAML file."""
    lines = DataYaml.read(path).names() if is_yaml(path) else read_lines(path)
    names: dict[str, None] = {}
    for line_number, line in enumerate(lines, 1):
        try:
            if name := clean_name(" ".join(line.split()), "class"):
                if name in names:
                    raise ValueError(f"the class {reprlib.repr(name)} is listed twice")
                names[name] = None
        except ValueError as error:
            raise FileError(path, str(error), None if is_yaml(path) else line_number) from None
    return list(names)


def classes_in(path: Path | None) -> list[str] | None:
    """Read a list that was found, not asked for. A `data.yaml` may only count its classes."""
    if path is None or (is_yaml(path) and not DataYaml.read(path).entries.get("names")):
        return None
    return read_classes(path)
