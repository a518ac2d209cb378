"""Crops of the user's images around their labels."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np
import torch
from torch import Tensor

from ...image.grid import Grid, Volume, pad_region
from ...image.intensity import estimate_intensity_range
from ...image.padding import mask_padding
from ...networks.model import Model
from ...networks.preprocessing import compress_dynamic_range, normalize_intensity, select_intensity_range
from ..annotation import Annotation
from ..sampling import apply_random_flips
from .labeled_regions import NEGATIVE, POSITIVE, LabeledRegion
from .targets import compute_label_targets, make_box_mask

BATCH_SIZE = 3
MAX_CROP_DEPTH = 7
CROP_WIDTH = 128
GROUP_CYCLE_LENGTH = 12  # divisible by every possible number of groups
MAX_CROP_OFFSET_FRACTION = 0.2  # of the crop's size, from a point in its labeled region
LOG_GAIN_SIGMA = 0.15
VALIDATION_CONTEXT_VOXELS = (4, 32, 32)  # of input around a validation region
VALIDATION_MARGIN_VOXELS = (1, 0, 0)  # around a validation region, also hidden from training


class AnnotationDataset:
    """Annotations as a model's inputs and targets, split into training and validation regions.

    Parameters
    ----------
    annotations : sequence of Annotation
        The images and their labels.
    regions : sequence of LabeledRegion
        All labeled regions of `annotations`.
    validation_regions : sequence of LabeledRegion
        The subset whose labels are hidden from training.
    """

    def __init__(
        self,
        annotations: Sequence[Annotation],
        regions: Sequence[LabeledRegion],
        validation_regions: Sequence[LabeledRegion],
    ) -> None:
        self.annotations = annotations
        self.validation_regions = validation_regions
        self.training_regions = [region for region in regions if region not in validation_regions]
        # The groups are sampled equally often, which balances the classes, and the user's labels against a model's.
        groups = (
            [
                region
                for region in self.training_regions
                if region.label_flags & class_flag and region.is_user_labeled == is_user_labeled
            ]
            for class_flag in (POSITIVE, NEGATIVE)
            for is_user_labeled in (True, False)
        )
        self._groups = [group for group in groups if group]
        self._get_intensity_range: Callable[[int, int, bool], tuple[float, float]] = cache(self._find_intensity_range)
        self._get_channel: Callable[[int, int], Volume] = cache(self._mask_channel_padding)

    def sample_batch(self, model: Model, rng: np.random.Generator) -> tuple[Tensor, Tensor]:
        """Sample augmented (B, C, Z, Y, X) images around training regions, and their (B, maps, Z', Y', X') targets."""
        first_group_index = rng.integers(GROUP_CYCLE_LENGTH)
        groups = (self._groups[(first_group_index + offset) % len(self._groups)] for offset in range(BATCH_SIZE))
        regions = [group[rng.integers(len(group))] for group in groups]
        input_grids = (model.get_input_grid(self.annotations[region.annotation_index].grid) for region in regions)
        depth = min(MAX_CROP_DEPTH, max(grid.shape[0] for grid in input_grids))
        crops = [self._sample_crop(model, region, (depth, CROP_WIDTH, CROP_WIDTH), rng) for region in regions]
        images, targets = zip(*crops, strict=True)
        return torch.stack(images), torch.stack(targets)

    def get_validation_crop(
        self, model: Model, labeled_region: LabeledRegion, user_labels_only: bool = True
    ) -> tuple[Tensor, Tensor]:
        """Return the (C, Z, Y, X) input around `labeled_region`, and targets that are NaN outside that region."""
        annotation = self.annotations[labeled_region.annotation_index]
        input_grid = model.get_input_grid(annotation.grid)
        box = annotation.grid.crop(labeled_region.region).bounds
        context_region = pad_region(input_grid.find_region(box) or (), VALIDATION_CONTEXT_VOXELS, input_grid.shape)
        aligned_region = tuple(
            slice(axis.start - axis.start % multiple, axis.stop + -axis.stop % multiple)
            for axis, multiple in zip(context_region, model.network.size_multiple, strict=True)
        )
        crop_grid = input_grid.crop(aligned_region)
        if user_labels_only:
            annotation = annotation.user_labeled
        targets = compute_label_targets(annotation, crop_grid, model.network.zoom)
        targets[:, ~make_box_mask(box, crop_grid.rescale(model.network.zoom))] = np.nan
        image = self.read_image(model, labeled_region.annotation_index, crop_grid)
        return compress_dynamic_range(image), torch.from_numpy(targets)

    def read_image(self, model: Model, annotation_index: int, grid: Grid) -> Tensor:
        """Read the model's (C, Z, Y, X) channels on `grid`, normalized to about 0 to 1."""
        image_grid = self.annotations[annotation_index].grid
        channels = []
        for channel_index, is_dark in enumerate(model.card.inverted_channels):
            intensity_range = self._get_intensity_range(annotation_index, channel_index, is_dark)
            input_range = select_intensity_range(model.card, image_grid, intensity_range)
            channel = self._get_channel(annotation_index, channel_index)
            channels.append(normalize_intensity(channel, image_grid, grid, input_range))
        return torch.stack(channels)

    def _sample_crop(
        self, model: Model, labeled_region: LabeledRegion, shape: tuple[int, ...], rng: np.random.Generator
    ) -> tuple[Tensor, Tensor]:
        annotation = self.annotations[labeled_region.annotation_index]
        input_grid = model.get_input_grid(annotation.grid)
        position = rng.uniform(*annotation.grid.crop(labeled_region.region).bounds)
        offset = rng.uniform(-MAX_CROP_OFFSET_FRACTION, MAX_CROP_OFFSET_FRACTION, 3) * shape
        center = input_grid.to_index(position) + offset
        max_start = np.maximum(np.subtract(input_grid.shape, shape), 0)
        start = np.round(center - np.subtract(shape, 1) / 2).clip(0, max_start)
        crop_grid = Grid(shape, input_grid.spacing, tuple(input_grid.to_position(start).tolist()))

        targets = compute_label_targets(annotation, crop_grid, model.network.zoom)
        output_grid = crop_grid.rescale(model.network.zoom)
        for validation_region in self.validation_regions:
            if validation_region.annotation_index == labeled_region.annotation_index:
                hidden_region = pad_region(validation_region.region, VALIDATION_MARGIN_VOXELS, annotation.grid.shape)
                targets[:, make_box_mask(annotation.grid.crop(hidden_region).bounds, output_grid)] = np.nan
        gain = np.exp(rng.normal(0, LOG_GAIN_SIGMA))
        image = self.read_image(model, labeled_region.annotation_index, crop_grid) * gain
        return apply_random_flips(rng, compress_dynamic_range(image), torch.from_numpy(targets))

    def _mask_channel_padding(self, annotation_index: int, channel_index: int) -> Volume:
        """Return a channel with its padding set to NaN. If `annotation.limits` is set, it is already masked."""
        annotation = self.annotations[annotation_index]
        channel = annotation.channels[channel_index]
        return channel if annotation.limits else mask_padding(channel)

    def _find_intensity_range(self, annotation_index: int, channel_index: int, is_dark: bool) -> tuple[float, float]:
        annotation = self.annotations[annotation_index]
        if annotation.limits:
            return annotation.limits(channel_index, is_dark)
        return estimate_intensity_range(self._get_channel(annotation_index, channel_index), is_dark)
