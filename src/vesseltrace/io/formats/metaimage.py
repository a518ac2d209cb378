"""MetaImage files: .mha, or .mhd with a detached data file."""

import zlib
from pathlib import Path

import numpy as np

from ...errors import InputError
from ...image.grid import Volume
from ...image.stack import Stack
from ..lazy_arrays import MemmapArray, build_stacks
from .medical import apply_geometry, build_affine, reorder_to_zyx

MAX_LINE_BYTES = 10**4
DTYPES_BY_ELEMENT_TYPE = {
    "CHAR": "i1",
    "UCHAR": "u1",
    "SHORT": "i2",
    "USHORT": "u2",
    "INT": "i4",
    "UINT": "u4",
    "LONG": "i4",
    "ULONG": "u4",
    "LONG_LONG": "i8",
    "ULONG_LONG": "u8",
    "FLOAT": "f4",
    "DOUBLE": "f8",
}


def read_stacks(path: Path) -> list[Stack]:
    """Read the image that a MetaImage header describes."""
    header, header_size = _read_header(path)
    pixels = _open_pixels(path, header, header_size)
    (stack,) = build_stacks(path, pixels, "TZYXC"[-len(pixels.shape) :])
    spacing = _get_numbers(header, "elementspacing", "elementsize")
    directions = _get_numbers(header, "transformmatrix", "rotation", "orientation")
    origin = _get_numbers(header, "offset", "position", "origin")
    affine = None
    if len(spacing) == 3 and len(directions) == 9:
        affine = build_affine(np.reshape(directions, (3, 3)) * np.c_[spacing], origin or (0, 0, 0))
    unit = header.get("distanceunits", "").strip("?")  # MetaIO writes ? for an unknown unit
    return [apply_geometry(stack, reorder_to_zyx(spacing), [unit] * 3, affine)]


def list_members(path: Path) -> list[Path]:
    """List the data file of an .mhd header."""
    return [path.parent / _read_header(path)[0]["elementdatafile"]]


def _read_header(path: Path) -> tuple[dict[str, str], int]:
    """Return the fields by their lower-case names, and the header's size in bytes."""
    header: dict[str, str] = {}
    with path.open("rb") as file:
        while "elementdatafile" not in header and (line := file.readline(MAX_LINE_BYTES)):
            key, _, value = line.decode(errors="replace").partition("=")
            header[key.strip().lower()] = value.strip()
        return header, file.tell()


def _get_field(header: dict[str, str], *synonyms: str) -> str:
    return next((header[key] for key in synonyms if key in header), "")


def _get_numbers(header: dict[str, str], *synonyms: str) -> list[float]:
    return [float(word) for word in _get_field(header, *synonyms).split()]


def _get_flag(header: dict[str, str], *synonyms: str) -> bool:
    return _get_field(header, *synonyms).startswith(("T", "t", "1"))  # MetaIO tests only the first character


def _open_pixels(path: Path, header: dict[str, str], header_size: int) -> Volume:
    byte_order = ">" if _get_flag(header, "binarydatabyteordermsb", "elementbyteordermsb") else "<"
    dtype = np.dtype(byte_order + DTYPES_BY_ELEMENT_TYPE[header["elementtype"].upper().removeprefix("MET_")])
    shape = (*map(int, header["dimsize"].split()[::-1]), int(header.get("elementnumberofchannels", 1)))
    data_path = path
    offset = header_size
    if header["elementdatafile"].upper() != "LOCAL":
        data_path = path.parent / header["elementdatafile"]
        offset = int(header.get("headersize", 0))
        if not data_path.is_file():
            raise InputError(f"{path} needs its data file, {data_path.name}, in the same directory.")
        if offset < 0:  # the pixel data are at the end of the file
            offset = max(data_path.stat().st_size - dtype.itemsize * int(np.prod(shape)), 0)
    if "binarydata" in header and not _get_flag(header, "binarydata"):
        return np.array(data_path.read_bytes()[offset:].split(), float).astype(dtype).reshape(shape)
    if _get_flag(header, "compresseddata"):
        return np.frombuffer(zlib.decompress(data_path.read_bytes()[offset:]), dtype).reshape(shape)
    return MemmapArray(data_path, offset, shape, dtype)
