"""Read and write label files: DOTA, YOLO, COCO, Pascal VOC, GeoJSON, and those of the common labelling tools.

`read` turns a file or a folder in any of `FORMATS` into one `Labels`: a table of NumPy columns, with a row for each
object or detection of the whole set. A file that cannot be read raises `FileError`, with file, line and cause.

`write` puts a table into another format, and returns a sentence for each thing that the format cannot hold.
"""

from boxwise.labels.files import FileError
from boxwise.labels.formats import FORMATS
from boxwise.labels.joining import concatenate
from boxwise.labels.reading import read
from boxwise.labels.table import Labels
from boxwise.labels.writing import write

__all__ = ["FORMATS", "FileError", "Labels", "concatenate", "read", "write"]
