"""Read tables that users type in spreadsheets, and write CSV files that spreadsheets open safely."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ..errors import AmbiguousInputError, InputError
from ..utils.files import atomic_write
from .cells import Row, Tab, read_tabs

TAB_SEPARATOR = "#"  # in "animals.xlsx#final"
ERROR_VALUE = re.compile(r"#(N/A|N/D|NV|[A-Z/]+(/0)?[!?])|Err:\d+")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` as CSV. Text that a spreadsheet would evaluate as a formula is prefixed with an apostrophe."""

    def escape_formula(value: object) -> object:
        is_formula = isinstance(value, str) and value.lstrip(" ").startswith(FORMULA_STARTS)
        return f"'{value}" if is_formula else value

    text_columns = table.select_dtypes(exclude=["number", "bool", "boolean"])
    escaped_table = table.assign(**{name: text_columns[name].map(escape_formula) for name in text_columns})
    with atomic_write(path) as temporary_path:
        # The byte-order mark tells Excel that µ and accents are UTF-8.
        escaped_table.to_csv(temporary_path, index=False, float_format="%.7g", encoding="utf-8-sig")


def read_sheet(path: Path, columns: Mapping[str, str]) -> dict[int, dict[str, str]]:
    """Read the specified `columns` of a manually entered table.

    Parameters
    ----------
    path : Path
        An .xlsx workbook or a delimited text file. "animals.xlsx#final" selects a workbook's tab.
    columns : mapping of str to str
        Each column's name, and a regular expression for its synonyms, without case, spaces or punctuation.
        The header may be in any row, order and letter case.

    Returns
    -------
    dict
        The text of those columns in each row that has any, by row number. A blank cell is "".

    Raises
    ------
    AmbiguousInputError
        If visible tabs contain different tables. Its suggestions are values of `path`.
    InputError
        If no table has the `columns`, or one of its cells contains a formula error.
    """
    file_path, tab_name = _split_tab_name(path)
    candidates = []
    for tab in read_tabs(file_path):
        if tab_name in ("", tab.name.casefold()) and (table := _extract_table(tab, columns, path)):
            candidates.append((tab, table))
            if not tab.name:
                break
    if not candidates:
        raise InputError(f"{path} needs a row of titles with {', '.join(columns)}, and rows below it.")
    tables = {tab.name: table for tab, table in candidates if tab_name or not tab.is_hidden}
    # The active tab is not used for selection, because it only indicates the most recently viewed tab.
    if len({repr(list(table.values())) for table in tables.values()}) != 1:
        tab_names = list(tables) or [tab.name for tab, _ in candidates]
        cause = "different tables in the tabs" if tables else "its table only in hidden tabs:"
        suggestions = tuple(f"{path}{TAB_SEPARATOR}{name}" for name in tab_names)
        raise AmbiguousInputError(
            f'{path} has {cause} {", ".join(map(repr, tab_names))}. Select one, as in --sheet "{suggestions[0]}".',
            "sheet",
            suggestions,
        )
    table = next(iter(tables.values()))
    for row_number, row in table.items():
        for column_name, text in row.items():
            if ERROR_VALUE.fullmatch(text):
                raise InputError(
                    f"{path}, row {row_number}: the {column_name} is the formula error {text}. Correct it."
                )
    return table


def _split_tab_name(path: Path) -> tuple[Path, str]:
    """Split "animals.xlsx#Final" into the file's path and "final"."""
    match = re.fullmatch(rf"(.*?\.xls[xm]){TAB_SEPARATOR}(.+)", path.name, re.IGNORECASE)
    if not match or path.exists():
        return path, ""
    return path.with_name(match[1]), match[2].casefold()


def _extract_table(tab: Tab, columns: Mapping[str, str], path: Path) -> dict[int, dict[str, str]]:
    """Extract the rows below the header: the first row that has all `columns`."""
    headers = ((number, _match_column_names(row, columns)) for number, row in tab.rows.items())
    header_number, matches = next((header for header in headers if header[1]), (0, {}))
    if not matches:
        return {}
    header = tab.rows[header_number]
    for column_name, indices in matches.items():
        if len(indices) > 1:
            raise InputError(f"{path} has two columns called {column_name}. Rename one of them.")
    column_indices = {column_name: indices[0] for column_name, indices in matches.items()}
    table = {}
    for row_number, row in tab.rows.items():
        if row_number <= header_number or row == header:
            continue
        if tab.field_counts and len(row) >= len(columns) and max(row) >= tab.field_counts[header_number]:
            raise InputError(
                f"{path}, row {row_number} has more fields than the row of titles."
                " Put quotes around a value that contains the separator, or add the missing title."
            )
        table[row_number] = {column_name: row.get(index, "") for column_name, index in column_indices.items()}
    _fill_merged_cells(table, tab, column_indices)
    return {row_number: row for row_number, row in table.items() if any(row.values())}


def _match_column_names(row: Row, columns: Mapping[str, str]) -> dict[str, list[int]]:
    """Find the indices of each column's name in `row`. The result is empty unless all are present."""
    if len(row) < len(columns):
        return {}
    exact_names = {index: text.casefold() for index, text in row.items()}
    normalized_names = {index: re.sub(r"[\W_]", "", text) for index, text in exact_names.items()}
    matches = {
        column_name: [index for index, text in exact_names.items() if text == column_name]
        or [index for index, text in normalized_names.items() if re.fullmatch(f"{column_name}|{pattern}", text)]
        for column_name, pattern in columns.items()
    }
    return matches if all(matches.values()) else {}


def _fill_merged_cells(table: dict[int, dict[str, str]], tab: Tab, column_indices: Mapping[str, int]) -> None:
    """Copy the value of each merged range to the rows that it spans."""
    row_numbers = list(table)
    column_names = {index + 1: column_name for column_name, index in column_indices.items()}
    for column, first_row, _, last_row in tab.merged_ranges:
        if column in column_names and first_row in table:
            for row_number in row_numbers[bisect_left(row_numbers, first_row) : bisect_right(row_numbers, last_row)]:
                table[row_number][column_names[column]] = table[first_row][column_names[column]]
