"""The units of an SWC file's coordinates and radii."""

from collections.abc import Iterable

import numpy as np

from ...errors import InputError
from ...image.grid import validate_spacing

UM_PER_UNIT = {"um": 1.0, "mm": 1e3, "nm": 1e-3}
UNITS_BY_SPELLING = {"voxel": "voxel", "voxels": "voxel", "um": "um", "μm": "um"}


def validate_units(units: str) -> str:
    """Normalize `units` to "voxel" or "um", or raise `InputError`."""
    spelling = str(units).casefold()
    if spelling not in UNITS_BY_SPELLING:
        raise InputError(f"SWC units must be 'voxel' or 'um', not {units!r}.")
    return UNITS_BY_SPELLING[spelling]


def get_column_scales(units: str, spacing: Iterable[float | str] | None) -> np.ndarray:
    """Return the (4,) µm per unit of the x, y, z and radius columns. `spacing` is required for voxels."""
    if units == "voxel":
        z, y, x = validate_spacing(spacing)
    else:
        z = y = x = UM_PER_UNIT[units]
    return np.array([x, y, z, (x * y) ** 0.5])
