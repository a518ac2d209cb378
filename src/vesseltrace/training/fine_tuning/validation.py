"""Score networks on labeled regions that they did not train on."""

from collections.abc import Sequence

import numpy as np
import torch

from ...networks.card import ValidationScores, Verdict
from ...networks.device import copy_for_inference
from ...networks.model import Model
from ...networks.network import Network
from .dataset import AnnotationDataset
from .labeled_regions import LabeledRegion

MIN_POSITIVE_TARGET = 0.7
MAX_NEGATIVE_TARGET = 0.3
MIN_DICE_GAIN = 0.005
BOOTSTRAP_SAMPLE_COUNT = 1000
MIN_BOOTSTRAP_WIN_FRACTION = 0.9  # of the resamplings of the regions, excluding ties


class Validator:
    """Compares a network's vessel and centerline maps with the labels of some regions.

    Parameters
    ----------
    dataset : AnnotationDataset
        The images and their labels.
    regions : sequence of LabeledRegion
        The regions to score.
    model : Model
        Determines the grids and the preprocessing of the networks to score.
    user_labels_only : bool, optional
        Whether to ignore the labels that a model generated.
    """

    def __init__(
        self, dataset: AnnotationDataset, regions: Sequence[LabeledRegion], model: Model, user_labels_only: bool = True
    ) -> None:
        self._crops = [dataset.get_validation_crop(model, region, user_labels_only) for region in regions]

    @torch.no_grad()
    def __call__(self, network: Network) -> np.ndarray:
        """Return (regions, 2) voxel counts: the true positives, and the false positives plus false negatives."""
        network = copy_for_inference(network)
        parameter = next(network.parameters())
        dice_counts = []
        for image, targets in self._crops:
            is_predicted = network(image[None].to(parameter))[0, :2].cpu() > 0
            is_positive = targets[:2] > MIN_POSITIVE_TARGET
            is_negative = targets[:2] < MAX_NEGATIVE_TARGET
            true_positive_count = (is_predicted & is_positive).sum()
            error_count = (is_predicted & is_negative).sum() + (~is_predicted & is_positive).sum()
            dice_counts.append([int(true_positive_count), int(error_count)])
        return np.array(dice_counts).reshape(-1, 2)


def compute_dice_from_counts(dice_counts: np.ndarray) -> np.ndarray:
    """Compute the pooled Dice coefficient of (..., regions, 2) `Validator` counts. The result has shape (...)."""
    true_positive_count, error_count = np.moveaxis(dice_counts.sum(axis=-2), -1, 0)
    return 1 - error_count / np.maximum(2 * true_positive_count + error_count, 1)


def compare_validation_scores(counts_before: np.ndarray, counts_after: np.ndarray) -> ValidationScores:
    """Test by a paired bootstrap whether `counts_after` has a higher Dice than `counts_before`.

    Both are (regions, 2) `Validator` counts.
    """
    region_count = len(counts_before)
    if not region_count:
        return ValidationScores(verdict="too few labels")
    dice_before = float(compute_dice_from_counts(counts_before))
    dice_after = float(compute_dice_from_counts(counts_after))
    bootstrap_indices = np.random.default_rng(0).integers(region_count, size=(BOOTSTRAP_SAMPLE_COUNT, region_count))
    dice_differences = compute_dice_from_counts(counts_after[bootstrap_indices]) - compute_dice_from_counts(
        counts_before[bootstrap_indices]
    )
    is_consistent = (dice_differences < 0).sum() <= (1 - MIN_BOOTSTRAP_WIN_FRACTION) * (dice_differences != 0).sum()
    verdict: Verdict = "not better"
    if dice_after > dice_before + MIN_DICE_GAIN:
        verdict = "better" if is_consistent else "too few labels"
    return ValidationScores(
        verdict=verdict, before=round(dice_before, 4), after=round(dice_after, 4), marks=region_count
    )
