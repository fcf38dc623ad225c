"""Find the label files that a path stands for: a file, a pattern, a folder, an export's root or a `data.yaml`."""

import dataclasses
import glob
import os
import re
import unicodedata
from collections.abc import Iterator
from pathlib import Path

from boxwise.labels.class_lists import CLASS_LIST, yaml_in
from boxwise.labels.data_yaml import DataYaml, counterpart, is_yaml
from boxwise.labels.files import FileError, list_folder, read_lines, stem
from boxwise.labels.images import ImageFolder, without_extension
from boxwise.labels.wording import some

TASK = re.compile(r"task([12])_", re.IGNORECASE)
"""Begins the name of a DOTA result file."""
SPLIT = re.compile(r"(?<![a-z])(?:train(?:ing|val)?|val(?:id|idation)?|test(?:ing|-dev)?)(?![a-z])", re.IGNORECASE)
"""The word for a split, within a name."""

_SUBFOLDERS = ("labelTxt", "labels", "annotations", "Annotations")
_SUFFIXES = (".txt", ".xml", ".geojson", ".json")
_SPLIT_FOLDER = re.compile(rf"(?:obj_)?({SPLIT.pattern}\d*)(?:_data)?", re.IGNORECASE)
_NO_LABELS = re.compile(rf"({CLASS_LIST}|predefined_classes\.txt|readme(\..*)?|licen[sc]e\.txt|.*\.aux\.xml)", re.I)


@dataclasses.dataclass(frozen=True)
class Split:
    """Label files that belong together. A source that is not divided is one split without a name."""

    files: list[Path]
    root: Path
    """The folder from which the files' images are named."""
    name: str = ""
    is_whole: bool = True
    """Whether these are all the labels of their images' folder, and not a choice of files."""
    listed: list[Path] | None = None
    """The images, where a `data.yaml` lists them."""

    def image_name(self, file: Path) -> str:
        folders = file.parts[len(self.root.parts) : -1]
        return unicodedata.normalize("NFC", "/".join([*folders, file.stem]))

    def backgrounds(self) -> dict[str, Path]:
        """Return, by name, the images that have no label file. To YOLO they hold no objects."""
        if self.listed is not None:
            images = {self.image_name(_labels_of(image)): image for image in self.listed}
        elif self.is_whole and "labels" in (root := self.root.absolute()).parts[-2:]:
            folder = ImageFolder(*filter(os.path.isdir, [counterpart(root, "labels", "images")]))
            unlabelled = set(folder.names()) - set(map(stem, self.files))
            images = {name: image for name in sorted(unlabelled) if (image := folder.find(name))}
        else:
            return {}
        labelled = set(map(self.image_name, self.files))
        return {name: image for name, image in images.items() if name not in labelled}


def locate(path: Path, split: str | None = None) -> list[Split]:
    """Return the splits that `path` stands for, or only the one called `split`."""
    if os.path.isdir(path):
        splits = _in_folder(path)
    elif not os.path.lexists(path) and "*" in str(path):
        splits = [_matching(path)]
    else:
        splits = _in_yaml(path) if is_yaml(path) else [Split([path], path.parent, is_whole=False)]
    if split is None:
        return [each for at, each in enumerate(splits) if all(each.files != other.files for other in splits[:at])]
    if not (chosen := [each for each in splits if each.name == split]):
        known = f"only {some(each.name for each in splits)}" if splits[0].name else "nor any other"
        raise FileError(path, f"has no split {some([split])}, {known}")
    return chosen


def label_files(path: Path) -> list[Path]:
    return [file for split in locate(path) for file in split.files]


def file_for_image(labels: Path, image: Path) -> Path:
    """Return the one file in a folder of labels that belongs to an image file, or else `labels`."""
    if not os.path.isfile(image):
        return labels
    own = [path for path in label_files(labels) if stem(path) in (stem(image), f"gt_{stem(image)}")]
    return own[0] if len(own) == 1 and not TASK.match(own[0].name) else labels


