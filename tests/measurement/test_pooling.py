"""The stacks of one animal and day are pooled as one tissue volume."""

import numpy as np
import pandas as pd
import pytest

from vesseltrace.measurement.definitions import SUMMARY_DEFINITIONS
from vesseltrace.measurement.pooling import (
    CLASSIFIED_LENGTHS,
    MEASUREMENT_COLUMNS,
    METHOD_COLUMNS,
    aggregate_by_animal,
    find_inconsistent_settings,
)


@pytest.fixture
def three_stacks():
    """Two stacks of one animal and one of another, traced with different models."""
    columns = {
        "group": ["a", "a", "b"],
        "animal": "1",
        "day": 3.0,
        "model": ["old", "old + new", "old"],
        "length_um": [100, 300, 5],
        "perfused_length_fraction": [1, 0, np.nan],
        "tissue_volume_mm3": [1, 1, 1],
        "length_density_mm_per_mm3": [0.1, 0.3, 1],
        "tiles_measured": 1,
        "tiles_in_stack": 1,
        "share_reviewed": 0,
    }
    return pd.DataFrame(dict.fromkeys(SUMMARY_DEFINITIONS, np.nan) | dict.fromkeys(METHOD_COLUMNS, "x") | columns)


def pool_two_stacks(first_samples, second_samples, **columns):
    common_columns = {"stack": ["a", "b"], "group": "g", "animal": "1", "day": 3.0, "volume_fraction": 0.0}
    stacks = pd.DataFrame(dict.fromkeys(MEASUREMENT_COLUMNS, 1.0) | common_columns | columns)
    animals = aggregate_by_animal(stacks, {"a": first_samples, "b": second_samples})
    return animals.iloc[0]


def test_aggregate_by_animal_sums_totals_and_weights_ratios(three_stacks):
    first_animal, second_animal = aggregate_by_animal(three_stacks).to_dict("records")
    expected_values = {
        "stacks": 2,
        "length_um": 400,
        "perfused_length_fraction": 0.25,
        "length_density_mm_per_mm3": 0.2,
        "model": "new + old",
    }
    assert {column_name: first_animal[column_name] for column_name in expected_values} == expected_values
    assert np.isnan(second_animal["perfused_length_fraction"])


def test_find_inconsistent_settings_different_models_are_listed(three_stacks):
    assert find_inconsistent_settings(three_stacks) == ["model: new, old"]


def test_aggregate_by_animal_median_is_over_all_segments():
    column_name = "median_segment_length_um"
    animal = pool_two_stacks(
        {column_name: np.full(7, 21.0)}, {column_name: np.full(4, 190.0)}, **{column_name: [21, 190]}
    )
    assert animal[column_name] == 21


def test_aggregate_by_animal_distances_are_weighted_by_extravascular_volume():
    column_name = "p95_distance_to_vessel_um"
    columns = {"tissue_volume_mm3": [9, 2], "volume_fraction": [0, 0.5], "mean_distance_to_vessel_um": [5, 55]}
    animal = pool_two_stacks(
        {column_name: np.linspace(0, 10, 900)}, {column_name: np.linspace(10, 100, 2000)}, **columns
    )
    assert animal[column_name] == pytest.approx(55, abs=0.1)
    assert animal["mean_distance_to_vessel_um"] == pytest.approx(10)


def test_aggregate_by_animal_stack_without_perfused_vessels_makes_distances_unknown():
    column_name = "p95_distance_to_perfused_um"
    animal = pool_two_stacks(
        {column_name: np.ones(9)}, {column_name: np.full(9, np.inf)}, mean_distance_to_perfused_um=[1, np.nan]
    )
    assert np.isnan(animal[column_name])
    assert np.isnan(animal["mean_distance_to_perfused_um"])


def test_aggregate_by_animal_perfusion_is_weighted_by_classified_segments():
    animal = pool_two_stacks(
        {CLASSIFIED_LENGTHS: np.array([60.0])},
        {CLASSIFIED_LENGTHS: np.array([5.0, 5, 10])},
        perfused_length_fraction=[1, 0],
        perfused_count_fraction=[1, 0],
    )
    assert animal["perfused_length_fraction"] == 0.75
    assert animal["perfused_count_fraction"] == 0.25


def test_aggregate_by_animal_without_stacks_keeps_columns():
    assert {"group", "day", "length_um"} < set(aggregate_by_animal(pd.DataFrame()).columns)
