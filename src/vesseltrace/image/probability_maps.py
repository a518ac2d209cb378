"""A network's probability maps, stored as uint8 on the network's output grid."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from .grid import Grid, LazyVolume, Region, Volume
from .resampling import resample_volume

MAP_NAMES = ("vessel", "centerline", "wall", "lumen")  # in the order of the networks' outputs
MAX_MAP_VALUE = 255  # a probability of 1


@dataclass(frozen=True)
class ProbabilityMaps:
    """Four (Z, Y, X) uint8 volumes, in memory or lazy, in which `MAX_MAP_VALUE` is a probability of 1.

    Attributes
    ----------
    grid : Grid
        The grid of all four maps.
    vessel : Volume
        The apparent extent of the vessels, as annotators label it. It includes the blur of a dye.
    centerline : Volume
        A ridge along each vessel's axis.
    wall : Volume
        The boundary of the lumen.
    lumen : Volume
        The true extent of the vessels, without the blur. Radii are measured from this and from `wall`.
    """

    grid: Grid
    vessel: Volume
    centerline: Volume
    wall: Volume
    lumen: Volume

    def translate(self, offset: tuple[float, ...]) -> ProbabilityMaps:
        """Return the same maps with their grid moved by `offset`, (z, y, x) in µm."""
        origin = tuple(np.add(self.grid.origin, offset).tolist())
        return replace(self, grid=replace(self.grid, origin=origin))

    def resample_map(self, name: str, grid: Grid) -> LazyVolume:
        """Return the map `name`, one of `MAP_NAMES`, on another `grid`, as lazy float32 values from 0 to 1."""

        def read_region(region: Region) -> np.ndarray:
            probabilities = resample_volume(getattr(self, name), self.grid, grid.crop(region))
            probabilities /= MAX_MAP_VALUE
            return probabilities.clip(0, 1, out=probabilities)

        return LazyVolume(grid.shape, np.dtype(np.float32), read_region)
