"""The rule that selects a mask's vessel voxels by value, and its text form."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ...errors import InputError

MAX_FOREGROUND_LENGTH = 2000  # characters
_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?"
_TERM = re.compile(rf"(?P<operator>[<>]=?|=*)\s*(?P<number>{_NUMBER})(?:\s*[,;]\s*|\s+|$)", re.IGNORECASE)


@dataclass(frozen=True)
class MaskRule:
    """The voxel values that are vessel. NaN is never vessel.

    ``str(rule)`` is a valid `foreground`, and ``MaskRule(**dataclasses.asdict(rule))`` round-trips through JSON.

    Parameters
    ----------
    above, below : float, optional
        Exclusive bounds on the values.
    values : tuple of float
        If not empty, only these values are vessel.
    """

    above: float | None = None
    below: float | None = None
    values: tuple[float, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(map(float, self.values)))

    def __str__(self) -> str:
        terms = [("", value) for value in self.values] + [(">", self.above), ("<", self.below)]
        return ",".join(operator + format_value(value) for operator, value in terms if value is not None)

    def select_voxels(self, voxels: np.ndarray) -> np.ndarray:
        """Return a boolean array of the shape of `voxels`, True where they are vessel."""
        if voxels.dtype == np.float16:
            voxels = voxels.astype(np.float32)
        conditions = []
        if self.above is not None:
            conditions.append(voxels > self.above)
        if self.below is not None:
            conditions.append(voxels < self.below)
        if self.values:
            # The float32 nearest to 0.1 differs from the float64.
            value_dtype = voxels.dtype if voxels.dtype.kind == "f" else float
            conditions.append(np.isin(voxels, np.array(self.values, value_dtype)))
        is_vessel = conditions.pop() if conditions else ~np.isnan(voxels)
        for condition in conditions:
            is_vessel &= condition
        return is_vessel


Foreground = str | float | Sequence[float] | MaskRule


def format_value(value: float) -> str:
    """Format a voxel value without loss of precision, and an integer without a decimal point."""
    return repr(float(value)).removesuffix(".0")


def parse_foreground(foreground: Foreground) -> MaskRule:
    """Parse the `foreground` specification into a `MaskRule`.

    Parameters
    ----------
    foreground : str, number, sequence of numbers or MaskRule
        A value (``2``), several values (``"1,3"``), or bounds (``">127"``, ``"<=0.5"``, ``">0,<5"``).

    Raises
    ------
    InputError
        If `foreground` has none of these forms.
    """
    if isinstance(foreground, MaskRule):
        return foreground
    text = ",".join(map(str, np.ravel(np.asarray(foreground)))).strip()
    text = text.replace("≥", ">=").replace("≤", "<=")
    error = InputError(
        f"foreground must be a value (2), a list of values (1,3) or a threshold (>0.5, <128), got {foreground!r}."
    )
    if not text or len(text) > MAX_FOREGROUND_LENGTH or _TERM.sub("", text):
        raise error
    bounds: dict[str, float] = {}
    values = []
    for operator, number in _TERM.findall(text):
        value = float(number)
        direction = operator[:1]
        if not math.isfinite(value) or direction in bounds:
            raise error
        if direction in ("", "="):
            values.append(value)
        elif operator.endswith("="):
            bounds[direction] = _to_exclusive_bound(value, -math.inf if direction == ">" else math.inf)
        else:
            bounds[direction] = value
    # ">0,5" is a decimal comma more often than a bound and a value.
    if (values and bounds) or bounds.get(">", -math.inf) >= bounds.get("<", math.inf):
        raise error
    return MaskRule(bounds.get(">"), bounds.get("<"), tuple(values))


def _to_exclusive_bound(value: float, direction: float) -> float:
    """Convert an inclusive bound to an exclusive one that is also valid when compared in float32."""
    return float(np.nextafter(np.float32(value), np.float32(direction)))
