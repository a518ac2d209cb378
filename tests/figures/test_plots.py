import numpy as np
import pandas as pd
import pytest

from vesseltrace.figures.plots import plot_histograms

PNG_SIGNATURE = b"\x89PNG"


@pytest.mark.parametrize(
    "chord_ratios",
    [[1.0, 1.0 - 1e-16, 1.0 + 2e-16], [1e7, np.nextafter(1e7, 0)], [0.0, 0.0], [np.nan], []],
    ids=["nearly 1", "nearly equal and large", "equal", "unknown", "empty"],
)
def test_plot_histograms_degenerate_range_returns_png(chord_ratios):
    segments = pd.DataFrame({"chord_to_length": np.array(chord_ratios), "cut_by_border": False})
    segments["perfused"] = pd.array([None] * len(chord_ratios), "boolean")
    assert plot_histograms(segments, ["chord_to_length"]).startswith(PNG_SIGNATURE)
