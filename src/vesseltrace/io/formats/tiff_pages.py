"""Lazy arrays over the pages of one or more TIFF files, as tifffile locates them."""

import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile

from ...errors import InputError
from ...image.grid import Region, Volume, make_full_region
from ..lazy_arrays import MemmapArray, PagedArray, make_truncation_error


class FileSetError(InputError):
    """A multi-file image can't be read. The error applies to every path in `source_files`."""

    def __init__(self, message: str, source_files: Iterable[Path] = ()) -> None:
        super().__init__(message)
        self.source_files = frozenset(source_files)


def open_series(path: Path, tiff: Any, series: Any) -> Volume:
    """Return a lazy array of the `tifffile.TiffPageSeries`, or raise InputError if it is truncated."""
    keyframe = series.keyframe
    page_count = series.size // keyframe.size
    if series.kind not in ("ome", "mmstack") and page_count < (tiff.imagej_metadata or {}).get("images", 0):
        raise make_truncation_error(path)
    if series.kind not in ("ome", "imagej") and not is_page_chain_terminated(tiff):
        raise make_truncation_error(path)
    if series.dataoffset:
        stored_dtype = series.dtype.newbyteorder(keyframe.parent.byteorder)
        return MemmapArray(Path(keyframe.parent.filehandle.path), series.dataoffset, series.shape, stored_dtype)
    return open_pages(path, list(series), keyframe, series.shape, series.axes)


def open_pages(path: Path, pages: Sequence[Any], keyframe: Any, shape: tuple[int, ...], axes: str) -> Volume:
    """Return a lazy array of `pages`, in C order. It keeps no file open.

    Parameters
    ----------
    path : Path
        The file to name in errors.
    pages : sequence of tifffile.TiffPage or tifffile.TiffFrame
        May belong to several files.
    keyframe : tifffile.TiffPage
        Defines the shape and encoding of all pages.
    shape, axes : tuple of int, str
        The shape and axis labels of the result. The trailing axes are those of a page.
    """
    if len(pages) * keyframe.size != math.prod(shape) or not all(map(_is_page_complete, pages)):
        raise make_truncation_error(path)
    # A series may have dropped axes of length 1, so the page's own axes are found by size.
    index_ndim = next(axis for axis in range(len(shape) + 1) if math.prod(shape[axis:]) == keyframe.size)
    page_shape = shape[index_ndim:]
    page_axes = axes[index_ndim:]
    stored_dtype = keyframe.dtype.newbyteorder(keyframe.parent.byteorder)
    decode = keyframe.decode
    jpeg_tables = keyframe.jpegtables
    locations = [(Path(page.parent.filehandle.path), page.dataoffsets, page.databytecounts) for page in pages]

    @cache
    def get_segment_bounds() -> tuple[np.ndarray, np.ndarray]:
        """Return the (N, 2) start and stop (row, column) of each strip or tile."""
        starts = np.array([decode(None, index)[1][2:4] for index in range(len(keyframe.dataoffsets))])
        return starts, starts + decode(None, 0)[2][1:3]

    def read_page(index: tuple[int, ...], key: Region) -> np.ndarray:
        page_index = int(np.ravel_multi_index(index or (0,), shape[:index_ndim] or (1,)))
        file, offsets, byte_counts = locations[page_index]
        if keyframe.is_final:
            return MemmapArray(file, offsets[0], page_shape, stored_dtype)[key]
        y, x = (key[page_axes.index(axis)] if axis in page_axes else slice(0, 1) for axis in "YX")
        starts, stops = get_segment_bounds()
        intersects = ((starts < (y.stop, x.stop)) & (stops > (y.start, x.start))).all(axis=1)
        page = np.zeros(keyframe.shaped, keyframe.dtype)
        with file.open("rb") as file_handle:
            for segment_index in np.flatnonzero(intersects).tolist():
                if not byte_counts[segment_index]:
                    continue
                file_handle.seek(offsets[segment_index])
                encoded = file_handle.read(byte_counts[segment_index])
                segment_pixels, (sample, depth, row, column, _), segment_shape = decode(
                    encoded, segment_index, jpegtables=jpeg_tables
                )
                page_view = page[
                    sample,
                    depth : depth + segment_shape[0],
                    row : row + segment_shape[1],
                    column : column + segment_shape[2],
                ]
                page_view[...] = segment_pixels[make_full_region(page_view.shape)]
        return page.reshape(page_shape)[key]

    return PagedArray(shape, keyframe.dtype, index_ndim, read_page)


def open_plane_files(files: Mapping[tuple[int, int, int], Path], source_files: frozenset[Path]) -> Volume:
    """Return a lazy (T, C, Z, Y, X) array of single-page `files`, keyed by their time, channel and z numbers.

    Raises
    ------
    FileSetError
        If a plane is missing or differs from the others. The error applies to `source_files`.
    """
    directory = files[min(files)].parent
    times, channels, depths = (sorted(set(axis)) for axis in zip(*files, strict=True))
    if len(files) < len(times) * len(channels) * len(depths) or np.any(np.diff(depths) != 1):
        raise FileSetError(f"{directory} lacks some of the planes of its acquisition.", source_files)
    pages = [_read_first_page(files[index]) for index in product(times, channels, depths)]
    if len({page.hash for page in pages}) > 1:
        raise FileSetError(f"The planes in {directory} differ in size, bit depth or compression.", source_files)
    shape = (len(times), len(channels), len(depths), *pages[0].shape)
    return open_pages(directory, pages, pages[0], shape, "TCZ" + pages[0].axes)


def _read_first_page(path: Path) -> Any:
    with tifffile.TiffFile(path) as tiff:
        return tiff.pages.first


def is_page_chain_terminated(tiff: Any) -> bool:
    """Return whether the last readable page has a next-page offset of 0, which a truncated file lacks."""
    file = tiff.filehandle
    layout = tiff.tiff
    file.seek(tiff.pages[len(tiff.pages) - 1].offset)
    (tag_count,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
    file.seek(tag_count * layout.tagsize, 1)
    (next_offset,) = struct.unpack(layout.offsetformat, file.read(layout.offsetsize))
    return not next_offset


def _is_page_complete(page: Any) -> bool:
    # tifffile represents a missing page by None, or by a frame whose data offsets are 0.
    if page is None or not (page.offset or any(page.dataoffsets)):
        return False
    return bool(page.dataoffsets[-1] + page.databytecounts[-1] <= page.parent.filehandle.size)
