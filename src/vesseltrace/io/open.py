"""Open any image: a file or a directory."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from ..errors import InputError
from ..image.stack import Stack
from ..registration.tile_layout import TileGrid
from .axes import format_axes
from .axes_scope import AxesScope
from .directories import SceneReader, combine_errors, disambiguate_names
from .format_detection import translate_read_errors


def open_stack(
    path: str | Path,
    scene: int = 0,
    time: int = 0,
    *,
    grid: TileGrid | None = None,
    register: bool = True,
    axes: str | None = None,
) -> Stack:
    """Open one scene and time point of an image. Pixels are read lazily.

    Parameters
    ----------
    path : str or Path
        An image file, a Fiji TileConfiguration.txt, or a directory of planes, tiles or unrelated stacks.
    scene : int, default 0
        The index of the scene, from 0. Each unrelated stack of a directory is a scene.
    time : int, default 0
        The index of the time point, from 0.
    grid : TileGrid, optional
        The layout of the tiles. It overrides any positions in the files.
    register : bool, default True
        Whether to correct the y and x positions of a mosaic's tiles by correlating their overlaps.
    axes : str, optional
        Overrides the file's axis labels, in stored order: a letter for each axis longer than 1, as in "ZYX" or "ZCYX".
        Sizes regroup a flat sequence of pages: "ZC2YX" reads planes of 2 interleaved channels.

    Returns
    -------
    Stack
        The image. Its `data` is a lazy (C, Z, Y, X) array, and its `spacing` is the voxel size as (z, y, x) in µm,
        or None if the file does not state it.

    Raises
    ------
    AmbiguousInputError
        If the files allow several interpretations, so that `axes` or `grid` is required.
    InputError
        If the file, or any image in the directory, can't be read, or if `scene` or `time` is out of range.
    """
    stacks = open_scenes(path, grid, axes=axes)
    _validate_index(path, "scene", scene, len(stacks))
    _validate_index(path, "time point", time, stacks[scene].times)
    stack = replace(stacks[scene], time=time)
    if register and len(stack.tiles) > 1:
        from ..registration.stitching import register_tiles

        return register_tiles(stack)
    return stack


def _validate_index(path: str | Path, axis_name: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise InputError(f"{path} has no {axis_name} {index}; it has {count}, counted from 0.")


def open_scenes(
    path: str | Path, grid: TileGrid | None = None, skipped: list[InputError] | None = None, axes: str | None = None
) -> list[Stack]:
    """Open every scene at its first time point, with unregistered tiles.

    Parameters
    ----------
    path, grid, axes
        See `open_stack`.
    skipped : list, optional
        Receives an error for each unreadable file of a directory that the other stacks don't depend on.
        Without it, those errors are raised.
    """
    path = Path(path).expanduser()
    reader = SceneReader(AxesScope(axes or None))
    with translate_read_errors(path):
        reader.collect_ambiguities(path, grid)
        stacks = reader.read_scenes(path, grid)
    if skipped is not None:
        skipped += reader.skipped
    elif reader.skipped:
        raise combine_errors(reader.skipped)
    return [replace(stack, scenes=len(stacks)) for stack in disambiguate_names(stacks)]


def describe_stack(stack: Stack) -> str:
    """Format the shape, voxel size, channels, axes and tiles of `stack`, one property per line."""
    spacing_text = " × ".join(f"{size:.5g}" if size else "unknown" for size in stack.partial_spacing)
    colors = stack.colors or [None] * len(stack.channels)
    channel_labels = [
        f"{index} {name} ({color})" if color else f"{index} {name}"
        for index, (name, color) in enumerate(zip(stack.channels, colors, strict=True))
    ]
    properties = {
        "size (z, y, x)": f"{_format_shape(stack.shape)} voxels, {stack.dtype}",
        "voxel (z, y, x)": f"{spacing_text} µm" if any(stack.partial_spacing) else "unknown",
        "channels": ", ".join(channel_labels),
        "time points": stack.times,
        "stored axes": format_axes(stack),
        "tiles": f"{len(stack.tiles)} of {_format_shape(stack.tiles[0].shape)}",
    }
    return format_properties(stack.name, properties)


def _format_shape(shape: tuple[int, ...]) -> str:
    return " × ".join(map(str, shape))


def format_properties(title: str, properties: dict[str, Any]) -> str:
    """Format `title`, followed by an indented line for each name and value."""
    return "\n".join([title, *(f"  {name:16} {value}" for name, value in properties.items())])
