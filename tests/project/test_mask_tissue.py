"""The tissue of a mask is the same however its background and padding are encoded."""

import numpy as np
import pytest
from helpers.shapes import write_stack

import vesseltrace as vt
from vesseltrace.project.measurement import SpecimenMeasurer

SPACING = (2.0, 1.0, 1.0)


@pytest.mark.parametrize("encoding", ["NaN background", "padded classes"])
def test_measurer_mask_encoding_keeps_tissue_volume_and_open_ends(tmp_path, encoding):
    z, y, _ = np.indices((12, 128, 64))
    is_vessel = np.hypot(2 * (z - 5), y % 40 - 20) <= 5
    mask = {
        "NaN background": np.where(is_vessel, 255, np.nan).astype(np.float32),
        "padded classes": np.pad(is_vessel.astype(np.uint8) + 1, ((0, 0), (0, 0), (0, 64))),
    }[encoding]
    with vt.Project(tmp_path / "project") as project:
        project.configure(model=None)
        (specimen,) = project.add(write_stack(tmp_path / "mask.tif", mask, SPACING))
        vt.extract_tiles(specimen)
        summary_row = SpecimenMeasurer(specimen)().summary_row
    assert summary_row["tissue_volume_mm3"] == pytest.approx(is_vessel.size * np.prod(SPACING) / 1e9)
    assert summary_row["segments"] == 3
    assert summary_row["blind_ends"] == 0


def test_measurer_ambiguous_mask_without_foreground_measures_stored_graph(tmp_path):
    z, y, _ = np.indices((12, 128, 64))
    mask = 1 + (np.hypot(2 * (z - 5), y - 20) <= 5) + 2 * (np.hypot(2 * (z - 5), y - 80) <= 5)
    with vt.Project(tmp_path / "project") as project:
        project.configure(model=None, foreground="2")
        (specimen,) = project.add(write_stack(tmp_path / "mask.tif", mask.astype(np.uint8), SPACING))
        vt.extract_tiles(specimen)
        project.configure(foreground=None)
        assert SpecimenMeasurer(specimen)().summary_row["segments"] == 1
