"""Parse the day column of a study's sheet."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from ..errors import InputError

MAX_PLAIN_DAY = 1000  # a larger number without "day" is a date, such as 240228 or Excel's 45350
COMMON_FRACTIONS = (0, 0.25, 0.5, 0.75)

_DAY_PATTERN = re.compile(
    r"(?P<prefix>(?:days?|d|tag|jour|j|d[ií]a|dpi|pod)[ _.:]*)?"
    r"(?P<number>[-+]? ?(?:\d+(?:[.,]\d+)?|[.,]\d+)(?:e[-+]?\d\d?)?)"
    r"(?P<suffix> ?(?:days?|d|dpi))?",
    re.IGNORECASE,
)
_DATE_PATTERN = re.compile(
    r"\d+[-/.]\d+[-/.]|\d/\d|\d-\d|jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec", re.IGNORECASE
)
_SHORT_DATE_PATTERN = re.compile(r"(\d\d?)[.,](\d\d?)")


def parse_days(cells: Mapping[int, str], sheet_path: Path) -> dict[int, float]:
    """Convert each cell, such as "3", "Day 3", "d-1" or "7,5", to a number of days.

    Parameters
    ----------
    cells : mapping of int to str
        The whole column, by row number: the other cells distinguish a decimal number from a date such as 28.02.
    sheet_path : Path
        For error messages.

    Raises
    ------
    InputError
        If a cell is not a number, or is a date, which doesn't define day 0.
    """
    days = {}
    hyphenated_rows = []
    has_non_date_cell = any(not _is_short_date(text) for text in cells.values())
    for row_number, text in cells.items():
        location = f"{sheet_path}, row {row_number}"
        date_message = (
            f"{location}: the day '{text}' looks like a date. Enter the number of days since the study's day 0."
        )
        match = _DAY_PATTERN.fullmatch(re.sub("[−–]", "-", text))
        if not match:
            if _DATE_PATTERN.search(text):
                raise InputError(date_message)
            raise InputError(f"{location}: the day must be a number, such as 3 or Day 3, got '{text}'.")
        day = float(match["number"].replace(",", ".").replace(" ", ""))
        prefix = match["prefix"] or ""
        has_unit = prefix or match["suffix"]
        if not has_unit and _is_probable_date(text, day, has_non_date_cell):
            raise InputError(f"{date_message} If it is that number, write 'day {text}'.")
        if prefix[-1:].isalpha() and match["number"].startswith("-"):
            hyphenated_rows.append(row_number)
        days[row_number] = day + 0.0  # converts -0.0 to 0.0

    ambiguous_row = _find_ambiguous_hyphen(days, hyphenated_rows)
    if ambiguous_row is not None:
        day = days[ambiguous_row]
        raise InputError(
            f"{sheet_path}, row {ambiguous_row}: the day '{cells[ambiguous_row]}' could be {-day:g} or {day:g}."
            " Enter only the number."
        )
    return days


def _find_ambiguous_hyphen(days: Mapping[int, float], hyphenated_rows: Sequence[int]) -> int | None:
    """Return the number of a row whose hyphen may be a separator or a minus sign, or None.

    If the column also contains "d3" or "d0", the hyphen in "d-1" is a minus sign.
    """
    if not hyphenated_rows:
        return None
    has_hyphenated_zero = any(days[row] == 0 for row in hyphenated_rows)
    has_plain_zero = any(days[row] == 0 for row in days.keys() - set(hyphenated_rows))
    if has_plain_zero or (max(days.values()) > 0 and not has_hyphenated_zero):
        return None
    row_number = min(hyphenated_rows, key=days.__getitem__)
    return row_number if days[row_number] < 0 else None


def _is_short_date(text: str) -> bool:
    """Check whether `text` is valid as day.month or month.day."""
    match = _SHORT_DATE_PATTERN.fullmatch(text)
    if not match:
        return False
    month, day = sorted(map(int, match.groups()))
    return 1 <= month <= 12 and day <= 31


def _is_probable_date(text: str, day: float, has_non_date_cell: bool) -> bool:
    """Check whether `text`, which parses as the number `day`, more likely represents a date."""
    if abs(day) > MAX_PLAIN_DAY or re.fullmatch(r"0[1-9]\d\d", text):
        return True
    if not _is_short_date(text):
        return False
    is_zero_padded = re.search(r"^0|[.,]0", text) is not None
    return is_zero_padded or (day % 1 not in COMMON_FRACTIONS and not has_non_date_cell)
