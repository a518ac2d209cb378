"""The extraction pipeline: from an image to probability maps and a graph, or from a mask to a graph."""

from __future__ import annotations

import math
import shutil
import tempfile
import weakref
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from .errors import InputError
from .graph.graph import Graph
from .graph.regions import find_boundary_ends, is_in_box
from .image.grid import Grid, LazyVolume, Volume, validate_spacing
from .image.masks.inference import infer_mask_rule, mark_unimaged_voxels
from .image.padding import has_data_at, mask_padding
from .image.probability_maps import ProbabilityMaps
from .image.volume import Foreground, as_channels, as_mask, as_volume, load_if_small
from .networks.catalog import DEFAULT_MODEL
from .settings import TraceSettings
from .tracing.tracer import trace_binary_volume, trace_maps
from .utils.progress import ProgressCallback, ignore_progress, scale_progress

if TYPE_CHECKING:
    from .networks.inference import Predictor
    from .networks.model import Model

IN_MEMORY_BYTES = 2**27  # a larger image stays lazy, and a larger map is stored on disk
DISK_CHUNK_SHAPE = (64, 128, 128)
PREDICTION_PROGRESS_FRACTION = 0.7  # tracing reports the rest
MIN_VESSEL_PROBABILITY = 0.5  # of the mask that is traced in a single plane


@dataclass(frozen=True)
class Extraction:
    """The result of `extract`: a graph, and the probability maps that it was traced from.

    `vessel`, `centerline` and `wall` are lazy: slice them, as in ``extraction.vessel[:]``, to get an array.

    Attributes
    ----------
    grid : Grid
        The shape and voxel size of the image.
    maps : ProbabilityMaps
        The network's uint8 output, on the network's grid.
    graph : Graph
        The centerlines and radii in µm. The node attribute ``confidence`` is the centerline probability, and ``open``
        is 1 at ends whose vessel may continue beyond the imaged volume.
    settings : TraceSettings
        The settings that produced `graph`.
    image : (Z, Y, X) array or None
        The vessel channel if it is floating-point, in which case NaN marks voxels without data.
    """

    grid: Grid
    maps: ProbabilityMaps
    graph: Graph
    settings: TraceSettings
    image: Volume | None = field(default=None, repr=False, compare=False)

    @property
    def vessel(self) -> LazyVolume:
        """The lazy (Z, Y, X) float32 probability, from 0 to 1, that each voxel of the image is in a vessel."""
        return self.maps.resample_map("vessel", self.grid)

    @property
    def centerline(self) -> LazyVolume:
        """The lazy (Z, Y, X) float32 probability, from 0 to 1, that each voxel of the image is on a centerline."""
        return self.maps.resample_map("centerline", self.grid)

    @property
    def wall(self) -> LazyVolume:
        """The lazy (Z, Y, X) float32 probability, from 0 to 1, that each voxel of the image is on a vessel wall."""
        return self.maps.resample_map("wall", self.grid)

    def retrace(self, settings: TraceSettings, progress: ProgressCallback = ignore_progress) -> Extraction:
        """Trace the same maps with other settings, without re-running the network.

        Parameters
        ----------
        settings : TraceSettings
            The new settings.
        progress : callable, optional
            Called with the completed fraction, from 0 to 1. It may raise `Cancelled`.

        Returns
        -------
        Extraction
            A copy with the new `graph` and `settings`. It shares the maps.
        """
        # In a single plane, the z distance to a vessel's axis is unknown, so the centerline map is unreliable.
        if self.grid.shape[0] == 1:
            mask = self.vessel[:] > MIN_VESSEL_PROBABILITY
            graph = trace_binary_volume(mask, self.grid, settings, progress=progress)
        else:
            graph = trace_maps(self.maps, settings, progress=progress)
        return replace(self, graph=_clip_to_grid(graph, self.grid, self.image), settings=settings)


