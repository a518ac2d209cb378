"""NIfTI files, with their voxels in the order that they are stored."""

import os
from functools import cache
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import Opener

from ...image.stack import Stack
from ..lazy_arrays import PagedArray, build_stacks, make_truncation_error
from .medical import RAS_TO_LPS, apply_geometry, build_affine, compute_tilt_cosine, reorder_to_zyx


def read_stacks(path: Path) -> list[Stack]:
    """Read the header. The entire image is loaded when its pixels are first needed."""
    image: Any = nibabel.load(path, mmap=False)  # Windows locks a file that is mapped
    proxy = image.dataobj
    with Opener(str(path)) as file:
        header = image.header_class.from_fileobj(file, check=False)  # the check turns a size of 0 into 1
        if file.seek(0, os.SEEK_END) < proxy.offset + proxy.dtype.itemsize * np.prod(image.shape):
            raise make_truncation_error(path)
    dtype = proxy.dtype if (proxy.slope, proxy.inter) == (1, 0) else np.dtype(np.float32)
    load_pixels = cache(lambda: np.asarray(proxy, dtype).T)
    pixels = PagedArray(image.shape[::-1], dtype, 0, lambda _, key: load_pixels()[key])
    (stack,) = build_stacks(path, pixels, "XYZTC??"[: image.ndim][::-1])
    affine = _get_affine(image.header) if image.ndim > 2 else None
    unit = header.get_xyzt_units()[0]
    stack = apply_geometry(stack, _get_voxel_sizes(header, affine), [None if unit == "unknown" else unit] * 3, affine)
    load_pixels.cache_clear()  # the test for a CT may have read the pixels, and a directory may contain many images
    return [stack]


def _get_affine(header: Any) -> np.ndarray | None:
    if not header["sform_code"] and not header["qform_code"]:
        return None
    matrix = RAS_TO_LPS @ header.get_best_affine()
    return build_affine(matrix[:3, :3].T, matrix[:3, 3])


def _get_voxel_sizes(header: Any, affine: np.ndarray | None) -> list[float | None]:
    """Return the length of a step along z, y and x, or None for all where pixdim and the sform disagree."""
    sizes = [float(f"{size:.7g}") for size in header.get_zooms()[:3]]
    sform_sizes = np.linalg.norm(header.get_sform()[:3, : len(sizes)], axis=0)
    if affine is not None and np.isclose(sizes[2], sform_sizes[2] * compute_tilt_cosine(affine), rtol=1e-4):
        sizes[2] /= compute_tilt_cosine(affine)  # some writers' pixdim is the distance between tilted planes
    if header["sform_code"] and not np.allclose(sform_sizes, sizes, rtol=0.01):
        return [None] * 3
    return reorder_to_zyx(sizes)
