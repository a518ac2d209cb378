"""Print benchmark results as Markdown tables."""

from collections.abc import Mapping, Sequence

import numpy as np

Row = dict[str, float]


def print_table(title: str, rows: Mapping[str, Mapping[str, float]]) -> None:
    """Print one line for each row. A value that a row lacks is left blank."""
    columns = list(dict.fromkeys(column for row in rows.values() for column in row))
    print(_format_line([title, *columns]))
    print("|---" * (len(columns) + 1) + "|")
    for name, row in rows.items():
        cells = [_format_number(row[column]) if column in row else "" for column in columns]
        print(_format_line([name, *cells]))
    print(flush=True)


def average_rows(rows: Sequence[Mapping[str, float]]) -> Row:
    """Return the mean of each column, ignoring NaN."""
    return {column: float(np.nanmean([row[column] for row in rows])) for column in rows[0]}


def _format_line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"


def _format_number(value: float) -> str:
    return f"{value:.3g}" if abs(value) < 1000 else f"{value:.0f}"
