"""What a file's header says that Pillow's mode does not: whether Pillow would read its pixels exactly."""

import re
import struct
from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

from PIL import ExifTags, ImageFile, TiffImagePlugin

_Tag = ExifTags.Base
_TIFF = re.compile(rb"II[*+]\0|MM\0[*+]")
_GEO_TAGS = (33550, 33922, 34264, 50844)  # pixel scale, tie points, transformation, rational polynomials
_GDAL_TAGS = (42112, 42113)  # descriptions and scales of bands, nodata
_PILLOW_COMPRESSIONS = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)
_CODESTREAM, _JP2 = b"\xff\x4f\xff\x51", b"\0\0\0\x0cjP  "
_GEO_JP2 = re.compile(rb"uuid\xb1\x4b\xf8\xbd|gml\.data")
_HEAD_BYTES = 1 << 20
_DEEP_SAMPLES = re.compile(";16[BLN]")


class Header(NamedTuple):
    driver: str | None = None
    """GDAL's for the format, if it is one that refers to no other file."""
    obstacle: str | None = None
    """What keeps Pillow from reading the pixels exactly."""
    size: tuple[int, int] | None = None
    """Height and width as stored, for the formats that can be read by windows."""
    orientation: int = 1
    is_georeferenced: bool = False
    has_metadata: bool = False
    """Whether it has nodata, a mask or descriptions of bands, which only GDAL reads."""
    has_nodata: bool = False
    strip_rows: int = 1
    """How many rows must be decoded together."""
    has_more_pages: bool = False

    @property
    def turned_size(self) -> tuple[int, int]:
        """Height and width as EXIF data turns them."""
        assert self.size is not None
        return self.size[::-1] if self.orientation in (5, 6, 7, 8) else self.size


def _values(tags: Mapping[int, Any], tag: int, default: int) -> set[int]:
    value = tags.get(tag, default)
    return set(value) if isinstance(value, tuple | bytes) else {value}


def _tiff_obstacle(tags: Mapping[int, Any], little_endian: bool) -> str | None:
    bits, kinds = _values(tags, _Tag.BitsPerSample, 1), _values(tags, _Tag.SampleFormat, 1)
    count, photometric = tags.get(_Tag.SamplesPerPixel, 1), tags.get(_Tag.PhotometricInterpretation, 0)
    compression, by_band = tags.get(_Tag.Compression, 1), tags.get(_Tag.PlanarConfiguration, 1) == 2
    if compression not in _PILLOW_COMPRESSIONS:
        return f"a TIFF of compression {compression}"
    if 0 in _values(tags, _Tag.TileByteCounts if _Tag.TileWidth in tags else _Tag.StripByteCounts, 1):
        return "a sparse TIFF"
    if max(bits) <= 8 and kinds == {1}:
        extra = count - {2: 3, 5: 4, 6: 3, 8: 3}.get(photometric, 1)
        has_alpha = extra == 1 and photometric in (1, 2) and _values(tags, _Tag.ExtraSamples, 2) == {2}
        exact = (not extra or has_alpha) and (not by_band or (count, photometric) in ((1, 1), (3, 2)))
    else:
        is_known = (*bits, *kinds) == (16, 1) or ((*bits, *kinds) in ((32, 2), (32, 3)) and little_endian)
        exact = is_known and (count, photometric) == (1, 1) and not by_band
    return None if exact else f"a TIFF with {count} band{'s' * (count != 1)} of {max(bits)} bits"


def _tiff(stream: BinaryIO, head: bytes) -> Header:
    def directory(offset: int | None) -> TiffImagePlugin.ImageFileDirectory_v2:
        # Pillow takes the third byte for the mark of a BigTIFF, wherever the byte order puts it.
        start = b"II+\0" + head[4:16] if b"+" in head[2:4] else head[:8]
        tags = TiffImagePlugin.ImageFileDirectory_v2(start, prefix=head[:2])
        stream.seek(tags.next if offset is None else offset)
        tags.load(stream)
        return tags

    tags = directory(None)
    # Overviews and masks follow the image as pages that are marked so, and a mask comes before other pages.
    second = directory(tags.next).get(_Tag.NewSubfileType, 0) if tags.next else None
    size = int(tags[_Tag.ImageLength]), int(tags[_Tag.ImageWidth])
    is_packed = tags.get(_Tag.Compression, 1) != 1 and _Tag.TileWidth not in tags
    return Header(
        "GTiff",
        "a big-endian BigTIFF" if head[:4] == b"MM\0+" else _tiff_obstacle(tags, head[:2] == b"II"),
        size,
        orientation=tags.get(_Tag.Orientation, 1),
        is_georeferenced=any(tag in tags for tag in _GEO_TAGS),
        has_metadata=second == 4 or any(tag in tags for tag in _GDAL_TAGS),
        has_nodata=second == 4 or _GDAL_TAGS[1] in tags,
        strip_rows=min(tags.get(_Tag.RowsPerStrip, size[0]), size[0]) if is_packed else 1,
        has_more_pages=second is not None and not second & 5,
    )


def _jpeg2000(head: bytes) -> Header:
    if (start := head.find(_CODESTREAM)) < 0:
        return Header("JP2OpenJPEG", "this JPEG 2000 file", is_georeferenced=True)
    right, bottom, left, top = struct.unpack_from(">4I", head, start + 8)
    count, depth = struct.unpack_from(">HB", head, start + 40)
    exact = (count, depth) in ((1, 7), (3, 7), (1, 15)) or (count in (2, 4) and depth == 7 and b"cdef" in head[:start])
    obstacle = None if exact else f"JPEG 2000 with {count} band{'s' * (count != 1)} of {(depth & 127) + 1} bits"
    is_georeferenced = bool(_GEO_JP2.search(head[:start]))
    return Header("JP2OpenJPEG", obstacle, (bottom - top, right - left), is_georeferenced=is_georeferenced)


def scene_header(stream: BinaryIO) -> Header | None:
    """Return the header of a TIFF or a JPEG 2000 file, many of which Pillow cannot even open, or else None."""
    head = stream.read(16)
    if _TIFF.match(head):
        return _tiff(stream, head)
    return _jpeg2000(head + stream.read(_HEAD_BYTES)) if head.startswith((_CODESTREAM, _JP2)) else None


def picture_header(file: ImageFile.ImageFile, stream: BinaryIO) -> Header:
    """Return the header of any other file, which Pillow has opened."""
    decoding = file.tile[0][3] if file.tile else None  # the raw mode, and for a PPM the greatest level
    if file.format == "PPM" and isinstance(decoding, tuple) and file.mode != "F" and decoding[-1] > 255:
        exact = file.mode == "I" and decoding[-1] == 0xFFFF
        return Header("PNM", None if exact else f"a PPM with levels up to {decoding[-1]}")
    if file.mode[0] not in "IF" and _DEEP_SAMPLES.search(str(decoding)) and file.format != "BMP":
        return Header("PNG" if file.format == "PNG" else None, f"{file.format} with several bands of 16 bits")
    if file.format == "AVIF":
        stream.seek(0)
        if (found := re.search(rb"av1C\x81.(.)", stream.read(4096), re.DOTALL)) and found[1][0] & 0x40:
            return Header(None, "AVIF of over 8 bits")
    return Header(has_more_pages=file.format != "MPO" and getattr(file, "is_animated", False))
