"""The lists that name YOLO's classes."""

import os
import reprlib
from pathlib import Path

from boxwise.labels.fields import clean_name
from boxwise.labels.files import FileError, read_lines, read_text

CLASS_LIST = "classes.txt"


def class_list_beside(file: Path) -> Path | None:
    """Return the class list that lies beside a YOLO file, or one folder up."""
    spellings = CLASS_LIST, "classes.TXT", CLASS_LIST.capitalize(), CLASS_LIST.upper()
    lists = (folder / name for folder in file.absolute().parents[:2] for name in spellings)
    return next(filter(os.path.isfile, lists), None)


def _yaml_names(path: Path) -> list[str]:
    try:
        import yaml
    except ModuleNotFoundError:
        raise FileError(path, "reading YAML needs PyYAML; install it, or give a file of one class a line") from None
    try:
        document = yaml.load(read_text(path), yaml.BaseLoader)  # only strings: a class may be called "no"
    except (yaml.YAMLError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        raise FileError(path, f"not YAML: {getattr(error, 'problem', error)}", mark and mark.line + 1) from None
    names = document.get("names") if isinstance(document, dict) else None
    if isinstance(names, dict):
        names = [names.get(str(index)) for index in range(len(names))]
    if not isinstance(names, list) or not all(isinstance(name, str) and name.strip() for name in names):
        raise FileError(path, "expected `names:` with a list of classes, or classes numbered from 0")
    return names


def read_classes(path: Path) -> list[str]:
    """Read one name a line, or the `names` of an Ultralytics data set's YAML file."""
    is_yaml = path.suffix.lower() in (".yaml", ".yml")
    lines = _yaml_names(path) if is_yaml else read_lines(path)
    names: dict[str, None] = {}
    for line_number, line in enumerate(lines, 1):
        try:
            if name := clean_name(" ".join(line.split()), "class"):
                if name in names:
                    raise ValueError(f"the class {reprlib.repr(name)} is listed twice")
                names[name] = None
        except ValueError as error:
            raise FileError(path, str(error), None if is_yaml else line_number) from None
    return list(names)
