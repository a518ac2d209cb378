"""The measurements of one stack of a project, with the methods that produced them."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..image.grid import Spacing
from .tables import GraphMeasurements


@dataclass(frozen=True)
class StackMeasurements:
    """The measurements of one stack."""

    name: str
    graph_measurements: GraphMeasurements
    methods: dict[str, object]  # the channels, model, settings and region, by their column in stacks.csv
    projections: list[tuple[np.ndarray, np.ndarray]]  # each tile's (2, 3) box in µm, and its maximum projection
    spacing: Spacing
    incompleteness: str | None = None  # why these are not the measurements of the whole stack

    @property
    def summary_row(self) -> dict[str, object]:
        """The stack's row of stacks.csv."""
        return {"stack": self.name, **self.graph_measurements.summary, **self.methods}

    def make_overview(self) -> pd.DataFrame:
        """Return the summary and the methods as a table with one column."""
        return pd.Series(self.graph_measurements.summary | self.methods, dtype=object).to_frame()
