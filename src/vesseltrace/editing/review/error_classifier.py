"""Estimate the probability that a candidate is a true error, with a one-layer perceptron for each kind.

`benchmarks/review.py --fit` fits the weights to the bundled model's errors on synthetic stacks.
"""

import json
from functools import cache
from pathlib import Path

import numpy as np
from scipy.special import expit

from .candidates import FALSE_SEGMENT_KINDS, FEATURE_NAMES, GAP, ISOLATED_SEGMENT, SPUR, ErrorCandidate

WEIGHTS_FILE = Path(__file__).with_name("weights.json")
BIAS_KEY = "bias"  # the biases of the H hidden units
OUTPUT_KEY = "output"  # their H output weights, then the output bias

# A model never traces a segment without signal, so the weights were fitted to few of them.
MIN_SEGMENT_SIGNAL = 0.2  # the mean centerline probability plus the mean lumen probability
NO_SIGNAL_ERROR_PROBABILITY = 0.99

# Thresholds on the features, for a graph without maps.
MIN_GAP_FACING_COSINE = 0.7
MAX_GAP_LOG_DISTANCE = 0
MAX_FRAGMENT_LOG_LENGTH = 0.7


@cache
def read_weights() -> dict[str, dict[str, np.ndarray]]:
    """Read the classifier weights by error kind: an (H,) row per feature, plus `BIAS_KEY` and `OUTPUT_KEY`."""
    rows_by_kind = json.loads(WEIGHTS_FILE.read_text("utf-8"))
    return {kind: {name: np.array(row) for name, row in rows.items()} for kind, rows in rows_by_kind.items()}


def predict_error_probability(candidate: ErrorCandidate) -> float:
    """Return the probability that `candidate` is a true error. Its features must come from probability maps.

    Raises
    ------
    KeyError
        If `candidate` or the weights lack one of `FEATURE_NAMES`.
    """
    if candidate.is_near_miss:  # an end that was drawn onto another vessel in neuTube is an intended connection
        return 1.0
    features = candidate.features
    is_segment = candidate.kind in FALSE_SEGMENT_KINDS
    if is_segment and features["mean centerline"] + features["mean lumen"] < MIN_SEGMENT_SIGNAL:
        return NO_SIGNAL_ERROR_PROBABILITY
    weights = read_weights()[candidate.kind]
    activations = weights[BIAS_KEY] + sum(weights[name] * features[name] for name in FEATURE_NAMES[candidate.kind])
    return float(expit(weights[OUTPUT_KEY] @ [*np.tanh(activations), 1]))


def has_error_geometry(candidate: ErrorCandidate) -> bool:
    """Classify `candidate` by its geometry only. Without maps, the classifier would reject every segment."""
    features = candidate.features
    if candidate.kind == GAP:
        return features["facing back"] > MIN_GAP_FACING_COSINE or features["log distance"] < MAX_GAP_LOG_DISTANCE
    return candidate.kind in (SPUR, ISOLATED_SEGMENT) and features["log length"] < MAX_FRAGMENT_LOG_LENGTH
