"""Write a synthetic tumor as a microscope's files, with its true graph."""

import math
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..image.grid import Grid
from ..image.stack import Stack
from ..io.formats.tiff import write_ome_tiff
from ..io.swc import write_swc
from ..utils.files import atomic_write
from .tumour import CHANNEL_NAMES, make_tumour_phantom

TILE_OVERLAP_FRACTION = 0.15
MAX_STAGE_ERROR_PIXELS = 3
MAX_VOXEL_COUNT = 10**8
MAX_VOLUME_UM3 = 10**9


def write_tumour(output_path: Path, tile_grid: Grid, tile_counts: tuple[int, int], seed: int) -> str:
    """Write a synthetic tumor, and its true graph in the same directory as NAME.truth.swc.

    Parameters
    ----------
    output_path : Path
        An OME-TIFF file for one tile; for a mosaic, a directory of them with a TileConfiguration.txt.
    tile_grid : Grid
        One tile's shape, and its voxel size in µm.
    tile_counts : (rows, columns)
        The layout of the mosaic.
    seed : int
        The random seed.

    Returns
    -------
    str
        A message that describes the files.
    """
    depth, tile_height, tile_width = tile_grid.shape
    tile_strides = np.round(np.multiply((tile_height, tile_width), 1 - TILE_OVERLAP_FRACTION)).astype(int)
    axes = zip(tile_counts, tile_strides.tolist(), (tile_height, tile_width), strict=True)
    mosaic_shape = (depth, *((tile_count - 1) * stride + size for tile_count, stride, size in axes))
    voxel_count = math.prod(mosaic_shape)
    is_too_large = voxel_count > MAX_VOXEL_COUNT or voxel_count * math.prod(tile_grid.spacing) > MAX_VOLUME_UM3
    if min(*tile_grid.shape, *tile_counts) < 1 or is_too_large:
        raise InputError(
            "--shape and --tiles must be above 0, and make at most 100 million voxels and 1 mm³;"
            f" got shape {tile_grid.shape}, tiles {tile_counts} and spacing {tile_grid.spacing}."
        )
    truth_path = output_path.with_name(output_path.name.split(".")[0] + ".truth.swc")
    for path in (output_path, truth_path):
        if path.exists():
            raise InputError(f"{path} already exists. Choose another --out.")

    image, phantom = make_tumour_phantom(seed, Grid(mosaic_shape, tile_grid.spacing))
    spacing = (tile_grid.spacing[0], tile_grid.spacing[1], tile_grid.spacing[2])
    description = f"Synthetic: vesseltrace seed {seed}"
    is_mosaic = tile_counts != (1, 1)
    rng = np.random.default_rng(seed)
    configuration_lines = ["dim = 2"]
    for tile_number, row_and_column in enumerate(np.ndindex(tile_counts), start=1):
        y, x = row_and_column * tile_strides
        path = output_path / f"tile_{tile_number}.ome.tif" if is_mosaic else output_path
        tile_image = image[..., y : y + tile_height, x : x + tile_width]
        write_ome_tiff(Stack.from_arrays(path.stem, tile_image, spacing, CHANNEL_NAMES), path, description)
        stage_x, stage_y = (x, y) + rng.uniform(-1, 1, 2) * MAX_STAGE_ERROR_PIXELS
        configuration_lines.append(f"{path.name}; ; ({stage_x:.1f}, {stage_y:.1f})")
    if is_mosaic:
        with atomic_write(output_path / "TileConfiguration.txt") as temporary_path:
            temporary_path.write_text("\n".join(configuration_lines) + "\n", "utf-8")
    write_swc(phantom.graph, truth_path, "voxel", spacing)
    return f"Saved {output_path} and {truth_path}: {phantom.graph.describe()}"
