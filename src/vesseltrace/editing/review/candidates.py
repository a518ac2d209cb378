"""The types of tracing error, and the features that describe each.

The kinds and the feature names are the keys of weights.json. Changing one requires refitting the weights.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...graph.graph import Graph

GAP = "gap"
BRIDGE = "bridge"
SPUR = "spur"
ISOLATED_SEGMENT = "piece"
CROSSING = "crossing"
MISSED_VESSEL = "missed"
FALSE_SEGMENT_KINDS = (BRIDGE, SPUR, ISOLATED_SEGMENT)  # indexed by the segment's number of free ends

_CONTEXT_FEATURES = (
    "log radius",
    "steepness",
    "typical centerline",
    "centerline around",
    "junctions around",
    "ends around",
)
_GAP_FEATURES = (
    "log distance",
    "facing",
    "facing back",
    "least lumen",
    "mean lumen",
    "least centerline",
    "most wall",
    "mean centerline",
    "to an end",
    "radius ratio",
    "across",
    "closes a loop",
    "log stem",
    "stem centerline",
    *_CONTEXT_FEATURES,
)
_FALSE_SEGMENT_FEATURES = (
    "log length",
    "mean centerline",
    "least centerline",
    "mean lumen",
    "least lumen",
    "most wall",
    "mean wall",
    "log span",
    "straightness",
    "radius ratio",
    "tips centerline",
    "least passing",
    "most passing",
    "least onward",
    "most onward",
    *_CONTEXT_FEATURES,
    "share",
)
_CROSSING_FEATURES = (
    "bend",
    "apart",
    "least centerline",
    "most wall",
    "centerline through",
    "along",
    "radius mismatch",
    *_CONTEXT_FEATURES,
)
_MISSED_VESSEL_FEATURES = (
    "log length",
    "mean centerline",
    "mean lumen",
    "mean wall",
    "least centerline",
    "most centerline",
    "least lumen",
    "straightness",
    *_CONTEXT_FEATURES,
)
# The classifier's inputs for each kind, in the order of summation.
FEATURE_NAMES: dict[str, tuple[str, ...]] = {
    GAP: _GAP_FEATURES,
    BRIDGE: _FALSE_SEGMENT_FEATURES,
    SPUR: _FALSE_SEGMENT_FEATURES,
    ISOLATED_SEGMENT: _FALSE_SEGMENT_FEATURES,
    CROSSING: _CROSSING_FEATURES,
    MISSED_VESSEL: _MISSED_VESSEL_FEATURES,
}


@dataclass(frozen=True)
class ErrorCandidate:
    """A possible tracing error.

    Attributes
    ----------
    kind : str
        A key of `FEATURE_NAMES`.
    points : (N, 3) ndarray
        The affected positions in µm.
    features : dict of str to float
        A value for each of ``FEATURE_NAMES[kind]``.
    fix : callable
        Maps the graph around `points` to the corrected graph, or to None if the fix no longer applies.
    is_near_miss : bool
        Whether this is a gap at an edited node that is shorter than the vessel's radius.
    """

    kind: str
    points: np.ndarray
    features: dict[str, float]
    fix: Callable[[Graph], Graph | None]
    is_near_miss: bool = False

    @property
    def position(self) -> np.ndarray:
        """The (3,) middle entry of `points`."""
        return self.points[len(self.points) // 2]