def split_folders(folder: Path) -> list[Path]:
    """Return the subfolders that are named as splits are."""
    entries = list_folder(folder) if os.path.isdir(folder) else []
    return [entry for entry in entries if _SPLIT_FOLDER.fullmatch(entry.name) and os.path.isdir(entry)]


def check_reads_alone(folder: Path) -> None:
    """Refuse an output folder in which a reader would turn to a subfolder, and so to other labels than the new ones."""
    for name in _SUBFOLDERS:
        if os.path.isdir(folder / name):
            raise FileError(folder, f"has a folder {name}, which would be read in place of the result; name another")


def _is_image(path: Path) -> bool:
    return without_extension(path.name) != path.name


def may_hold_labels(path: Path) -> bool:
    """Exports put notes, and lists of images such as `train.txt`, beside their labels."""
    if (suffix := path.suffix.lower()) not in _SUFFIXES or _NO_LABELS.fullmatch(path.name):
        return False
    if suffix == ".txt" and SPLIT.fullmatch(path.stem):
        lines = list(filter(None, map(str.strip, read_lines(path))))
        return not lines or not all(without_extension(line) != line for line in lines)
    return True


def _distinct(split: Split) -> Split:
    seen: dict[str, Path] = {}
    for file in split.files:
        if (first := seen.setdefault(split.image_name(file), file)) != file:
            raise FileError(file, f"has the same name as {first.name}; keep one of them in the folder")
    return split


def _matching(pattern: Path) -> Split:
    """Only `*` and `**` are special, so that brackets in a name stay brackets."""
    found = glob.glob("*".join(map(glob.escape, str(pattern).split("*"))), recursive=True)
    if not (files := sorted({Path(name) for name in found if os.path.isfile(name) and may_hold_labels(Path(name))})):
        raise FileError(pattern, "no label file matches this pattern")
    root = next(folder for folder in pattern.parents if "*" not in str(folder))
    return _distinct(Split(files, root, is_whole=False))


def _in_folder(path: Path) -> list[Split]:
    entries = list_folder(path)
    files = list(filter(may_hold_labels, entries))
    if not any(TASK.match(file.name) for file in files if file.suffix.lower() == ".txt"):
        for name in _SUBFOLDERS:
            if os.path.isdir(path / name):
                return _in_folder(path / name)
    if own := _of_one_kind(path, files, entries):
        inner = _label_files_under(path, (own[0].suffix.lower(),)) if any(map(os.path.isdir, entries)) else []
        if below := next((file for file in inner if file.parent != path), None):
            raise FileError(
                path,
                f"has more files in a subfolder, such as {below.relative_to(path)}; name "
                f"'{path / '**' / ('*' + below.suffix)}' to read all, or '{path / ('*' + own[0].suffix)}' for its own",
            )
        return _file_for_each_split(own) or [_distinct(Split(own, path))]
    folders = [entry for entry in entries if os.path.isdir(entry)]
    named = {match[1]: folder for folder in folders if (match := _SPLIT_FOLDER.fullmatch(folder.name))}
    splits = [
        dataclasses.replace(split, name=name)
        for name, folder in named.items()
        if any(_label_files_under(folder, _SUFFIXES))
        for split in _in_folder(folder)
    ]
    splits = splits and _with_the_rest(splits, [folder for folder in folders if folder not in named.values()])
    if splits and len(splits) == len({split.name for split in splits}):
        return splits
    if config := yaml_in(path):
        return _in_yaml(config)
    hint = f"; name one of its folders, {some(folder.name for folder in folders)}" if folders else ""
    raise FileError(path, f"holds no label files, which end in {', '.join(_SUFFIXES)}{hint}")


def _file_for_each_split(files: list[Path]) -> list[Split]:
    """Return the splits of JSON files whose names differ in nothing else, as `instances_train.json` and its like."""
    words = [SPLIT.findall(file.name) for file in files] if files[0].suffix.lower() == ".json" else []
    if len(words) < 2 or not all(words) or len({tuple(SPLIT.split(file.name)) for file in files}) > 1:
        return []
    return [Split([file], file.parent, word[0]) for file, word in zip(files, words, strict=True)]


