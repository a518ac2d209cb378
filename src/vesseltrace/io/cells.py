"""Read the cells of a workbook or of a delimited text file, as text."""

import csv
import io
import math
import warnings
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from charset_normalizer import from_bytes

from ..errors import InputError

MAX_FILE_BYTES = 10**7
MAX_UNCOMPRESSED_BYTES = 5 * 10**7
MAX_WORKBOOK_ROWS = 2**20  # Excel's limit
ZIP_SIGNATURE = b"PK\x03\x04"
DELIMITERS = ",;\t"
# The encodings that spreadsheets write, in order of precedence. A sheet is too short for statistical detection.
ENCODINGS = ["utf_8", "utf_16", "cp1252"]

Row = dict[int, str]  # the cells that aren't blank, by column index from 0


@dataclass(frozen=True)
class Tab:
    """A workbook's tab, or a text file split at one delimiter.

    Parameters
    ----------
    rows : dict
        The rows that aren't blank, by their number from 1.
    name : str
        Empty for a text file.
    is_hidden : bool
        Whether the workbook hides the tab.
    merged_ranges : list of (first column, first row, last column, last row)
        Numbered from 1. Only the first cell of each is in `rows`.
    field_counts : dict
        For a text file, the number of fields in each row, including blank ones.
    """

    rows: dict[int, Row]
    name: str = ""
    is_hidden: bool = False
    merged_ranges: list[tuple[int, int, int, int]] = field(default_factory=list)
    field_counts: dict[int, int] = field(default_factory=dict)


def read_tabs(path: Path) -> Iterator[Tab]:
    """Yield each tab of an .xlsx workbook, or a text file's table for each possible delimiter.

    Raises
    ------
    InputError
        If the file is unreadable or larger than `MAX_FILE_BYTES`.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise InputError(f"{path} is larger than {MAX_FILE_BYTES / 1e6:g} MB, the limit for a sheet.")
        content = path.read_bytes()
        if content.startswith(ZIP_SIGNATURE):
            yield from _read_workbook(content, path)
        else:
            yield from _read_delimited_text(content, path)
    except InputError:
        raise
    except OSError as error:
        if error.strerror:
            raise InputError(f"Can't open {path}: {error.strerror}.") from error
        raise _make_format_error(path) from error
    except (ValueError, LookupError, TypeError, SyntaxError, csv.Error, zipfile.BadZipFile, zlib.error) as error:
        raise _make_format_error(path) from error


def _make_format_error(path: Path) -> InputError:
    return InputError(f"Can't read {path}. Save it as an Excel workbook (.xlsx), or as CSV UTF-8.")


def _read_delimited_text(content: bytes, path: Path) -> Iterator[Tab]:
    matches = from_bytes(content, cp_isolation=ENCODINGS, threshold=math.inf)
    best_match = min(matches, key=lambda match: ENCODINGS.index(match.encoding), default=None)
    if best_match is None or "\0" in str(best_match):
        raise _make_format_error(path)
    for delimiter in DELIMITERS:
        records = list(csv.reader(io.StringIO(str(best_match), newline=""), delimiter=delimiter, skipinitialspace=True))
        yield Tab(_collect_rows(records), field_counts=dict(enumerate(map(len, records), 1)))


def _read_workbook(content: bytes, path: Path) -> list[Tab]:
    from openpyxl.reader.excel import ExcelReader

    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNCOMPRESSED_BYTES:
            raise InputError(
                f"{path} contains more than {MAX_UNCOMPRESSED_BYTES / 1e6:g} MB uncompressed, the limit for a sheet."
                " Copy the table to a new workbook."
            )
    # openpyxl warns of styles and extensions that it would lose on saving.
    with warnings.catch_warnings(action="ignore"):
        reader = ExcelReader(io.BytesIO(content), read_only=True, data_only=True)
        with reader.archive as archive:
            reader.read()
            member_names = {sheet.name: relation.target for sheet, relation in reader.parser.find_sheets()}
            return [_read_worksheet(sheet, archive.read(member_names[sheet.title])) for sheet in reader.wb.worksheets]


def _read_worksheet(worksheet: Any, xml: bytes) -> Tab:
    from openpyxl.utils import range_boundaries

    # Otherwise every row is padded to the farthest cell of the tab.
    worksheet.reset_dimensions()
    rows = _collect_rows(worksheet.iter_rows(max_row=MAX_WORKBOOK_ROWS, values_only=True))
    # Read-only mode omits merged ranges, and the other mode allocates every cell of them.
    merged_ranges = []
    for _, element in ElementTree.iterparse(io.BytesIO(xml)):
        if element.tag.endswith("}mergeCell"):
            bounds = range_boundaries(element.attrib["ref"])
            if all(bounds):
                merged_ranges.append(bounds)
        element.clear()
    return Tab(rows, worksheet.title, worksheet.sheet_state != "visible", merged_ranges)


def _collect_rows(records: Iterable[Iterable[object]]) -> dict[int, Row]:
    """Convert the cells that aren't blank to text, with normalized white space."""
    rows = {}
    for row_number, record in enumerate(records, 1):
        cells = ((column, " ".join(str(value).split())) for column, value in enumerate(record) if value is not None)
        if record and (row := {column: text for column, text in cells if text}):
            rows[row_number] = row
    return rows
