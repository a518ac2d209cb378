"""`vt.measure`: measure a graph against images given as arrays. project/measurement.py measures a project."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import zip_longest

import numpy as np

from ..errors import InputError
from ..graph.graph import Graph
from ..graph.regions import is_in_box
from ..image.grid import (
    Grid,
    LazyVolume,
    Region,
    Volume,
    get_region_shape,
    split_into_blocks,
    to_global_region,
    validate_spacing,
)
from ..image.masks.inference import infer_region_rule
from ..image.padding import mask_padding
from ..image.volume import as_mask, as_volume
from ..settings import MeasureSettings
from ..utils.parallel import map_in_threads
from ..utils.progress import ProgressCallback, ignore_progress, scale_progress
from .bleed_through import get_max_ratio
from .depth_range import convert_depths_to_planes, infer_planes
from .perfusion import DyeReadings, estimate_min_dye_intensity
from .profiles import read_profiles
from .segment_edges import Tubes
from .tables import GraphMeasurements, measure_in_tissue
from .tile_statistics import TileStatistics, compute_tile_statistics
from .tissue import Tissue, TissueBlock

TILE_SIDE_PIXELS = 1024
MIN_NODE_FRACTION_IN_STACK = 0.5


def measure(
    graph: Graph,
    spacing: Iterable[float] | None = None,
    perfusion: Volume | None = None,
    *,
    image: Volume | None = None,
    other_channels: Sequence[Volume] = (),
    shape: tuple[int, int, int] | None = None,
    region: Volume | None = None,
    depths: tuple[float, float] | None = None,
    threshold: float = MeasureSettings.threshold,
    proportional_signal: str | None = None,
    progress: ProgressCallback = ignore_progress,
) -> GraphMeasurements:
    """Measure each segment of a vessel graph, and the network as a whole.

    Images may be in memory or lazy, and must all have the same shape. Their padding and NaN voxels are not tissue.

    Parameters
    ----------
    graph : Graph
        The vessels, in µm, such as the ``graph`` of an `Extraction`.
    spacing : (z, y, x) of float
        The voxel size in µm. It is required.
    perfusion : (Z, Y, X) array, optional
        The image of a dye in the blood. Without it, all perfusion measurements are unknown.
    image : (Z, Y, X) array, optional
        The vessel channel. With it, the default depth range and the correction of bleed-through are as in a project.
    other_channels : sequence of (Z, Y, X) arrays, optional
        Further channels that may bleed into `perfusion`.
    shape : (Z, Y, X) of int, optional
        The stack's size in voxels, if no image is passed. Densities and distances require it.
    region : (Z, Y, X) array, optional
        A mask of the tissue to measure. By default, the whole stack.
    depths : (first, last) of float, optional
        The depth range to measure, in µm from the first plane, with both limits included. By default, all planes.
        With `image` and no `region`, the default excludes the blank planes above and below a dense network.
    threshold : float, default 0.3
        The minimum ``dye_level`` of a perfused segment, above 0 and at most 2.
    proportional_signal : {"dye", "bleed-through"}, optional
        How to interpret `perfusion` if its entire signal is 15% to 33% of a channel that labels the lumen.
        It has no effect otherwise.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1, while the dye is read. It may raise `Cancelled`.

    Returns
    -------
    GraphMeasurements
        Its ``segments`` is a DataFrame with a row for each segment, numbered from 1. Its ``summary`` is a dict of
        totals. Names end with their unit, and docs/measurements.md defines them. An unknown value is NaN or NA.

    Raises
    ------
    InputError
        If `spacing` is missing, the shapes differ, most of the graph is outside the stack, or `depths` selects no
        tissue.
    AmbiguousInputError
        If `proportional_signal` is required and is None, or if it is unclear which values of `region` are tissue.

    Warns
    -----
    UserWarning
        If `image` is None and all vessels have only a faint signal in `perfusion`. Perfusion is then unknown.

    Examples
    --------
    >>> measurements = vt.measure(graph, (5.0, 0.83, 0.83), perfusion=dye_image, image=vessel_image)
    >>> fraction = measurements.summary["perfused_length_fraction"]
    """
    if not isinstance(graph, Graph):
        raise InputError(f"graph must be a vt.Graph, such as an extraction's .graph, got {type(graph).__name__}.")
    voxel_size = validate_spacing(spacing)
    settings = MeasureSettings(threshold=threshold, depths=depths, proportional_signal=proportional_signal)
    dye_image = _as_optional_volume(perfusion)
    vessel_image = _as_optional_volume(image)
    region_mask = _as_optional_volume(region)
    source_images = [mask_padding(as_volume(channel)) for channel in other_channels]
    stack_shape = _validate_shape([dye_image, vessel_image, region_mask, *source_images], shape)
    if stack_shape is None:
        if depths:
            raise InputError(f"depths={depths} requires the stack's size. Also pass shape or image.")
        return measure_in_tissue(graph, voxel_size, None, None, settings)
    grid = Grid(stack_shape, voxel_size)
    if len(graph) and is_in_box(grid.bounds, graph.positions).mean() < MIN_NODE_FRACTION_IN_STACK:
        raise InputError(
            f"Most of the graph is outside the stack of {grid.shape} voxels. Check the voxel size, {voxel_size} µm."
        )

    if dye_image is not None:
        dye_image = mask_padding(dye_image)
    if vessel_image is not None:
        vessel_image = mask_padding(vessel_image)
    if region_mask is not None:
        region_mask = as_mask(region_mask, infer_region_rule(region_mask))
    tissue = _find_tissue(graph, grid, vessel_image, dye_image, region_mask, depths)
    if depths and not tissue.volume_um3:
        raise InputError(f"depths={depths} holds no tissue. Specify a range in µm that includes a plane of the stack.")

    if vessel_image is not None and image is not perfusion:
        source_images.insert(0, vessel_image)
    read_dye = None
    if dye_image is not None:
        read_dye = partial(
            _read_dye,
            dye=dye_image,
            sources=source_images,
            grid=grid,
            has_vessel_image=vessel_image is not None,
            progress=progress,
        )
    return measure_in_tissue(graph, voxel_size, tissue, read_dye, settings, is_single_plane=grid.shape[0] == 1)


def _as_optional_volume(array: Volume | None) -> Volume | None:
    return None if array is None else as_volume(array)


def _validate_shape(volumes: Iterable[Volume | None], shape: Iterable[int] | None) -> tuple[int, ...] | None:
    """Return the common shape of `volumes` and `shape`, or None if all are None."""
    shapes = {tuple(volume.shape) for volume in volumes if volume is not None}
    if shape is not None:
        shapes.add(tuple(map(int, shape)))
    if len(shapes) > 1 or any(len(sizes) != 3 or min(sizes) < 1 for sizes in shapes):
        raise InputError(f"The stack must have one shape (Z, Y, X), got {' and '.join(map(str, shapes))}.")
    return next(iter(shapes), None)


def _read_dye(
    tubes: Tubes,
    *,
    dye: Volume,
    sources: Sequence[Volume],
    grid: Grid,
    has_vessel_image: bool,
    progress: ProgressCallback,
) -> DyeReadings:
    """Read the profiles across `tubes` in the dye channel and in the channels that may bleed into it."""
    channels = [dye, *sources]
    profiles = []
    for index, channel in enumerate(channels):
        channel_progress = scale_progress(progress, index / len(channels), (index + 1) / len(channels))
        profiles.append(read_profiles(tubes, channel, grid, channel_progress))
    min_dye_intensity = 0.0 if has_vessel_image else estimate_min_dye_intensity(dye)
    max_ratios = [get_max_ratio(is_mask=_is_binary_image(source)) for source in sources]
    return DyeReadings(profiles[0], profiles[1:], max_ratios, min_dye_intensity)


def _is_binary_image(image: Volume) -> bool:
    """Check whether the middle plane of a (Z, Y, X) `image` has exactly two values, as in a mask."""
    plane_index = image.shape[0] // 2
    plane = np.asarray(image[plane_index : plane_index + 1, :, :])
    return len(np.unique(plane[:, ::4, ::4])) == 2


def _find_tissue(
    graph: Graph,
    grid: Grid,
    vessel_image: Volume | None,
    dye_image: Volume | None,
    region_mask: Volume | None,
    depths_um: Sequence[float] | None,
) -> Tissue:
    """Find the imaged voxels within `region_mask` and the depth range."""
    channels = [channel for channel in (vessel_image, dye_image) if channel is not None]
    if vessel_image is None and dye_image is not None and dye_image.dtype.kind != "f":
        channels = []  # an integer image has no NaN, so it need not be read
    planes = convert_depths_to_planes(depths_um, grid) if depths_um else slice(None)
    is_in_depths = np.zeros((grid.shape[0], 1, 1), bool)
    is_in_depths[planes] = True
    if not channels and region_mask is None:
        return Tissue([TissueBlock.from_box(grid.bounds, is_in_depths)])

    def compute_statistics(tile_region: Region) -> TileStatistics:
        return compute_tile_statistics(*(_crop_volume(channel, tile_region) for channel in channels))

    tile_regions = split_into_blocks(grid.shape, (grid.shape[0], TILE_SIDE_PIXELS, TILE_SIDE_PIXELS))
    tile_statistics = map_in_threads(compute_statistics, tile_regions) if channels else []
    blocks = []
    if region_mask is None:
        if vessel_image is not None and not depths_um:
            planes = infer_planes(tile_statistics, graph, grid)
        for tile_region, statistics in zip(tile_regions, tile_statistics, strict=True):
            blocks.append(statistics.to_tissue_block(grid.crop(tile_region).bounds, planes))
        return Tissue(blocks)
    for tile_region, statistics in zip_longest(tile_regions, tile_statistics):
        tissue_mask = np.asarray(region_mask[tile_region]) & is_in_depths
        if statistics and statistics.coverage:
            tissue_mask &= statistics.coverage.to_mask()
        if tissue_mask.all():
            blocks.append(TissueBlock.from_box(grid.crop(tile_region).bounds))
        elif tissue_mask.any():
            blocks.append(TissueBlock.from_box(grid.crop(tile_region).bounds, tissue_mask))
    return Tissue(blocks)


def _crop_volume(volume: Volume, region: Region) -> Volume:
    """Return a lazy view of `region`."""

    def read_region(local_region: Region) -> np.ndarray:
        return np.asarray(volume[to_global_region(local_region, region)])

    return LazyVolume(get_region_shape(region), volume.dtype, read_region)
