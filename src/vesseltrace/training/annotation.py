"""An image with its labels: the input of fine-tuning and training."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cached_property

import numpy as np

from ..errors import InputError
from ..graph.graph import Graph
from ..image.grid import Grid, LazyVolume, Region, Volume, validate_spacing
from ..image.labels import BACKGROUND
from ..image.volume import Foreground, as_channels, as_mask, as_volume


@dataclass(frozen=True, eq=False)
class Annotation:
    """An image with painted labels, traced vessels, or both. Training ignores the unlabeled voxels.

    Parameters
    ----------
    image : (Z, Y, X) or (C, Z, Y, X) array_like
        In memory or lazy. The first channel shows the vessels. A (Y, X) image is one plane.
    spacing : (z, y, x)
        The voxel size in µm.
    labels : (Z, Y, X) array_like of int, optional
        0 unpainted, 1 vessel, 2 background, 3 centerline.
    filled : (Z, Y, X) array_like of bool, optional
        True where a model generated the labels. Those labels are used for training, but never for validation.
    traced : Graph, optional
        Vessels that the user traced, in µm from the center of the first voxel.
    deleted : Graph, optional
        False vessels that the user removed.
    found : Graph, optional
        Vessels that a model extracted, and that the user kept.
    complete : bool, default False
        Whether `traced` and `found` contain all vessels, so that all other voxels are background.
    limits : callable, optional
        ``limits(channel_index, dark)`` returns a channel's (background, vessel) intensities, for dark or bright
        vessels. Pass it if the image is part of a larger stack; by default the range is estimated from `image`.
    name : str, default "the image"
        The name in messages.

    Raises
    ------
    InputError
        If `spacing` is invalid, or the shape of `labels` or `filled` differs from the image's.
    """

    image: Volume | Sequence[Volume]
    spacing: Iterable[float] | None
    labels: Volume | None = None
    _: KW_ONLY
    filled: Volume | None = None
    traced: Graph = field(default_factory=Graph)
    deleted: Graph = field(default_factory=Graph)
    found: Graph = field(default_factory=Graph)
    complete: bool = False
    limits: Callable[[int, bool], tuple[float, float]] | None = None
    name: str = "the image"

    def __post_init__(self) -> None:
        object.__setattr__(self, "spacing", validate_spacing(self.spacing))
        if self.labels is not None:
            object.__setattr__(self, "labels", self._validate_labels(self.labels))
        if self.filled is not None:
            object.__setattr__(self, "filled", self._validate_labels(self.filled))

    @cached_property
    def channels(self) -> list[Volume]:
        """The image's (Z, Y, X) channels."""
        return as_channels(self.image)

    @cached_property
    def grid(self) -> Grid:
        """The image's grid, in µm."""
        return Grid(tuple(self.channels[0].shape), validate_spacing(self.spacing))

    @cached_property
    def user_labeled(self) -> Annotation:
        """A copy of the annotation without the model-generated labels."""
        labels = self.labels
        if labels is not None and self.filled is not None:
            labels = _clear_masked_labels(labels, self.filled)
        return replace(self, labels=labels, filled=None, complete=self.complete and not len(self.found))

    def _validate_labels(self, labels: Volume) -> Volume:
        """Return `labels` as a (Z, Y, X) volume of the image's shape."""
        shape = tuple(np.shape(labels))
        if self.grid.shape not in (shape, (1, *shape)):
            raise InputError(
                f"The labels have shape {shape}, but {self.name} has {self.grid.shape}."
                " Give labels with a value for each of its voxels, in Z, Y, X order."
            )
        return as_volume(labels)


def convert_mask_to_labels(mask: Volume, foreground: Foreground | None = None) -> LazyVolume:
    """Convert a (Z, Y, X) mask to `VESSEL` and `BACKGROUND` labels. `foreground` is as in `infer_mask_rule`."""
    is_vessel = as_mask(mask, foreground)
    # VESSEL is BACKGROUND - 1.
    return LazyVolume(mask.shape, np.dtype(np.uint8), lambda region: np.uint8(BACKGROUND) - is_vessel[region])


def _clear_masked_labels(labels: Volume, mask: Volume) -> LazyVolume:
    def read_region(region: Region) -> np.ndarray:
        return np.where(mask[region], 0, labels[region])

    return LazyVolume(labels.shape, labels.dtype, read_region)