def _with_the_rest(splits: list[Split], others: list[Path]) -> list[Split]:
    """A folder that is laid out as the splits are is one too, whatever its name."""
    inner, suffix = splits[0].root.name, splits[0].files[0].suffix.lower()
    for folder in others:
        if any(_label_files_under(place := folder / inner if inner in _SUBFOLDERS else folder, (suffix,))):
            splits += [dataclasses.replace(split, name=folder.name) for split in _in_folder(place)]
    return splits


def _of_one_kind(folder: Path, files: list[Path], entries: list[Path]) -> list[Path]:
    """Return the files of the first kind there is, and refuse if an image's labels are only in another kind."""
    kinds = [kind for suffix in _SUFFIXES if (kind := [file for file in files if file.suffix.lower() == suffix])]
    if len(kinds) > 1:
        covered, images = set(map(stem, kinds[0])), {stem(entry) for entry in entries if _is_image(entry)}
        for file in (file for kind in kinds[1:] for file in kind if stem(file) not in covered):
            if file.suffix.lower() == ".xml" or stem(file) in images:
                patterns = " or ".join(f"'{folder / ('*' + each.suffix)}'" for each in (kinds[0][0], file))
                raise FileError(folder, f"holds both {kinds[0][0].name} and {file.name}; name {patterns}")
    return kinds[0] if kinds else []


def _label_files_under(folder: Path, suffixes: tuple[str, ...]) -> Iterator[Path]:
    """Yield the label files at any depth, from the top down. A data set of its own, such as tiles, is left alone."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        is_own_set = parent != str(folder) and "images" in folders and not {*folders}.isdisjoint(_SUBFOLDERS)
        if is_own_set or (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        files = (Path(parent, name) for name in sorted(names) if name.lower().endswith(suffixes) and name[0] != ".")
        yield from filter(may_hold_labels, files)


def _labels_of(image: Path) -> Path:
    return counterpart(image.parent, "images", "labels") / f"{image.stem}.txt"


def _under(folder: Path) -> list[Path]:
    names = glob.glob("**/*", root_dir=folder, recursive=True) if os.path.isdir(folder) else []
    return sorted(folder / name for name in names)


def _in_yaml(path: Path) -> list[Split]:
    """A test split without label files is passed over, since exports list one whether or not it has any."""
    config, splits = DataYaml.read(path), []
    for name, entries in config.splits().items():
        files, images = list[Path](), list[Path]()
        for place in (Path(os.path.abspath(config.resolve(entry))) for entry in entries):
            if place.suffix.lower() == ".txt" or _is_image(place):
                listed = [place] if _is_image(place) else _listed_images(place)
                files += filter(os.path.isfile, map(_labels_of, listed))
                images += listed
            else:
                files += _label_files_under(counterpart(place, "images", "labels"), (".txt",))
                images += filter(_is_image, _under(place))
        if files := list(dict.fromkeys(files)):
            root = Path(os.path.commonpath({file.parent for file in [*files, *map(_labels_of, images)]}))
            splits.append(_distinct(Split(files, root, name, listed=images)))
        elif name != "test" and (images or not os.path.exists(config.resolve(entries[0]))):
            raise FileError(path, f"no label files were found for `{name}:`, {some(entries)}")
    if splits:
        return splits
    if config.splits() or not any(map(may_hold_labels, list_folder(path.parent))):
        raise FileError(path, "leads to no label files; expected `train:` or `val:` with a folder of images")
    return _in_folder(path.parent)


def _listed_images(path: Path) -> list[Path]:
    """CVAT begins each line with a folder `data`, which is the list's own."""
    lines = [line.strip().replace("\\", "/") for line in read_lines(path) if line.strip()]
    prefix = "" if os.path.isdir(path.parent / "data") else "data/"
    return [Path(os.path.abspath(path.parent / line.removeprefix(prefix))) for line in lines]
