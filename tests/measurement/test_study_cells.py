"""Hand-typed sheets and workbooks resolve to the correct stacks, worksheet and days."""

import datetime
from pathlib import Path

import openpyxl
import pytest

from vesseltrace.errors import AmbiguousInputError, InputError
from vesseltrace.measurement.study import read_study_design

COLUMN_NAMES = ["file", "animal", "group", "day"]
FILE_NAMES = ["m1.ome.tif", "m1.tif", "m2.czi", "007.tif", "A.tif", "a.tif", "Mäus.nii.gz"]
SOURCES = {f"stack {name}": (f"/data/{name}", 0) for name in FILE_NAMES}


def read_rows(tmp_path, *rows, column_names=COLUMN_NAMES, encoding="utf-8"):
    path = tmp_path / "sheet.csv"
    path.write_bytes("\r\n".join([";".join(column_names), *rows]).encode(encoding))
    return read_study_design(path, SOURCES)


def read_days(tmp_path, day_cells):
    rows = [f"{name};1;a;{day}" for name, day in zip(FILE_NAMES, day_cells, strict=False)]
    return read_rows(tmp_path, *rows)["day"]


def build_workbook(**worksheets):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes on the study"])
    for name, rows in worksheets.items():
        worksheet = workbook.create_sheet(name)
        for row in [COLUMN_NAMES, *rows]:
            worksheet.append(row)
    return workbook


def read_workbook(tmp_path, workbook):
    workbook.save(tmp_path / "sheet.xlsx")
    return read_study_design(tmp_path / "sheet.xlsx", SOURCES)


@pytest.mark.parametrize(
    ("file_cell", "expected_filename"),
    [
        *((name, name) for name in FILE_NAMES),
        ("M1.TIFF", "m1.tif"),
        ("m1.ome", "m1.ome.tif"),
        ("m2", "m2.czi"),
        ("7", "007.tif"),
        ("mäus", "Mäus.nii.gz"),
    ],
)
def test_read_study_design_file_name_selects_only_that_file(tmp_path, file_cell, expected_filename):
    assert list(read_rows(tmp_path, f"{file_cell};1;a;3").index) == [f"stack {expected_filename}"]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("m1;1;a;3", "could be"),
        ("m2.tif;1;a;3", "but one in .*'m2.czi'"),
        ("m2;1;#N/A;3", "row 2: the group is the formula error"),
        ("m2;1;a;7;5", "more fields"),
        ("m2;;;", "group is empty"),
        ("stack m2.czi;1;;3", "group is empty"),
    ],
)
def test_read_study_design_invalid_row_raises(tmp_path, row, message):
    with pytest.raises(InputError, match=message):
        read_rows(tmp_path, row)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-8", "utf-8-sig"])
@pytest.mark.parametrize("group", ["10 µg", "Kontrolle für Mäuse", "traité"])
def test_read_study_design_spreadsheet_encodings_preserve_text(tmp_path, encoding, group):
    assert read_rows(tmp_path, f"Mäus;1;{group};3", encoding=encoding)["group"].tolist() == [group]


def test_read_study_design_synonyms_notes_and_spellings_give_one_animal(tmp_path):
    column_names = ["File name", "Mouse ID", "Treatment", "Day (after implant)"]
    rows = [
        "Cohort 1",
        "m1.tif;M01;Control ;3",
        ";".join(column_names),
        "m2;m 1;control;3",
        "007;M10;control.;3",
        "Total;3;;9",
    ]
    table = read_rows(tmp_path, *rows, column_names=column_names)
    assert table.to_numpy().tolist() == [["Control", "M01", 3], ["Control", "M01", 3], ["Control", "M10", 3]]


@pytest.mark.parametrize(
    ("day_cells", "expected_days"),
    [
        (["Day 3", "d7", "D_14", "21 days", "28d", "03"], [3, 7, 14, 21, 28, 3]),
        (["d-1", "d0", "−2"], [-1, 0, -2]),
        (["10.5", "12,5", "1.25"], [10.5, 12.5, 1.25]),
        (["0", "1.17", "0.04"], [0, 1.17, 0.04]),
        (["day 28.02"], [28.02]),
    ],
)
def test_read_study_design_parses_day_strings_as_numbers(tmp_path, day_cells, expected_days):
    assert read_days(tmp_path, day_cells).tolist() == expected_days


@pytest.mark.parametrize(
    "day_cells",
    [
        "28.02 03.03",
        "2.28 3.3",
        "28.1 4.11",
        "0 28,02",
        "07.05",
        "3/4",
        "2024-02-28",
        "28.2.",
        "3-Mar",
        "45350",
        "0303",
    ],
)
def test_read_study_design_dates_as_days_raise(tmp_path, day_cells):
    with pytest.raises(InputError, match="looks like a date"):
        read_days(tmp_path, day_cells.split())


@pytest.mark.parametrize("day_cells", [["day-3", "day-7"], ["d-0", "d-7"]])
def test_read_study_design_hyphen_in_every_day_raises(tmp_path, day_cells):
    with pytest.raises(InputError, match="could be 7 or -7"):
        read_days(tmp_path, day_cells)


def test_read_study_design_date_cell_raises(tmp_path):
    with pytest.raises(InputError, match="looks like a date"):
        read_workbook(tmp_path, build_workbook(final=[["m2", 1, "a", datetime.date(2024, 2, 28)]]))


def test_read_study_design_two_worksheets_raise_unless_one_is_hidden(tmp_path):
    workbook = build_workbook(draft=[["m2", 1, "blinded", 3]], final=[["m2", 1, "treated", 3]])
    with pytest.raises(AmbiguousInputError, match="'draft', 'final'") as exc_info:
        read_workbook(tmp_path, workbook)
    groups = [read_study_design(Path(suggestion), SOURCES)["group"].item() for suggestion in exc_info.value.suggestions]
    assert groups == ["blinded", "treated"]
    workbook["draft"].sheet_state = "hidden"
    assert read_workbook(tmp_path, workbook)["group"].item() == "treated"


def test_read_study_design_merged_error_and_distant_cells_match_display(tmp_path):
    workbook = build_workbook(final=[["m2", 1, "a", 3, "#DIV/0!"], ["m1.tif", None, None, 7], ["007", 2, None, 7]])
    workbook["final"].merge_cells("B2:B3")
    workbook["final"].merge_cells("C2:C4")
    workbook["final"]["XFD1048576"] = "stray"
    assert read_workbook(tmp_path, workbook).to_numpy().tolist() == [["a", "1", 3], ["a", "1", 7], ["a", "2", 7]]


@pytest.mark.parametrize(
    ("content", "message"),
    [(b"a,b\n" * 2_600_000, "10 MB"), (b"PK\3\4 truncated", "Save it as"), (b"\xd0\xcf\x11\xe0\0\0\0", "Save it as")],
    ids=["large", "corrupt", "xls"],
)
def test_read_study_design_unreadable_file_raises_with_cause(tmp_path, content, message):
    (tmp_path / "sheet.xlsx").write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_study_design(tmp_path / "sheet.xlsx", SOURCES)
