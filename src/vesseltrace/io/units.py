"""Conversion of the lengths and stage positions in image metadata to µm."""

import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..errors import InputError

MIN_LENGTH_UM = 1e-7  # a single-plane LSM file has a placeholder z step of 1e-13 µm
MAX_Z_STEP_DEVIATION = 0.2  # fraction of the mean step; positions are rounded to the motor's resolution
UM_PER_INCH = 25400
PLACEHOLDER_DPI = (72, 96, 300)  # the defaults of graphics programs

_UNIT_NAMES_BY_SCALE = {
    1e-4: ("å", "angstrom"),
    1e-3: ("nm", "nanometer", "nanometre"),
    1.0: ("um", "μm", "\ufffdm", "\\u00b5m", "\\u03bcm", "micron", "micrometer", "micrometre"),
    1e3: ("mm", "millimeter", "millimetre"),
    1e4: ("cm", "centimeter", "centimetre"),
    1e6: ("m", "meter", "metre"),
}


def to_micrometers(value: float | str | None, unit: str | None) -> float | None:
    """Convert a length to µm. Return None for a missing value or a placeholder, such as 0, 72 dpi or pixels."""
    unit_name = str(unit).strip().casefold().removesuffix("s")  # case folding also maps the micro sign to mu
    um_per_unit = next((scale for scale, names in _UNIT_NAMES_BY_SCALE.items() if unit_name in names), None)
    if um_per_unit is None or value is None:
        return None
    length_um = abs(float(value)) * um_per_unit
    is_print_resolution = any(math.isclose(length_um, UM_PER_INCH / dpi, rel_tol=1e-4) for dpi in PLACEHOLDER_DPI)
    if is_print_resolution or not MIN_LENGTH_UM < length_um < math.inf:
        return None
    return length_um


def compute_z_step(path: Path, depths_um: Sequence[float]) -> float | None:
    """Return the z step in µm of two or more planes of `path`, or raise InputError if it is not constant."""
    z_steps = np.diff(depths_um)
    if np.abs(z_steps - z_steps.mean()).max() > MAX_Z_STEP_DEVIATION * abs(z_steps.mean()):
        raise InputError(
            f"The planes of {path} are not evenly spaced: its z steps range from {z_steps.min():g} to"
            f" {z_steps.max():g} µm. Resample it to a constant z step."
        )
    return to_micrometers(float(z_steps.mean()), "um")


def convert_stage_position(value: float | str | None, unit: str | None) -> float | None:
    """Convert a stage coordinate, which may be 0 or negative, to µm. Return None if it or its unit is unknown."""
    um_per_unit = to_micrometers(1, unit)
    if value is None or not um_per_unit or not math.isfinite(float(value)):
        return None
    return float(value) * um_per_unit
