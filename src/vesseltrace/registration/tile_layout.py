"""Join stacks into a mosaic, by their stage positions or on a grid."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import InputError
from ..image.stack import Stack

MAX_GAP_FRACTION = 0.1  # of a tile; fields that are farther apart are not neighbors
MAX_OVERLAP_FRACTION = 0.75  # of a tile's area; fields that share more are repeated images of one position
MIN_OVERLAP_PERCENT = 1
MAX_OVERLAP_PERCENT = 75
MAX_TILE_COUNT = 5000
MAX_EXTENT_RATIO = 100  # the voxels of a mosaic's bounding box over those of its tiles


@dataclass(frozen=True)
class TileGrid:
    """The layout of tiles whose files have no positions.

    The tiles are taken in the natural order of their names, starting at the top left.

    Parameters
    ----------
    rows, columns : int
        The number of tiles along y and along x. Their product must equal the number of stacks.
    overlap : float
        The percentage of a tile's side that it shares with its neighbor: 0, or from 1 to 75.
    snake : bool, default False
        Whether every second row, or column with `by_columns`, runs in reverse.
    by_columns : bool, default False
        Whether consecutive tiles run down the columns instead of along the rows.

    Raises
    ------
    InputError
        If `overlap` is out of range. Values between 0 and 1 are rejected because they are probably fractions.

    Examples
    --------
    >>> stack = vt.open_stack("tiles", grid=vt.TileGrid(rows=2, columns=3, overlap=10))  # doctest: +SKIP
    """

    # Projects store these field names.
    rows: int
    columns: int
    overlap: float
    snake: bool = False
    by_columns: bool = False

    def __post_init__(self) -> None:
        if not (self.overlap == 0 or MIN_OVERLAP_PERCENT <= self.overlap <= MAX_OVERLAP_PERCENT):
            raise InputError(
                f"The overlap must be 0, or a percentage from {MIN_OVERLAP_PERCENT} to {MAX_OVERLAP_PERCENT},"
                f" not {self.overlap}."
            )

    def build_mosaic(self, name: str, stacks: Sequence[Stack]) -> Stack:
        """Arrange stacks on this grid.

        Parameters
        ----------
        name : str
            The name of the mosaic.
        stacks : sequence of Stack
            ``rows * columns`` single-tile stacks, in acquisition order.

        Returns
        -------
        Stack
            The mosaic, with unregistered tiles.

        Raises
        ------
        InputError
            If the number of stacks is wrong, or their channels, time points, dtypes or voxel sizes differ.
        """
        if min(self.rows, self.columns) < 1 or self.rows * self.columns != len(stacks):
            raise InputError(f"{name} contains {len(stacks)} stacks, not {self.rows} × {self.columns}.")
        line_length = self.rows if self.by_columns else self.columns
        line_indices, indices_in_line = np.divmod(np.arange(len(stacks)), line_length)
        if self.snake:
            indices_in_line = np.where(line_indices % 2 == 1, line_length - 1 - indices_in_line, indices_in_line)
        yx_indices = (indices_in_line, line_indices) if self.by_columns else (line_indices, indices_in_line)
        grid_indices = np.column_stack([np.zeros_like(line_indices), *yx_indices])
        return build_mosaic(name, stacks, grid_indices * stacks[0].shape * (1 - self.overlap / 100))


def build_mosaic(name: str, stacks: Sequence[Stack], origins: Any) -> Stack:
    """Combine single-tile `stacks` of one format into a mosaic, at their (N, 3) `origins` in voxels."""
    if len(stacks) > MAX_TILE_COUNT:
        raise InputError(f"{name} has {len(stacks)} tiles; the maximum for a mosaic is {MAX_TILE_COUNT}.")
    for stack in stacks:
        if _get_format_key(stack) != _get_format_key(stacks[0]) or len(stack.tiles) > 1:
            raise InputError(
                f"{stack.name} is incompatible with tile {stacks[0].name}:"
                " their channels, time points, bit depth or voxel size differ, or it is a mosaic itself."
            )
    tiles = tuple(replace(stack.tiles[0], name=stack.name) for stack in stacks)
    _validate_extent(name, np.array([tile.shape for tile in tiles]), np.asarray(origins, float))
    paths = [stack.path.absolute() for stack in stacks if stack.path]
    path = Path(os.path.commonpath(paths)) if paths else None
    source_files = frozenset[Path]().union(*{stack.source_files for stack in stacks})
    mosaic = replace(stacks[0], name=name, tiles=tiles, stage=None, path=path, affine=None, source_files=source_files)
    return mosaic.with_tile_origins(origins)


def split_mosaic(stack: Stack) -> list[Stack]:
    """Return a stack for each tile, in order."""
    if len(stack.tiles) == 1:
        return [stack]
    return [
        replace(stack, name=tile.name, tiles=(replace(tile, origin=(0, 0, 0)),), stage=None) for tile in stack.tiles
    ]


def _validate_extent(name: str, shapes: np.ndarray, origins: np.ndarray) -> None:
    """Raise InputError if the (N, 3) `origins` exceed `MAX_EXTENT_RATIO`, as positions in a wrong unit do."""
    extent = (origins + shapes).max(axis=0) - origins.min(axis=0)
    if not extent.prod() <= MAX_EXTENT_RATIO * shapes.prod(axis=1, dtype=float).sum():
        raise InputError(
            f"The {len(shapes)} tiles of {name} span {' × '.join(f'{size:.0f}' for size in extent)} voxels (z, y, x),"
            f" over {MAX_EXTENT_RATIO} times their own volume. Check that their positions are in pixels."
        )


def group_by_stage_position(name: str, stacks: Sequence[Stack]) -> list[Stack]:
    """Join adjacent fields by stage position, for a file that declares them as tiles. See `joining.join_fields`."""
    return join_groups(name, stacks, find_touching_groups(stacks, range(len(stacks)))[0])


def join_groups(name: str, stacks: Sequence[Stack], groups: Sequence[Sequence[int]]) -> list[Stack]:
    """Replace the fields at each group of indices by one mosaic, laid out by their stage positions."""
    stacks_by_index = dict(enumerate(stacks))
    for group_index, group in enumerate(groups):
        fields = [stacks_by_index.pop(index) for index in group]
        mosaic_name = name if len(group) == len(stacks) else f"{name} mosaic {group_index}"
        origins = [get_stage_origin(field) for field in fields]
        stacks_by_index[group[0]] = replace(build_mosaic(mosaic_name, fields, origins), stage=fields[0].stage)
    return [stacks_by_index[index] for index in sorted(stacks_by_index)]


def find_touching_groups(stacks: Sequence[Stack], indices: Iterable[int]) -> tuple[list[list[int]], list[list[int]]]:
    """Group the fields at `indices` that have the same format and adjacent stage positions in y and x.

    Returns
    -------
    groups, repeated_groups : list of list of int
        The groups of at least two fields. In `repeated_groups`, at least one position was imaged more than once.
    """
    indices_by_format: dict[Any, list[int]] = {}
    for index in indices:
        stack = stacks[index]
        if stack.stage and stack.partial_spacing[1] and stack.partial_spacing[2] and len(stack.tiles) == 1:
            indices_by_format.setdefault((_get_format_key(stack), stack.shape[1:]), []).append(index)
    groups: list[list[int]] = []
    repeated_groups: list[list[int]] = []
    for members in (members for members in indices_by_format.values() if len(members) > 1):
        origins = np.array([get_stage_origin(stacks[index])[1:] for index in members])
        labels, is_repeated = _label_connected_fields(origins / stacks[members[0]].shape[1:])
        repeated_labels = set(labels[is_repeated].tolist())
        members_by_label: dict[int, list[int]] = {}
        for index, label in zip(members, labels.tolist(), strict=True):
            members_by_label.setdefault(label, []).append(index)
        for label, group in members_by_label.items():
            if len(group) == 1:
                continue
            if label in repeated_labels:
                repeated_groups.append(group)
            else:
                groups.append(group)
    return groups, repeated_groups


def find_touching_pairs(positions: np.ndarray) -> np.ndarray:
    """Return the sorted (P, 2) index pairs of the fields that touch, given their (N, 2) positions in tiles."""
    from scipy.spatial import KDTree

    pairs = KDTree(positions).query_pairs(1 + MAX_GAP_FRACTION, p=np.inf, output_type="ndarray")
    return pairs[np.lexsort(pairs.T[::-1])]


def get_stage_origin(stack: Stack) -> list[float]:
    """Return the (z, y, x) stage position in voxels. For a single plane, z is the focus position and is set to 0."""
    z, y, x = (
        position / voxel_size if voxel_size else 0
        for position, voxel_size in zip(stack.stage or (), stack.partial_spacing, strict=True)
    )
    return [z if stack.shape[0] > 1 else 0, y, x]


def _label_connected_fields(positions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each field's component label and whether its position is repeated, given (N, 2) positions in tiles."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Deduplicating positions avoids a quadratic number of pairs for a long series of one field.
    unique_positions, position_indices, field_counts = np.unique(
        positions.round(2), axis=0, return_inverse=True, return_counts=True
    )
    pairs = find_touching_pairs(unique_positions)
    shared_areas = (1 - np.abs(unique_positions[pairs[:, 0]] - unique_positions[pairs[:, 1]])).clip(0).prod(axis=1)
    is_repeated = field_counts > 1
    is_repeated[pairs[shared_areas > MAX_OVERLAP_FRACTION].ravel()] = True
    adjacency = coo_array((np.ones(len(pairs)), pairs.T), (len(unique_positions), len(unique_positions)))
    _, labels = connected_components(adjacency)
    return labels[position_indices.ravel()], is_repeated[position_indices.ravel()]


def _get_format_key(stack: Stack) -> tuple[Any, ...]:
    """Return the properties that all tiles of a mosaic must share."""
    rounded_spacing = [size and f"{size:.4g}" for size in stack.partial_spacing]
    return len(stack.channels), stack.times, stack.dtype, *rounded_spacing
