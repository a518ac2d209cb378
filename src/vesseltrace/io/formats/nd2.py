"""Nikon ND2 files."""

import os
import threading
import weakref
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from nd2 import ND2File

from ...image.grid import Region
from ...image.stack import Stack
from ..lazy_arrays import PagedArray, build_stacks, format_color, make_truncation_error
from ..units import to_micrometers

FRAME_AXES = "CYXS"
CHUNK_MAP_SIGNATURE = b"ND2 CHUNK MAP SIGNATURE"
CHUNK_MAP_TRAILER_BYTES = 40


def read_stacks(path: Path) -> list[Stack]:
    """Read a stack for each stage position. The file stays open until the stacks are garbage collected."""
    file = ND2File(path, validate_frames=True)
    try:
        if not file.is_legacy:
            _validate_chunk_map(path)
        return _build_position_stacks(path, file)
    except Exception:
        file.close()
        raise


def _validate_chunk_map(path: Path) -> None:
    """Require the frame index, which is written last. Without it, the library silently returns partial data."""
    with path.open("rb") as file:
        file.seek(-CHUNK_MAP_TRAILER_BYTES, os.SEEK_END)
        if not file.read().startswith(CHUNK_MAP_SIGNATURE):
            raise make_truncation_error(path)


def _build_position_stacks(path: Path, file: Any) -> list[Stack]:
    sizes = dict(file.sizes)
    loop_sizes = {axis: size for axis, size in sizes.items() if axis not in FRAME_AXES}
    lock = threading.Lock()

    def read_frame(index: tuple[int, ...], key: Region) -> np.ndarray:
        with lock:
            frame = file.read_frame(_get_frame_index(index, loop_sizes))
            return np.array(frame.reshape(file.shape[len(loop_sizes) :])[key])

    channels = file.metadata.channels or []
    volume = channels[0].volume
    x, y, z = (
        to_micrometers(size, "um") if is_calibrated else None
        for size, is_calibrated in zip(volume.axesCalibration, volume.axesCalibrated, strict=True)
    )
    spacing = (z if "Z" in loop_sizes else None, y, x)
    channel_names = [metadata.channel.name for metadata in channels]
    colors = [format_color(*metadata.channel.color[:3]) for metadata in channels]
    pixels = PagedArray(file.shape, file.dtype, len(loop_sizes), read_frame)
    stacks = build_stacks(path, pixels, "".join(sizes).replace("P", "M"), spacing, channel_names, colors)
    weakref.finalize(read_frame, file.close)
    if file.is_legacy:
        return stacks
    return [
        replace(stack, stage=_read_stage_position(file, volume, loop_sizes, position_index))
        for position_index, stack in enumerate(stacks)
    ]


def _get_frame_index(loop_indices: tuple[int, ...], loop_sizes: dict[str, int]) -> int:
    return int(np.ravel_multi_index(loop_indices or (0,), tuple(loop_sizes.values()) or (1,)))


def _read_stage_position(file: Any, volume: Any, loop_sizes: dict[str, int], position_index: int) -> tuple[float, ...]:
    """Return the (z, y, x) of a position's first plane in µm, each increasing along its image axis."""

    def read_plane_position(z_index: int) -> Any:
        indices = {"P": position_index, "Z": z_index}
        frame_index = _get_frame_index(tuple(indices.get(axis, 0) for axis in loop_sizes), loop_sizes)
        return file.frame_metadata(frame_index).channels[0].position.stagePositionUm

    first_position = read_plane_position(0)
    last_position = read_plane_position(loop_sizes.get("Z", 1) - 1)
    x_sign, *_, y_sign, _ = np.copysign(1, volume.pixelToStageTransformationMatrix or (1,) * 6).tolist()
    z = -first_position.z if last_position.z < first_position.z else first_position.z
    return z, y_sign * first_position.y, x_sign * first_position.x
