"""Read the design of a study: the group, animal and day of each stack."""

import re
from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from ..errors import InputError
from ..io.file_names import FileIndex, normalize_text
from ..io.spreadsheets import read_sheet
from .days import parse_days
from .pooling import KEY_COLUMNS

COLUMN_PATTERNS = {
    "file": "(file|image|stack)(s|name)?",
    "group": "groups|treatment(group)?|condition",
    "animal": "(animal|mouse)(s|id|no|number)?",
    "day": "days?((after|post|since).*)?",
}
MAX_LISTED_STACK_COUNT = 12  # in an error message
MAX_LISTED_MATCH_COUNT = 4


def read_study_design(sheet_path: Path, sources: Mapping[str, tuple[str, int]]) -> pd.DataFrame:
    """Read the group, animal and day of each stack that a sheet names.

    Parameters
    ----------
    sheet_path : Path
        A table with the columns file, group, animal and day: see `read_sheet`.
    sources : mapping of str to (str, int)
        For each stack's name, its path with the extension, and its time index.

    Returns
    -------
    DataFrame
        The `KEY_COLUMNS`, indexed by stack name.

    Raises
    ------
    InputError
        If a row is incomplete, matches no file or several, or contradicts another row.
    """
    file_index = FileIndex({stack_name: path for stack_name, (path, _) in sources.items()})
    normalized_names = set(map(normalize_text, sources))
    rows = {
        row_number: row
        for row_number, row in read_sheet(sheet_path, COLUMN_PATTERNS).items()
        if not _is_non_data_row(row, file_index, normalized_names)
    }
    if not rows:
        raise InputError(f"{sheet_path} has no row with a file, group, animal and day.")
    for row_number, row in rows.items():
        empty_columns = [column_name for column_name, text in row.items() if not text]
        if empty_columns:
            raise InputError(f"{sheet_path}, row {row_number}: the {empty_columns[0]} is empty, but is required.")
    days = parse_days({row_number: row["day"] for row_number, row in rows.items()}, sheet_path)

    assignments: dict[str, tuple[str, str, float]] = {}
    group_spellings: dict[str, str] = {}
    animal_spellings: dict[str, str] = {}
    for row_number, row in rows.items():
        location = f"{sheet_path}, row {row_number}"
        group = group_spellings.setdefault(_normalize_group(row["group"]), row["group"])
        animal = re.sub(r"^(\d+)[.,]0+$", r"\1", row["animal"])  # an integer, formatted with decimals
        animal = animal_spellings.setdefault(_normalize_animal(animal), animal)
        assignment = (group, animal, days[row_number])
        for stack_name in _find_stacks(row["file"], sources, file_index, location):
            if assignments.setdefault(stack_name, assignment) != assignment:
                raise InputError(
                    f"{location}: {stack_name} has another animal, group or day in an earlier row:"
                    f" {assignment} conflicts with {assignments[stack_name]}."
                )
    index = pd.Index(list(assignments), name="stack")
    return pd.DataFrame(list(assignments.values()), index=index, columns=KEY_COLUMNS)


def _is_non_data_row(row: Mapping[str, str], file_index: FileIndex, normalized_names: set[str]) -> bool:
    """Check whether `row` is a subheading, footnote or total.

    Such a row matches no file or stack name, and either its group or both its animal and day are empty.
    """
    if row["group"] and (row["animal"] or row["day"]):
        return False
    return not file_index.find_namesakes(row["file"]) and normalize_text(row["file"]) not in normalized_names


def _normalize_group(group: str) -> str:
    """Map "anti-VEGF", "anti VEGF" and "antiVEGF" to one key. A hyphen that may be a sign, as in "Cre-", is kept."""
    compact_name = re.sub(r"(?<=[^\W\d_]{2})[-_](?=[^\W\d_]{2})", "", normalize_text(group))
    return re.sub(r"(?<!\d) | (?!\d)", "", compact_name).rstrip(".")


def _normalize_animal(animal: str) -> str:
    """Map "M 01", "M-1" and "m1" to one key. Spreadsheets drop leading zeros from only some cells."""
    compact_name = re.sub(r"(?<=[^\W\d_])[-_ #]+(?=\d)", "", normalize_text(animal))
    return re.sub(r"^(\D*)0+(?=\d+$)", r"\1", compact_name)


def _find_stacks(text: str, sources: Mapping[str, tuple[str, int]], file_index: FileIndex, location: str) -> list[str]:
    """Return the names of the stacks whose file matches `text`, or else whose stack name matches it."""
    stack_names = file_index.find_keys(text)
    if not stack_names:
        stack_names = [name for name in sources if normalize_text(name) == normalize_text(text)]
    if not stack_names:
        similar_names = file_index.find_namesakes(text)
        if similar_names:
            path = Path(sources[similar_names[0]][0])
            raise InputError(
                f"{location}: the project has no '{text}', but one in {path.parent}, '{path.name}'."
                " If that is the file, enter only that name."
            )
        listed_names = ", ".join(list(sources)[:MAX_LISTED_STACK_COUNT])
        raise InputError(f"{location}: the project has no '{text}'. It has: {listed_names}.")
    if len({sources[name] for name in stack_names}) > 1:
        raise InputError(
            f"{location}: '{text}' could be {' or '.join(stack_names[:MAX_LISTED_MATCH_COUNT])}."
            " Add the file's extension or directory, or enter the name of a time point's stack."
        )
    return stack_names
