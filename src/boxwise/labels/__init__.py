"""Read and write DOTA, YOLO and COCO files.

`read` turns a file or a folder in any of `FORMATS` into one `Labels`: a table with a row for each object or detection
of the whole set, in the order of the files, held as NumPy columns.

    quads        (N, 8) float64   corners in pixels, always present
    image_index  (N,) int64       into the list `images`
    class_index  (N,) int64       into the list `classes`
    scores       (N,) float64     None for ground truth
    difficulty   (N,) int64       DOTA's flag, 0 in other formats
    crowd        (N,) bool        COCO's iscrowd, false in other formats
    xywh, area, ids               as a COCO file has them (xywh also from upright formats), else None

`images` and `classes` also list those without an object. Beside them stand `sizes`, and COCO's `image_ids`,
`file_names` and `class_ids`. `read(results, names=truth)` numbers images and classes as `truth` does, and lists those
that `truth` lacks after them. A file that cannot be read raises `FileError`, with file, line and cause.

`write` puts a table into any format, and returns a sentence for each thing that the format cannot hold.
"""

from boxwise.labels.files import FileError
from boxwise.labels.reading import FORMATS, read
from boxwise.labels.table import Labels
from boxwise.labels.writing import write

__all__ = ["FORMATS", "FileError", "Labels", "read", "write"]
