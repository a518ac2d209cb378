"""Write a synthetic mosaic of 200 tiles with three channels: 11 GB."""

from pathlib import Path

import numpy as np
import tifffile

from vesseltrace.synthetic.phantoms import make_standard_phantom

GRID_SHAPE = (10, 20)
TILE_SIDE = 512  # pixels
TILE_STEP = 461  # pixels
PATTERN_SHAPE = (70, 700, 700)
MAX_STAGE_ERROR = 10  # pixels
OME_METADATA = {"axes": "CZYX", "PhysicalSizeZ": 5, "PhysicalSizeY": 0.83, "PhysicalSizeX": 0.83}


def write_tiles(directory: Path) -> np.ndarray:
    """Write tiles of a periodic pattern, unless they exist, and return their true (N, 2) positions in pixels."""
    stage_positions = np.array(list(np.ndindex(GRID_SHAPE))) * TILE_STEP
    stage_errors = np.random.default_rng(0).integers(-MAX_STAGE_ERROR, MAX_STAGE_ERROR + 1, stage_positions.shape)
    true_positions = stage_positions + stage_errors
    configuration_path = directory / "TileConfiguration.txt"
    if configuration_path.exists():
        return true_positions
    directory.mkdir(parents=True, exist_ok=True)
    pattern = make_standard_phantom(30, PATTERN_SHAPE).image.clip(0, 255).astype(np.uint8)
    pattern = np.pad(pattern, ((0, 0), (0, TILE_SIDE), (0, TILE_SIDE)), "wrap")
    for tile_index, (y, x) in enumerate(true_positions % PATTERN_SHAPE[1:]):
        tile = pattern[:, y : y + TILE_SIDE, x : x + TILE_SIDE]
        channels = np.stack([tile, tile[::-1], tile // 2])
        tifffile.imwrite(directory / f"{tile_index}.ome.tif", channels, photometric="minisblack", metadata=OME_METADATA)
    lines = [f"{tile_index}.ome.tif; ; ({x}, {y})\n" for tile_index, (y, x) in enumerate(stage_positions)]
    configuration_path.write_text("".join(lines))
    return true_positions
