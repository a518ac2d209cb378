"""Pool the measurements of stacks by animal and day. The animal is the statistical unit of a study."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from .definitions import SUMMARY_DEFINITIONS

KEY_COLUMNS = ["group", "animal", "day"]
MEASUREMENT_COLUMNS = [*SUMMARY_DEFINITIONS, "tiles_measured", "tiles_in_stack", "share_reviewed"]
METHOD_COLUMNS = [
    "model",
    "trace_threshold",
    "prune",
    "version",
    "perfusion_threshold",
    "region",
    "voxel_um_zyx",
    "vessel_channel",
    "tumour_channel",
    "perfusion_channel",
]
VALUE_SEPARATOR = " + "  # between the distinct values in a cell of `METHOD_COLUMNS`
SUMMED_COLUMNS = {
    "length_um",
    "segments",
    "junctions",
    "blind_ends",
    "loops",
    "pieces",
    "volume_um3",
    "surface_um2",
    "tissue_volume_mm3",
    "tiles_measured",
    "tiles_in_stack",
}
# A ratio is pooled by weighting each stack with its denominator, which is the tissue volume unless it is named here.
WEIGHT_COLUMNS = {
    "mean_diameter_um": "length_um",
    "chord_to_length": "length_um",
    "sum_of_angles_deg_per_um": "length_um",
    "perfused_length_fraction": "classified_length_um",
    "perfused_count_fraction": "classified_segment_count",
    "mean_distance_to_vessel_um": "extravascular_volume_mm3",
    "mean_distance_to_perfused_um": "extravascular_volume_mm3",
    "share_reviewed": "tiles_measured",
}
MAX_REVIEWED_FRACTION_RANGE = 0.2

# The keys of `GraphMeasurements.samples`.
MEDIAN_LENGTH = "median_segment_length_um"
DISTANCE_PERCENTILES = ("p95_distance_to_vessel_um", "p95_distance_to_perfused_um")
CLASSIFIED_LENGTHS = "classified_segment_length_um"  # of the segments whose perfusion is known

StackSamples = Mapping[str, np.ndarray]


def aggregate_by_animal(stacks: pd.DataFrame, samples: Mapping[str, StackSamples] | None = None) -> pd.DataFrame:
    """Pool each animal's stacks of one day, as if they were one tissue volume.

    Parameters
    ----------
    stacks : DataFrame
        A row for each stack, with its name in "stack", `KEY_COLUMNS`, `MEASUREMENT_COLUMNS` and `METHOD_COLUMNS`.
    samples : mapping, optional
        For each stack's name, 1D arrays in µm: under the name of a median or percentile, the values that it was
        computed from, and `CLASSIFIED_LENGTHS`. A distance is inf where the stack has no such vessel.

    Returns
    -------
    DataFrame
        A row for each group, animal and day. A quantile over several stacks is NaN without their samples.
    """
    method_columns = [name for name in METHOD_COLUMNS if name in stacks]
    columns = [*KEY_COLUMNS, "stacks", *MEASUREMENT_COLUMNS, *method_columns]
    if not len(stacks):
        return pd.DataFrame([], columns=columns)
    rows = []
    for key, animal_stacks in stacks.dropna(subset=KEY_COLUMNS).groupby(KEY_COLUMNS):
        animal_samples: list[StackSamples] = [{} for _ in range(len(animal_stacks))]
        if samples:
            animal_samples = [samples[name] for name in animal_stacks["stack"]]
        weighted_stacks = _add_weights(animal_stacks, animal_samples)
        row = dict(zip(KEY_COLUMNS, key, strict=True))
        row["stacks"] = len(animal_stacks)
        for name in MEASUREMENT_COLUMNS:
            row[name] = _pool_measurement(name, weighted_stacks, animal_samples)
        for name in method_columns:
            row[name] = VALUE_SEPARATOR.join(_list_distinct_values(animal_stacks[name]))
        rows.append(row)
    return pd.DataFrame(rows, columns=columns)


def find_inconsistent_settings(stacks: pd.DataFrame) -> list[str]:
    """Describe each method that differs between the rows of `stacks`, such as "model: a, b"."""
    descriptions = []
    for name in METHOD_COLUMNS:
        distinct_values = _list_distinct_values(stacks[name]) if name in stacks else []
        if len(distinct_values) > 1:
            descriptions.append(f"{name}: {', '.join(distinct_values)}")
    min_fraction, max_fraction = stacks["share_reviewed"].agg(["min", "max"])
    if max_fraction - min_fraction > MAX_REVIEWED_FRACTION_RANGE:
        descriptions.append(f"share_reviewed: from {min_fraction:.0%} to {max_fraction:.0%}")
    return descriptions


def _add_weights(stacks: pd.DataFrame, samples: Sequence[StackSamples]) -> pd.DataFrame:
    """Add the `WEIGHT_COLUMNS` that the summary lacks."""
    classified_lengths = stacks["length_um"].tolist()
    classified_counts = stacks["segments"].tolist()
    for index, stack_samples in enumerate(samples):
        if CLASSIFIED_LENGTHS in stack_samples:
            classified_lengths[index] = stack_samples[CLASSIFIED_LENGTHS].sum()
            classified_counts[index] = len(stack_samples[CLASSIFIED_LENGTHS])
    vessel_fractions = stacks["volume_fraction"].fillna(0).clip(0, 1)
    return stacks.assign(
        classified_length_um=classified_lengths,
        classified_segment_count=classified_counts,
        extravascular_volume_mm3=stacks["tissue_volume_mm3"] * (1 - vessel_fractions),
    )


def _pool_measurement(column_name: str, stacks: pd.DataFrame, samples: Sequence[StackSamples]) -> float:
    """Pool the column `column_name` of `stacks`, which must include the columns from `_add_weights`."""
    if len(stacks) == 1:
        return stacks[column_name].iloc[0]
    if column_name in SUMMED_COLUMNS:
        return stacks[column_name].sum(skipna=False)
    sample_key = column_name.replace("mean_distance", "p95_distance")
    stack_values = [stack_samples.get(sample_key, np.empty(0)) for stack_samples in samples]
    pooled_samples = np.concatenate(stack_values)
    if column_name == MEDIAN_LENGTH:
        return float(np.median(pooled_samples)) if pooled_samples.size else np.nan
    if column_name in DISTANCE_PERCENTILES:
        return _pool_percentile(stack_values, stacks["extravascular_volume_mm3"].to_numpy())
    if np.isinf(pooled_samples).any():  # omitting the stack without vessels would hide the largest distances
        return np.nan
    weights = stacks[WEIGHT_COLUMNS.get(column_name, "tissue_volume_mm3")] * stacks[column_name].notna()
    if not weights.sum():
        return np.nan
    return (stacks[column_name] * weights).sum() / weights.sum()


def _pool_percentile(stack_distances: Sequence[np.ndarray], volumes: np.ndarray) -> float:
    """Compute the 95th percentile of `stack_distances`, weighting each stack by its entry in `volumes`."""
    point_counts = np.array([len(distances) for distances in stack_distances])
    weights = np.repeat(volumes / np.maximum(point_counts, 1), point_counts)
    if not weights.sum() > 0:
        return np.nan
    percentile = float(np.percentile(np.concatenate(stack_distances), 95, weights=weights, method="inverted_cdf"))
    return percentile if np.isfinite(percentile) else np.nan


def _list_distinct_values(cells: pd.Series) -> list[str]:
    return sorted({value for cell in cells for value in cell.split(VALUE_SEPARATOR) if value})
