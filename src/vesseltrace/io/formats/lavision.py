"""Mosaics from LaVision (Miltenyi) UltraMicroscope tiles, whose names contain [ROW x COLUMN]."""

import glob
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from xml.etree.ElementTree import Element

import numpy as np
import tifffile
from scipy import ndimage

from ...errors import AmbiguousInputError
from ...image.stack import Stack
from ...registration.tile_layout import build_mosaic
from .ome_tiff import parse_ome_xml

GRID_INDEX_PATTERN = re.compile(r"\[(\d+) x (\d+)\]")
PLANE_SUFFIX_PATTERN = re.compile(r"_xyz-Table Z\d+")
CONFIGURATION_ENTRY_PATTERN = re.compile(GRID_INDEX_PATTERN.pattern + r"[^;]*;;\s*\(([^,]+),([^,)]+)")
MIN_OVERLAP_PIXELS = 6
MIN_OVERLAP_CORRELATION = 0.5
MAX_SAMPLED_PAIRS = 4
SAMPLED_PLANE_COUNT = 4
SMOOTHING_WINDOW_PIXELS = 3
BACKGROUND_WINDOW_PIXELS = 15

GridIndex = tuple[int, int]  # row, along y, and column, along x


def propagate_spacing(stacks: Sequence[Stack]) -> list[Stack]:
    """Copy the voxel size of each grid's first tile to its other tiles, for which ImSpector may omit it."""
    spacing_by_tile = {
        tile: tiles[min(tiles)].partial_spacing for tiles in _group_grids(stacks).values() for tile in tiles.values()
    }
    return [
        replace(stack, partial_spacing=spacing_by_tile[stack]) if stack in spacing_by_tile else stack
        for stack in stacks
    ]


def _group_grids(stacks: Sequence[Stack]) -> dict[str, dict[GridIndex, Stack]]:
    grids: dict[str, dict[GridIndex, Stack]] = defaultdict(dict)
    for stack in stacks:
        match = GRID_INDEX_PATTERN.search(stack.name)
        if match and not stack.stage and len(stack.tiles) == 1:
            name = PLANE_SUFFIX_PATTERN.sub("", GRID_INDEX_PATTERN.sub("", stack.name))
            grids[name][int(match[1]), int(match[2])] = stack
    return grids


def join_tiles(stacks: Sequence[Stack]) -> list[Stack]:
    """Join the stacks whose names differ only in [ROW x COLUMN] into mosaics. Other stacks are unchanged."""
    replacements: dict[Stack, list[Stack]] = {}
    for name, tiles in _group_grids(stacks).items():
        if len(tiles) > 1:
            replacements |= {tile: [] for tile in tiles.values()}
            replacements[tiles[min(tiles)]] = [_build_mosaic(name, tiles)]
    return [joined for stack in stacks for joined in replacements.get(stack, [stack])]


def _build_mosaic(name: str, tiles: dict[GridIndex, Stack]) -> Stack:
    first_tile = tiles[min(tiles)]
    root = _read_acquisition_xml(first_tile)
    pitch_pixels = [_find_pitch(name, tiles, root, axis) for axis in (0, 1)]
    origins = np.array([(0, row * pitch_pixels[0], column * pitch_pixels[1]) for row, column in tiles])
    return build_mosaic(name, list(tiles.values()), origins)


def _find_pitch(name: str, tiles: dict[GridIndex, Stack], root: Element | None, axis: int) -> float:
    """Return the distance in pixels between adjacent rows (`axis` 0) or columns (1)."""
    first_tile = tiles[min(tiles)]
    # The measured pitch takes precedence because the units of the stated values differ between versions of ImSpector.
    if pitch_pixels := _measure_pitch(tiles, axis) or _get_stated_pitch(root, first_tile, axis):
        return pitch_pixels
    grid_shape = np.ptp(list(tiles), axis=0) + 1
    # Ignoring an overlap would duplicate its vessels. Constant tiles contain no vessels, so no error is raised.
    if grid_shape[axis] > 1 and any(_read_filtered_projection(tile).any() for tile in tiles.values()):
        raise AmbiguousInputError(
            f"The overlap of the {grid_shape[0]} × {grid_shape[1]} tiles of {name} is not in their metadata, and can't"
            " be measured in their images. Specify the grid (--grid) with the overlap of the acquisition.",
            "grid",
        )
    return first_tile.shape[axis + 1]


