"""NRRD files."""

from pathlib import Path
from typing import Any

import nrrd
import numpy as np

from ...image.stack import Stack
from ..lazy_arrays import build_stacks
from .medical import apply_geometry, build_affine, reorder_to_zyx

SPATIAL_KINDS = ("domain", "space", "???", "none")  # the last two mean unknown
LPS_SIGNS = {
    "right-anterior-superior": (-1, -1, 1),
    "ras": (-1, -1, 1),
    "left-anterior-superior": (1, -1, 1),
    "las": (1, -1, 1),
}


def read_stacks(path: Path) -> list[Stack]:
    """Read the entire image into memory."""
    pixels, header = nrrd.read(str(path), index_order="C")
    if "space directions" in header:
        sizes = [np.nan if row is None else float(np.linalg.norm(row)) for row in header["space directions"]]
        default_kinds = ["list" if np.isnan(size) else "domain" for size in sizes]
    else:
        sizes = list(header.get("spacings", [np.nan] * pixels.ndim))
        default_kinds = ["domain"] * len(sizes)
    kinds = header.get("kinds", default_kinds)
    spatial_axes = [axis for axis, kind in enumerate(kinds) if kind in SPATIAL_KINDS][:3]
    labels = ["T" if kind in ("time", "domain") else "C" for kind in kinds]
    for axis, label in zip(spatial_axes, "XYZ", strict=False):
        labels[axis] = label
    (stack,) = build_stacks(path, pixels, "".join(reversed(labels)))

    spatial_sizes = [sizes[axis] for axis in spatial_axes]
    axis_units = [unit for axis, unit in enumerate(header.get("units", [])) if axis in spatial_axes]
    units = header.get("space units") or axis_units
    affine = _get_affine(header, spatial_axes)
    return [apply_geometry(stack, reorder_to_zyx(spatial_sizes), reorder_to_zyx(units), affine)]


def list_members(path: Path) -> list[Path]:
    """List the data file of an .nhdr header."""
    header = nrrd.read_header(str(path))
    return [path.parent / header[key] for key in ("data file", "datafile") if key in header]


def _get_affine(header: dict[str, Any], spatial_axes: list[int]) -> np.ndarray | None:
    if "space directions" not in header:
        return None
    axis_vectors = [header["space directions"][axis] for axis in spatial_axes]
    affine = build_affine(axis_vectors, header.get("space origin", (0, 0, 0)))
    signs = LPS_SIGNS.get(header.get("space", "").lower(), (1, 1, 1))
    return None if affine is None else np.diag([*signs, 1]) @ affine
