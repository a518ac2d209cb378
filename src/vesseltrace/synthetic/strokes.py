"""Simulate a user's brush strokes on a phantom."""

from collections.abc import Sequence

import numpy as np

from ..graph.rasterization import compute_signed_distance
from ..image.labels import BACKGROUND, VESSEL
from .phantoms import Phantom

STROKE_HALF_LENGTH_PIXELS = 30
STROKE_HALF_WIDTH_PIXELS = 2.5
MIN_START_MARGIN_UM = 3  # from the boundary of the stroke's class
MIN_STROKE_MARGIN_UM = 1
BACKGROUND_OFFSET_UM = 1  # from the vessels' surface to that boundary
VESSEL_ANGLE_COUNT = 12  # the longest of these candidate strokes follows the vessel


def simulate_strokes(
    phantom: Phantom,
    plane_indices: Sequence[int],
    rng: np.random.Generator,
    stroke_count: int = 20,
    displayed_mask: np.ndarray | None = None,
) -> np.ndarray:
    """Paint straight strokes, alternately along vessels and across the background.

    Parameters
    ----------
    phantom : Phantom
        The true vessels.
    plane_indices : sequence of int
        The planes to paint, in rotation.
    rng : Generator
        The only source of randomness.
    stroke_count : int, optional
        The total number of strokes.
    displayed_mask : (Z, Y, X) ndarray of bool, optional
        The vessel mask that the user sees. Half of the strokes start at its errors, if it has any.

    Returns
    -------
    (Z, Y, X) ndarray of uint8
        `VESSEL`, `BACKGROUND`, or 0 where unpainted.
    """
    distance = compute_signed_distance(phantom.vessels, phantom.grid, max_distance_um=10).distance
    labels = np.zeros(phantom.grid.shape, np.uint8)
    rows, columns = np.indices(labels.shape[1:])
    for stroke_index in range(stroke_count):
        plane_index = plane_indices[stroke_index // 2 % len(plane_indices)]
        is_vessel = stroke_index % 2 == 0
        margin_um = -distance[plane_index] if is_vessel else distance[plane_index] - BACKGROUND_OFFSET_UM
        start_mask = margin_um > MIN_START_MARGIN_UM
        if displayed_mask is not None and stroke_index % 4 > 1:
            error_mask = start_mask & (displayed_mask[plane_index] != is_vessel)
            if error_mask.any():
                start_mask = error_mask
        y, x = rng.choice(np.argwhere(start_mask))
        is_paintable = (np.hypot(rows - y, columns - x) < STROKE_HALF_LENGTH_PIXELS) & (
            margin_um > MIN_STROKE_MARGIN_UM
        )
        angles = rng.uniform(0, np.pi, VESSEL_ANGLE_COUNT if is_vessel else 1)
        line_distances = (abs((rows - y) * np.cos(angle) - (columns - x) * np.sin(angle)) for angle in angles)
        candidates = (is_paintable & (line_distance < STROKE_HALF_WIDTH_PIXELS) for line_distance in line_distances)
        labels[plane_index][max(candidates, key=np.count_nonzero)] = VESSEL if is_vessel else BACKGROUND
    return labels