def _read_acquisition_xml(tile: Stack) -> Element | None:
    if tile.path is None:
        return None
    name_pattern = glob.escape(tile.name.rpartition("/")[2]) + ".*tif*"
    file = min(tile.path.glob(name_pattern), default=None) if tile.path.is_dir() else tile.path
    if file is None or not file.suffix.lower().startswith(".tif"):
        return None
    with tifffile.TiffFile(file) as tiff:
        return parse_ome_xml(tiff)


def _get_stated_pitch(root: Element | None, tile: Stack, axis: int) -> float | None:
    """Return the distance in pixels between adjacent rows (`axis` 0) or columns (1), from values in µm."""
    pixel_size = tile.partial_spacing[axis + 1]
    if root is None or not pixel_size:
        return None
    overlap = root.find(f".//{{*}}xyz-Table_{'YX'[axis]}_Overlap[@Value]")
    if overlap is not None:
        return tile.shape[axis + 1] - float(overlap.attrib["Value"]) / pixel_size
    text = " ".join(element.get("TileConfiguration", "") for element in root.iterfind(".//{*}TileConfiguration"))
    entries = np.array(CONFIGURATION_ENTRY_PATTERN.findall(text), float).reshape(-1, 4)  # row, column, x, y
    if len(set(entries[:, axis])) < 2:
        return None
    pitch_um, _ = np.polyfit(entries[:, axis], entries[:, 3 - axis], 1)
    return abs(float(pitch_um)) / pixel_size


def _measure_pitch(tiles: dict[GridIndex, Stack], axis: int) -> int | None:
    """Return the pitch in pixels at which adjacent rows (`axis` 0) or columns (1) match, if exactly one does."""
    neighbors = {(row, column): (row + 1 - axis, column + axis) for row, column in tiles}
    pairs = [pair for pair in neighbors.items() if pair[1] in tiles and tiles[pair[0]].shape == tiles[pair[1]].shape]
    length_pixels = tiles[min(tiles)].shape[axis + 1]
    overlaps = np.arange(MIN_OVERLAP_PIXELS, length_pixels // 2 + 1)
    if not pairs or not overlaps.size:
        return None
    center = np.mean(list(tiles), axis=0)  # the outer tiles are often empty
    pairs.sort(key=lambda pair: np.abs(np.mean(pair, axis=0) - center).sum())
    products, first_energies, second_energies = np.zeros((3, len(overlaps)))
    for pair in pairs[:MAX_SAMPLED_PAIRS]:
        first_image, second_image = (np.moveaxis(_read_filtered_projection(tiles[index]), axis, 0) for index in pair)
        line_products = first_image @ second_image.T
        products += [line_products.trace(overlap - length_pixels) for overlap in overlaps]
        first_energies += np.square(first_image).sum(axis=1)[::-1].cumsum()[overlaps - 1]
        second_energies += np.square(second_image).sum(axis=1).cumsum()[overlaps - 1]
    correlations = products / np.sqrt(first_energies * second_energies).clip(1e-30)
    _, peak_count = ndimage.label(correlations > MIN_OVERLAP_CORRELATION)
    # A vessel that crosses the seam matches at every overlap, and so gives no peak.
    if peak_count != 1 or np.median(correlations) > MIN_OVERLAP_CORRELATION / 2:
        return None
    return int(length_pixels - overlaps[correlations.argmax()])


def _read_filtered_projection(tile: Stack) -> np.ndarray:
    """Return the band-pass filtered (Y, X) sum of a few planes of all channels."""
    depths = np.unique(np.linspace(0, tile.shape[0] - 1, SAMPLED_PLANE_COUNT + 2).astype(int)[1:-1])
    planes = (tile.channel(channel)[z].astype(np.float32) for channel in range(len(tile.channels)) for z in depths)
    image = np.nan_to_num(sum(planes), posinf=0, neginf=0)
    image -= image.min()
    return ndimage.uniform_filter(image, SMOOTHING_WINDOW_PIXELS) - ndimage.uniform_filter(
        image, BACKGROUND_WINDOW_PIXELS
    )
