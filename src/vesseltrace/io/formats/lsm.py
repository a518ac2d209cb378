"""Zeiss LSM metadata."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ...image.grid import Volume
from ...image.stack import Stack
from ..lazy_arrays import build_stacks, format_color
from ..units import to_micrometers


def build_lsm_stacks(path: Path, pixels: Volume, axes: str, metadata: dict[str, Any]) -> list[Stack]:
    """Return a stack for each tile and position of `pixels`, given `tifffile.TiffFile.lsm_metadata`."""
    spacing = [to_micrometers(metadata.get(f"VoxelSize{axis}"), "m") for axis in "ZYX"]
    channels = metadata.get("ChannelColors") or {}
    colors = [format_color(*rgba[:3]) for rgba in channels.get("Colors", [])]
    stacks = build_stacks(path, pixels, axes, spacing, channels.get("ColorNames", []), colors)
    # Both tables contain (x, y, z) in meters. Tile offsets are relative to each position.
    offsets, centers = (np.reshape(metadata.get(key, [0, 0, 0]), (-1, 3)) for key in ("TilePositions", "Positions"))
    positions_um = 1e6 * (offsets[:, None] + centers).reshape(-1, 3)[:, ::-1]
    if len(positions_um) != len(stacks) or not positions_um.any():
        return stacks
    return [replace(stack, stage=tuple(zyx)) for stack, zyx in zip(stacks, positions_um.tolist(), strict=True)]