def extract(
    image: Volume | Sequence[Volume],
    spacing: Iterable[float] | None,
    model: str | Path | Model | Predictor = DEFAULT_MODEL,
    *,
    settings: TraceSettings = TraceSettings(),
    progress: ProgressCallback = ignore_progress,
    limits: Sequence[tuple[float, float]] | None = None,
) -> Extraction:
    """Predict the probability maps of an image, and trace its vessel graph.

    Parameters
    ----------
    image : (Z, Y, X) array
        One channel of any real dtype, in memory or lazy, or one (Y, X) plane. For a model that reads several channels,
        a (C, Z, Y, X) array or a list of volumes. NaN marks voxels without data.
    spacing : (3,) sequence of float
        The voxel size (z, y, x) in µm.
    model : str, Path, Model or Predictor, optional
        The name of a bundled model, the path of a model file, or a loaded model. For many images, pass one
        `Predictor`, which keeps the network on its device between calls.
    settings : TraceSettings, optional
        The threshold and the pruning length.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1. It may raise `Cancelled`.
    limits : sequence of (float, float), optional
        For each channel, the intensities of the background and of bright vessels. By default they are estimated from
        `image`, and its padding is then also detected.

    Returns
    -------
    Extraction
        The graph and the maps.

    Raises
    ------
    InputError
        If `image`, `spacing` or `model` is invalid, or `image` does not have the model's number of channels.

    See Also
    --------
    trace_mask : Trace an existing segmentation.
    """
    spacing = validate_spacing(spacing)
    channels = as_channels(image)
    # torch takes seconds to import, and masks don't need it.
    from .networks.inference import Predictor, predict_maps
    from .networks.model import load_model

    if isinstance(model, Predictor):
        card = model.model.card
    else:
        model = load_model(model)
        card = model.card
    _validate_channel_count(len(channels), card.channels)

    grid = Grid(tuple(channels[0].shape), spacing)
    channels = [load_if_small(volume, IN_MEMORY_BYTES) for volume in channels]
    if limits is None:  # otherwise the caller has analyzed the whole stack, of which this may be a part
        channels = [load_if_small(mask_padding(volume), 2 * IN_MEMORY_BYTES) for volume in channels]
    maps = predict_maps(
        model,
        channels,
        grid,
        limits=limits,
        allocate_array=_allocate_map_array,
        progress=scale_progress(progress, 0, PREDICTION_PROGRESS_FRACTION),
    )
    float_image = channels[0] if channels[0].dtype.kind == "f" else None
    untraced_extraction = Extraction(grid, maps, Graph(), settings, float_image)
    return untraced_extraction.retrace(settings, scale_progress(progress, PREDICTION_PROGRESS_FRACTION, 1))


def trace_mask(
    mask: Volume,
    spacing: Iterable[float] | None,
    *,
    foreground: Foreground | None = None,
    settings: TraceSettings = TraceSettings(),
    progress: ProgressCallback = ignore_progress,
) -> Graph:
    """Trace the vessel graph of a segmentation, without a network. Vessels that touch in the mask are merged.

    Parameters
    ----------
    mask : (Z, Y, X) array
        A binary, label or probability image, in memory or lazy, or one (Y, X) plane.
    spacing : (3,) sequence of float
        The voxel size (z, y, x) in µm.
    foreground : str, number or list of numbers, optional
        The values that are vessel, such as ``2`` or ``">127"``. By default they are inferred from the mask.
    settings : TraceSettings, optional
        Only `prune` applies to masks.
    progress : callable, optional
        Called with the completed fraction, from 0 to 1. It may raise `Cancelled`.

    Returns
    -------
    Graph
        The centerlines and radii in µm. The node attribute ``open`` is 1 at ends whose vessel may continue beyond the
        imaged volume.

    Raises
    ------
    AmbiguousInputError
        If `foreground` is not given and can't be inferred. Its `suggestions` are valid values of `foreground`.
    InputError
        If `mask`, `spacing` or `foreground` is invalid.

    See Also
    --------
    extract : Trace an image.
    """
    spacing = validate_spacing(spacing)
    volume = load_if_small(as_volume(mask), IN_MEMORY_BYTES)
    grid = Grid(tuple(volume.shape), spacing)
    rule = infer_mask_rule(volume, foreground)
    graph = trace_binary_volume(as_mask(volume, rule), grid, settings, progress=progress)
    return _clip_to_grid(graph, grid, mark_unimaged_voxels(volume, rule))


def _validate_channel_count(channel_count: int, model_channels: Sequence[str]) -> None:
    """Raise InputError unless the image has one channel for each of `model_channels`."""
    if channel_count == len(model_channels):
        return
    if len(model_channels) > 1:
        expected = f"{len(model_channels)} channels ({', '.join(model_channels)}), (C, Z, Y, X)"
    else:
        expected = "one channel, (Z, Y, X)"
    raise InputError(f"The model reads {expected}, but the image has {channel_count}.")


def _clip_to_grid(graph: Graph, grid: Grid, image: Volume | None = None) -> Graph:
    """Clip nodes to the centers of the first and last voxels, which is the extent that viewers display.

    Ends at the border, or at a NaN region of `image`, get the attribute ``open``, so they are not blind ends.
    """
    positions = graph.positions.clip(grid.origin, grid.to_position(np.subtract(grid.shape, 1)))
    is_imaged = partial(is_in_box, grid.bounds)
    if image is not None and image.dtype.kind == "f":
        is_imaged = partial(has_data_at, image, grid)
    is_boundary_end = find_boundary_ends(graph, is_imaged, grid.spacing, is_single_plane=grid.shape[0] == 1)
    return Graph(positions, graph.radii, graph.edges, graph.attributes | {"open": is_boundary_end})


def _allocate_map_array(shape: tuple[int, ...], dtype: Any) -> Any:
    """Allocate zeros in memory or, if large, in a temporary directory that is deleted with the array."""
    if math.prod(shape) <= IN_MEMORY_BYTES:
        return np.zeros(shape, dtype)
    import zarr

    directory = tempfile.mkdtemp(prefix="vesseltrace-")
    array = zarr.create_array(directory, shape=shape, dtype=dtype, chunks=DISK_CHUNK_SHAPE, fill_value=0)
    weakref.finalize(array, shutil.rmtree, directory, ignore_errors=True)
    return array
