"""Format evaluations as a table for the terminal."""

from collections.abc import Mapping

import numpy as np
from rich.table import Table
from rich.text import Text

from .evaluation import Evaluation
from .walls import wall_scores


def make_score_table(evaluations: Mapping[str, Evaluation]) -> Table:
    """Return a table with one column per evaluation, and a column of aggregate scores if there are several."""
    columns = {column_name: evaluation.scores for column_name, evaluation in evaluations.items()}
    score_names = list(dict.fromkeys(name for scores in columns.values() for name in scores))
    if len(columns) > 1:
        overall_scores = {}
        for name in score_names:
            overall_scores[name] = float(np.mean([scores.get(name, np.nan) for scores in columns.values()]))
        wall_counts = [evaluation.walls for evaluation in evaluations.values() if evaluation.walls]
        if wall_counts:
            overall_scores |= wall_scores(wall_counts)
        columns["all"] = overall_scores
    table = Table(box=None)
    for column_name in ("score", *columns):
        table.add_column(Text(column_name), overflow="fold")
    for name in score_names:
        table.add_row(name, *(f"{scores.get(name, np.nan):.4g}" for scores in columns.values()))
    return table
