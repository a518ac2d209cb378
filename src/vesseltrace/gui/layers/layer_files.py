"""Match a layer that another reader created to its image file, so that the file's project can be opened."""

from __future__ import annotations

import math
from pathlib import Path

import numpy as np
from napari.layers import Layer

from ...errors import AmbiguousInputError, InputError
from ...image.grid import split_into_blocks
from ...image.stack import Stack
from ...settings import PROJECT_FILENAME

BLOCK_PLANE_COUNT = 16
SUM_RELATIVE_TOLERANCE = 1e-11  # covers only the order of float64 summation


def get_layer_path(layer: Layer) -> Path | None:
    """Return the existing file or directory that `layer` was read from."""
    path = Path(layer.source.path) if layer.source.path else None
    return path if path and path.exists() else None


def has_project(path: Path) -> bool:
    """Return whether the images at `path` have a project in the same parent directory."""
    from ...project.drafts import PROJECT_SUFFIX

    return (path.with_name(path.name + PROJECT_SUFFIX) / PROJECT_FILENAME).exists()


def read_matching_stack(layer: Layer) -> Stack | None:
    """Return the first stack of the layer's file, or None if its voxel data differs from that of `layer`.

    Readers order the axes differently, so the comparison is by voxel count and by sum.
    """
    stack = _open_first_stack(get_layer_path(layer))
    data = layer.data[0] if layer.multiscale else layer.data
    if stack is None or math.prod(data.shape) != stack.times * len(stack.channels) * math.prod(stack.shape):
        return None
    if not isinstance(data, np.ndarray):  # a lazy array may exceed the available memory
        return stack
    file_sum = sum(
        np.nansum(tile.read(time_index, channel_index, region), dtype=float)
        for tile in stack.tiles
        for time_index, channel_index in np.ndindex(stack.times, len(stack.channels))
        for region in split_into_blocks(tile.shape, (BLOCK_PLANE_COUNT, *tile.shape[1:]))
    )
    return stack if math.isclose(file_sum, np.nansum(data, dtype=float), rel_tol=SUM_RELATIVE_TOLERANCE) else None


def _open_first_stack(path: Path | None, axes: str | None = None) -> Stack | None:
    """Return the first stack at `path`, with the first suggested axes if those are ambiguous, or None."""
    from ...io.open import open_scenes

    try:
        return open_scenes(path, axes=axes)[0] if path else None
    except AmbiguousInputError as error:
        can_retry = axes is None and error.parameter == "axes" and error.suggestions
        return _open_first_stack(path, error.suggestions[0]) if can_retry else None
    except InputError:
        return None
